"""The payout rules, and the game that selects each."""

from typing import Annotated, Any

from pydantic import Discriminator, Tag

from contrib.evidence.scores import EvidenceScores
from contrib.merit.scores import MeritScores
from contrib.payout_rule import PayoutRule
from contrib.scoring_rules import AnyScoring, CoalitionScoring


def rule_for(scoring: AnyScoring, pots: int) -> PayoutRule:
    """Only that rule is loaded, so an auditor need not read the others."""
    if isinstance(scoring, CoalitionScoring):
        from contrib.merit.rule import MeritRule

        return MeritRule(scoring, pots)
    from contrib.evidence.rule import EvidenceRule

    return EvidenceRule(scoring.first_order)


def _recorded_by(scores: Any) -> str:
    return (
        "merit"
        if isinstance(scores, MeritScores) or (isinstance(scores, dict) and "work" in scores)
        else "evidence"
    )


AnyScores = Annotated[
    Annotated[MeritScores, Tag("merit")] | Annotated[EvidenceScores, Tag("evidence")],
    Discriminator(_recorded_by),
]
