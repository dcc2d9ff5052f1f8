"""Holding the fast path to the plain module, on a few of the cells that it is really asked for."""

import numpy as np
import torch
from torch import Tensor

from contrib.evaluator.coalitions import Coalitions
from contrib.evaluator.plain import PlainCoalitions
from contrib.meter import TOLERANCE, UNIT
from fl_core.exact import Floats, Ints

#: Outputs beyond the first are measured in float64; beyond the second they count as not finite.
LARGE, UNBOUNDED = 64.0, 2.0**30
#: A gap in the outputs can move a cross-entropy or a margin by twice as much, and each side has its own gap.
GAP = TOLERANCE["loss"] / UNIT / 4
_SAMPLES = 4


class Disagreement(Exception):
    """The fast path's outputs are not the plain module's."""


class CheckedCoalitions:
    """Checks the first call of each kind, and any with twice the coalitions of the last one checked."""

    def __init__(self, fast: Coalitions, plain: PlainCoalitions) -> None:
        self.mixture, self.expect = fast.mixture, fast.expect
        self._fast, self._plain, self._checked = fast, plain, dict[str, int]()

    def outputs(self, mix: Floats, samples: Ints) -> Tensor:
        found, (shards, rows, _) = self._fast.outputs(mix, samples), mix.shape
        for shard, row in (divmod(at, rows) for at in self._due("outputs", shards * rows)):
            self._check(mix[shard, row], samples[shard], found[shard, row])
        return found

    def scattered(self, mix: Floats, counts: Ints, samples: Ints) -> Tensor:
        found, stops = self._fast.scattered(mix, counts, samples), np.cumsum(counts)
        for row in self._due("scattered", len(mix)):
            own = slice(stops[row] - counts[row], stops[row])
            self._check(mix[row], samples[own], found[own])
        return found

    def _due(self, kind: str, coalitions: int) -> list[int]:
        """The last coalition inherits any fault of the walk. It is often the grand one, so take another."""
        if coalitions < 2 * self._checked.get(kind, 0):
            return []
        self._checked[kind] = coalitions
        return sorted({coalitions // 3, coalitions - 1})

    def _check(self, row: Floats, samples: Ints, found: Tensor) -> None:
        some = slice(None, None, -(-len(samples) // _SAMPLES))
        found, expected = found[some], self._plain.run(row, samples[some])
        reach = found.abs().amax(-1)
        if found.dtype == torch.float32:
            unused = ~(reach <= LARGE)
        else:
            unused = ~(reach <= UNBOUNDED) & ~(expected.abs().amax(-1) <= UNBOUNDED)
        close = (found - expected).abs().amax(-1) <= GAP + reach / UNBOUNDED  # float64 rounds too
        if not (unused | close).all():
            raise Disagreement
