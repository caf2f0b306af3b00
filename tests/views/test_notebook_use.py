import geopandas
import numpy as np
import pytest
import shapely
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg

import satseg
from satseg.views.colours import class_colours, rgb
from satseg.views.plots import panels
from tests.helpers import NORTH, UTM, WEST, ground_box, prediction, roofs, utm


def colour_at(ax, x, y):
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    column, row = ax.transData.transform((x, y)).astype(int)
    return np.asarray(canvas.buffer_rgba())[-row - 1, column, :3].astype(int)


def test_plots_put_things_where_they_are_on_the_map(town_data):
    left, top, *_ = roofs(0)[1][0]
    roof, bare = (WEST + left + 7, NORTH - top - 6), (WEST + 94, NORTH - 94)
    true, false, labelled = panels(3)[1]
    town_data["a"].plot(ax=true)
    town_data["a"].plot("false", ax=false)
    town_data.plot("a", ax=labelled)
    assert colour_at(true, *roof)[0] > 200 > 80 > colour_at(true, *bare)[0]
    assert colour_at(false, *roof)[1] > 200 > colour_at(false, *roof)[0]
    assert colour_at(labelled, *roof) == pytest.approx(rgb(class_colours(["roof"])["roof"]), abs=35)
    assert true.get_ylim() == (NORTH - 96, NORTH)


def test_everything_has_a_summary_in_which_names_stay_text(town_data, town_model):
    raster = prediction({"<b>$^$": np.eye(9, dtype=np.float32)})
    scene, found = town_data["a"], satseg.polygonize(raster)
    for thing in (scene, scene.read("ndvi"), raster, found, town_data, town_model):
        assert "<img" in thing._repr_html_()
        assert "<b>" not in thing._repr_html_()
    assert "roof" in town_model._repr_html_()
    assert "0." in satseg.score(town_model.predict(town_data["c"]), town_data)._repr_html_()
    assert len(town_model.plot(scene, ax=panels(1)[1][0]).images) == 2


def test_colours_are_stable_and_distinct():
    names = [f"class {number}" for number in range(10)]
    assert len(set(class_colours(names).values())) == 10
    assert class_colours(names) == class_colours(names[::-1])
    assert class_colours(["road"])["road"] == class_colours([*names[:4], "road"])["road"]


def test_features_go_to_a_geodataframe_and_back(town_data, town_model, tmp_path):
    features = satseg.polygonize(town_model.predict(town_data["c"]))
    again = satseg.Features.from_geodataframe(features.to_geodataframe())
    assert (again.contents, again.crs) == (features.contents, features.crs)
    assert again.to_geodataframe().equals(features.to_geodataframe())
    boxes = shapely.MultiPolygon([ground_box(*box) for box in roofs(0)[1]])
    table = geopandas.GeoDataFrame({"kind": ["roof"]}, geometry=[boxes], crs=UTM)
    own = satseg.Features.from_geodataframe(table, class_field="kind")
    own.save(tmp_path / "own.gpkg")
    assert own.counts == {"roof": 9}
    assert satseg.score(own, town_data, scenes="a").mean_jaccard == pytest.approx(1)


def test_a_raster_from_an_array(town_data, town_model):
    chances = np.zeros((6, 6), np.float32)
    chances[2:4, 2:4], chances[0, 0] = 1, np.nan
    raster = satseg.Raster.from_array(chances, "pond", transform=utm(2), crs=UTM)
    assert (raster.valid.sum(), raster.bands) == (35, ("pond",))
    assert satseg.polygonize(raster).geometry[0].bounds == ground_box(4, 4, 8, 8).bounds
    image = satseg.Raster.from_array(roofs(0)[0], town_data["a"].bands, transform=utm(), crs=UTM)
    assert np.array_equal(town_model.predict(image).array, town_model.predict(town_data["a"]).array)
    with pytest.raises(satseg.SatsegError, match="several integers"):
        satseg.polygonize(image)


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
def test_patches_are_the_same_in_any_data_loader(town_data, context):
    patches = satseg.patches(town_data, 8, patch_px=32, warp_share=0.5, radiometry=0.5)
    loader = torch.utils.data.DataLoader(patches, 4, num_workers=1, multiprocessing_context=context)
    inputs, targets, weights = (torch.cat(parts) for parts in zip(*loader, strict=True))
    assert (inputs.shape, targets.shape, weights.shape) == (
        (8, 6, 32, 32),
        (8, 1, 32, 32),
        (8, 1, 32, 32),
    )
    assert torch.equal(inputs, torch.stack([patch.inputs for patch in patches]))
    red = inputs[:, patches.spec.inputs.index("red")]
    assert red[targets[:, 0] == 1].mean() > red[targets[:, 0] == 0].mean() + 1.5
