"""Deciding what the bands of one file are called and how their values scale."""

import logging
from functools import cache
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp

from satseg.core.description import Header, ImageSpec, Remembered
from satseg.core.errors import InputError, listing
from satseg.imagery.sensors import RGB, SPECTRAL_BANDS, band_name, find_sensor, product_bands

log = logging.getLogger(__name__)


def header_of(dataset: Any) -> Header:
    kind = np.dtype(dataset.dtypes[0])
    number = "float" if kind.kind == "f" else "byte" if kind.itemsize == 1 else "integer"
    return Header(
        count=dataset.count,
        descriptions=tuple(text or "" for text in dataset.descriptions),
        scaling=f"{number} {sorted(set(zip(dataset.scales, dataset.offsets, strict=True)))}",
        nodata=str(dataset.nodata),
    )


def inherit(spec: ImageSpec, header: Header, training: Remembered) -> ImageSpec:
    """Fill a description's gaps from a training file's.

    What the user said then was a correction to that file, so it holds only for a file that says
    the same of itself. An offset, say, must not be taken off values that are already free of it.
    """
    old, then = training.spec, training.header
    kept: dict[str, Any] = {}
    if spec.sensor is None and spec.scale is None:
        kept["sensor"] = old.sensor
        if header.scaling == then.scaling:
            kept |= {"scale": old.scale, "offset": old.offset}
    if header.nodata in (then.nodata, "None"):
        kept["nodata"] = old.nodata
    if (
        spec.sensor is None
        and any(header.descriptions)
        and header.descriptions == then.descriptions
    ):
        kept["bands"] = old.bands
    return ImageSpec(**kept | spec.model_dump(exclude_none=True))


def name_bands(
    dataset: Any, spec: ImageSpec, assumed: tuple[str, ...] | None
) -> tuple[tuple[str, ...], bool]:
    """The names of a file's bands, alpha excluded, and whether they are the `assumed` ones.

    What the user says comes first, then the file's descriptions, what a model was trained on,
    the sensor and the colour tags. A band that nothing names gets an empty name.
    """
    if spec.bands is not None:
        names = tuple(_as_known(name, spec.sensor) for name in spec.bands)
        _require_count(dataset, names, spec.path)
        return names, False
    described = _described(dataset, spec.sensor)
    if described and set(described) <= SPECTRAL_BANDS:
        return described, False
    if assumed and _may_assume(dataset, assumed, described):
        return assumed, True
    if spec.sensor:
        count = dataset.count - _has_true_alpha(dataset)
        return product_bands(spec.sensor, count, spec.path), False
    if _count_without_alpha(dataset) < dataset.count and not _has_true_alpha(dataset):
        _warn_of_alpha(dataset.count)
    tags = tuple(colour.name for colour in dataset.colorinterp[: _count_without_alpha(dataset)])
    # Only a whole RGB file is believed: writers tag the first three of any stack as RGB.
    return described or (tags if sorted(tags) == sorted(RGB) else ("",) * len(tags)), False


def band_scaling(dataset: Any, spec: ImageSpec, count: int) -> tuple[list[float], list[float]]:
    """Each band's scale and offset: from the description, else the file, else the sensor."""
    scales, offsets = list(dataset.scales[:count]), list(dataset.offsets[:count])
    if spec.sensor and set(scales) == {1} and set(offsets) == {0}:
        scale, offset = _sensor_scaling(dataset, spec)
        scales, offsets = [scale] * count, [offset] * count
    return (
        scales if spec.scale is None else [spec.scale] * count,
        offsets if spec.offset is None else [spec.offset] * count,
    )


def _sensor_scaling(dataset: Any, spec: ImageSpec) -> tuple[float, float]:
    sensor = find_sensor(spec.sensor or "")
    if dataset.dtypes[0] == "uint8":
        return 1 / 255, 0
    if np.dtype(dataset.dtypes[0]).kind == "f" and _is_reflectance(dataset, spec):
        return 1, 0
    if sensor.offset is None and spec.offset is None:
        raise InputError(
            f"{spec.path} does not state its Sentinel-2 offset. Give --offset -0.1 (`offset` in "
            "dataset.toml) for processing baseline 04.00 and later, or --offset 0 for earlier "
            "products and for those whose provider has removed it."
        )
    return sensor.scale, sensor.offset or 0


def _is_reflectance(dataset: Any, spec: ImageSpec) -> bool:
    """Floats may be counts that a tool has resampled, or reflectance that is already scaled."""
    values = _thumbnail(dataset, 1)
    values = values[
        np.isfinite(values) & (values > 0) & (values != dataset.nodata) & (values != spec.nodata)
    ]
    return bool(values.size == 0 or np.median(values) < 2)


@cache
def _warn_of_alpha(band: int) -> None:
    log.warning(
        "band %d is tagged as alpha and used as a mask, but looks like data. If it is, name it "
        "with --bands or --sensor.",
        band,
    )


def _as_known(name: str, sensor: str | None) -> str:
    """`NIR` is `nir`; a name of the user's own stays as it is."""
    return known if (known := band_name(name, sensor)) in SPECTRAL_BANDS else name


def _require_count(dataset: Any, names: tuple[str, ...], path: str) -> None:
    if len(names) not in (dataset.count, _count_without_alpha(dataset)):
        raise InputError(
            f"{path} has {dataset.count} bands, but {len(names)} are expected ({listing(names)}). "
            "Check the file, or give one name for each band."
        )
    if len(set(names)) < len(names):
        raise InputError(f"{path}: a band name stands twice in {listing(names)}. Make them differ.")


def _described(dataset: Any, sensor: str | None) -> tuple[str, ...]:
    names = tuple(band_name(text or "", sensor) for text in dataset.descriptions)
    if names[-1] in ("", "alpha"):
        names = names[: _count_without_alpha(dataset)]
    return names if all(names) and len(set(names)) == len(names) else ()


def _may_assume(dataset: Any, assumed: tuple[str, ...], described: tuple[str, ...]) -> bool:
    speaks_for_itself = set(described) & {*SPECTRAL_BANDS, *assumed}
    return not speaks_for_itself and len(assumed) == dataset.count - _has_true_alpha(dataset)


def _count_without_alpha(dataset: Any) -> int:
    return int(dataset.count - (dataset.count > 1 and dataset.colorinterp[-1] == ColorInterp.alpha))


def _has_true_alpha(dataset: Any) -> bool:
    """GDAL tags any fourth 8-bit band as alpha. A real one is nearly all clear or opaque."""
    if _count_without_alpha(dataset) == dataset.count:
        return False
    alpha = _thumbnail(dataset, dataset.count)
    seen = alpha[alpha > 0]
    return bool(seen.size == 0 or (seen.max() >= 255 and np.mean(seen == seen.max()) > 0.8))


def _thumbnail(dataset: Any, band: int) -> Any:
    return dataset.read(band, out_shape=(min(dataset.height, 64), min(dataset.width, 64)))
