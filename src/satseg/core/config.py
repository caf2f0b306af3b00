"""Training and prediction settings, and the named configs that ship with the package."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import BeforeValidator, Field, model_validator

from satseg.core.errors import InputError, listing, unknown
from satseg.core.rules import BandRule, Rule, Task
from satseg.core.schema import Names, NonNegative, Positive, Schema, read_toml
from satseg.core.types import PathLike

CONFIG_FOLDER = Path(__file__).parents[1] / "configs"
DOWNSCALE_RANGE = 0.25, 32

Count = Annotated[int, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Location = Annotated[str, BeforeValidator(str)]
Precision = Literal["auto", "float32", "bfloat16", "float16"]
Tta = Literal["d4", "none"]
Mean = Literal["arithmetic", "geometric"]

_OF_THE_WHOLE_RUN = {
    *("steps", "minutes", "folds", "tune", "members", "learn_as", "rules", "band_rules", "device"),
    "task",
}


class Config(Schema):
    """Everything that decides a run. `docs/configs.md` explains each key."""

    plan: bool = False
    task: Task | None = None

    inputs: Names | None = None
    extra_inputs: Names = ()
    classes: Names | None = None
    learn_as: dict[str, str] = Field(default_factory=dict)
    downscale: Annotated[float, Field(ge=DOWNSCALE_RANGE[0], le=DOWNSCALE_RANGE[1])] = 1
    square_pixels: bool = False
    standardise: bool = True

    architecture: str = "unet"
    encoder: str | None = None
    pretrained: bool = True
    width: Annotated[int, Field(gt=0, le=256)] = 32
    depth: Annotated[int, Field(ge=1, le=5)] | None = None
    start_from: Location | None = None
    encoder_rate: Positive = 1
    frozen_share: Share = 0

    steps: Count | None = None
    minutes: Positive | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    patch_px: Annotated[int, Field(ge=32, le=2048, multiple_of=16)] = 112
    batch_size: Annotated[int, Field(gt=0, le=4096)] = 8
    rare_share: Share = 0.5
    warp_share: Share = 0
    rotation_degrees: Annotated[float, Field(ge=0, le=45)] = 45
    zoom: Annotated[float, Field(ge=1, le=2)] = 1.2
    radiometry: Annotated[float, Field(ge=0, le=2)] = 0
    join_share: Share = 0
    pseudo_labels: Location | None = None
    pseudo_confidence: Annotated[float, Field(gt=0.5, lt=1)] = 0.9
    pseudo_share: Annotated[float, Field(gt=0, lt=1)] = 0.25

    optimizer: Literal["muon", "adamw", "nadam"] = "muon"
    learning_rate: Positive = 2e-3
    weight_decay: NonNegative = 0.01
    schedule: Literal["cosine", "two-stage"] = "cosine"
    jaccard_log: Literal["per-class", "of-mean"] = "per-class"
    jaccard_smoothing_px: Positive = 1
    jaccard_memory: Annotated[float, Field(ge=0, lt=1)] = 0
    tversky: Annotated[float, Field(gt=0, lt=1)] = 0.5
    peak_px: Annotated[float, Field(ge=0.5, le=16)] = 2
    loss_margin_px: Annotated[int, Field(ge=0)] = 0
    average_share: Share = 0

    snapshots: Annotated[int, Field(ge=1, le=20)] = 1
    fresh_snapshots: bool = False
    folds: Annotated[int, Field(ge=1, le=20)] = 1
    tune: bool = False
    members: tuple[dict[str, Any], ...] = ()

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
        if chained := self.learn_as.keys() & self.learn_as.values():
            raise ValueError(f"learn_as has {min(chained)} on both sides; name the final class")
        for member in self.members:
            if shared := member.keys() & _OF_THE_WHOLE_RUN:
                raise ValueError(f"{min(shared)} holds for all members; move it above [[members]]")
        return self

    def member_configs(self) -> list["Config"]:
        """One config for each kind of network: this one, with each of `members` applied.

        Members keep to this one's `classes`, and those that are left with none drop out.
        """
        own, configs = self.model_dump(exclude_unset=True, exclude={"members"}), []
        wanted = {self.learn_as.get(name, name) for name in self.classes or ()}
        for number, changes in enumerate(self.members or ({},), 1):
            member = Config.parse(own | changes, f"member {number}")
            kept = tuple(n for n in member.classes or () if self.learn_as.get(n, n) in wanted)
            if kept or not wanted:
                configs.append(member.model_copy(update={"classes": kept or member.classes}))
        if not configs:
            raise InputError(f"no member learns {listing(wanted)}. Add it to one's `classes`.")
        return configs

    @property
    def overruled_keys(self) -> set[str]:
        """Those that every member states for itself."""
        stated = [set(member) - {"classes"} for member in self.members]
        return set.intersection(*stated) if stated else set()

    def to_toml(self) -> str:
        values = self.model_dump(mode="json", exclude_none=True, exclude=self.overruled_keys)
        return tomli_w.dumps(values)


def load_config(source: PathLike | Config, overrides: Mapping[str, Any] | None = None) -> Config:
    """A named config, a TOML file or a `Config`, with dotted keys overridden."""
    if isinstance(source, Config):
        values, origin = source.model_dump(exclude_unset=True), "config"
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
    return values if base is None else _merged(_read_with_base(_named(str(base))), values)


def _named(name: str) -> Path:
    files = {path.stem: path for path in sorted(CONFIG_FOLDER.glob("*.toml"), key=lambda p: p.stem)}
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
