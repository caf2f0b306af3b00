"""Refusing imagery whose values plainly differ from those that a model was trained on."""

from collections.abc import Mapping, Sequence

import numpy as np

from satseg.core.errors import InputError
from satseg.core.types import Array
from satseg.imagery.files import ImageFile
from satseg.imagery.indices import INDICES
from satseg.imagery.scene import Scene
from satseg.imagery.sensors import RGB
from satseg.model.spec import Level

_MOST_RATIO = 10  # real tiles of one sensor differ by up to 6; a wrong scale by 16 or more
_MOST_LONE_RATIO = 100
_BRIGHTEST_REFLECTANCE = 2
_SAMPLE_SIDE_PX = 64
_SAMPLES, _TRIES = 12, 60


def measure_levels(
    scene: Scene, inputs: Sequence[str], means: Array, spreads: Array
) -> dict[str, Level]:
    """The level of each input that is not an index."""
    levels = {}
    for name, mean, spread in zip(inputs, means, spreads, strict=True):
        if name not in INDICES:
            file, scale, offset = _storage(scene, name)
            levels[name] = Level(
                typical=float(np.hypot(mean, spread)),
                typical_count=float(np.hypot(mean - offset, spread) / abs(scale)),
                is_8_bit=file.dtype == "uint8",
            )
    return levels


def sample_values(scene: Scene, inputs: Sequence[str]) -> Array:
    """Valid pixels as (input, pixel) from windows all over the scene. There may be none."""
    corners = np.random.default_rng(0).random((_TRIES, 2)) * scene.grid.shape
    places = list(
        dict.fromkeys(map(tuple, corners.astype(int) // _SAMPLE_SIDE_PX * _SAMPLE_SIDE_PX))
    )
    samples = []
    # From the top down, since a JPEG is decoded again for each step back.
    for top, left in sorted(places[:_SAMPLES]) + places[_SAMPLES:]:
        window = slice(top, top + _SAMPLE_SIDE_PX), slice(left, left + _SAMPLE_SIDE_PX)
        raster = scene.read(inputs, window)
        samples.append(raster.array[:, raster.valid])
        if sum(sample.size > 0 for sample in samples) == _SAMPLES:
            break
    return np.concatenate(samples, axis=1)


def check_range(scene: Scene, values: Mapping[str, Array], levels: Mapping[str, Level]) -> None:
    """Raise if half the bands of any file have another bit depth or order of magnitude."""
    by_file: dict[ImageFile, list[str | None]] = {}
    for name, level in levels.items():
        problem = _problem(scene, name, values[name], level)
        by_file.setdefault(_storage(scene, name)[0], []).append(problem)
    for problems in by_file.values():
        if 2 * len(found := list(filter(None, problems))) >= len(problems):
            raise InputError(
                f"scene {scene.id} does not match the model: {found[0]}. Give imagery like the "
                "training data, or state its --sensor or --scale and --offset. If it really is "
                "only much darker or brighter, predict with --no-range-check."
            )


def require_one_depth(scenes: Sequence[Scene], inputs: Sequence[str]) -> None:
    """A run cannot mix 8-bit pictures with deeper counts."""
    for name in inputs:
        by_depth = {_storage(scene, name)[0].dtype == "uint8": scene.id for scene in scenes}
        if len(by_depth) > 1:
            raise InputError(
                f"band {name} is 8-bit in scene {by_depth[True]} and deeper in {by_depth[False]}. "
                "Convert them to one kind, or choose one kind with --scenes."
            )


def _problem(scene: Scene, name: str, values: Array, level: Level) -> str | None:
    file, scale, offset = _storage(scene, name)
    typical = float(np.sqrt(np.square(values, dtype=float).mean()))
    peak_count = float(np.percentile((values - offset) / scale, 99))
    # A stretched 8-bit picture scales to much the same range as real counts, so depth must tell.
    is_8_bit, counts = file.dtype == "uint8", level.typical_count
    depth_tells = is_8_bit or (file.spec.scale is None and peak_count > _BRIGHTEST_REFLECTANCE)
    if depth_tells and peak_count <= 255 < counts and (is_8_bit or typical < level.typical / 3):
        return f"band {name} is 8-bit, against counts of {counts:.0f} in training"
    if depth_tells and level.is_8_bit and peak_count > 300:  # resampling overshoots 255 a little
        return f"band {name} reaches {peak_count:.0f}, against 8-bit imagery in training"
    # Heights and the like have no typical level, and infrared is near 0 over water.
    most = _MOST_RATIO if len(file.bands) > 2 or name in (*RGB, "pan") else _MOST_LONE_RATIO
    if typical and level.typical and not 1 / most < typical / level.typical < most:
        return f"band {name} has values of about {typical:.3g}, not {level.typical:.3g}"
    return None


def _storage(scene: Scene, name: str) -> tuple[ImageFile, float, float]:
    layer = scene.layers([name])[0]
    file = scene.files[layer.file]
    return file, file.scales[layer.band] or 1, file.offsets[layer.band]
