"""One contender on one data set with one seed. A finished cell is a file, and is not run again."""

import hashlib
import json
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import satseg
from benchmarks.accuracy.sets import TASKS
from benchmarks.harness import CACHE, untouched_process

PEERS = {"smp U-Net": "smp_unet", "boosted trees": "boosted_trees"}
BASELINES = ("recipe-2017", *PEERS)


def source_digest():
    files = sorted(
        p for p in Path(satseg.__file__).parent.rglob("*") if p.suffix in (".py", ".toml")
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]


@dataclass
class Cell:
    """`contender` is a config's name or one of `PEERS`. `settings` change the config."""

    data: str
    contender: str
    seed: int
    minutes: float
    settings: dict = field(default_factory=dict)

    @property
    def path(self):
        changes = [f"{key}={value}" for key, value in self.settings.items()]
        name = " ".join([self.contender, *changes, f"{self.minutes}min", f"seed{self.seed}"])
        return CACHE / "accuracy" / self.data / f"{name.replace('*', '')}.json"

    def result(self):
        if not self.path.exists():
            with untouched_process() as process:
                measured = process.submit(self._measure).result()
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_text(json.dumps(measured, indent=1))
        result = json.loads(self.path.read_text())
        if self.contender not in BASELINES and result.get("source") != source_digest():
            print(
                f"measured with other code; delete it to run it again: {self.path}", file=sys.stderr
            )
        return result

    def _measure(self):
        task = TASKS[self.data]
        if self.contender in PEERS:
            from benchmarks.accuracy import peers

            predictions, steps = getattr(peers, PEERS[self.contender])(
                task, self.seed, self.minutes
            )
        else:
            predictions, steps = self._train_satseg(task)
        return {"steps": steps, "source": source_digest()} | task.score(predictions).to_dict()

    def _train_satseg(self, task):
        """The validation scenes are not among its scenes, and predicting them is not timed."""
        with tempfile.TemporaryDirectory() as run:
            model = satseg.train(
                *(task.data, run),
                config=self.contender,
                scenes=list(task.split.train),
                validation="none",
                seed=self.seed,
                minutes=self.minutes,
                **self.settings,
            )
            print(Path(run, "config.toml").read_text().partition("\nplan")[0], file=sys.stderr)
            steps = json.loads(Path(run, "metrics.json").read_text())["training"]["steps"]
        return [model.predict(task.data[i]) for i in task.split.validation], steps
