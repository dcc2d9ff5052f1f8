"""The models and data on which speed is measured."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks.plain import Plain
from benchmarks.pretrained import MINILM
from benchmarks.runs import Run
from contrib.merit.estimators.enumeration import every_coalition
from contrib.meter import Grid
from fl_core.devices import choose_device

_SCRATCH = tempfile.TemporaryDirectory()

#: How many coalitions the plain loop is timed on. Every coalition costs it the same.
_TIMED_COALITIONS = {"mlp": 256, "cnn": 32, "resnet18": 4}


@dataclass(frozen=True)
class Workloads:
    fashion_mnist: Path | None
    cifar10: Path | None
    banking77: Path | None
    device: str
    rounds: int

    def keys(self, model: str, clients: int, **more: Any) -> dict[str, Any]:
        if model == "minilm":
            return self._questions(clients) | more
        name, folder = (
            ("cifar10", self.cifar10) if model == "resnet18" else ("fashion-mnist", self.fashion_mnist)
        )
        keys = {
            "dataset": name,
            "model": model,
            "clients": clients,
            "rounds": self.rounds,
            "device": self.device,
        }
        few = (
            {"train_samples": 1280, "validation_samples": 500}
            if model == "resnet18" and self.device == "cpu"
            else {}
        )
        return keys | {"train_samples": 20_000} | few | ({"data_dir": str(folder)} if folder else {}) | more

    def _questions(self, clients: int) -> dict[str, Any]:
        """MiniLM with LoRA, on 64 of Banking77's questions for each client."""
        if not self.banking77:
            raise SystemExit("the model minilm needs --banking77")
        folder, table = (
            Path(_SCRATCH.name),
            pd.read_csv(self.banking77 / "train.csv").sample(frac=1, random_state=0),
        )
        for at in range(clients):
            table[64 * at : 64 * at + 64].to_csv(folder / f"{at}.csv", index=False)
        return {
            "client": {f"client-{at}": folder / f"{at}.csv" for at in range(clients)},
            "validation": self.banking77 / "test.csv",
            "validation_samples": 256,
            **{"text": "text", "label": "category", "model": MINILM, "lora": 8},
            **{"rounds": self.rounds, "device": self.device},
        }

    def plain(self, run: Run) -> Plain:
        return Plain(run.setup.module, run.setup.validation, choose_device(self.device))

    def some_coalitions(self, run: Run) -> Grid:
        """Of the papers' game in the last round, on every sample."""
        merged = run.rounds[-1].facts.aggregate
        coalitions = every_coalition(len(merged.portions))
        count = _TIMED_COALITIONS[run.chain.genesis.model.name] * (8 if self.device == "cuda" else 1)
        rows = np.sort(np.random.default_rng(0).permutation(len(coalitions))[:count])
        weights = coalitions[rows] * merged.portions
        mix = weights / np.maximum(weights.sum(axis=1, keepdims=True), merged.portions.min())
        return Grid(merged.mixture, mix, np.arange(len(run.setup.validation)), ("loss",))

    def plain_seconds(self, run: Run) -> float:
        """For every coalition of one round."""
        grid, plain = self.some_coalitions(run), self.plain(run)
        return fastest(lambda: plain.cells([grid]))[0] * 2 ** grid.mix.shape[1] / len(grid.mix)


def fastest[Result](action: Callable[[], Result]) -> tuple[float, Result]:
    """The best of up to five tries, since other work on the machine can only add time."""
    seconds: list[float] = []
    while len(seconds) < 5 and sum(seconds) < 3:
        start = time.perf_counter()
        result = action()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result
