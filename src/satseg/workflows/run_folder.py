"""A RUN folder: its results, and the state from which an unfinished run goes on."""

import io
import json
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from satseg.core.atomic import atomic_path, workspace, write_text
from satseg.core.errors import InputError
from satseg.core.schema import read_text
from satseg.evaluation.summary import Score
from satseg.model.model import Model, load_model
from satseg.model.storage import MODEL_FILE, RESUME_FOLDER
from satseg.nets.team import Team
from satseg.workflows.request import Request, differences

CONFIG_FILE, METRICS_FILE, REPORT_FILE = "config.toml", "metrics.json", "report.html"
LAST_GOOD_FILE = "last-good.safetensors"
_LOCKED_FOLDER = ".satseg-lock"
_PLAN = "plan"
_REMEDY = "Choose another --out, or add --overwrite."


@dataclass(frozen=True)
class RunFolder:
    """Only the team's leader touches it. With no `path`, nothing is kept.

    A run is finished once it has metrics and no resume state.
    """

    path: Path | None
    team: Team

    @contextmanager
    def locked(self) -> Iterator[Path | None]:
        """Keep other runs out, and give the leader a folder for scratch files."""
        with ExitStack() as stack:
            scratch = self.path and self.path / _LOCKED_FOLDER
            if self.path and self.team.is_leader and not self.path.exists():
                stack.callback(_remove_if_empty, self.path)
            self.team.decide(lambda: scratch and stack.enter_context(workspace(scratch, self.path)))
            yield scratch if self.team.is_leader else None

    def saved_plan(self, request: Request) -> dict[str, Any] | None:
        """That of this run, if it is unfinished. Another run's is refused."""
        if saved := self.load(_PLAN):
            self._require_same(saved["request"], request)
        return saved

    def finished_model(self, request: Request) -> Model | None:
        """That of this run, if there is no saved plan. Another run's is refused."""
        if self.path is None or not (metrics := self.team.decide(self._metrics)):
            return None
        self._require_same(metrics["request"], request)
        self.team.decide(self._forget)
        model, tallies = self.team.decide(partial(load_model, self.path)), metrics.get("tallies")
        return replace(model, score=tallies and Score.from_tallies(tallies))

    def begin(self, request: Request, plan: dict[str, Any]) -> None:
        """An older model stays until the new one replaces it."""
        self.team.decide(self._forget)
        self.save(_PLAN, {"request": request, **plan})

    def abandon_if_empty(self) -> None:
        """A plan that failed before its first step should not stand in the way of a better one."""
        folder = self.team.is_leader and self.path and self.path / RESUME_FOLDER
        if folder and [file.name for file in folder.iterdir()] == [_PLAN]:
            self._forget()

    def save(self, name: str, state: dict[str, Any]) -> None:
        def write() -> None:
            if self.path:
                torch.save(state, buffer := io.BytesIO())
                with atomic_path(self.path / RESUME_FOLDER / name) as draft:
                    # A `getbuffer` view in a traceback crashes Python 3.12's collector.
                    draft.write_bytes(buffer.getvalue())

        self.team.decide(write)

    def load(self, name: str) -> dict[str, Any] | None:
        def read() -> Any:
            if self.path is None or not (file := self.path / RESUME_FOLDER / name).exists():
                return None
            # torch checks no sums, and has no one error for a damaged file.
            with suppress(Exception), zipfile.ZipFile(file) as archive:
                if archive.testzip() is None:
                    return torch.load(file, map_location="cpu", weights_only=True)
            raise InputError(f"{file} is damaged, so the run cannot go on. {_REMEDY}")

        return self.team.decide(read)  # type: ignore[no-any-return]

    def store_model(self, model: Model, config_text: str) -> None:
        def write() -> None:
            if self.path:
                with atomic_path(self.path / MODEL_FILE) as draft:
                    model.save(draft)
                    for stale in (METRICS_FILE, REPORT_FILE):
                        (self.path / stale).unlink(missing_ok=True)
                write_text(self.path / CONFIG_FILE, config_text)

        self.team.decide(write)

    def finish(self, metrics: dict[str, Any]) -> None:
        def write() -> None:
            if self.path:
                write_text(self.path / METRICS_FILE, json.dumps(metrics, indent=1) + "\n")
                self._forget()

        self.team.decide(write)

    def _require_same(self, saved: Request, asked: Request) -> None:
        if changes := differences(saved, asked):
            raise InputError(f"{self.path} holds another run: {changes}. {_REMEDY}")

    def _metrics(self) -> dict[str, Any] | None:
        assert self.path
        taken = [
            n
            for n in (MODEL_FILE, CONFIG_FILE, METRICS_FILE, REPORT_FILE)
            if (self.path / n).exists()
        ]
        if not taken:
            return None
        try:
            if MODEL_FILE in taken and METRICS_FILE in taken:
                metrics = dict(json.loads(read_text(self.path / METRICS_FILE)))
                if "request" in metrics:
                    return metrics
        except (ValueError, TypeError):
            pass  # some other program's file
        raise InputError(f"{self.path} already holds {taken[0]}. {_REMEDY}")

    def _forget(self) -> None:
        """The plan goes first, since it vouches for the rest."""
        if self.path and (folder := self.path / RESUME_FOLDER).exists():
            (folder / _PLAN).unlink(missing_ok=True)
            shutil.rmtree(folder)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
