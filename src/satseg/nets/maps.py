"""The kinds of map that a network gives, and how each turns under the symmetries of a square."""

from collections.abc import Callable

import torch
from torch import Tensor

from satseg.nets.d4 import D4, Symmetry

BOX_CHANNELS = 3
SHARES, SIZE, AXIS = "shares", "size", "axis"

Maps = dict[str, Tensor]
"""By kind: the classes' `SHARES`, and for boxes their `SIZE` and the two parts of their `AXIS`."""


def named_maps(logits: Tensor, *, exclusive: bool, boxes: bool) -> Maps:
    scores = logits[:, :-BOX_CHANNELS] if boxes else logits
    maps = {SHARES: scores.softmax(dim=1) if exclusive else scores.sigmoid()}
    return maps | ({SIZE: logits[:, -3:-2], AXIS: logits[:, -2:]} if boxes else {})


def averaged_over_d4(
    network: Callable[[Tensor], Maps], *, geometric: bool
) -> Callable[[Tensor], Maps]:
    """Wrap a network so that it looks at all eight views. Only shares have a geometric mean."""
    in_logs = {SHARES} if geometric else set()

    def average(tiles: Tensor) -> Maps:
        totals: Maps = {}
        for symmetry in D4:
            for kind, seen in network(symmetry.apply(tiles)).items():
                view = _turned_back(kind, seen, symmetry)
                term = view.log() if kind in in_logs else view
                totals[kind] = totals[kind].add_(term) if kind in totals else term.clone()
        means = {kind: total / len(D4) for kind, total in totals.items()}
        return {kind: mean.exp() if kind in in_logs else mean for kind, mean in means.items()}

    return average


def _turned_back(kind: str, values: Tensor, symmetry: Symmetry) -> Tensor:
    """Of the cosine and sine of a doubled angle, transposing negates one and a flip the other."""
    values = symmetry.undo(values)
    if kind != AXIS:
        return values
    signs = [(-1) ** symmetry.transposed, (-1) ** len(symmetry.flipped_axes)]
    return values * torch.tensor(signs, device=values.device)[:, None, None]
