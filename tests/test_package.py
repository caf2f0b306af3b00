import ast
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src"


def canonical(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def test_the_declared_dependencies_are_those_that_are_imported():
    imported = {"segmentation_models_pytorch", "onnxscript"}  # by name, and by torch's exporter
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            names = [a.name for a in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) else []
            imported |= {name.partition(".")[0] for name in names}
    project, homes = (
        tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"],
        packages_distributions(),
    )
    extras = project["optional-dependencies"]
    declared = set(map(canonical, project["dependencies"] + extras["dask"] + extras["onnx"]))
    others = imported - sys.stdlib_module_names - {"satseg"}
    assert {canonical(homes[name][0]) for name in others} == declared


@pytest.mark.slow
def test_the_wheel_holds_every_file_and_command(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True
    )
    files = {p.relative_to(SOURCE).as_posix() for p in SOURCE.rglob("*.*") if p.suffix != ".pyc"}
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("satseg/")} == files
        commands = wheel.read(next(n for n in wheel.namelist() if n.endswith("entry_points.txt")))
    assert re.findall(r"(\S+) =", commands.decode()) == ["satseg", "satseg-to-wkt", "satseg-train"]
