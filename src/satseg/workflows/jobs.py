"""Running a model over one scene so that no finished block or scene is computed twice."""

import logging
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import rasterio
import safetensors.numpy

from satseg.core.atomic import atomic_path, writing
from satseg.core.digests import digest
from satseg.core.errors import InputError, SatsegError
from satseg.core.geotiff import gdal_window, reading
from satseg.core.raster import BLOCKS_SUFFIX, PROVENANCE_TAG, WORK_FOLDER
from satseg.core.rules import Provenance
from satseg.core.types import Array, Pixels
from satseg.core.window import Window
from satseg.imagery.scene import Scene
from satseg.model.detector import Detector
from satseg.model.member import PredictOptions
from satseg.model.model import Model
from satseg.model.predictor import Predictor
from satseg.tasks.peaks import Peaks

log = logging.getLogger(__name__)

_SAVED_FROM_BLOCKS = 5  # a smaller scene is quickly done again

Blocks = Iterator[tuple[Window, Sequence[Array]]]
OnBlock = Callable[[float], object]
"""Is told what share of its scene each block is."""


@dataclass(frozen=True)
class Job(ABC):
    """A scene's key names its imagery, the model and the options: all that decides its result."""

    model: Model
    options: PredictOptions
    folder: Path
    overwrite: bool

    @property
    @abstractmethod
    def engine(self) -> Predictor | Detector:
        """The networks on their device, which only the process that computes needs."""

    @abstractmethod
    def _is_done(self, scene: Scene) -> bool: ...

    def is_open(self, scene: Scene) -> bool:
        return self.overwrite or not self._is_done(scene)

    def run(self, scene: Scene, on_block: OnBlock = lambda share: None) -> bool:
        """Finish the scene, and say whether there was anything to do."""
        if is_open := self.is_open(scene):
            whole = self.model.grid(scene).window
            keep = len(self._windows(whole)) >= _SAVED_FROM_BLOCKS

            def counted() -> Blocks:
                for window, arrays in self._blocks(scene, whole, keep=keep):
                    on_block(window.size / whole.size)
                    yield window, arrays

            with self.model.read_cache(scene):
                self._assemble(scene, counted())
        shutil.rmtree(self._block_folder(scene.id), ignore_errors=True)
        return is_open

    def fill(self, scene: Scene, part: Window) -> None:
        """Save the blocks of a part, for `run` to find."""
        with self.model.read_cache(scene):
            for _ in self._blocks(scene, part, keep=True) if self.is_open(scene) else ():
                pass

    def forget_blocks(self, scene: Scene) -> None:
        """The folder of blocks stays, as the mark of an unfinished scene."""
        for block in self._block_folder(scene.id).glob("[!.]*"):
            block.unlink()

    def key(self, scene: Scene) -> str:
        return digest(self._own_key, scene.digest)

    @cached_property
    def _own_key(self) -> str:
        return digest(version("satseg"), self.model.id, *self._choices())

    def _choices(self) -> list[object]:
        views = [self.options.tta or member.tta for member in self.model.spec.members]
        return [self.model.spec.model_dump_json(), views, self.options.precision]

    @abstractmethod
    def _computed(self, scene: Scene, within: Window) -> Blocks: ...

    @abstractmethod
    def _assemble(self, scene: Scene, blocks: Blocks) -> None: ...

    def _blocks(self, scene: Scene, within: Window, *, keep: bool) -> Blocks:
        folder, key = self._block_folder(scene.id), self.key(scene)

        def path(window: Window) -> Path:
            return folder / f"{key}-{window.top}-{window.left}"

        for is_saved, part in _runs(self._windows(within), lambda window: path(window).exists()):
            if is_saved:
                yield from ((window, _load(path(window))) for window in self._windows(part))
                continue
            for window, arrays in self._computed(scene, part):
                if keep:
                    _save(path(window), arrays)
                yield window, arrays

    def _windows(self, within: Window) -> list[Window]:
        return list(within.blocks(self.model.block_px, self.model.block_px))

    def _block_folder(self, scene_id: str) -> Path:
        return self.folder / WORK_FOLDER / f"{scene_id}{BLOCKS_SUFFIX}"


