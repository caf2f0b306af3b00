"""Scenes by id, with their labels and their split."""

import logging
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

from satseg.core.description import Description, ImageSpec, Layout, Remembered
from satseg.core.errors import InputError, listing, require_known
from satseg.core.geotiff import is_remote
from satseg.core.rules import Role
from satseg.core.schema import split_names
from satseg.datasets.folds import Divider
from satseg.datasets.splits import Regions, Split, Twins, hold_out
from satseg.imagery.files import ImageFile
from satseg.imagery.finding import ID, without_query
from satseg.imagery.scene import Scene
from satseg.vectors.file_labels import FileLabels
from satseg.vectors.labels import Labels

log = logging.getLogger(__name__)

VALIDATION_SHARE = 0.2

Selection = str | Sequence[str] | None


class Dataset(Mapping[str, Scene]):
    """`data[id]` is a lazy `Scene`. Make one with `satseg.open_dataset`."""

    default_config = "auto"
    files_are_optional = False  # whether a built-in description lists more than users may have
    twins: Twins = ()  # scenes with no CRS that show the same ground

    def __init__(
        self,
        description: Description,
        root: Path,
        paths: Sequence[Mapping[str, str]],
        training: Sequence[Remembered] = (),
    ) -> None:
        """`paths` gives, for each of the description's images, the files that exist by id."""
        self.description, self.root, self._paths = description, root, paths
        self._training = training
        self._scenes: dict[str, Scene | None] = dict.fromkeys(sorted(set().union(*paths)))

    def __getitem__(self, scene_id: str) -> Scene:
        if scene_id not in self:
            require_known("scene", [scene_id], self)
        scene = self._scenes[scene_id] = self._scenes[scene_id] or self._open(scene_id)
        return scene

    def __contains__(self, scene_id: object) -> bool:
        return scene_id in self._scenes

    def __iter__(self) -> Iterator[str]:
        return iter(self._scenes)

    def __len__(self) -> int:
        return len(self._scenes)

    def __repr__(self) -> str:
        return f"<Dataset {self.root}: {len(self)} scenes, {listing(self, 3)}>"

    def _repr_html_(self) -> str:
        from satseg.views.summaries import dataset_html

        return dataset_html(self)

    def plot(self, scene: str | None = None, *, window: Any = None, ax: Any = None) -> Any:
        """Show a scene under its labels, by default the first labelled one. Gives the axes."""
        from satseg.views.plots import plot_labelled

        return plot_labelled(self, scene or (self.labelled_ids or self.ids)[0], ax, window)

    @property
    def has_labels(self) -> bool:
        return self.description.labels is not None

    @property
    def ids(self) -> list[str]:
        return list(self)

    @cached_property
    def labels(self) -> Labels:
        if self.description.labels is None:
            raise InputError(
                f"{self.root} has no labels. Give --labels, or a [labels] table in dataset.toml."
            )
        return FileLabels(self.description.labels, self)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.labels.classes

    @property
    def labelled_ids(self) -> list[str]:
        return sorted(set(self.labels.ids) & set(self)) if self.has_labels else []

    @property
    def test_ids(self) -> list[str]:
        """The scenes with no labels."""
        return sorted(set(self) - set(self.labelled_ids))

    @property
    def input_files(self) -> list[str]:
        """Every image and label file, which no output may replace."""
        files = [path for paths in self._paths for path in paths.values()]
        if labels := self.description.labels:
            files += [labels.aoi] if labels.aoi else []
            files += {labels.path.replace(ID, scene_id) for scene_id in self}
            files += map(str, Path(labels.path).glob("*")) if Path(labels.path).is_dir() else []
        return files

    def without(self, ids: Container[str]) -> Self:
        paths = [{i: path for i, path in own.items() if i not in ids} for own in self._paths]
        held_out = self.description.validation
        kept = held_out and tuple(scene_id for scene_id in held_out if scene_id not in ids)
        description = self.description.model_copy(update={"validation": kept})
        return type(self)(description, self.root, paths, self._training)

    def split(self, validation: Selection = None, scenes: Selection = None) -> Split:
        """Training and validation ground, from the labelled ones of `scenes`.

        `validation` lists scenes, or is `none`. By default the description's hold; with none
        there, a split is chosen that keeps shared and adjoining ground together.
        """
        selected, labelled = self.select(scenes), set(self.labels.ids) & set(self)
        ids = [scene_id for scene_id in selected if scene_id in labelled]
        if not ids:
            raise InputError(f"none of these scenes of {self.root} is labelled. Check --scenes.")
        held_out = self.description.validation if validation is None else split_names(validation)
        if held_out is None:
            return self.divider(dict.fromkeys(ids)).splits([VALIDATION_SHARE], "--validation none")[
                0
            ]
        held_out = [] if list(held_out) == ["none"] else list(held_out)
        require_known("labelled scene", held_out, self.labelled_ids)
        return hold_out(self, ids, held_out, self.twins)

    def divider(self, ground: Regions) -> Divider:
        return Divider(self, self.labels, ground, self.twins, self._neighbours)

    def select(self, scenes: Selection, roles: Mapping[str, Role] | None = None) -> list[str]:
        """Ids from a list, or from `train`, `validation` or `test`. None selects all.

        `roles` say how a model split these scenes, and come before the data's own split.
        """
        if scenes is None:
            return self.ids
        names = list(dict.fromkeys(split_names(scenes)))
        if names == ["test"] and "test" not in self:
            names = self.test_ids
        elif names in (["train"], ["validation"]) and names[0] not in self:
            by_role = [scene_id for scene_id, role in (roles or {}).items() if role == names[0]]
            names = by_role or list(getattr(self.split(), names[0]))
        else:
            require_known("scene", names, self._selectable)
        if not names:
            raise InputError(f"--scenes {scenes} selects no scene of {self.root}.")
        return names

    def layout(self, scene: Scene) -> Layout:
        """How these files are arranged and named, with no trace of where they lie."""
        specs = [
            spec for spec, paths in zip(self.description.images, self._paths, strict=True) if paths
        ]

        def remembered(spec: ImageSpec, file: ImageFile) -> Remembered:
            named = {
                "path": self._relative(spec.path),
                "bands": file.bands if all(file.bands) else None,
            }
            return Remembered(spec=spec.model_copy(update=named), header=file.header)

        images = tuple(map(remembered, specs, scene.files))
        labels = self.description.labels
        return Layout(
            images=images,
            labels_path=labels and self._relative(labels.path),
            register_bands=self.description.register_bands,
        )

    @property
    def _neighbours(self) -> Twins:
        """Scenes with no CRS that adjoin."""
        return ()

    @property
    def _selectable(self) -> Sequence[str]:
        return self.ids

    def _relative(self, path: str) -> str:
        if not is_remote(path) and Path(path).is_relative_to(self.root):
            return Path(path).relative_to(self.root).as_posix()
        parts = Path(without_query(path)).parts
        first = next((n for n, part in enumerate(parts) if ID in part), len(parts) - 1)
        return "/".join(parts[first:])

    def _open(self, scene_id: str) -> Scene:
        files, absent = [], []
        entries = zip_longest(self.description.images, self._paths, self._training)
        for spec, paths, training in entries:
            own = _at(spec, paths.get(scene_id, spec.path.replace(ID, scene_id)))
            if scene_id in paths:
                files.append(ImageFile.open(own, training))
            elif paths:
                # Names must mean the same in every scene: `red` may not turn into a coarser band
                # because one file is gone. So a sibling lends its header.
                sibling = ImageFile.open(_at(spec, next(iter(paths.values()))), training)
                files.append(replace(sibling, spec=own, exists=False))
            else:
                absent.append(own.path)
        return Scene(scene_id, tuple(files), self.description.register_bands, tuple(absent))


def _at(spec: ImageSpec, path: str) -> ImageSpec:
    return spec.model_copy(update={"path": path})
