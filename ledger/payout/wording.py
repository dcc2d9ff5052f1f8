"""The rules and a member's statement, in plain words."""

from collections.abc import Sequence

from ledger.audit.verdict import SIMULATED
from ledger.chain.rules import Rules
from ledger.payout.report import Payee, Report

_LOSS_GAME = (
    "Each round, a member is credited with the Shapley value of its update: how much it lowers the model's "
    "loss on the validation set, averaged over the orders in which the updates could be added. Credit is "
    "summed by class over the rounds. Each class has an equal pot, split in proportion to positive credit."
)
_ACCURACY_GAME = (
    "Each round, a member is credited with the Shapley value of its update for the model's accuracy on the "
    "validation set. The budget is split in proportion to positive credit, summed over the rounds."
)
_FEDCM = (
    "Members are paid by FedCM: how far each update points along the model's step, with earlier rounds "
    "fading. The highest member always gets about 2.7 times the lowest."
)


def rule_in_words(rules: Rules) -> str:
    money = rules.payout
    sentences = [
        _FEDCM if money.basis == "fedcm" else _LOSS_GAME if rules.scoring.game == "loss" else _ACCURACY_GAME
    ]
    if money.base_fee:
        sentences.append(
            f"First, {money.base_fee:%} of the budget is split equally among members who took part."
        )
    if money.period:
        sentences.append(
            f"Every {money.period} rounds an instalment moves each member toward its running share."
        )
    return " ".join(sentences)


def statement(report: Report, payee: Payee) -> list[tuple[str, str]]:
    """Why a member gets its amount, as labelled lines."""
    money, conduct, planned = report.money, payee.conduct, report.genesis.rules.rounds
    fee = float(money.base_fee)
    basis, part = ("FedCM", payee.fedcm_share) if money.basis == "fedcm" else ("Shapley", payee.shapley_share)
    why = f"Its {basis} share is {part:.2%}"
    if fee:
        why += f" of the {1 - fee:.0%} that is paid by score"
        why += f", and the base fee adds {payee.share - (1 - fee) * part:.2%}"
    why += f" of a budget of {report.amount(money.budget_minor)} {money.currency}."
    if report.rounds < planned:
        why += f" {report.rounds} of {planned} rounds were played, so that part of the budget is released."
    if abs(payee.amount_minor - payee.share * money.budget_minor * report.rounds / planned) > 2:
        why += " The amount differs from the share because closed periods are never taken back."
    pots = sorted(zip(payee.by_pot, report.pot_names, strict=True), key=lambda pair: -pair[0])
    payments = [line for line in report.lines if line.id == payee.id]
    return [
        ("Owed", f"{report.amount(payee.amount_minor)} {money.currency}"),
        ("Share", f"{payee.share:.2%} ± {payee.margin:.2%}"),
        ("Why", why),
        ("By class", _listed([f"{name} {part:.2%}" for part, name in pots if part])),
        (
            "Payments",
            _listed([f"{report.amount(line.amount_minor)} ({line.reference})" for line in payments]),
        ),
        ("Updates admitted", f"{conduct.admitted} in {report.rounds} rounds"),
        ("Absences", _listed([f"round {number} ({reason})" for number, reason in conduct.absences])),
        ("Rejections", _listed([f"round {number} ({reason})" for number, reason in conduct.rejections])),
        ("Clipped updates", _listed([f"round {number} (to {kept:.1%})" for number, kept in conduct.clipped])),
        (
            "Membership",
            _listed([f"{action} after round {number}" for number, action in conduct.changes], "founder"),
        ),
        ("Key", payee.key),
    ]


def provenance(report: Report) -> list[tuple[str, str]]:
    """What every report carries."""
    return [
        ("Status", f"{report.status}, at level {report.level}"),
        ("Ledger", report.ledger),
        ("Checkpoint", report.checkpoint),
        *([("Note", SIMULATED)] if report.genesis.simulated else []),
    ]


def _listed(items: Sequence[str], otherwise: str = "none") -> str:
    return ", ".join(items) or otherwise
