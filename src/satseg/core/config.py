"""Training and prediction settings, and the named configs that ship with the package."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import BeforeValidator, ConfigDict, Field, model_validator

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
    """Everything that decides a run."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    plan: bool = False
    """Choose the keys that are not stated."""
    task: Task | None = None
    """`segmentation` or `detection`. By default points, COCO and Safe Passage labels are
    detected.
    """

    inputs: Names | None = None
    """The channels; `swir_*` is a pattern. By default all bands, `ndvi` and `ndwi`."""
    extra_inputs: Names = ()
    """Channels added to `inputs`."""
    classes: Names | None = None
    """The classes to learn; by default all."""
    learn_as: dict[str, str] = Field(default_factory=dict)
    """Classes that are learnt as part of another, as in `{ car = "lorry" }`; a rule can part
    them again.
    """
    downscale: Annotated[float, Field(ge=DOWNSCALE_RANGE[0], le=DOWNSCALE_RANGE[1])] = 1
    """The network's pixels are this many times the imagery's; results return to the scene's
    grid.
    """
    square_pixels: bool = False
    """Resample pixels that are oblong on the ground, as those in degrees are, so that turning a
    patch keeps its widths.
    """
    standardise: bool = True
    """Scale each channel by its mean and deviation on the training ground."""

    architecture: str = "unet"
    """Any segmentation-models-pytorch architecture. `unet` with no encoder is satseg's own.
    `lean-unet` is a thin decoder on an encoder's first `depth` − 1 stages.
    """
    encoder: str | None = None
    """Any of its encoders, such as `tu-resnet18`."""
    pretrained: bool = True
    """Download ImageNet weights for that encoder. Its colour filters meet the bands of those
    names.
    """
    width: Annotated[int, Field(gt=0, le=256)] = 32
    """Channels in the first level of satseg's U-Net, or the last of `lean-unet`."""
    depth: Annotated[int, Field(ge=1, le=5)] | None = None
    """The levels of either; by default 5. Sparse labels of under 100,000 pixels get 1, since a
    deep network would learn them by their surroundings.
    """
    start_from: Location | None = None
    """A RUN to fine-tune."""
    encoder_rate: Positive = 1
    """The encoder's learning rate, relative to the rest."""
    frozen_share: Share = 0
    """The first share of the schedule in which a pretrained encoder's weights stay as they are."""

    steps: Count | None = None
    """The budget in batches, for each network; 2000 if there is no other budget."""
    minutes: Positive | None = None
    """The budget in time, for the whole command."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """For the weights and the patches."""
    patch_px: Annotated[int, Field(ge=32, le=2048, multiple_of=16)] = 112
    """The side of a patch. Patches are turned and flipped at random."""
    batch_size: Annotated[int, Field(gt=0, le=4096)] = 8
    """Patches a step, over all processes together."""
    rare_share: Share = 0.5
    """The share of patches placed on a class, rarer ones more often; the rest are uniform."""
    warp_share: Share = 0
    """The share of patches that are freely rotated and zoomed."""
    rotation_degrees: Annotated[float, Field(ge=0, le=45)] = 45
    """The most that a warped patch is turned, either way."""
    zoom: Annotated[float, Field(ge=1, le=2)] = 1.2
    """The most that it is enlarged or shrunk."""
    radiometry: Annotated[float, Field(ge=0, le=2)] = 0
    """Random brightness, of up to this many standard deviations, with contrast and tint. Indices
    are computed again from the changed bands. Beside optical bands, others such as heights
    stay as they are.
    """
    join_share: Share = 0
    """The share of patches that swap a half with another."""
    pseudo_labels: Location | None = None
    """A PRED folder whose confident pixels label the unlabelled scenes."""
    pseudo_confidence: Annotated[float, Field(gt=0.5, lt=1)] = 0.9
    """How sure of every class such a pixel must be."""
    pseudo_share: Annotated[float, Field(gt=0, lt=1)] = 0.25
    """The share of patches that fall on them."""

    optimizer: Literal["muon", "adamw", "nadam"] = "muon"
    """Orthogonalised momentum for filters and AdamW for the rest; or `adamw`, `nadam`."""
    learning_rate: Positive = 2e-3
    """At its highest."""
    weight_decay: NonNegative = 0.01
    """Decoupled from the gradient."""
    schedule: Literal["cosine", "two-stage"] = "cosine"
    """With a short warm-up; `two-stage` drops to a tenth halfway."""
    jaccard_log: Literal["per-class", "of-mean"] = "per-class"
    """The loss is BCE − log J. `of-mean` averages J over classes inside the log, as published."""
    jaccard_smoothing_px: Positive = 1
    """Added to J's intersection and union."""
    jaccard_memory: Annotated[float, Field(ge=0, lt=1)] = 0
    """The share of J's sums that is kept from step to step, so that a batch without a rare class
    does not teach the network to drop it.
    """
    tversky: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """J's blame for missed pixels against false ones; above 0.5 finds more."""
    peak_px: Annotated[float, Field(ge=0.5, le=16)] = 2
    """For detection, the standard deviation of the bell on each centre, in the network's pixels."""
    loss_margin_px: Annotated[int, Field(ge=0)] = 0
    """A rim of each patch that the loss ignores."""
    average_share: Share = 0
    """The weights are averaged over this last share of the schedule."""

    snapshots: Annotated[int, Field(ge=1, le=20)] = 1
    """How often the schedule runs; the network is kept at each end."""
    fresh_snapshots: bool = False
    """Each of those runs starts from the first weights."""
    folds: Annotated[int, Field(ge=1, le=20)] = 1
    """Train a network for each of this many folds."""
    tune: bool = False
    """Fit thresholds, minimum areas and member weights on ground that is held out of training."""
    members: tuple[dict[str, Any], ...] = ()
    """Tables of changed keys, each for one more kind of network."""

    tta: Tta = "d4"
    """`d4` averages eight views, and `none` uses one."""
    tta_mean: Mean = "arithmetic"
    """Of those views: `arithmetic` or `geometric`."""
    tile_px: Annotated[int, Field(ge=16, le=8192, multiple_of=16)] = 768
    """What is kept of a prediction tile."""
    margin_px: Annotated[int, Field(ge=0, le=1024, multiple_of=8)] = 16
    """The context round it."""

    device: str = "auto"
    """CUDA, else MPS, else the CPU."""
    precision: Precision = "auto"
    """Bfloat16 or float16 where the hardware is faster with it, else `float32`."""
    compile: bool | Literal["auto"] = "auto"
    """`torch.compile` for CUDA runs of ten minutes or a million patches."""
    cache_gb: NonNegative = 3
    """Prepared pixels are kept in memory if they fit in this, or in half of a GPU's free memory."""

    rules: dict[str, Rule] = Field(default_factory=dict)
    """By class: thresholds and geometry rules."""
    band_rules: tuple[BandRule, ...] = ()
    """Classes that come from two bands in place of the network."""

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
