import re
import shutil

import numpy as np
import pytest

import satseg
from satseg.evaluation.score import score_result
from satseg.views.report import Evidence
from tests.helpers import TINY, WEST, prediction, run, utm

NAME = "<img src=x onerror=document.title='run'>&$x$"


@pytest.fixture(scope="module")
def page(town, tmp_path_factory):
    data = satseg.open_dataset(town / "images", labels=town / "labels.gpkg", class_name=NAME)
    folder = tmp_path_factory.mktemp("report") / "<b>run"
    satseg.train(data, folder, validation="b,c", **TINY | {"steps": 20})
    return folder / "report.html"


def test_a_page_needs_no_other_file_and_holds_names_as_text(page):
    text = page.read_text("utf-8")
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', text))
    assert ("<img src=x" in text, "<b>" in text) == (False, False)
    assert all(part in text for part in ("Training loss", "against threshold", "Places", "Plan"))


def test_places_and_curves_follow_the_errors(town_data):
    truth = [town_data.labels.coverage(town_data[i])[0] for i in "ab"]
    wrong = truth[1] * 0.62
    wrong[90:95, :10] = 0.82
    rasters = [
        prediction({"roof": band}, crs="EPSG:32633", scene=i, transform=utm(west=WEST + 1000 * n))
        for n, (i, band) in enumerate(zip("ab", (truth[0], wrong), strict=True))
    ]
    score_result(rasters, town_data, watch=(evidence := Evidence()).add)
    assert [place.caption[0] for place in evidence.places] == ["b", "a"]
    thresholds, areas = evidence.curves[1]
    at = dict(zip(thresholds, areas[0].tolist(), strict=True))
    assert np.allclose(
        [at[0.6], at[0.65], at[0.85]], [[1512, 1562, 1512], [0, 50, 1512], [0, 0, 1512]]
    )


def test_score_writes_a_report_for_each_kind_of_result(
    town, dstl, dstl_pred, roof_detector, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    satseg.dstl.write_submission(dstl_pred, dstl, "s.csv")
    satseg.detect(roof_detector, town / "images", "found.gpkg")
    labels = "--labels", town / "labels.gpkg", "--class-name", "roof"
    for arguments, has_curve in (
        ((dstl_pred, dstl), True),
        (("s.csv", dstl), False),
        (("found.gpkg", town / "images", *labels), True),
    ):
        run("score", *arguments, "--report")
        text = (tmp_path / "report.html").read_text("utf-8")
        assert ("<figure>" in text, "against threshold" in text) == (True, has_curve)
    (tmp_path / "own.html").write_text("mine")
    assert (
        "would be replaced" in run("score", "s.csv", dstl, "--report", "own.html", ok=False).stderr
    )


@pytest.mark.slow
@pytest.mark.parametrize("width", [1300, 360])
def test_the_page_works_in_a_browser(page, width):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": width, "height": 800}
        )
        complaints = []
        tab.on("console", complaints.append)
        tab.on("pageerror", complaints.append)
        tab.goto(page.as_uri())
        assert tab.title() == "<b>run · satseg"
        assert NAME in tab.locator("tbody th").all_inner_texts()
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.evaluate("[...document.images].map(i => i.naturalWidth)") == [96] * 8
        figure = tab.locator("figure").first
        for stop in range(4):
            figure.locator("input").fill(str(stop))
            shown = figure.locator("img").evaluate_all(
                "all => all.map(i => +getComputedStyle(i).opacity)"
            )
            assert shown == [1] + [stop == layer for layer in (1, 2, 3)]
        assert complaints == []
