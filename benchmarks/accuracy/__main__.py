"""Prints the tables of docs/accuracy.md. Name `contenders` or `ablation` for only one."""

import statistics
import sys

from benchmarks.accuracy.cells import PEERS, Cell
from benchmarks.harness import Skipped

ROADS, COARSE, FLAIR = SETS = "spacenet-roads", "dstl-coarse", "flair"
MINUTES, SEEDS = 5, (0, 1)
ABLATION_MINUTES = 3

# Each contender's settings on the sets whose bands allow it. With its own batches of 128, the
# recipe would get fewer than 70 steps.
CONTENDERS = {
    "auto": {name: {} for name in SETS},
    "dstl": {ROADS: {}},
    "recipe-2017": {
        ROADS: {"batch_size": 16},
        COARSE: {"batch_size": 16, "inputs": "red,green,blue,swir_*"},
    },
    **{peer: {name: {} for name in SETS} for peer in PEERS},
}

NO_AUGMENTATION = {"warp_share": 0, "radiometry": 0}
# A change is run only on the sets whose plan it alters.
ABLATIONS = {
    "nothing": {ROADS: {}, COARSE: {}},
    "no warps or changes of light": {ROADS: NO_AUGMENTATION, COARSE: NO_AUGMENTATION},
    "the imagery's own pixels": {ROADS: {"downscale": 1, "square_pixels": False, "width": 16}},
    "no pretrained encoder": {COARSE: {"pretrained": False}},
    "the plain loss for rare classes": {COARSE: {"jaccard_memory": 0, "tversky": 0.5}},
    "no snapshots": {ROADS: {"snapshots": 1}},
    "with `tune`, which is no default": {COARSE: {"tune": True}},
}


def summary(data, contender, settings, minutes, seeds):
    if data not in settings:
        return "–"
    results = [Cell(data, contender, seed, minutes, settings[data]).result() for seed in seeds]
    scores = [result["mean_jaccard"] for result in results]
    each = f" ({', '.join(f'{score:.3f}' for score in scores)})" * (len(scores) > 1)
    steps = statistics.mean(result["steps"] for result in results)
    unit = "trees" if contender == "boosted trees" else "steps"
    return f"**{statistics.mean(scores):.3f}**{each}, {steps:,.0f} {unit}"


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header(first, sets):
    print()
    print_row(first, *(f"`{name}`" for name in sets))
    print_row(*["---"] * (len(sets) + 1))


def contenders():
    print_header("contender", SETS)
    for name, settings in CONTENDERS.items():
        label = name if name in PEERS else f"`{name}`"
        print_row(label, *(summary(data, name, settings, MINUTES, SEEDS) for data in SETS))


def ablation():
    sets = ROADS, COARSE
    print_header("change to `auto`", sets)
    for label, settings in ABLATIONS.items():
        print_row(label, *(summary(d, "auto", settings, ABLATION_MINUTES, SEEDS[:1]) for d in sets))


if __name__ == "__main__":
    try:
        for table in (contenders, ablation):
            if sys.argv[1:] in ([], [table.__name__]):
                table()
    except Skipped as reason:
        sys.exit(f"this benchmark cannot run: {reason}")
