"""Every rule of a run, as genesis fixes it, and the presets."""

from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from contrib.scoring_rules import AnyScoring, CoalitionScoring, EvidenceScoring
from fl_core.rules import AggregationRules, TrainingRules
from fl_core.schema import Proportion, Record, optional

MAX_ROUNDS = 10**6
MAX_MONEY = 10**15  # minor units; a spreadsheet still holds every digit
NO_CURRENCY = "XXX"  # ISO 4217's code for it


class PayoutRules(Record):
    budget_minor: int = Field(10000, ge=0, lt=MAX_MONEY)
    currency: str = Field(NO_CURRENCY, pattern="^[A-Z]{3}$")
    #: The currency's decimal places.
    exponent: int = Field(2, ge=0, le=4)
    #: Rounds between settlements. Zero: one settlement, at the end.
    period: int = Field(0, ge=0, le=MAX_ROUNDS)
    basis: Literal["shapley", "fedcm"] = "shapley"
    #: The part of the budget that is split equally among members who had an update admitted.
    base_fee: Proportion = Decimal(0)
    #: And the part that is split among them by their sample counts.
    size_fee: Proportion = Decimal(0)

    @property
    def unit(self) -> str:
        """For people, to whom ISO 4217's code for no currency means nothing."""
        return "units" if self.currency == NO_CURRENCY else self.currency

    def written(self, minor: int) -> str:
        """An amount with the currency's decimal places."""
        return f"{Decimal(minor).scaleb(-self.exponent):f}"

    def grouped(self, minor: int) -> str:
        """The same for people, with thousands separators."""
        return f"{Decimal(self.written(minor)):,f}"


class Rules(Record):
    rounds: int = Field(10, ge=1, le=MAX_ROUNDS)
    #: The run ends after so many rounds in a row without a new best loss. Zero: it plays them all.
    patience: int = optional(0, ge=0, le=MAX_ROUNDS)
    #: The share of active members who must sign a change of membership or an early end.
    quorum: Annotated[Proportion, Field(gt=Decimal("0.5"))] = Decimal("0.66")
    training: TrainingRules = TrainingRules()
    aggregation: AggregationRules = AggregationRules()
    scoring: AnyScoring = EvidenceScoring()
    payout: PayoutRules = PayoutRules()

    @model_validator(mode="after")
    def _the_basis_is_recorded(self) -> Self:
        if self.payout.base_fee + self.payout.size_fee > 1:
            raise ValueError("base_fee and size_fee together are more than the whole budget")
        unvalued = isinstance(self.scoring, CoalitionScoring) and self.scoring.estimator == "none"
        if self.payout.basis == "shapley" and unvalued:
            raise ValueError("payouts cannot follow Shapley values when the estimator is none")
        if self.scoring.every > self.rounds:
            raise ValueError(
                f"none of {self.rounds} rounds is scored when score_every is {self.scoring.every}"
            )
        return self


def _papers(estimator: str, **pruning: Any) -> dict[str, Any]:
    scoring = {"game": "accuracy", "estimator": estimator, "pruning": {"mode": "off"} | pruning}
    return {"aggregation": {"norm_bound": 0}, "scoring": scoring}


_DPVS = {"judge_rows": 30, "confidence_rows": 30}

#: What each preset changes in the default rules.
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "mr": _papers("exact"),
    "dpvs-ee": _papers("exact", mode="ee", keep=("1", "1", "0.5", "0.1", "0.1"), **_DPVS),
    "dpvs-et": _papers("exact", mode="et", keep=("0.1",), **_DPVS),
    "screened": _papers("screened"),
    "gtg": _papers("gtg"),
    "fedcm": _papers("none")
    | {"aggregation": {"method": "attention", "norm_bound": 0}, "payout": {"basis": "fedcm"}},
}
