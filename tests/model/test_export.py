import json

import numpy as np
import pytest
from scipy.special import expit

import satseg
from tests.helpers import TINY, run

onnxruntime = pytest.importorskip("onnxruntime")


@pytest.mark.slow
@pytest.mark.parametrize("encoder", [None, "tu-resnet18"])
def test_the_file_and_its_metadata_suffice_to_predict(town_data, tmp_path, encoder):
    network = {"architecture": "lean-unet", "encoder": encoder} if encoder else {}
    settings = TINY | network | {"pretrained": False, "margin_px": 0, "steps": 10}
    model = satseg.train(town_data, tmp_path / "run", validation="none", **settings)
    run("export", tmp_path / "run", "--out", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    told = json.loads(session.get_modelmeta().custom_metadata_map["satseg"])
    means, spreads = (np.float32(told[key])[:, None, None] for key in ("means", "spreads"))
    channels = (town_data["a"].read(told["inputs"]).array - means) / spreads
    (logits,) = session.run(None, {"channels": channels[None]})
    expected = model.predict(town_data["a"], tta="none", precision="float32").array
    assert (told["activation"], told["classes"]) == ("sigmoid", ["roof"])
    assert np.abs(expit(logits[0]) - expected).max() < 1e-4


def test_a_wrong_name_or_member_is_refused(town_run, tmp_path):
    assert (
        "must end in .onnx"
        in run("export", town_run, "--out", town_run / "model.safetensors", ok=False).stderr
    )
    assert (
        "no member 2"
        in run("export", town_run, "--out", tmp_path / "m.onnx", "--member", 2, ok=False).stderr
    )
