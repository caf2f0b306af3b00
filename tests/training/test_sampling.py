import numpy as np
import pytest
import torch

import satseg
from satseg.core.window import Window
from satseg.nets.d4 import D4
from satseg.nets.patches import Draw, PixelStore
from tests.helpers import ground_box, prepare, write_tif, write_vectors


def one_scene(folder, image, boxes, **columns):
    labels = write_vectors(folder / "l.gpkg", [ground_box(*box) for box in boxes], **columns)
    return satseg.open_dataset(
        write_tif(folder / "a.tif", image), labels=labels, class_field=next(iter(columns), None)
    )


def test_the_eight_symmetries_turn_inputs_and_targets_alike():
    image = np.arange(20 * 30, dtype=np.float32).reshape(1, 20, 30)
    labels = np.concatenate([image % 256, np.full_like(image, 255)]).astype(np.uint8)
    store = PixelStore([(3, 3), (20, 30)], 1, 1, torch.device("cpu"))
    store.put(1, Window(0, 0, 20, 30), image, labels)
    batch = store.cut([Draw(1, Window(-2, 25, 6, 33), symmetry) for symmetry in D4])
    crop = np.pad(image[0], 9, "reflect")[7:15, 34:42]
    expected = [np.rot90(view, turns).tolist() for view in (crop, crop.T) for turns in range(4)]
    assert sorted(batch.inputs[:, 0].tolist()) == sorted(expected)
    assert torch.equal((batch.targets * 255).round(), batch.inputs.float() % 256)
    for symmetry, weights in zip(D4, batch.weights, strict=True):
        assert symmetry.undo(weights)[0, 2:, :5].sum() == weights.sum() == 30


def test_patches_show_the_roofs_where_the_targets_do(town_data):
    batch = prepare(town_data, batch_size=32)[1](0)
    assert torch.equal(batch.inputs[:, :1] > 1, batch.targets > 0.5)
    assert 0.05 < batch.targets.mean() < 0.4


@pytest.mark.parametrize(
    "settings",
    [
        {"downscale": 1.5},
        {"patch_px": 208, "loss_margin_px": 16},
        {"warp_share": 0.7, "zoom": 2, "radiometry": 1, "join_share": 0.5, "batch_size": 16},
    ],
)
def test_memory_and_files_give_the_same_batches(settings, dstl):
    data = satseg.open_dataset(dstl)
    data = type(data)(
        data.description, data.root, [{i: p[i] for i in data.ids[:2]} for p in data._paths]
    )
    cached, streamed = (prepare(data, cache_gb=size, **settings)[1] for size in (1, 0))
    for step in (3, 0):
        torch.testing.assert_close(cached(step), streamed(step), rtol=0, atol=0)


def test_pitfall_03_padding_has_no_weight(tmp_path):
    data = one_scene(tmp_path, np.full((3, 10, 21), 5, np.uint8), [(0, 0, 4, 4)])
    batch = prepare(data)[1](0)
    assert batch.weights.sum(dim=(1, 2, 3)).tolist() == [210] * 4
    assert (batch.targets * batch.weights).sum(dim=(1, 2, 3)).tolist() == [16] * 4


def test_pitfall_12_patches_fall_on_valid_ground(tmp_path):
    image = np.zeros((3, 400, 400), np.uint8)
    image[:, :, 320:] = 9
    batch = prepare(one_scene(tmp_path, image, [(0, 0, 400, 50)]), batch_size=200)[1](0)
    assert batch.weights.sum(dim=(1, 2, 3)).min() > 0


def test_pitfall_12_all_nodata_is_a_message(tmp_path):
    with pytest.raises(satseg.SatsegError, match="all nodata"):
        prepare(one_scene(tmp_path, np.zeros((3, 99, 99), np.uint8), [(0, 0, 9, 9)]))


def test_pitfall_13_statistics_leave_out_fill(tmp_path):
    image = np.zeros((3, 100, 100), np.uint16)
    image[:, 50:] = 1000
    setup, batches = prepare(one_scene(tmp_path, image, [(0, 60, 9, 70)]))
    assert setup.member.spec.means == (1000, 1000, 1000)
    assert batches(0).inputs.abs().max() == 0


def test_rare_classes_are_favoured_and_empty_ones_reported(tmp_path, caplog):
    image = np.full((3, 600, 600), 5, np.uint8)
    image[:, :, :50] = 0
    boxes = [(50, 0, 600, 200), (400, 400, 403, 403), (0, 0, 50, 50)]
    data = one_scene(tmp_path, image, boxes, kind=["big", "car", "unseen"])

    def with_car(rare_share):
        return (
            prepare(data, batch_size=400, rare_share=rare_share)[1](0)
            .targets[:, 1]
            .amax(dim=(1, 2))
            .mean()
        )

    assert with_car(0) < 0.02
    assert with_car(0.5) > 0.3
    assert "cannot be learnt: unseen" in caplog.text


class Windows(torch.utils.data.Dataset):
    def __init__(self, scene):
        self.scene = scene

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return self.scene.read("red,nir,ndwi", np.s_[9 * index : 9 * index + 32, 40:72]).array


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore:This DataLoader")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pitfall_27_workers_read_what_the_parent_reads(method, dstl):
    if method not in torch.multiprocessing.get_all_start_methods():
        pytest.skip(f"this system cannot {method}")
    windows = Windows(satseg.open_dataset(dstl)["9000_0_0"])
    alone = list(torch.utils.data.DataLoader(windows, 3))
    together = list(
        torch.utils.data.DataLoader(
            windows, 3, num_workers=2, multiprocessing_context=method, timeout=60
        )
    )
    torch.testing.assert_close(together, alone, rtol=0, atol=0)
