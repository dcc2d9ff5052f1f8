"""A run's rules and state, in plain words."""

import re
from collections.abc import Mapping
from datetime import datetime

from fl_core.preprocessing import DataSpec
from ledger.audit.inspection import metrics_from_loss
from ledger.audit.verdict import DIVERGED, SIMULATED
from ledger.chain.blocks import Genesis, TaskOutline
from ledger.chain.formats import rule_of
from ledger.chain.run_rules import Rules
from ledger.payout.report import Period, Report, Standing

_FEDCM = (
    "Members are paid by FedCM: how far each update of a scored round points along the model's step, with "
    "earlier rounds fading. The highest member always gets about 2.7 times the lowest."
)
_COUNTED_RIGHT = (
    "DPVS leaves out some of the validation samples that the model keeps getting right, and counts them as "
    "right without testing them."
)
_CHECKED = {
    "chain": "signatures, links and the sums were checked; the scores were taken as recorded",
    "spot": "every round was replayed, and a sample of the measurements was repeated",
    "full": "every round was replayed, and every measurement was repeated",
}
PAY = "Pay each of these once. Its reference is the same in every report on this ledger."
DO_NOT_PAY = "Do not pay these. An open amount can still change, and an unproven one lacks a complete audit."
OVERVIEW = (
    "This run pays in periods, and this is an overview: pay nothing from it. "
    "For the payments of a settled period, run ledger payout with --period N."
)
OBJECTED = (
    "These members say that they sent an update for a round that lists them as absent. "
    "No payment includes this money."
)
OBJECTION = (
    "A member's signed word that it sent an update for a round that lists it as absent. It does not prove "
    "that the update arrived, and it changes no payment: the members must settle it among themselves. "
    "The money is an estimate of what one more round would have earned it."
)
#: The task's own metrics, the most telling first.
MEASURES = {"auc": "AUC", "average_precision": "average precision", "dice": "Dice", "macro_f1": "macro-F1"}
CHANGES = {
    "join": "joined",
    "leave": "left",
    "expel": "was expelled",
    "rekey": "changed its key",
    "recover": "had a lost key replaced",
    "recount": "had its sample count changed",
}


def budget_in_words(rules: Rules) -> str:
    money = rules.payout
    return f"{money.grouped(money.budget_minor)} {money.unit} over {rules.rounds} rounds"


def rule_in_words(genesis: Genesis) -> str:
    money, scoring = genesis.rules.payout, genesis.rules.scoring
    sentences = [_FEDCM if money.basis == "fedcm" else rule_of(genesis).in_words()]
    if scoring.every > 1:
        sentences.append(
            f"Only one round in {scoring.every} is scored, starting with round {scoring.every}; the others "
            "train the model and count neither for nor against anyone."
        )
    if money.basis == "shapley" and scoring.pruning.mode in ("ee", "et"):
        sentences.append(_COUNTED_RIGHT)
    for fee, how in ((money.base_fee, "equally"), (money.size_fee, "by sample count")):
        if fee:
            sentences.append(f"First, {fee:%} of the budget is split {how} among members who took part.")
    if patience := genesis.rules.patience:
        sentences.append(
            f"After {counted(patience, 'round')} without a better loss the run ends, "
            "with the whole budget released."
        )
    if money.period:
        every = counted(money.period, "round").removeprefix("1 ")
        sentences.append(f"After every {every}, an instalment moves each member toward its running share.")
    return " ".join(sentences)


def rule_sentences(genesis: Genesis) -> list[str]:
    return re.split(r"(?<=[.?]) (?=[A-Z])", rule_in_words(genesis))


def title(report: Report) -> str:
    if report.is_of_one_period:
        return f"Period {report.chosen}: {sum_of(report, report.listed_periods[0].total_minor)}"
    return f"{'Overview' if report.is_overview else 'Payout'} of {sum_of(report, report.money.budget_minor)}"


def provenance(report: Report) -> list[tuple[str, str]]:
    """What every report carries."""
    return [
        ("Status", f"{report.status} at level {report.level}: {_assurance(report)}"),
        ("Rounds", progress(report)),
        *(("Model", _model(report, last)) for last in report.history[-1:]),
        ("Ledger", report.ledger),
        ("Checkpoint", report.checkpoint),
        *([("Unallocated", why_unallocated(report))] if report.unallocated_minor else []),
        *([("Witnessed", _witnessed(report))] if report.genesis.witnesses else []),
        *([("Objections", _objections(report))] if report.objections else []),
        *([("Warning", DIVERGED.format(report.diverged))] if report.diverged else []),
        *([("Note", SIMULATED)] if report.genesis.simulated else []),
    ]


