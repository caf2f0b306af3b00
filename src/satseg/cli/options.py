"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])
Decorator = Callable[[Command], Command]


def _together(*options: Decorator[Any]) -> Decorator[Any]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _flag(name: str, text: str) -> Decorator[Any]:
    """A switch that is None when it is not given, so that a data set's own setting holds."""
    return click.option(name, is_flag=True, default=None, help=text)


def _split(context: Any, option: Any, text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",")]


def _thresholds(context: Any, option: Any, pairs: tuple[str, ...]) -> dict[str, float]:
    try:
        return {name: float(value) for name, value in (pair.rsplit("=", 1) for pair in pairs)}
    except ValueError:
        raise click.BadParameter("write CLASS=P, such as road=0.4") from None


scenes = click.option("--scenes", metavar="IDS", help="ID,ID or train, validation or test.")
validation = click.option("--validation", metavar="ID,ID|none", help="The scenes to hold out.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of text.")
crs = click.option(
    "--crs", help="Of the output. [default: the scenes' own, or WGS 84 if they differ]"
)
join = click.option("--join/--no-join", default=True, help="Merge objects across adjoining scenes.")
models = click.option(
    "--model", "runs", required=True, multiple=True, metavar="RUN", help="Several are averaged."
)

running = _together(
    scenes,
    click.option(
        "--tta", type=click.Choice(["d4", "none"]), help="Average eight views, or use one."
    ),
    click.option("--device", default="auto", help="cpu, cuda, cuda:1 or mps."),
    click.option("--precision", default="auto", help="float32, bfloat16 or float16."),
    click.option(
        "--range-check/--no-range-check",
        default=True,
        help="Refuse values unlike the training data's.",
    ),
    click.option(
        "--dask-workers", type=int, metavar="N", help="Start a Dask cluster on this machine."
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Use a Dask cluster that is running."),
)

imagery = _together(
    click.option("--sensor", help="A preset such as worldview3, sentinel2 or naip."),
    click.option("--bands", metavar="A,B", help="The names of the bands, in file order."),
    click.option("--scale", type=float, help="value = DN × scale + offset."),
    click.option("--offset", type=float, help="See --scale."),
    click.option("--nodata", type=float, help="The value of missing pixels, if files do not say."),
    click.option(
        "--register/--no-register",
        "register_bands",
        default=None,
        help="Align a scene's files by their content. [default: only with no georeferencing]",
    ),
)

labels = _together(
    click.option("--labels", metavar="PATH", help="A file, a folder or an {id} pattern."),
    click.option("--layer", help="The layer of the label file, if it has several."),
    click.option("--class-field", help="The attribute that holds the class."),
    click.option("--class-name", help="The name of the only class."),
    click.option("--line-width-m", type=float, help="The width that lines are given."),
    click.option("--line-width-px", type=float, help="The same, for imagery with no CRS."),
    click.option("--match-radius-m", type=float, help="How near a detection must be to count."),
    click.option("--match-radius-px", type=float, help="The same, in pixels."),
    click.option("--ignore", metavar="V,V", callback=_split, help="Label values to leave out."),
    click.option("--aoi", metavar="FILE", help="Polygons round the ground that is labelled."),
    click.option("--aoi-layer", help="The layer of that file, if it has several."),
    _flag("--sparse", "Ground outside every label is unknown, not background."),
    click.option(
        "--exclusive/--overlapping",
        default=None,
        help="Whether a pixel has one class only. [default: only for class rasters]",
    ),
)

classes = _together(
    click.option("--classes", metavar="A,B", help="Only these classes."),
    click.option(
        "--threshold",
        "thresholds",
        metavar="CLASS=P",
        multiple=True,
        callback=_thresholds,
        help="The probability above which a class is present. Repeatable.",
    ),
)

polygons = _together(
    classes,
    click.option("--min-area", type=float, help="Drop smaller objects: m², if there is a CRS."),
    click.option("--fill-holes", type=float, help="Fill smaller holes: m², if there is a CRS."),
    click.option("--simplify", type=float, help="The tolerance: m, if there is a CRS."),
)


def take_data(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the `imagery` and `labels` options, which describe DATA, from a command's own."""
    described = click.command()(imagery(labels(lambda: None)))
    return {p.name: options.pop(p.name) for p in described.params if p.name in options}
