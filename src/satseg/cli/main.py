"""The `satseg` commands. Heavy libraries load inside them, so that `--help` is instant."""

import json
import logging
import os
import sys
import time
from pathlib import Path
from typing import Any

import click

import satseg
from satseg.cli import options as shared
from satseg.core.errors import SatsegError


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


class _Command(click.Command):
    """Logs go to standard error, and a user's mistake is one message with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("satseg"), _Messages()
        level = log.level
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            return super().invoke(ctx)
        except SatsegError as error:
            raise click.ClickException(str(error)) from None
        finally:
            log.removeHandler(handler)
            log.setLevel(level)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="satseg")
def main() -> None:
    """Turn multispectral satellite imagery and labels into polygon maps.

    DATA is a DSTL folder, a dataset.toml or its folder, one raster, a folder of rasters, or a
    pattern such as 'images/{id}.tif'.
    """


main.command_class = _Command


@main.command()
@click.option("--out", default="demo", show_default=True, metavar="DIR", help="Where it all goes.")
def demo(out: str) -> None:
    """Run the whole job on generated, synthetic tiles."""
    click.echo(satseg.demo(out))


@main.command()
@click.argument("data")
@click.option("--out", metavar="DIR", help="Draw some scenes under their labels into this folder.")
@shared.as_json
@shared.validation
@shared.scenes
@shared.imagery
@shared.labels
def inspect(data: str, as_json: bool, **options: Any) -> None:
    """Say what DATA holds, and what in it will hurt."""
    found = satseg.inspect(satseg.open_dataset(data, **shared.take_data(options)), **options)
    click.echo(json.dumps(found.to_dict(), indent=1) if as_json else found)


@main.command()
@click.argument("data")
@click.option("--out", metavar="RUN", help="The folder for the model. [default: runs/run-N]")
@click.option("--config", metavar="NAME|FILE", help="auto, dstl, dstl-full, recipe-2017 or a file.")
@click.option(
    "--set", "settings", metavar="KEY=VALUE", multiple=True, help="Override a config key."
)
@click.option("--steps", type=int, help="Train for this many batches.")
@click.option("--minutes", type=float, help="Finish the whole command in this time.")
@click.option("--seed", type=int, help="Seeds the weights and the patches.")
@shared.validation
@shared.scenes
@click.option("--overwrite", is_flag=True, help="Start afresh, whatever RUN holds.")
@click.option("--dry-run", is_flag=True, help="Print the plan as a config, and train nothing.")
@shared.imagery
@shared.labels
def train(
    data: str, out: str | None, config: str | None, settings: tuple[str, ...], **options: Any
) -> None:
    """Train a model on DATA, and score it on held-out ground. Run it again to resume."""
    started = time.monotonic()
    from satseg.core.atomic import refuse_overwriting
    from satseg.core.config import load_config, parse_settings
    from satseg.workflows.train import default_run

    budget = {key: v for key in ("steps", "minutes", "seed") if (v := options.pop(key)) is not None}
    job = {key: options.pop(key) for key in ("validation", "scenes")}
    overwrite, dry_run = options.pop("overwrite"), options.pop("dry_run")
    dataset = satseg.open_dataset(data, **options)
    chosen = load_config(config or dataset.default_config, parse_settings(settings) | budget)
    if dry_run:
        click.echo(satseg.plan(dataset, config=chosen, **job).to_toml(), nl=False)
        return
    run = out or default_run(dataset, chosen, dataset.split(**job), afresh=overwrite)
    refuse_overwriting(Path(run, "config.toml"), [config] if config else [])
    model = satseg.train(dataset, run, config=chosen, overwrite=overwrite, started=started, **job)
    if os.environ.get("RANK", "0") == "0":  # under torchrun, one process speaks
        logging.getLogger("satseg").info("the model is in %s; see its report.html", run)
        if model.score:
            click.echo(model.score)


@main.command()
@click.argument("data")
@shared.models
@click.option("--out", required=True, metavar="PRED", help="The folder for {id}.tif.")
@click.option("--masks", is_flag=True, help="Store 0 and 1 in place of probabilities.")
@click.option("--overwrite", is_flag=True, help="Predict finished scenes again.")
@shared.running
@shared.imagery
def predict(data: str, runs: tuple[str, ...], out: str, **options: Any) -> None:
    """Predict each scene of DATA into a Cloud Optimized GeoTIFF."""
    model = satseg.load_model(*runs)
    dataset = satseg.open_dataset(data, layout=model.spec.layout, **shared.take_data(options))
    click.echo(satseg.predict(model, dataset, out, **options))


@main.command()
@click.argument("data")
@shared.models
@click.option("--out", required=True, metavar="FILE", help="A vector file or a Safe Passage .csv.")
@shared.classes
@shared.crs
@shared.join
@click.option("--overwrite", is_flag=True, help="Start afresh, and replace any file at --out.")
@shared.running
@shared.imagery
def detect(data: str, runs: tuple[str, ...], out: str, **options: Any) -> None:
    """Find the objects in each scene of DATA, and count them."""
    model = satseg.load_model(*runs)
    dataset = satseg.open_dataset(data, layout=model.spec.layout, **shared.take_data(options))
    _print_counts(satseg.detect(model, dataset, out, **options))


@main.command()
@click.argument("pred")
@click.option("--out", required=True, metavar="FILE", help=".gpkg, .geojson, .shp or .parquet.")
@shared.polygons
@shared.crs
@shared.join
@click.option("--overwrite", is_flag=True, help="Replace a file that satseg did not write.")
def polygons(pred: str, out: str, **options: Any) -> None:
    """Turn predictions into a vector file, and count its objects."""
    _print_counts(satseg.write_polygons(pred, out, **options))


@main.command("to-wkt")
@click.argument("pred")
@click.option("--data", required=True, metavar="DSTL", help="The competition's folder.")
@click.option("--out", required=True, metavar="FILE", help=".csv, .csv.gz or .zip.")
@shared.scenes
@click.option("--allow-missing", is_flag=True, help="Write scenes with no prediction as empty.")
@click.option(
    "--objects", metavar="FILE", help="Boxes from satseg detect, to replace their classes."
)
@shared.polygons
def to_wkt(pred: str, data: str, out: str, **options: Any) -> None:
    """Turn predictions into a DSTL submission."""
    click.echo(satseg.dstl.write_submission(pred, data, out, **options))


@main.command()
@click.argument("result")
@click.argument("data")
@shared.as_json
@click.option(
    "--report",
    is_flag=False,
    flag_value="report.html",
    metavar="[FILE]",
    help="Also write a page with curves and pictures, by default report.html.",
)
@click.option(
    "--task",
    type=click.Choice(["segmentation", "detection"]),
    help="Whether another tool's polygons are areas or objects. [default: as the labels]",
)
@shared.scenes
@shared.polygons
@shared.imagery
@shared.labels
def score(result: str, data: str, as_json: bool, **options: Any) -> None:
    """Score RESULT (a PRED folder, a vector file or a CSV) against DATA's labels."""
    dataset = satseg.open_dataset(data, **shared.take_data(options))
    scored = satseg.score(result, dataset, **options)
    click.echo(json.dumps(scored.to_dict(), indent=1) if as_json else scored)


@main.command()
@click.argument("run")
@click.option("--out", required=True, metavar="FILE", help="The .onnx file.")
@click.option("--member", default=1, show_default=True, help="Which network of an ensemble.")
def export(run: str, out: str, member: int) -> None:
    """Write a network as ONNX, checked against ONNX Runtime."""
    click.echo(satseg.export(run, out, member=member))


def _print_counts(counts: dict[str, int]) -> None:
    for name, count in counts.items():
        click.echo(f"{name}: {count}")