def progress(report: Report) -> str:
    planned = report.genesis.rules.rounds
    state = "not sealed" if not report.sealed else "sealed" if report.rounds == planned else "ended early"
    if report.sealed and report.planned < planned:
        state = "sealed once the model had stopped improving"
    return f"{report.rounds} of {planned}, {state}"


def quality(spec: DataSpec | TaskOutline, accuracy: float, loss: float, measures: Mapping[str, float]) -> str:
    own = [f"{label} {measures[name]:.3f}" for name, label in MEASURES.items() if name in measures]
    return ", ".join([*own, _usual_quality(spec, accuracy, loss)])


def _usual_quality(spec: DataSpec | TaskOutline, accuracy: float, loss: float) -> str:
    usual = metrics_from_loss(spec, loss)
    if "rmse" in usual and isinstance(spec, TaskOutline):  # its units are in the task's blob
        return f"RMSE {usual['rmse']:.4g} on the training scale, {accuracy:.1%} judged right"
    if "rmse" in usual and isinstance(spec, DataSpec) and spec.target:
        spread = float(spec.target.scale.spread)
        within = float(spec.target.within) * spread
        return f"RMSE {usual['rmse'] * spread:.4g}, {accuracy:.1%} within {within:.3g}"
    if "perplexity" in usual:
        perplexity = f"perplexity {usual['perplexity']:.1f}"
        return f"{perplexity}, accuracy {accuracy:.1%}" if spec.kind == "next-word" else perplexity
    judged = {"classification": f"accuracy {accuracy:.1%}, ", "multi-label": f"{accuracy:.1%} wholly right, "}
    return f"{judged.get(spec.kind, '')}loss {loss:.3f}"


def sum_of(report: Report, minor: int) -> str:
    return f"{report.amount(minor)} {report.money.unit}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _model(report: Report, last: Standing) -> str:
    return f"{quality(report.genesis.task, last.accuracy, last.loss, last.measures)} on the validation set"


def moment(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC" if time else ""


def state_of(period: Period) -> str:
    return period.state + (f", witnessed by {moment(period.witnessed)}" if period.witnessed else "")


def _witnessed(report: Report) -> str:
    if not (seen := [period for period in report.listed_periods if period.witnessed]):
        return "not shown for any period of this report"
    return f"period {seen[-1].number} had closed by {moment(seen[-1].witnessed)}"


def _objections(report: Report) -> str:
    members, money = (
        {one.member for one in report.objections},
        sum(one.amount_minor for one in report.objections),
    )
    return (
        f"{len(report.objections)} by {counted(len(members), 'member')}, over about {sum_of(report, money)}"
    )


def objection_rows(report: Report) -> list[tuple[str, int, str, str]]:
    """Each one's member, its round, the money that it concerns, and where it is signed."""
    return [
        (
            one.member,
            one.round,
            report.amount(one.amount_minor),
            "countersignature" if one.block is None else f"block {one.block}",
        )
        for one in report.objections
    ]


def _assurance(report: Report) -> str:
    if not report.provisional:
        return _CHECKED[report.level]
    if report.sound:
        return "the run is not sealed, and the amounts of an open period can still change"
    return "nothing wrong was found, but the audit is incomplete; ledger verify says what is missing"


def why_unallocated(report: Report) -> str:
    unreleased = report.money.budget_minor - report.released_minor
    unplayed = "belongs to rounds that were not played" if report.sealed else "is for the rounds to come"
    if not any(payee.conduct.scored for payee in report.payees):
        unearned = "no update has been scored"
    elif report.money.basis == "fedcm":
        unearned = "no update had any impact"
    elif any(payee.shapley_share for payee in report.payees):
        unearned = "the model barely improved"
    else:
        unearned = "no update was shown to have improved the model"
    parts = {unplayed: unreleased, f"was not earned, since {unearned}": report.unallocated_minor - unreleased}
    return "; ".join(f"{sum_of(report, minor)} {cause}" for cause, minor in parts.items() if minor)


def rounds_of(period: Period) -> str:
    rounds = period.rounds
    return f"{rounds[0]}–{rounds[-1]}" if len(rounds) > 1 else str(rounds[0]) if rounds else "none"
