"""Ways to share one dataset among simulated clients, after the five settings of the DPVS paper."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fl_core.errors import InputError
from fl_core.exact import Floats, Ints
from fl_core.samples import Samples

Partition = Literal["sdss", "sdds", "ddss", "nfss", "nlss", "dirichlet"]


def partition(
    data: Samples,
    scheme: Partition,
    clients: int,
    *,
    seed: int = 0,
    alpha: float = 0.5,
    skew: float = 0.8,
    sizes: Sequence[float] | None = None,
) -> list[Samples]:
    """`alpha` is the Dirichlet concentration, `skew` the own-class part of ddss, `sizes` those of sdds."""
    if len(data) < 2 * clients:
        raise InputError(f"{len(data)} training samples are too few for {clients} clients: each needs two")
    rng = np.random.default_rng([seed, 2])
    classes = int(data.y.max()) + 1
    if scheme == "ddss":
        parts = _by_class(data, _own_classes(classes, clients, skew), rng)
    elif scheme == "dirichlet":
        parts = _by_class(data, rng.dirichlet(np.full(clients, alpha), classes), rng)
    else:
        relative = (sizes or np.linspace(1, 3, clients)) if scheme == "sdds" else np.ones(clients)
        parts = _cut(rng.permutation(len(data)), relative)
    _give_everyone_two(parts)
    shards = [data.take(part) for part in parts]
    for client, shard in enumerate(shards):
        level = noise_level(client, clients)
        if scheme == "nfss":
            shard.x[...] += level * rng.standard_normal(shard.x.shape, np.float32)
        elif scheme == "nlss":
            randomise_labels(shard, level, classes, rng)
    return shards


def noise_level(client: int, clients: int) -> float:
    """The first 40% of clients are clean, the next 40% have 15% noise, and the last 20% have 30%."""
    return 0.0 if 10 * client + 5 < 4 * clients else 0.15 if 10 * client + 5 < 8 * clients else 0.3


def randomise_labels(data: Samples, share: float, classes: int, rng: np.random.Generator) -> None:
    chosen = rng.permutation(len(data))[: round(share * len(data))]
    data.y[chosen] = rng.integers(classes, size=len(chosen))


def _cut(indices: Ints, sizes: ArrayLike) -> list[Ints]:
    ends = np.cumsum(sizes)
    return np.split(indices, np.rint(ends[:-1] / ends[-1] * len(indices)).astype(int))


def _own_classes(classes: int, clients: int, skew: float) -> Floats:
    """[class, client] portions. Clients own equal stretches of the classes laid end to end."""
    label, client = np.arange(classes)[:, None], np.arange(clients)
    start, end = client * classes / clients, (client + 1) * classes / clients
    owned = np.clip(np.minimum(label + 1, end) - np.maximum(label, start), 0, 1)
    others = (owned == 0) / np.maximum((owned == 0).sum(axis=1, keepdims=True), 1)
    portions: Floats = skew * owned + (1 - skew) * others
    return portions


def _by_class(data: Samples, portions: Floats, rng: np.random.Generator) -> list[Ints]:
    cuts = [_cut(rng.permutation(np.flatnonzero(data.y == label)), row) for label, row in enumerate(portions)]
    return [np.concatenate(pieces) for pieces in zip(*cuts, strict=True)]


def _give_everyone_two(parts: list[Ints]) -> None:
    """A skewed draw can leave a client nothing, and BatchNorm cannot train on one sample."""
    for client in range(len(parts)):
        while len(parts[client]) < 2:
            richest = max(range(len(parts)), key=lambda other: len(parts[other]))
            parts[client] = np.append(parts[client], parts[richest][-1])
            parts[richest] = parts[richest][:-1]
