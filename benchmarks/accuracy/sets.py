"""The data sets, and what is scored on each."""

from dataclasses import dataclass
from functools import cached_property

import satseg
from benchmarks.harness import real_data
from satseg.datasets.dstl import CLASSES


@dataclass
class Task:
    """`scored` narrows the mean to some classes. Every contender learns all of them."""

    name: str
    validation: str | None = None
    scored: tuple[str, ...] | None = None

    @cached_property
    def data(self):
        return satseg.open_dataset(real_data(self.name))

    @cached_property
    def split(self):
        split = self.data.split(self.validation)
        assert all(region is None for region in split.train.values()), "scenes must lie apart"
        return split

    @cached_property
    def inputs(self):
        """What the peers read: every band, with NDVI and NDWI where they can be made."""
        scene = self.data[next(iter(self.split.train))]
        return (*scene.bands, *filter(scene.has, ("ndvi", "ndwi")))

    def score(self, predictions):
        return satseg.score(predictions, self.data, classes=self.scored)


TASKS = {
    task.name: task
    for task in (
        Task("spacenet-roads"),
        Task("dstl-coarse", "6060_2_3,6100_2_3,6110_3_1,6140_3_1,6170_4_1", tuple(CLASSES)[:8]),
        Task("flair"),
    )
}
