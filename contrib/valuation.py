"""Valuing one round: judge the new model, prune the validation set, and play the game."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from contrib import dpvs
from contrib.estimators.enumeration import enumerate_all
from contrib.estimators.estimate import Brief, Estimate, Estimator, values
from contrib.estimators.leave_one_out import leave_one_out
from contrib.estimators.paired import paired
from contrib.estimators.sampling import gtg, permutations, tmc
from contrib.games import AccuracyGame, Arena, Game, LossGame, PrunedAccuracyGame
from contrib.meter import Grid, Meter
from contrib.pots import Pots
from contrib.rules import SCORE_UNIT, EstimatorName, ScoringRules
from fl_core import exact
from fl_core.aggregation import Aggregate, Mixture
from fl_core.exact import Bools, Ints

ESTIMATORS: dict[EstimatorName, Estimator] = {
    "paired": paired,
    "exact": enumerate_all,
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

    @classmethod
    def empty(cls, samples: int) -> "History":
        return cls(np.zeros((0, samples), bool), np.zeros((0, samples), np.int64))


@dataclass(frozen=True)
class Valuation:
    #: [update, pot], in score units.
    shapley: Ints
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
    #: Which updates are the game's players.
    playing: Bools

    def retotal(self, losses: Mapping[Grid, Ints]) -> Ints:
        """The Shapley values that other measurements of the same cells would give."""
        terms = [
            replace(term, table=replace(term.table, utilities=-losses[grid][0]))
            if (grid := term.table.losses)
            else term
            for term in self.estimate.terms
        ]
        return _scores(self.game, replace(self.estimate, terms=terms), self.playing)[0]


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
            game, playing = LossGame(aggregate, arena, meter), aggregate.moved
        else:
            game, playing = AccuracyGame(aggregate, arena, meter), np.ones_like(aggregate.moved)
        if isinstance(game, AccuracyGame) and game.players and pruning.mode in ("ee", "et"):
            game = PrunedAccuracyGame(game, matrices, pruning.mode == "ee", number, seed)
            draws = game.draws
        else:
            matrices.add_row(everything, judge, confidence)

        brief = Brief(self.rules, seed, history.earned / SCORE_UNIT, self.planned_rounds)
        estimate = ESTIMATORS[self.rules.estimator if game.players else "none"](game, brief)
        return Valuation(
            *_scores(game, estimate, playing),
            int(loss.sum()),
            int(np.count_nonzero(judge)),
            ~np.array(draws),
            *matrices.new_rows(),
            game,
            estimate,
            playing,
        )


def _scores(game: Game, estimate: Estimate, playing: Bools) -> tuple[Ints, Ints]:
    scores = np.zeros((2, len(playing), len(game.arena.pots)), np.int64)
    scores[:, playing] = exact.fixed(values(game, estimate), SCORE_UNIT)
    return scores[0], scores[1]
