"""What a block records of an update."""

from itertools import chain
from operator import attrgetter
from typing import Annotated

from pydantic import Field

from contrib.evidence.findings import FOLDS, WIDTH, Findings
from contrib.payout_rule import Score, Scores
from contrib.scoring_rules import SCORE_UNIT

_WHOLE = attrgetter(*Findings._fields)
_View = Annotated[tuple[Score, ...], Field(min_length=WIDTH, max_length=WIDTH, fail_fast=True)]


class EvidenceScores(Scores):
    """The `Findings` on all the samples, and then in the same order without each fold."""

    rounds: Score
    shapley: Score
    evidence: Score
    par: Score
    strength: Score
    resolution: Score
    effect: Score
    turn: Score
    help: Score
    rescaled_help: Score
    progress: Score
    undoing: Score
    real_step: Score
    improved: Score
    much_improved: Score
    diverged: Score
    without_folds: Annotated[tuple[_View, ...], Field(min_length=FOLDS, max_length=FOLDS, fail_fast=True)]

    @property
    def row(self) -> list[int]:
        return list(chain(_WHOLE(self), *self.without_folds))

    @property
    def has_diverged(self) -> bool:
        return self.diverged > 0

    @property
    def values(self) -> list[float]:
        return [self.shapley / SCORE_UNIT]
