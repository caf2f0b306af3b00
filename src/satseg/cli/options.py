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
        return {name: float(value) for name, _, value in (pair.rpartition("=") for pair in pairs)}
    except ValueError:
        raise click.BadParameter("write CLASS=P, such as road=0.4") from None


scenes = click.option("--scenes", metavar="IDS", help="ID,ID or train, validation or test.")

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

polygons = _together(
    click.option("--classes", metavar="A,B", help="Only these classes."),
    click.option(
        "--threshold",
        "thresholds",
        metavar="CLASS=P",
        multiple=True,
        callback=_thresholds,
        help="The probability above which a class is present. Repeatable.",
    ),
    click.option("--min-area", type=float, help="Drop smaller objects: m², or pixels with no CRS."),
    click.option("--fill-holes", type=float, help="Fill smaller holes: m², or pixels with no CRS."),
    click.option("--simplify", type=float, help="The tolerance: m, or pixels with no CRS."),
)


def take_polygon_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the `polygons` options from a command's arguments; the rest describe DATA."""
    return {
        key: options.pop(key)
        for key in ("classes", "thresholds", "min_area", "fill_holes", "simplify")
    }
