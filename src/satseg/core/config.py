"""Training and prediction settings, and the named configs that ship with the package."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import Field, model_validator

from satseg.core.errors import InputError, unknown
from satseg.core.rules import BandRule, Rule
from satseg.core.schema import Names, NonNegative, Positive, Schema, read_toml
from satseg.core.types import PathLike

CONFIG_FOLDER = Path(__file__).parents[1] / "configs"

Count = Annotated[int, Field(gt=0)]
Precision = Literal["auto", "float32", "bfloat16", "float16"]
Tta = Literal["d4", "none"]
Mean = Literal["arithmetic", "geometric"]


class Config(Schema):
    """Everything that decides a run. `docs/configs.md` explains each key."""

    inputs: Names | None = None
    extra_inputs: Names = ()
    classes: Names | None = None
    downscale: Annotated[float, Field(ge=1, le=32)] = 1
    standardise: bool = True

    architecture: str = "unet"
    encoder: str | None = None
    pretrained: bool = True
    width: Annotated[int, Field(gt=0, le=256)] = 32
    depth: Annotated[int, Field(ge=1, le=5)] | None = None

    steps: Count | None = None
    minutes: Positive | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    patch_px: Annotated[int, Field(ge=32, le=2048, multiple_of=16)] = 112
    batch_size: Annotated[int, Field(gt=0, le=4096)] = 8
    rare_share: Annotated[float, Field(ge=0, le=1)] = 0.5
    optimizer: Literal["muon", "adamw", "nadam"] = "muon"
    learning_rate: Positive = 2e-3
    weight_decay: NonNegative = 0.01
    schedule: Literal["cosine", "two-stage"] = "cosine"
    jaccard_log: Literal["per-class", "of-mean"] = "per-class"
    jaccard_smoothing_px: Positive = 1
    loss_margin_px: Annotated[int, Field(ge=0)] = 0

    tta: Tta = "d4"
    tta_mean: Mean = "arithmetic"
    tile_px: Annotated[int, Field(ge=16, le=8192, multiple_of=16)] = 768
    margin_px: Annotated[int, Field(ge=0, le=1024, multiple_of=8)] = 16

    device: str = "auto"
    precision: Precision = "auto"
    compile: bool | Literal["auto"] = "auto"
    cache_gb: NonNegative = 3

    rules: dict[str, Rule] = Field(default_factory=dict)
    band_rules: tuple[BandRule, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.steps and self.minutes:
            raise ValueError("give steps or minutes, not both")
        if 2 * self.loss_margin_px >= self.patch_px:
            raise ValueError("loss_margin_px leaves nothing of the patch; lower it")
        if self.inputs == () or self.classes == ():
            raise ValueError("inputs and classes cannot be empty; leave the key out to use all")
        return self

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(mode="json", exclude_none=True))


def load_config(source: PathLike | Config, overrides: Mapping[str, Any] | None = None) -> Config:
    """A named config, a TOML file or a `Config`, with dotted keys overridden."""
    if isinstance(source, Config):
        values, origin = source.model_dump(), "config"
    else:
        values, origin = _read_with_base(source), f"config {source}"
    if overrides:
        values, origin = _merged(values, _nested(overrides)), f"{origin} with --set"
    return Config.parse(values, origin)


def parse_settings(pairs: Iterable[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` texts. A value is TOML, or else a bare word."""
    settings = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"--set {pair} has no value. Write --set KEY=VALUE.")
        try:
            settings[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            settings[key.strip()] = text.strip("[] ")
    return settings


def _read_with_base(source: PathLike) -> dict[str, Any]:
    is_file = Path(source).is_file() or Path(source).suffix == ".toml"
    values = read_toml(Path(source) if is_file else _named(str(source)))
    base = values.pop("base", None)
    return values if base is None else _merged(read_toml(_named(str(base))), values)


def _named(name: str) -> Path:
    files = {path.stem: path for path in sorted(CONFIG_FOLDER.glob("*.toml"))}
    if name not in files:
        raise unknown("config", name, files)
    return files[name]


def _nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        first, _, rest = key.partition(".")
        tree[first] = _merged_tables(tree.get(first), _nested({rest: value}) if rest else value)
    return tree


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Apply changes to a config. A new budget of either kind replaces the old one."""
    if changes.keys() & {"steps", "minutes"}:
        base = base | {"steps": None, "minutes": None}
    return dict(_merged_tables(base, changes))


def _merged_tables(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged_tables(old.get(key), value) for key, value in new.items()}
