"""The worked example of docs/replay.md, and other rounds whose measurements are made up."""

import numpy as np
from torch import nn

from contrib.evidence.rule import EvidenceRule
from contrib.meter import UNIT
from contrib.payout_rule import credit
from contrib.pots import Pots
from contrib.scoring import Scoring
from contrib.scoring_rules import EvidenceScoring
from contrib.valuation import History
from fl_core import exact
from fl_core.modules import layout_of
from fl_core.rules import AggregationRules
from fl_core.weights import Weights

SEED = bytes(32)


class MadeUp:
    """A meter that gives these columns: two shifts, the sharpening, one public direction, and the players."""

    def __init__(self, columns):
        self._columns = np.asarray(columns, np.int64)

    def cells(self, grids):
        return [np.broadcast_to(self._answer(grid), grid.shape) for grid in grids]

    def _answer(self, grid):
        if "judge" in grid.quantities:
            return np.array([3 * UNIT // 4, 0, 0])[:, None, None]
        if "sharpening" in grid.quantities:
            return self._columns[:3, None]
        return {"loss": UNIT, "move": UNIT // 8, "gain": self._columns[3:]}[grid.quantities[0]]

    def ratios(self, mixture, _model):
        return np.zeros((len(mixture.updates), 1), np.int64)


def play(columns, counts):
    """Round 1's scores, and the tally after it."""
    layout, samples = layout_of(nn.Linear(len(counts) + 1, 1, bias=False)), len(columns[0])
    axes = np.eye(len(counts) + 1, dtype=np.float32)
    base, *updates = (
        Weights.of(layout, np.zeros(0, np.int64), 10 * axes[0] + step) for step in (0, *axes[1:])
    )
    pots, tally = Pots(np.arange(2), np.arange(samples) % 2), {}
    scored = Scoring(EvidenceScoring(), AggregationRules(), pots, EvidenceRule(), 1).play(
        base, dict(zip(counts, updates, strict=True)), counts, History.empty(samples), SEED, MadeUp(columns)
    )
    credit(tally, scored.scores, counts)
    return scored.scores, tally


def worked_example():
    lifts = (0, 0, 0, 0, 2**15, 2**14 + 2**13, 0)
    columns = [2**16 * exact.normal(SEED, f"column {at}", 400) + lift for at, lift in enumerate(lifts, 1)]
    return play(columns, {"A": 100, "B": 300, "C": 100})
