import pytest

from satseg import Config, SatsegError
from satseg.core.config import CONFIG_FOLDER, load_config, parse_settings


@pytest.mark.parametrize("name", [path.stem for path in CONFIG_FOLDER.glob("*.toml")])
def test_a_saved_config_means_the_same(name, tmp_path):
    config = load_config(name)
    (tmp_path / "config.toml").write_text(config.to_toml())
    assert load_config(tmp_path / "config.toml") == config


def test_both_dstl_configs_take_the_sixteen_channels():
    expected = "red green blue pan coastal ms_blue ms_green yellow ms_red red_edge nir nir2"
    expected += " evi ndwi ccci savi"
    assert (
        load_config("dstl").inputs == load_config("recipe-2017").inputs == tuple(expected.split())
    )


@pytest.mark.parametrize("text", ["red,nir", "[red, nir]", '["red", "nir"]'])
def test_a_list_can_be_set_as_shells_leave_it(text):
    assert load_config("dstl", parse_settings([f"inputs={text}"])).inputs == ("red", "nir")


def test_a_dotted_key_changes_one_value_of_a_table():
    rule = load_config("recipe-2017", {"rules.waterway.threshold": 0.3}).rules["waterway"]
    assert (rule.threshold, rule.min_area_px) == (0.3, 10000)


def test_a_file_extends_its_base_and_a_budget_replaces_the_other_kind(tmp_path):
    (tmp_path / "mine.toml").write_bytes(b'\xef\xbb\xbfbase = "recipe-2017"\r\nminutes = 3\r\n')
    config = load_config(tmp_path / "mine.toml")
    assert (config.batch_size, config.minutes, config.steps) == (128, 3, None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batchsize": 3}, "unknown key 'batchsize'. Did you mean 'batch_size'"),
        ({"rules.road.min_area": 3}, "unknown key in rules.road: 'min_area'.*min_area_m2"),
        ({"patch_px": 100}, "patch_px = 100.*multiple of 16"),
        ({"steps": 3, "minutes": 1}, "steps or minutes, not both"),
        ({"learning_rate": float("nan")}, "learning_rate"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(SatsegError, match=message):
        load_config(Config(), settings)


def test_an_unknown_config_lists_the_known_ones():
    with pytest.raises(SatsegError, match="Choose from: auto, dstl, dstl-full, recipe-2017"):
        load_config("best")
