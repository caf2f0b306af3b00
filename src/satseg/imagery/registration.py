"""Measuring by how much one file's picture is shifted against another's.

Both are compared at the coarser resolution, band-passed. The reference is explained by a linear
mix of all the moving bands, so contrast that is reversed in some of them (as in short-wave
infrared) helps the fit. Cross-correlation finds the whole pixels, Gauss-Newton steps the rest.
"""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from affine import Affine

from satseg.core.grid import Grid
from satseg.core.types import Array, Pixels
from satseg.core.window import Window
from satseg.imagery.files import ImageFile
from satseg.imagery.resample import resample, source_px_per_px

log = logging.getLogger(__name__)

MAX_SHIFT_PX = 10
_SAMPLE_SIDE_PX = 224
_SAMPLES = 4
_MOST_REFERENCE_PX = 4096  # along the side of one sample
_FINE_SIGMA, _COARSE_SIGMA = 0.8, 2.5
_RIM_PX = 3  # where the filters feel the border or nodata
_FEWEST_PIXELS = 100
_LEAST_AGREEMENT = 0.3


class Shift(NamedTuple):
    """How far a file's picture lies below and right of where it belongs, in its own pixels."""

    rows: float = 0.0
    columns: float = 0.0

    def corrected(self, grid: Grid) -> Grid:
        move = Affine.translation(-self.columns, -self.rows)
        return Grid(grid.shape, grid.transform @ move, grid.crs)

    @property
    def px(self) -> float:
        return max(abs(self.rows), abs(self.columns))


class Sample(NamedTuple):
    """The same window of both pictures, band-passed."""

    moving: Pixels
    reference: Pixels


class Match(NamedTuple):
    """The best shift, and how well the pictures agree with it and without it, from 0 to 1."""

    shift: Shift
    agreement: float
    unshifted: float


class _Fit(NamedTuple):
    agreement: float  # the multiple correlation of the reference with the moving bands
    step: Array


def register(moving: ImageFile, reference: ImageFile, *, quiet: bool = False) -> Shift:
    """The shift of `moving`, or none if no shift improves its agreement with `reference`."""
    shift, agreement, before = best_match(_samples(moving, reference))
    if agreement >= _LEAST_AGREEMENT and agreement > before and shift.px <= MAX_SHIFT_PX:
        log.debug("%s is shifted by %.2f rows and %.2f columns", moving.path, *shift)
        return shift
    already_aligned = before >= _LEAST_AGREEMENT and shift.px < 0.1
    log.log(
        logging.DEBUG if already_aligned or quiet else logging.WARNING,
        "%s stays where it is: no shift improves its agreement with %s (%.2f, at best %.2f)",
        moving.path,
        reference.path,
        before,
        agreement,
    )
    return Shift()


def best_match(samples: Sequence[Sample]) -> Match:
    if not samples:
        return Match(Shift(), 0, 0)
    shift, agreement = _refine(samples, _whole_pixel_shift(samples))
    return Match(Shift(*map(float, shift)), agreement, _fit(samples, np.zeros(2)).agreement)


def _samples(moving: ImageFile, reference: ImageFile) -> list[Sample]:
    """A few windows spread over the file; more are tried where these are mostly nodata."""

    def brightness(window: Window) -> Pixels:
        values, valid = reference.read(range(len(reference.bands)), window)
        return Pixels(values.mean(axis=0, keepdims=True), valid)

    ratio = source_px_per_px(reference.grid, moving.grid)
    side = int(np.clip(_MOST_REFERENCE_PX / ratio, 32, _SAMPLE_SIDE_PX))
    samples, pixels = [], 0
    for window in spread_windows(moving.grid, side):
        bands = moving.read(range(len(moving.bands)), window)
        if bands.valid.sum() >= _FEWEST_PIXELS:
            seen = resample(brightness, reference.grid, moving.grid, window)
            samples.append(Sample(band_passed(bands), band_passed(seen)))
            pixels += int((bands.valid & seen.valid).sum())
        if pixels >= 0.75 * _SAMPLES * side**2 + 1:
            break
    return samples


