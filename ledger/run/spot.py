"""The auditor's own sample of a round's cells, drawn as in monetary-unit sampling.

A cell's *book value* is the part of the budget that it would move if it were wrong by its *size*. A loss's
size is its distance from its sample's median, plus the usual such distance; a judge bit can be wholly wrong.
Each cell is drawn with a chance in proportion to its book value, so what a forger risks depends on the money
moved, and not on whether the edits are few or many.
"""

import math
from collections.abc import Sequence

import numpy as np

from contrib.estimators.estimate import Play, sample_weights
from contrib.games import LossGame, Table
from contrib.meter import UNIT, Grid
from contrib.rules import SCORE_UNIT
from contrib.shares import leverage, whole_leverage
from fl_core.exact import Bools, Floats
from ledger.chain.accounts import Accounts
from ledger.run.round import Outcome

#: Cells drawn for each whole budget of book value.
_DRAWS = 700
#: Every cell has this chance at least, so that many tiny edits meet the sample too.
_LEAST_CHANCE = 1 / 128


class Spot:
    def __init__(self, final: Accounts) -> None:
        totals = final.totals()
        by_pot = leverage(totals) * SCORE_UNIT
        whole = np.broadcast_to(whole_leverage(totals)[:, None] * SCORE_UNIT, by_pot.shape)
        self._leverages, self._rows = (by_pot, whole), {name: row for row, name in enumerate(final.scores)}
        self._random = np.random.default_rng()  # seeded by the system, so the coordinator cannot know it
        self.drawn = self.recorded = 0

    def draw(self, outcome: Outcome) -> dict[Grid, tuple[Bools, Floats]]:
        """For each grid, [coalition, sample]: the cells to measure again, and each one's chance."""
        rows = [self._rows[entry.member] for entry in outcome.block.scores]
        book, sample = dict[Grid, Floats](), {}
        for play, leverages in zip(
            (outcome.valuation.play, outcome.valuation.whole), self._leverages, strict=True
        ):
            if play and play.estimate.terms:
                book |= _book_values(play, leverages[rows][play.game.playing])
        for grid in outcome.measured.grids:
            chances = np.clip(_DRAWS * book.get(grid, np.zeros(grid.shape[1:])), _LEAST_CHANCE, 1)
            drawn = self._random.random(chances.shape) < chances
            sample[grid] = (drawn if grid.wanted is None else drawn & grid.wanted), chances
            self.drawn += int(sample[grid][0].sum())
            self.recorded += grid.size
        return sample

    def assurance(self) -> str:
        caught = math.floor(1000 * -math.expm1(-_DRAWS / 100)) / 1000
        return (
            f"{self.drawn:,} of {self.recorded:,} cells were measured again, drawn by their effect on the "
            f"money. Edits that move 1% of the budget would be caught {caught:.1%} of the time, if no loss "
            "is off by more than its recorded distance from its sample's median plus the usual such distance"
        )


def _book_values(play: Play, by_pot: Floats) -> dict[Grid, Floats]:
    """`by_pot` is the [player, pot] leverage."""
    game, estimate = play
    per_unit, pots = sample_weights(game) / estimate.denominator, game.arena.pots.of_sample
    sizes = (
        _sizes([term.table for term in estimate.terms])
        if isinstance(game, LossGame)
        else [UNIT] * len(estimate.terms)
    )
    book = {}
    for term, size in zip(estimate.terms, sizes, strict=True):
        # What one player gains another loses, unless the weights do not cancel and the pot changes.
        moved = (np.abs(term.weights).T @ by_pot + np.abs(term.weights.T @ by_pot)) / 2
        samples, start = term.table.samples, 0
        values = moved[:, pots[samples]] * per_unit[samples] * size * term.table.leverage()
        column = np.empty(len(pots), np.intp)
        column[samples] = np.arange(len(samples))
        for grid in term.table.grids:
            book[grid] = values[start : (start := start + len(grid.mix)), column[grid.samples]]
    return book


def _sizes(tables: list[Table]) -> Sequence[Floats | int]:
    """For each table. A table of one coalition is compared with all the others on the same samples."""
    alike: dict[bytes, list[int]] = {}
    for index, table in enumerate(tables):
        alike.setdefault(table.samples.tobytes(), []).append(index)
    distances, spreads = dict[int, Floats](), dict[int, Floats]()
    for group in alike.values():
        cells = np.concatenate([tables[index].utilities for index in group])
        median = np.median(cells, axis=0)
        distances |= {index: np.abs(tables[index].utilities - median) for index in group}
        spreads |= dict.fromkeys(group, np.abs(cells - median).mean(axis=0))
    usual = np.concatenate(list(spreads.values())).mean()
    return [distances[index] + (spreads[index] + usual) / 2 for index in range(len(tables))]
