"""What release 0.1.0 wrote. Its reports name no edition, so their prose is judged by its figures alone."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ledger.chain.blocks import TaskSpec
from ledger.payout.formats import json
from ledger.payout.report import Line, Payee, Report
from ledger.payout.rows import COLUMNS, Cell, rows

REFERENCE = re.compile(r"\bFL-[0-9A-F]{16}-[0-9]+-[0-9]+", re.IGNORECASE)
_FIGURE = re.compile(r"\b(?:VERIFIED|PROVISIONAL|[0-9a-f]{32,64})\b|\d(?:[\d.,]*\d)?%?")
_CLASS_NAME = re.compile("“.*?”")
_JSON_KEYS = "status sound level ledger checkpoint simulated sealed rounds currency exponent budget_minor "
_JSON_KEYS += "unallocated_minor pots payees"


class Passage(NamedTuple):
    #: The member that it is about, if any.
    member: str | None
    text: str
    #: A table's row, or the line of a statement that says what is owed. None may be added, lost or changed.
    binding: bool = False


def could_read(report: Report) -> bool:
    """It read only a genesis that holds the whole task."""
    return isinstance(report.genesis.task, TaskSpec)


def _lines(report: Report) -> list[Line]:
    """It listed every period, and gave every line a reference and an amount."""
    return [
        replace(
            line,
            reference=report.reference(line.period, line.id),
            amount_minor=line.amount_minor + line.pending_minor,
        )
        for line in report.of_period("all").lines
    ]


def table_rows(report: Report) -> list[tuple[Cell, ...]]:
    found = [dict(zip(COLUMNS, row, strict=True)) for row in rows(report.of_period("all"))]
    payments = [(line.reference, line.amount_minor) for line in _lines(report)]
    for row, (reference, minor) in zip(found, [*payments, ("", report.unallocated_minor)], strict=False):
        pending = row.pop("pending")
        row |= {"reference": reference, "amount": row["amount"] or pending, "amount_minor": minor}
    return [tuple(row.values()) for row in found]


def json_content(report: Report) -> dict[str, Any]:
    content = json.content(report)
    for payee in content["payees"]:
        payee["amount_minor"] = payee.pop("total_minor")
        del payee["pending_minor"], payee["conduct"]["scored"]
    payments = [
        {name: value for name, value in vars(line).items() if name != "pending_minor"}
        for line in _lines(report)
    ]
    return {key: content[key] for key in _JSON_KEYS.split()} | {"payments": payments}


def page_differs(said: Sequence[Passage], report: Report, member: Payee | None) -> str | None:
    """`member` is given for a statement's own page."""
    written = report.money.written
    binding = _owed(report, [member] if member else report.payees)
    if not member:
        binding += [(None, written(minor)) for minor in (report.unallocated_minor, report.money.budget_minor)]
        for payee in report.payees:
            margin = f"{payee.margin:.2%}" if payee.margin else ""
            binding.append((payee.id, f"{payee.share:.2%} {margin} {written(payee.amount_minor)}"))
        for line in _lines(report):
            key = report.payees_by_id[line.id].key
            binding.append((line.id, f"{line.period} {written(line.amount_minor)} {key}"))
    # A legend names a score on a member's own page, and otherwise the model's quality.
    quality = [value for last in report.history[-1:] for value in (last.accuracy, last.loss)]
    legend = _spellings([member.shapley_share, member.fedcm_share] if member else quality)
    return _differs(said, binding, report, legend)


def sheets_differ(said: Sequence[Passage], report: Report) -> str | None:
    return _differs(said, _owed(report, report.payees), report, set())


def _owed(report: Report, payees: Sequence[Payee]) -> list[tuple[str | None, str]]:
    return [(payee.id, report.money.written(payee.amount_minor)) for payee in payees]


