"""What each sensor's files hold: the names of their bands and the scale of their values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from satseg.core.errors import InputError, listing, require_known

RGB = ("red", "green", "blue")
WORLDVIEW_BANDS = ("coastal", "blue", "green", "yellow", "red", "red_edge", "nir", "nir2")
SWIR_BANDS = tuple(f"swir_{nm}" for nm in (1210, 1570, 1660, 1730, 2165, 2205, 2260, 2330))
_BGRN = ("blue", "green", "red", "nir")
_LANDSAT = ("coastal", *_BGRN, "swir1", "swir2")
_PLANET = ("coastal", "blue", "green_i", "green", "yellow", "red", "red_edge", "nir")
_SENTINEL = {
    "b1": "coastal",
    "b2": "blue",
    "b3": "green",
    "b4": "red",
    "b5": "red_edge",
    "b6": "red_edge2",
    "b7": "red_edge3",
    "b8": "nir",
    "b8a": "nir_narrow",
    "b9": "water_vapour",
    "b10": "cirrus",
    "b11": "swir1",
    "b12": "swir2",
}
_SENTINEL_L1C = tuple(_SENTINEL.values())
_SENTINEL_L2A = tuple(name for name in _SENTINEL_L1C if name != "cirrus")
_SYNONYMS = {
    "coastal_blue": "coastal",
    "coastal_aerosol": "coastal",
    "near_infrared": "nir",
    "nir1": "nir",
    "panchromatic": "pan",
    "rededge": "red_edge",
    "swir16": "swir1",
    "swir22": "swir2",
}
SPECTRAL_BANDS = {"pan", *WORLDVIEW_BANDS, *SWIR_BANDS, *_PLANET, *_SENTINEL_L1C}


@dataclass(frozen=True)
class Sensor:
    """The band count picks one of `products`. An `offset` of None must come from elsewhere."""

    products: tuple[tuple[str, ...], ...]
    scale: float
    offset: float | None = 0.0
    codes: Mapping[str, str] = field(default_factory=dict)


_WORLDVIEW = Sensor((("pan",), RGB, _BGRN, WORLDVIEW_BANDS), 1 / 2047)

SENSORS = {
    "worldview2": _WORLDVIEW,
    "worldview3": _WORLDVIEW,
    "worldview3-swir": Sensor((SWIR_BANDS,), 1 / 16383),
    "sentinel2": Sensor((RGB, _SENTINEL_L2A, _SENTINEL_L1C), 1e-4, None, _SENTINEL),
    "landsat8": Sensor(
        (RGB, _LANDSAT), 2.75e-5, -0.2, {f"b{n}": name for n, name in enumerate(_LANDSAT, 1)}
    ),
    "planetscope": Sensor((RGB, _BGRN, _PLANET), 1e-4),
    "naip": Sensor((RGB, (*RGB, "nir")), 1 / 255),
}


def find_sensor(name: str) -> Sensor:
    require_known("sensor", [name], SENSORS)
    return SENSORS[name]


def product_bands(sensor: str, count: int, path: str) -> tuple[str, ...]:
    products = {len(bands): bands for bands in find_sensor(sensor).products}
    if count not in products:
        raise InputError(
            f"{path} has {count} bands, but {sensor} files have {listing(products)}. Check the "
            "file and the sensor, or name the bands with --bands."
        )
    return products[count]


def band_name(description: str, sensor: str | None) -> str:
    """A file's description of a band as a name: `Red Edge` is `red_edge`, Sentinel's `B04` red."""
    name = re.sub(r"\W+", "_", description.strip().lower()).strip("_")
    if sensor and (code := re.fullmatch(r"(?:sr_)?b0?(\d+a?)", name)):
        return find_sensor(sensor).codes.get(f"b{code[1]}", name)
    return _SYNONYMS.get(name, name)
