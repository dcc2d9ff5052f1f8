"""The auditor's own sample of a round's cells, drawn as in monetary-unit sampling.

A cell's *book value* is the part of the budget that it would move if it were wrong by its *size*. A loss's
size is its distance from its sample's median, plus the usual such distance; a judge bit can be wholly wrong.
Each cell is drawn with a chance in proportion to its book value, so what a forger risks depends on the money
moved, and not on whether the edits are few or many.
"""

import math

import numpy as np

from contrib.meter import Grid
from contrib.payout_rule import Tally
from fl_core.exact import Bools, Floats
from ledger.round.play import Outcome

#: Cells drawn for each whole budget of book value.
_DRAWS = 700
#: Every cell has this chance at least, so that many tiny edits meet the sample too.
_LEAST_CHANCE = 1 / 128


class Spot:
    def __init__(self, final: Tally) -> None:
        self._final = final
        self._random = np.random.default_rng()  # seeded by the system, so the coordinator cannot know it
        self.drawn = self.recorded = 0

    def draw(self, outcome: Outcome) -> dict[Grid, tuple[Bools, Floats]]:
        """For each grid, [coalition, sample]: the cells to measure again, and each one's chance."""
        book, sample = outcome.scored.valuation.book_values(self._final), {}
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
            f"money. Edits that move 1% of the budget would be caught {caught:.1%} of the time, unless they "
            "hide very large values behind ordinary ones"
        )