@dataclass(frozen=True)
class PredictionJob(Job):
    """`folder` is the PRED folder."""

    masks: bool = False

    @cached_property
    def engine(self) -> Predictor:
        return self.model.predictor(self.options)

    def path(self, scene_id: str) -> Path:
        return self.folder / f"{scene_id}.tif"

    def mark_unfinished(self, scene_ids: Iterable[str]) -> None:
        """A folder of blocks goes when its scene is done, so readers can tell what is lacking."""
        with writing(self.folder):
            for scene_id in scene_ids:
                self._block_folder(scene_id).mkdir(parents=True, exist_ok=True)

    def _is_done(self, scene: Scene) -> bool:
        made = provenance_of(self.path(scene.id))
        return made is not None and made.key == self.key(scene) and _is_whole(self.path(scene.id))

    def _choices(self) -> list[object]:
        return [*super()._choices(), self.masks]

    def _computed(self, scene: Scene, within: Window) -> Blocks:
        return self.engine.stored_blocks(scene, within, masks=self.masks)

    def _assemble(self, scene: Scene, blocks: Blocks) -> None:
        any_valid = False

        def watched() -> Iterator[tuple[Window, Pixels]]:
            nonlocal any_valid
            for window, (values, valid) in blocks:
                any_valid |= bool(valid.any())
                yield window, Pixels(values, valid)

        self.engine.write(scene, self.path(scene.id), watched(), self.masks, self.key(scene))
        if not any_valid:
            log.warning("scene %s is all nodata, so its prediction is empty", scene.id)


@dataclass(frozen=True)
class DetectionJob(Job):
    """`folder` keeps each scene's candidates, from which any threshold can choose."""

    @cached_property
    def engine(self) -> Detector:
        return self.model.detector(self.options)

    def _is_done(self, scene: Scene) -> bool:
        return self._path(scene).exists()

    def peaks(self, scene: Scene, thresholds: Mapping[str, float]) -> Peaks:
        found = Peaks(*_load(self._path(scene)))
        levels = np.array([thresholds.get(name, np.inf) for name in self.model.classes])
        return found[found.scores > levels[found.slots]]

    def _computed(self, scene: Scene, within: Window) -> Blocks:
        return ((window, peaks.arrays) for window, peaks in self.engine.blocks(scene, within))

    def _assemble(self, scene: Scene, blocks: Blocks) -> None:
        _save(self._path(scene), Peaks.joined([Peaks(*arrays) for _, arrays in blocks]).arrays)

    def _path(self, scene: Scene) -> Path:
        return self.folder / f"{scene.id}.{self.key(scene)}"


def _runs(windows: Sequence[Window], test: Callable[[Window], bool]) -> list[tuple[bool, Window]]:
    """Blocks that test alike, as few rectangles as keep them in reading order."""
    runs: list[tuple[bool, Window]] = []
    for (result, _), alike in groupby(windows, lambda window: (test(window), window.top)):
        row = list(alike)
        run = row[0]._replace(right=row[-1].right)
        if runs and runs[-1][0] == result and runs[-1][1][1::2] == run[1::2]:
            run = run._replace(top=runs.pop()[1].top)
        runs.append((result, run))
    return runs


def provenance_of(path: Path) -> Provenance | None:
    """None unless the file is a prediction of satseg's."""
    try:
        with reading(path), rasterio.open(path) as file:
            return Provenance.parse_json(file.tags().get(PROVENANCE_TAG, ""), path)
    except SatsegError:
        return None


def _is_whole(path: Path) -> bool:
    """A copy may have been cut short. The last pixel and its mask end the file."""
    try:
        with reading(path), rasterio.open(path) as file:
            last = gdal_window(Window(file.height - 1, file.width - 1, *file.shape))
            file.read(window=last, masked=True)
    except SatsegError:
        return False
    return True


def _save(path: Path, arrays: Sequence[Array]) -> None:
    named = {str(number): np.ascontiguousarray(array) for number, array in enumerate(arrays)}
    with atomic_path(path) as draft, pyarrow.output_stream(draft, "zstd") as file:
        file.write(safetensors.numpy.save(named))


def _load(path: Path) -> list[Any]:
    try:
        with pyarrow.input_stream(path, "zstd") as file:
            named = safetensors.numpy.load(file.read())
    except (OSError, safetensors.SafetensorError):
        path.unlink(missing_ok=True)
        raise InputError(f"{path} was damaged, and is gone. Run the command again.") from None
    return [named[str(number)] for number in range(len(named))]
