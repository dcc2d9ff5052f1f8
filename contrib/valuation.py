"""Valuing one round: judge the new model, prune the validation set, and play the game."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from contrib import dpvs
from contrib.estimators.enumeration import enumerate_all
from contrib.estimators.estimate import Brief, Estimate, Estimator, Play, credits, errors
from contrib.estimators.leave_one_out import leave_one_out
from contrib.estimators.paired import paired
from contrib.estimators.sampling import gtg, permutations, tmc
from contrib.estimators.screened import screened
from contrib.games import AccuracyGame, Arena, Game, LossGame, PrunedAccuracyGame
from contrib.meter import Grid, Meter
from contrib.novelty import new_parts
from contrib.pots import Pots
from contrib.rules import SCORE_UNIT, EstimatorName, ScoringRules
from contrib.shares import DOUBT, LOWERED, PAR, POTS, RAISED, WORK
from contrib.whole import lowered_and_raised, play_whole
from contrib.work import work
from fl_core import exact
from fl_core.aggregation import Aggregate, Mixture
from fl_core.exact import Bools, Ints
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
    #: A row for each update, as `shares.split` takes it.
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
    aggregate: Aggregate
    #: The game that gives the Shapley values and, if that is the loss game, the check on whole updates.
    play: Play
    whole: Play | None

    @property
    def shapley(self) -> Ints:
        """[update, pot], in score units."""
        return self.scores[:, POTS]

    def retotal(self, losses: Mapping[Grid, Ints]) -> Ints:
        """The scores that other measurements of the same cells would give."""
        if self.whole is None:  # a judge bit has no tolerance
            return self.scores
        return _scores(self.aggregate, self.play.remeasured(losses), self.whole.remeasured(losses))[0]


@dataclass(frozen=True)
class Valuer:
    rules: ScoringRules
    pots: Pots
    planned_rounds: int = 1

    def shapley(self, aggregate: Aggregate, history: History, seed: bytes, meter: Meter) -> Valuation:
        pruning, number = self.rules.pruning, history.rounds + 1
        everything = np.arange(len(self.pots.of_sample))
        new_model = Grid(
            Mixture.only(aggregate.model), np.zeros((1, 0)), everything, ("loss", "judge", "confidence")
        )
        loss, judge, confidence = meter.cells([new_model])[0][:, 0].astype(np.int64)

        matrices = dpvs.Matrices(pruning, history.judge, history.confidence)
        chances = matrices.chances(number) if pruning.mode == "unbiased" else np.ones(len(everything))
        before = history.confidence[-1] if len(history.confidence) else np.zeros_like(everything)
        arena = Arena(self.pots, chances, dpvs.draw(chances, seed, "prune 0"), before)

        rules, draws, whole = self.rules, [arena.drawn], None
        scored = len(aggregate.portions) and rules.estimator != "none" and rules.scores(number)
        game: Game
        if scored and rules.game == "loss":
            whole = play_whole(aggregate, self.pots, seed, meter)
            game = LossGame(new_parts(aggregate, history.earlier, self.pots.anchors), arena, meter)
        elif scored and pruning.mode in ("ee", "et"):
            game = PrunedAccuracyGame(aggregate, arena, meter, matrices, number, seed)
            draws = game.draws
        else:
            game = AccuracyGame(aggregate, arena, meter)
        if not isinstance(game, PrunedAccuracyGame):
            matrices.add_row(everything, judge, confidence)

        brief = Brief(rules, seed, history.earned / SCORE_UNIT, self.planned_rounds)
        play = Play(game, ESTIMATORS[rules.estimator if scored and game.players else "none"](game, brief))
        return Valuation(
            *_scores(aggregate, play, whole),
            int(loss.sum()),
            int(np.count_nonzero(judge)),
            ~np.array(draws),
            *matrices.new_rows(),
            aggregate,
            play,
            whole,
        )


def _scores(aggregate: Aggregate, play: Play, whole: Play | None) -> tuple[Ints, Ints]:
    game, parts, portions = play.game, credits(play), aggregate.portions
    pots, playing = game.arena.pots, game.playing
    scores, spread = np.zeros((len(playing), POTS.start + len(pots))), np.zeros((len(playing), len(pots)))
    scores[playing, POTS], spread[playing] = pots.totals(parts, game.samples), errors(play, parts)
    if whole:
        scores[playing, WORK] = work(parts, portions[playing])
        scores[:, PAR] = portions * exact.total(np.maximum(scores[:, POTS], 0).ravel())
        # The luck of a member's own samples counts as that of the validation set's does.
        luck = 1 + len(pots.of_sample) / aggregate.counts[playing]
        scores[playing, DOUBT] = np.sqrt(exact.dots(parts, parts) * luck)
        scores[whole.game.playing, LOWERED : RAISED + 1] = lowered_and_raised(whole)
    return exact.fixed(scores, SCORE_UNIT), exact.fixed(spread, SCORE_UNIT)
