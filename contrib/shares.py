"""From the members' running totals to their shares of the reward. Integers and fractions only."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from contrib.rules import SCORE_UNIT

#: A pot whose positive totals add up to less than this shrinks, so that rounding cannot decide a whole pot.
POT_FLOOR = SCORE_UNIT // 50
_GRAIN = 2**64

Totals = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Shares:
    #: What each member draws from each pot, on one common scale.
    parts: dict[str, list[int]]
    #: How much of the reward was earned at all: less than all of it only if the model barely improved.
    earned: Fraction

    def fractions(self) -> dict[str, Fraction]:
        return {name: self._unit * sum(parts) for name, parts in self.parts.items()}

    def by_pot(self) -> dict[str, list[Fraction]]:
        return {name: [self._unit * part for part in parts] for name, parts in self.parts.items()}

    @cached_property
    def _unit(self) -> Fraction:
        return self.earned / max(sum(map(sum, self.parts.values())), 1)


def split_pots(totals: Totals) -> Shares:
    """Each pot is split in proportion to the positive totals in it."""
    sums = _pot_sums(totals)
    parts = {
        name: [
            max(value, 0) * _GRAIN // max(whole, POT_FLOOR) for value, whole in zip(row, sums, strict=True)
        ]
        for name, row in totals.items()
    }
    return Shares(parts, min(Fraction(sum(min(whole, POT_FLOOR) for whole in sums), POT_FLOOR), Fraction(1)))


def share_errors(totals: Totals, variances: Totals) -> dict[str, float]:
    """Each share's standard error, to first order. It is for display, and no payment depends on it."""
    sums = _pot_sums(totals)
    pots = max(sum(min(whole / POT_FLOOR, 1) for whole in sums), 1)
    pooled = [sum(column) for column in zip(*variances.values(), strict=True)]
    errors = {}
    for name, row in totals.items():
        variance = 0.0
        for value, own, everyone, whole in zip(row, variances[name], pooled, sums, strict=True):
            size = max(whole, POT_FLOOR)
            part = max(value, 0) / size
            variance += ((1 - part) ** 2 * own + part**2 * (everyone - own)) / size**2
        errors[name] = math.sqrt(variance) / pots
    return errors


def _pot_sums(totals: Totals) -> list[int]:
    return [sum(value for value in column if value > 0) for column in zip(*totals.values(), strict=True)]
