"""The README, the guides and the notebooks are run, on generated files with tiny budgets."""

import re
import shlex
import shutil
from pathlib import Path

import geopandas
import pytest

import satseg
from satseg.core.config import load_config
from satseg.core.description import Description
from satseg.core.schema import read_toml
from satseg.workflows.plan import chosen_config
from tests.failure.test_torchrun import output_of, two_ranks
from tests.helpers import BANDS, TINY, WEST, roofs, run, utm, write_tif, write_vectors

ROOT = Path(__file__).parents[1]
INSTALLING = ("make ", "pip ", "python3 -m venv", "source ")


def blocks(page, languages):
    return re.findall(f"```({languages})\n(.*?)```", page.read_text("utf-8"), re.S)


PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if blocks(page, "sh|python")
]


@pytest.fixture
def workspace(town, dstl, tmp_path, monkeypatch):
    def shrunk(data, config, settings):
        tiny = TINY | {"steps": 25, "learning_rate": 0.02, "tta": "none", "minutes": None}
        folds = min(chosen_config(data, config, settings).folds, 2)
        return chosen_config(data, config, settings | tiny | {"folds": folds})

    monkeypatch.setattr("satseg.workflows.train.chosen_config", shrunk)
    monkeypatch.chdir(folder := shutil.copytree(town, tmp_path / "work"))
    shutil.copytree(dstl, folder / "dstl")
    for name in ("big.tif", "images/unlabelled.tif"):
        write_tif(folder / name, roofs(5)[0], names=BANDS, transform=utm(west=WEST + 9000))
    write_vectors(folder / "trees.gpkg", geopandas.read_file(folder / "labels.gpkg").centroid)
    return folder


def run_line(line):
    command, _, redirected = line.partition(" > ")
    program, *arguments = shlex.split(command, comments=True)
    if program == "torchrun":
        output_of(two_ranks(*arguments[2:], "--steps=2", "--set=width=4", "--set=patch_px=32"))
        return
    output = run(*program.split("-", 1)[1:], *arguments).stdout
    if redirected:
        Path(redirected).write_text(output, "utf-8")


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, id=p.name, marks=[pytest.mark.slow] * (p.stem == "long-jobs")) for p in PAGES],
)
def test_every_snippet_runs(page, workspace):
    before, names = set(workspace.iterdir()), {}
    for language, code in blocks(page, "sh|python"):
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else ():
            if not line.startswith(INSTALLING):
                run_line(line)
    assert set(workspace.iterdir()) > before


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_a_notebook_runs_and_shows_pictures(path, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=tmp_path)
    shown = [
        kind
        for cell in notebook.cells
        for out in cell.get("outputs", [])
        for kind in out.get("data", {})
    ]
    assert {"text/html", "image/png"} <= set(shown)


def test_the_toml_examples_are_valid(tmp_path):
    def example(page):
        (path := tmp_path / "example.toml").write_text(
            blocks(ROOT / "docs" / page, "toml")[0][1], "utf-8"
        )
        return path

    assert len(Description.parse(read_toml(example("data.md")), "data.md").images) == 2
    assert load_config(example("maps.md")).rules["waterway"].clears == ("buildings",)
    members = load_config(example("ensembles.md")).member_configs()
    assert [member.rare_share for member in members] == [0.5, 0.5, 0.8]


def test_every_config_key_is_explained():
    assert [key for key, field in satseg.Config.model_fields.items() if not field.description] == []
