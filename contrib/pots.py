"""Pots: the groups of validation samples on which values are summed apart."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from contrib.scoring_rules import MAX_POTS, AnyScoring
from fl_core import exact
from fl_core.exact import Floats, Ints

if TYPE_CHECKING:
    from fl_core.tasks import Task

_LEAST_SAMPLES = 8
_ANCHORS = 128
_WEIGHT_UNIT = 2**10


def assign_pots(groups: Ints, count: int, scoring: AnyScoring) -> list[int]:
    """The pot of each of `count` groups. One with enough samples has its own; the others share, in order.

    The papers' game has a single pot.
    """
    if scoring.game == "accuracy":
        return [0] * count
    sizes = np.bincount(groups, minlength=count).tolist()
    least = max(_LEAST_SAMPLES, -(-len(groups) // MAX_POTS))
    pots: list[list[int]] = []
    waiting: list[int] = []
    for group, size in enumerate(sizes):
        if size >= least:
            pots.append([group])
            continue
        waiting.append(group)
        if sum(sizes[other] for other in waiting) >= least:
            pots.append(waiting)
            waiting = []
    if pots:
        min(pots, key=lambda pot: sum(sizes[group] for group in pot)).extend(waiting)
    pot_of = {group: index for index, pot in enumerate(pots) for group in pot}
    return [pot_of.get(group, 0) for group in range(count)]


class Pots:
    def __init__(self, of_group: Ints, groups: Ints) -> None:
        """From each group's pot, and each sample's group."""
        self.of_group, self.of_sample = of_group, of_group[groups]
        self.sizes = np.bincount(self.of_sample)
        #: The `Shift` that raises each of a position's outputs.
        self.shifts = of_group
        #: Those outputs that no sample has as its label.
        self.absent: Ints = np.zeros(0, np.int64)
        #: What each sample counts for. Their mean is about 1.
        self.weights = np.ones(len(groups))
        #: As the task gives them.
        self.blind_loss: float | None = None
        self.nats = 1.0

    @classmethod
    def of(cls, of_group: Ints, task: "Task", targets: Ints) -> Self:
        pots = cls(of_group, task.groups(targets))
        pots.blind_loss, pots.nats = task.blind_loss(targets), task.nats
        pots.shifts, pots.absent = np.arange(task.shiftable) % MAX_POTS, task.absent(targets)
        if task.group_count > MAX_POTS:  # the rarest classes share the last one
            commonest = np.argsort(-np.bincount(targets, minlength=task.group_count), kind="stable")
            pots.shifts = np.minimum(np.argsort(commonest), MAX_POTS - 1)
        if task.class_weights and task.group_count > 1:
            weights = np.array(task.class_weights)[targets]
            pots.weights = (
                exact.fixed(weights * len(weights) / exact.total(weights), _WEIGHT_UNIT) / _WEIGHT_UNIT
            )
        return pots

    def summed(self, losses: Ints) -> int:
        """Every sample's loss, each by its weight."""
        return int((losses * exact.fixed(self.weights, _WEIGHT_UNIT)).sum()) // _WEIGHT_UNIT

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def anchors(self) -> Ints:
        """The samples on which new parts' mean outputs are compared."""
        return self.spread(_ANCHORS)

    @cached_property
    def partners(self) -> Ints:
        """Samples in pairs, of different pots as far as can be. One that is left over is its own partner."""
        order, half = np.argsort(self.of_sample, kind="stable"), len(self.of_sample) // 2
        partners = np.arange(len(order))
        partners[order[:half]], partners[order[len(order) - half :]] = (
            order[len(order) - half :],
            order[:half],
        )
        return partners

    def spread(self, most: int) -> Ints:
        """Evenly spaced samples, so each pot has its part of them."""
        samples = len(self.of_sample)
        count = min(most, samples)
        return np.argsort(self.of_sample, kind="stable")[np.arange(count) * samples // count]

    def totals(self, values: Floats, samples: Ints) -> Floats:
        """[..., sample] to [..., pot], adding each pot's samples one by one in the order given."""
        rows = math.prod(values.shape[:-1])
        places = self.of_sample[samples] + len(self) * np.arange(rows)[:, None]
        sums = np.bincount(places.ravel(), values.ravel(), rows * len(self))
        return sums.astype(np.float64).reshape(*values.shape[:-1], len(self))
