"""The rule as a ledger sees it."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from contrib.evidence.scores import EvidenceScores
from contrib.evidence.shares import share_errors, split_of
from contrib.payout_rule import Explanation, PayoutRule, Scores, Shares, Tally
from contrib.scoring_rules import SCORE_UNIT
from fl_core.exact import Floats

if TYPE_CHECKING:
    from contrib.meter import Quantity
    from contrib.pots import Pots
    from contrib.valuation import Valuer


class EvidenceRule(PayoutRule):
    def __init__(self, first_order: bool = False) -> None:
        self._first_order = first_order

    def fits(self, scores: Scores) -> bool:
        return isinstance(scores, EvidenceScores)

    def shares(self, tally: Tally) -> Shares:
        result = split_of(tally)
        return Shares(result.parts, result.earned)

    def errors(self, tally: Tally) -> Floats:
        return share_errors(tally)

    def counted(self, scores: Sequence[Scores], samples: Sequence[int]) -> list[float]:
        return [
            entry.turn / SCORE_UNIT if isinstance(entry, EvidenceScores) and entry.rounds else 1.0
            for entry in scores
        ]

    def valuer(self, planned_rounds: int) -> "Valuer":
        from contrib.evidence.valuation import value

        return partial(value, first_order=self._first_order)

    def asks(self, pots: "Pots") -> tuple["Quantity", ...]:
        from contrib.meter import Swapped

        return (Swapped(pots.partners),) if pots.blind_loss else ()

    def resolution(self, labels: Sequence[int]) -> str:
        from contrib.evidence.explanation import resolution

        return resolution(labels)

    def in_words(self) -> str:
        from contrib.evidence.explanation import RULE

        return RULE

    def explain(self, tally: Tally, members: Iterable[str], pots: Sequence[str]) -> list[Explanation]:
        from contrib.evidence.explanation import explain

        result, alike = split_of(tally), split_of(tally, np.ones(len(tally)))
        places = {name: at for at, name in enumerate(tally)}
        return [explain(result, alike, places.get(name)) for name in members]
