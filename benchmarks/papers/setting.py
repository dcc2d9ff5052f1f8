"""What every experiment is given, and what it gives back."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import nn

from contrib.scorer import Scorer
from fl_core.datasets import Dataset, load_dataset
from fl_core.devices import repeatable
from fl_core.errors import InputError
from fl_core.models import make_module
from fl_core.readers.files import describe, read_samples
from fl_core.readers.options import Reading
from fl_core.samples import Samples
from fl_core.tasks import task_of
from fl_core.training import Trainer
from fl_core.weights import Weights
from ledger.chain.run_rules import Rules
from ledger.simulation.config import make_config

IMAGES = ("cifar10", "fashion-mnist", "mnist")
DATA = (*IMAGES, "imdb", "text")


class Result(NamedTuple):
    caption: str
    rows: list[dict[str, Any]]
    figure: Figure


@dataclass(frozen=True)
class Setting:
    size: Literal["small", "medium", "paper"]
    paths: Mapping[str, Path]
    device: torch.device
    seed: int

    def pick[Value](self, small: Value, paper: Value) -> Value:
        return paper if self.size == "paper" else small

    @property
    def image_model(self) -> str:
        """DPVS's. The medium size is the small one with the paper's model."""
        return "cnn" if self.size == "small" else "resnet18"

    def given(self, names: Sequence[str]) -> list[str]:
        if not (found := [name for name in names if name in self.paths]):
            raise InputError(f"give --data NAME=PATH for {' or '.join(names)}")
        return found

    def dataset(self, name: str, train: int, validation: int) -> Dataset:
        """This many samples or, at the papers' size, all of them."""
        most = {"train": self.pick(train, None), "validation": self.pick(validation, 10_000)}
        if name not in ("imdb", "text"):
            return load_dataset(name, self.paths.get(name), seed=self.seed, **most)
        data = self._reviews() if name == "imdb" else self._running_text()
        rng = np.random.default_rng(self.seed)
        parts = zip((data.train, data.validation), most.values(), strict=True)
        return Dataset(*(part.take(rng.permutation(len(part))[:count]) for part, count in parts), data.spec)

    def module(self, model: str | Callable[[], nn.Module], data: Dataset) -> nn.Module:
        with repeatable(self.seed, torch.device("cpu")):
            return make_module(model, data.spec) if isinstance(model, str) else model()

    def scorer(self, module: nn.Module, data: Dataset, rules: Rules) -> Scorer:
        game = task_of(data.spec), data.validation, rules.rounds, rules.scoring, rules.aggregation
        return Scorer(module, *game, seed=self.seed, device=self.device.type)

    def rounds(
        self,
        module: nn.Module,
        data: Dataset,
        shards: Sequence[Samples],
        rules: Rules,
        base: Callable[[], Weights],
    ) -> Iterator[tuple[dict[str, Weights], dict[str, int]]]:
        """Each round's updates and sample counts. `base` gives the model that the round starts from."""
        trainer = Trainer(module, task_of(data.spec), rules.training, self.device)
        placed = {str(number): trainer.place(shard) for number, shard in enumerate(shards, 1)}
        counts, seeds = dict(zip(placed, map(len, shards), strict=True)), np.random.default_rng(self.seed)
        for number in range(1, rules.rounds + 1):
            if sys.stderr.isatty():
                print(f"round {number}/{rules.rounds} ", end="\r", file=sys.stderr)
            yield (
                {
                    name: trainer.train(base(), own, int(seeds.integers(2**31)))
                    for name, own in placed.items()
                },
                counts,
            )

    def clock(self) -> float:
        """CPU time, which other programs do not disturb; with a GPU, the time that passes."""
        if self.device.type == "cpu":
            return time.process_time()
        torch.cuda.synchronize()
        return time.perf_counter()

    def _reviews(self) -> Dataset:
        path = self.paths["imdb"]
        spec = describe(Reading(text="text", label="label", length=self.pick(48, 200)), path)
        samples = read_samples(spec, path)
        held = np.arange(len(samples)) % 5 == 0
        return Dataset(samples.take(np.flatnonzero(~held)), samples.take(np.flatnonzero(held)), spec)

    def _running_text(self) -> Dataset:
        """Penn Treebank's folder, or one text file whose last tenth is held out."""
        path = self.paths["text"]
        source = path / "ptb.train.txt" if path.is_dir() else path
        spec = describe(Reading(task="next-word", vocabulary_size=self.pick(2000, 10_000)), source)
        samples = read_samples(spec, source)
        if path.is_dir():
            return Dataset(samples, read_samples(spec, path / "ptb.valid.txt"), spec)
        train, held = np.split(np.arange(len(samples)), [len(samples) * 9 // 10])
        return Dataset(samples.take(train), samples.take(held), spec)


def rules_of(**keys: Any) -> Rules:
    return make_config(keys).rules


def panels(count: int, across: int = 3) -> tuple[Figure, list[Axes]]:
    across = min(across, count)
    down = -(-count // across)
    figure = Figure((5 * across, 3.4 * down), layout="constrained")
    return figure, [figure.add_subplot(down, across, at + 1) for at in range(count)]


def bars(axes: Axes, series: Mapping[str, Sequence[float]], labels: Sequence[object], **names: str) -> None:
    width = 0.8 / len(series)
    for at, (name, values) in enumerate(series.items()):
        axes.bar(np.arange(len(labels)) - 0.4 + (at + 0.5) * width, values, width, label=name)
    axes.set_xticks(range(len(labels)), list(map(str, labels)))
    axes.set(**names)
    if len(series) > 1:
        axes.margins(y=0.3)
        axes.legend(fontsize="small", ncols=3, loc="upper center")
