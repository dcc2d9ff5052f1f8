"""The rules of scoring."""

from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fl_core.schema import Proportion, Record

#: Scores are recorded as whole multiples of 1/SCORE_UNIT.
SCORE_UNIT = 2**32
MAX_POTS = 100
MAX_ENUMERATED = 16
_NEEDS_COALITIONS = "pruning mode {} needs the accuracy game and the exact estimator"

EstimatorName = Literal["paired", "exact", "screened", "permutations", "tmc", "gtg", "leave-one-out", "none"]


class PruningRules(Record):
    """DPVS. `unbiased` reweights the drawn samples; `ee` and `et` count the others right, as in the paper."""

    mode: Literal["off", "unbiased", "ee", "et"] = "unbiased"
    selection: Literal["ignore", "random", "weighted"] = "weighted"
    #: The paper's n and m: rows that must all be right, and rows over which confidence is averaged.
    judge_rows: int = Field(3, ge=1, le=100)
    confidence_rows: int = Field(3, ge=1, le=100)
    warm_up: int = Field(3, ge=0, le=10**6)
    #: The share of easy samples kept, for coalitions of 1, 2, ... members. The last one repeats.
    keep: tuple[Proportion, ...] = Field((Decimal("0.3"),), min_length=1, max_length=MAX_ENUMERATED)
    #: The paper's β.
    decay: Proportion = Decimal("0.95")

    @property
    def rows_needed(self) -> int:
        return max(self.judge_rows, self.confidence_rows)


class ScoringRules(Record):
    """What every game has."""

    pruning: PruningRules = PruningRules()
    #: FedCM's γ.
    forgetting: Proportion = Decimal("0.7")
    #: Only rounds whose number is a multiple of this are scored. The others add no value and no impact.
    every: int = Field(1, ge=1, le=10**6)

    def scores(self, round_number: int) -> bool:
        return round_number % self.every == 0

    @model_validator(mode="after")
    def _pruning_is_unbiased(self) -> Self:
        pruning = self.pruning
        if pruning.mode == "unbiased" and (pruning.selection == "ignore" or not pruning.keep[0]):
            raise ValueError("unbiased pruning must give every easy sample a chance of being drawn")
        return self


class EvidenceScoring(ScoringRules):
    game: Literal["evidence"] = "evidence"
    #: Whether the probes are derivatives. The model decides it.
    first_order: bool = False

    @model_validator(mode="after")
    def _pruning_suits_the_game(self) -> Self:
        if self.pruning.mode in ("ee", "et"):
            raise ValueError(_NEEDS_COALITIONS.format(self.pruning.mode))
        return self


class CoalitionScoring(ScoringRules):
    """The games that run coalitions' models: the papers', and format 1's default."""

    game: Literal["loss", "accuracy"]
    estimator: EstimatorName = "paired"
    #: `paired` adds pairs until a member's standard error over the run is about this share of the whole.
    error: Annotated[Proportion, Field(gt=0)] = Decimal("0.002")
    shards: int = Field(16, ge=2, le=64)
    #: The most pairs a shard, the most permutations a player, or how freely `screened` measures.
    effort: int = Field(8, ge=1, le=256)

    @model_validator(mode="after")
    def _parts_suit_the_game(self) -> Self:
        if self.pruning.mode in ("ee", "et") and (self.game, self.estimator) != ("accuracy", "exact"):
            raise ValueError(_NEEDS_COALITIONS.format(self.pruning.mode))
        if self.estimator == "screened" and self.game != "accuracy":
            raise ValueError("the screened estimator needs the accuracy game")
        return self


AnyScoring = Annotated[EvidenceScoring | CoalitionScoring, Field(discriminator="game")]
