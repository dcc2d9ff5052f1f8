"""What the words of a statement mean."""

from collections.abc import Sequence
from typing import NamedTuple

from ledger.payout.report import Payee, Report
from ledger.payout.wording import OBJECTION


class Mishap(NamedTuple):
    #: It reads on from "because".
    cause: str
    advice: str


#: By the reason that a block gives for an absence or a rejection.
MISHAPS = {
    "no reply": Mishap(
        "the coordinator recorded no update from it by the deadline",
        "Check that its ledger member join was running and could reach the coordinator, and look in its "
        "failures folder for an error in training. If training is slow, ask for a later deadline.",
    ),
    "bad signature": Mishap(
        "its update was not signed by its enrolled key",
        "Join from the folder that it enrolled with. If that key is lost, ask the members to replace it.",
    ),
    "too large": Mishap(
        "its reply was far larger than the model",
        "Send only the weights of the model that it was handed.",
    ),
    "wrong shape": Mishap(
        "its update did not have the model's tensors",
        "Train the very model that it was handed, with the same model file as the coordinator.",
    ),
    "not finite": Mishap(
        "its update held NaN or infinite weights, so its training had broken down",
        "Look for missing or huge values in its data, and try a lower learning rate.",
    ),
    "negative variance": Mishap(
        "its update held a negative BatchNorm variance, which no training gives",
        "Leave the model's running statistics out of any noise or compression that it applies.",
    ),
}
STATES = {
    "settled": "Its period is closed and has passed the audit. It is to be paid, once.",
    "open": "Its period is still running, so the amount can change. It is not to be paid.",
    "unproven": "Its period is closed, but the audit behind this report is incomplete. It is not to be paid.",
}
_MEASURES = {
    "auc": (
        "AUC",
        "How often the model ranks a true case above a false one. Guessing gives 0.5, and the best is 1.",
    ),
    "average_precision": (
        "Average precision",
        "How many of the cases that it ranks first are true, from 0 to 1.",
    ),
    "dice": ("Dice", "How well the regions that the model marks overlap the true ones, from 0 to 1."),
    "macro_f1": (
        "Macro-F1",
        "How well it finds each class, from 0 to 1. Rare classes count as much as common ones.",
    ),
}
_SHARE = "A member's part of the money released so far, judged on all rounds so far."
_IMPACT = "How far its updates pointed along the model's step, with earlier rounds fading."
_WITNESSED = (
    "The outside witnesses that the terms name had signed the period's end by that time, by their own "
    "clocks. They sign only one history of a ledger."
)
_CLIPPED = "The update was far longer than the others of its round, so only a part of it went into the model."


def glossary_of(report: Report, payees: Sequence[Payee]) -> list[tuple[str, str]]:
    """Those that these members' statements use."""
    own = [("Impact", _IMPACT)] if report.money.basis == "fedcm" else report.payees[0].explanation.terms
    has_margins = any(payee.margin for payee in payees)
    states = {period.state for period in report.periods}
    reasons = {reason for each in payees for _, reason in each.conduct.absences + each.conduct.rejections}
    return [
        ("Share", _SHARE),
        *((term, meaning) for term, meaning in own if term != "±" or has_margins),
        *((state.capitalize(), meaning) for state, meaning in STATES.items() if state in states),
        *(
            meaning
            for name, meaning in _MEASURES.items()
            if any(name in last.measures for last in report.history[-1:])
        ),
        *([("Witnessed", _WITNESSED)] if report.times else []),
        *([("Objection", OBJECTION)] if report.objections else []),
        *([("Clipped", _CLIPPED)] if any(payee.conduct.clipped for payee in payees) else []),
        *(
            (reason.capitalize(), f"{cause[0].upper()}{cause[1:]}. {advice}")
            for reason, (cause, advice) in MISHAPS.items()
            if reason in reasons
        ),
    ]
