import json
import re
import shutil
import tempfile
from pathlib import Path

import satseg
from satseg.core.config import load_config
from satseg.core.description import Description
from satseg.core.schema import read_toml

ROOT = Path(__file__).parents[1]


def snippet(page, language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)[1]


def test_the_python_guide_runs(town, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(town, tmp_path / "town"))
    exec(snippet("python.md", "python"), {})
    assert Path("all.parquet").exists()


def test_the_notebook_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cells = json.loads((ROOT / "notebooks/dstl.ipynb").read_text("utf-8"))["cells"]
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), {})
    assert "ImageId,ClassType,MultipolygonWKT" in capsys.readouterr().out


def test_the_toml_examples_are_valid(tmp_path):
    path = tmp_path / "example.toml"
    path.write_text(snippet("data.md", "toml"), "utf-8")
    assert len(Description.parse(read_toml(path), path).images) == 2
    path.write_text(snippet("maps.md", "toml"), "utf-8")
    assert load_config(path).rules["waterway"].clears == ("buildings",)
    path.write_text(snippet("ensembles.md", "toml"), "utf-8")
    assert [member.rare_share for member in load_config(path).member_configs()] == [0.5, 0.5, 0.8]


def test_every_config_key_is_explained():
    page = (ROOT / "docs/configs.md").read_text("utf-8")
    assert [key for key in satseg.Config.model_fields if f"`{key}`" not in page] == []