def spread_windows(grid: Grid, side: int) -> list[Window]:
    if grid.window.size <= _SAMPLES * side**2:
        return [grid.window]
    places = [(a, b) for a in (0.2, 0.8) for b in (0.2, 0.8)]
    places += [(a, b) for a in (0.5, 0, 1) for b in (0.5, 0, 1)]
    room = [max(length - side, 0) for length in grid.shape]
    corners = [(round(down * room[0]), round(across * room[1])) for down, across in places]
    return [Window(t, x, t + side, x + side).overlap(grid.window) for t, x in corners]


def band_passed(pixels: Pixels, coarseness: float = 1) -> Pixels:
    weight = pixels.valid.astype(np.float32)

    def blurred(sigma: float) -> Array:
        planes = np.stack([cv2.GaussianBlur(p, (0, 0), sigma) for p in (weight, *pixels.values)])
        return np.asarray(planes[1:] / np.maximum(planes[0], 1e-3))

    rim = np.ones((2 * _RIM_PX + 1,) * 2, np.uint8)
    valid = cv2.erode(pixels.valid.astype(np.uint8), rim, borderValue=(0,)) > 0
    detail = (
        blurred(coarseness * _FINE_SIGMA) - blurred(coarseness * _COARSE_SIGMA)
    ) * pixels.valid
    spread = np.sqrt(
        np.square(detail * valid).sum(axis=(1, 2), keepdims=True) / max(valid.sum(), 1)
    )
    return Pixels(detail / np.maximum(spread, 1e-12).astype(np.float32), valid)


def _whole_pixel_shift(samples: Sequence[Sample]) -> Array:
    """The peak of the cross-correlations, squared so that a reversed band counts too."""
    reach = MAX_SHIFT_PX
    correlations = np.zeros((len(samples[0].moving.values), 2 * reach + 1, 2 * reach + 1))
    for moving, reference in samples:
        # Clipped, so that a few glinting roofs cannot outvote the rest of the picture.
        template = np.clip(reference.values[0], -2, 2) * reference.valid
        for total, band in zip(correlations, moving.values, strict=True):
            padded = np.pad(np.clip(band, -2, 2) * moving.valid, reach)
            total += cv2.matchTemplate(padded, template, cv2.TM_CCORR)
    strength = np.square(correlations).sum(axis=0)
    return np.array([place - reach for place in divmod(strength.argmax(), len(strength))], float)


def _refine(samples: Sequence[Sample], shift: Array) -> tuple[Array, float]:
    for _ in range(20):
        fit = _fit(samples, shift)
        shift = shift + np.clip(fit.step, -0.5, 0.5)
        if abs(fit.step).max() < 0.004:
            break
    return shift, fit.agreement


def _fit(samples: Sequence[Sample], shift: Array) -> _Fit:
    """Regress the shifted reference, and its two gradients, on the moving bands."""
    columns = np.concatenate([_regression_columns(sample, shift) for sample in samples], axis=1)
    moments = (columns @ columns.T).astype(np.float64)
    if columns.shape[1] < _FEWEST_PIXELS or moments[0, 0] == 0 or not moments[3:, 3:].any():
        return _Fit(0.0, np.zeros(2))
    own, cross, bands = moments[:3, :3], moments[3:, :3], moments[3:, 3:]
    ridge = 1e-4 * np.trace(bands) / len(bands) * np.eye(len(bands))
    explained = cross.T @ np.linalg.solve(bands + ridge, cross)
    # The mix of the reference and its gradients that the bands explain best is, to first order,
    # the reference at the best shift.
    mix = np.linalg.lstsq(own, explained[:, 0], rcond=None)[0]
    step = -mix[1:] / max(mix[0], 1e-6)
    return _Fit(float(np.sqrt(max(explained[0, 0], 0) / own[0, 0])), step)


def _regression_columns(sample: Sample, shift: Array) -> Array:
    moving, reference = sample
    grid = Grid(moving.valid.shape)

    def read(window: Window) -> Pixels:
        return Pixels(reference.values[window.slices], np.ones(window.shape, bool))

    moved = resample(read, grid, Shift(*shift).corrected(grid), grid.window).values[0]
    whole_px = np.column_stack([np.eye(2), shift[::-1].round()])
    seen = cv2.warpAffine(reference.valid.astype(np.uint8), whole_px, grid.shape[::-1]) > 0
    planes = np.concatenate([[moved, *np.gradient(moved)], moving.values])
    return np.compress((seen & moving.valid).ravel(), planes.reshape(len(planes), -1), axis=1)