def _differs(
    said: Sequence[Passage], binding: list[tuple[str | None, str]], report: Report, legend: set[str]
) -> str | None:
    """No passage may hold a figure that the ledger does not give for its member."""
    if wrong := _wrong_reference(said, report):
        return wrong
    known: dict[str | None, set[str]] = {payee.id: _figures_of(report, payee) for payee in report.payees}
    known[None] = _figures_of_run(report)
    for passage in said:
        if strangers := set(_figures(passage, report)) - known.get(passage.member, legend):
            about = f" for {passage.member[:64]}" if passage.member else ""
            return f"it gives {min(strangers)[:80]}{about}, and the ledger does not"
    ours, theirs = (
        Counter((each.member, tuple(_figures(each, report))) for each in passages if each.binding)
        for passages in ([Passage(member, text, True) for member, text in binding], said)
    )
    for member, _ in (ours - theirs) + (theirs - ours):
        return f"an amount{f' of {member[:64]}' if member else ''} is missing, repeated or out of place"
    return None


def _figures(passage: Passage, report: Report) -> list[str]:
    """Where no member is meant, only amounts and names of the ledger count: the rest are the rule's own."""
    found = _FIGURE.findall(_CLASS_NAME.sub("", REFERENCE.sub("", passage.text)))
    if passage.member is not None:
        return found
    places = report.money.exponent
    return [each for each in found if re.fullmatch(rf"[\d,]+\.\d{{{places}}}|\w{{4,}}", each)]


def _figures_of_run(report: Report) -> set[str]:
    budget, unallocated = report.money.budget_minor, report.unallocated_minor
    unreleased = budget - report.released_minor
    amounts = map(report.money.written, (budget, unallocated, unreleased, unallocated - unreleased))
    counts = f"{report.rounds} {report.genesis.rules.rounds} {report.money.period} 2.7"
    names = " ".join([report.status, report.ledger, report.ledger[:16], report.checkpoint, *report.pot_names])
    return {*amounts, *_FIGURE.findall(f"{counts} {names}")}


def _figures_of(report: Report, payee: Payee) -> set[str]:
    figures, conduct, fee = payee.explanation.figures, payee.conduct, report.money.base_fee
    part = payee.fedcm_share if report.money.basis == "fedcm" else payee.shapley_share
    parts = [
        *np.hstack(list(figures.values())).tolist(),
        *(payee.share, payee.margin, payee.shapley_share, payee.fedcm_share),
        *(1 - figures["spared"], part / (figures["claim"] * figures["spared"] or 1)),
        payee.share - float(1 - fee) * part,
        *(value for _, value in conduct.clipped + conduct.slight),
    ]
    gap = abs(payee.amount_minor - round(payee.share * report.released_minor))
    paid = [period.amounts.get(payee.id, 0) for period in report.periods]
    events = [*conduct.absences, *conduct.rejections, *conduct.clipped, *conduct.slight, *conduct.changes]
    counts = (conduct.admitted, report.rounds, *range(1, len(paid) + 1), *(number for number, _ in events))
    amounts = map(report.money.written, (payee.amount_minor, report.released_minor, gap, *paid))
    return {payee.key, f"{1 - fee:%}", *_spellings(parts), *amounts, *map(str, counts)}


def _spellings(values: Sequence[float]) -> set[str]:
    forms = (".0%", ".1%", ".2%", ".2f", ".3f", ".3g")
    text = " ".join(
        f"{100 * value:.3g}% " + " ".join(format(value, form) for form in forms) for value in values
    )
    return set(_FIGURE.findall(text))


def _wrong_reference(said: Sequence[Passage], report: Report) -> str | None:
    by_reference = {line.reference: line for line in _lines(report)}
    for passage in said:
        for reference in REFERENCE.findall(passage.text):
            line = by_reference.get(reference)
            amount = line and report.money.written(line.amount_minor)
            if not line or line.id != passage.member or str(amount) not in passage.text:
                return f"{reference} is not the reference of that payment"
            if line.kind != "settled" and line.kind not in passage.text:
                return f"it does not say that {reference} is {line.kind}"
    return None
