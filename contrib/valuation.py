"""Valuing one round: judge the new model, prune the validation set, and play the game."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from contrib import dpvs
from contrib.estimators.enumeration import enumerate_all
from contrib.estimators.estimate import Brief, Estimate, Estimator, credits, errors
from contrib.estimators.leave_one_out import leave_one_out
from contrib.estimators.paired import paired
from contrib.estimators.sampling import gtg, permutations, tmc
from contrib.estimators.screened import screened
from contrib.games import AccuracyGame, Arena, Game, LossGame, PrunedAccuracyGame
from contrib.meter import Grid, Meter
from contrib.novelty import new_parts
from contrib.pots import Pots
from contrib.rules import SCORE_UNIT, EstimatorName, ScoringRules
from contrib.shares import DOUBT, PAR, POTS, WORK
from contrib.work import work
from fl_core import exact
from fl_core.aggregation import Aggregate, Mixture
from fl_core.exact import Bools, Floats, Ints
from fl_core.weights import Weights

ESTIMATORS: dict[EstimatorName, Estimator] = {
    "paired": paired,
    "exact": enumerate_all,
    "screened": screened,
    "permutations": permutations,
    "tmc": tmc,
    "gtg": gtg,
    "leave-one-out": leave_one_out,
    "none": lambda _game, _brief: Estimate([], 1),
}


@dataclass(frozen=True)
class History:
    """What valuation remembers between rounds."""

    #: The last rows of the two matrices, [row, sample].
    judge: Bools
    confidence: Ints
    rounds: int = 0
    #: The sum of every member's positive totals, in score units.
    earned: int = 0
    #: The last `novelty.MEMORY` models before the base, newest first, and then the initial one.
    earlier: Sequence[Weights] = ()

    @classmethod
    def empty(cls, samples: int) -> "History":
        return cls(np.zeros((0, samples), bool), np.zeros((0, samples), np.int64))


@dataclass(frozen=True)
class Valuation:
    #: A row for each update, as `shares.split` takes it: work, par, doubt, and the Shapley value on each pot.
    scores: Ints
    #: [update, pot]: the Shapley values' standard errors.
    errors: Ints
    #: The new model's summed loss, in measurement units, and the samples that it has right.
    loss: int
    correct: int
    #: [draw, sample]: the samples that DPVS left out.
    pruned: Bools
    #: This round's rows of the two matrices.
    judge: Bools
    confidence: Ints
    game: Game
    estimate: Estimate
    portions: Floats

    @property
    def shapley(self) -> Ints:
        """[update, pot], in score units."""
        return self.scores[:, POTS]

    def retotal(self, losses: Mapping[Grid, Ints]) -> Ints:
        """The scores that other measurements of the same cells would give."""
        if not isinstance(self.game, LossGame):  # a judge bit has no tolerance
            return self.scores
        terms = [
            replace(term, table=replace(term.table, utilities=-losses[term.table.grids[0]][0]))
            for term in self.estimate.terms
        ]
        return _scores(self.game, replace(self.estimate, terms=terms), self.portions)[0]


@dataclass(frozen=True)
class Valuer:
    rules: ScoringRules
    pots: Pots
    planned_rounds: int = 1

    def shapley(self, aggregate: Aggregate, history: History, seed: bytes, meter: Meter) -> Valuation:
        pruning, number = self.rules.pruning, history.rounds + 1
        everything = np.arange(len(self.pots.of_sample))
        whole = Grid(
            Mixture.only(aggregate.model), np.zeros((1, 0)), everything, ("loss", "judge", "confidence")
        )
        loss, judge, confidence = meter.cells([whole])[0][:, 0].astype(np.int64)

        matrices = dpvs.Matrices(pruning, history.judge, history.confidence)
        chances = matrices.chances(number) if pruning.mode == "unbiased" else np.ones(len(everything))
        before = history.confidence[-1] if len(history.confidence) else np.zeros_like(everything)
        arena = Arena(self.pots, chances, dpvs.draw(chances, seed, "prune 0"), before)

        game: Game
        draws = [arena.drawn]
        if self.rules.game == "loss":
            game = LossGame(new_parts(aggregate, history.earlier, self.pots.anchors), arena, meter)
        else:
            game = AccuracyGame(aggregate, arena, meter)
        scored = game.players and self.rules.scores(number)
        if isinstance(game, AccuracyGame) and scored and pruning.mode in ("ee", "et"):
            game = PrunedAccuracyGame(game, matrices, pruning.mode == "ee", number, seed)
            draws = game.draws
        else:
            matrices.add_row(everything, judge, confidence)

        brief = Brief(self.rules, seed, history.earned / SCORE_UNIT, self.planned_rounds)
        estimate = ESTIMATORS[self.rules.estimator if scored else "none"](game, brief)
        return Valuation(
            *_scores(game, estimate, aggregate.portions),
            int(loss.sum()),
            int(np.count_nonzero(judge)),
            ~np.array(draws),
            *matrices.new_rows(),
            game,
            estimate,
            aggregate.portions,
        )


def _scores(game: Game, estimate: Estimate, portions: Floats) -> tuple[Ints, Ints]:
    pots, playing, parts = game.arena.pots, game.playing, credits(game, estimate)
    scores, spread = np.zeros((len(playing), POTS.start + len(pots))), np.zeros((len(playing), len(pots)))
    scores[playing, POTS], spread[playing] = pots.totals(parts, game.samples), errors(game, estimate, parts)
    if isinstance(game, LossGame):
        scores[playing, WORK] = work(parts, portions[playing])
        scores[:, PAR] = portions * exact.total(np.maximum(scores[:, POTS], 0).ravel())
        scores[playing, DOUBT] = np.sqrt(exact.dots(parts, parts))
    return exact.fixed(scores, SCORE_UNIT), exact.fixed(spread, SCORE_UNIT)
