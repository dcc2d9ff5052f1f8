"""Plain text for a terminal."""

import io
import textwrap
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ledger.payout import wording
from ledger.payout.glossary import glossary_of
from ledger.payout.report import Line, Payee, Report
from ledger.payout.statement import statement_of

_PROSE_WIDTH = 80


def table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Iterable[int] = ()) -> str:
    """Aligned columns, never wrapped or cut. `right` lists the columns that hold numbers."""
    numeric = set(right)
    columns = (
        Column(name, justify="right" if index in numeric else "left") for index, name in enumerate(header)
    )
    grid = Table(*columns, box=None, pad_edge=False, show_header=any(header))
    for row in rows:
        grid.add_row(*(Text(str(cell)) for cell in row))
    out = io.StringIO()
    Console(file=out, width=2**20, color_system=None).print(grid)
    return "".join(f"{line.rstrip()}\n" for line in out.getvalue().splitlines())


def render(report: Report) -> bytes:
    """Each member's total and, unless those are the payments themselves, the payments or the periods."""
    unit, apart = report.money.unit, report.has_instalments or bool(report.pending)
    parts = [f"{wording.title(report)}\n" if report.is_of_one_period else _totals(report, not apart)]
    if report.is_overview:
        periods = [
            (each.number, wording.rounds_of(each), report.amount(each.total_minor), wording.state_of(each))
            for each in report.periods
        ]
        parts.append(f"{wording.OVERVIEW}\n{table(('period', 'rounds', unit, 'state'), periods, (0, 1, 2))}")
    if report.payable and (apart or report.is_of_one_period):
        parts.append(f"{wording.PAY}\n{_payments(report, report.payable, 'reference')}")
    if report.pending:
        parts.append(f"{wording.DO_NOT_PAY}\n{_payments(report, report.pending, 'state')}")
    if report.objections:
        header = ("member", "round", f"about, {unit}", "signed in")
        parts.append(f"{wording.OBJECTED}\n{table(header, wording.objection_rows(report), (1, 2))}")
    return "\n".join([*parts, table(("", ""), wording.provenance(report))]).encode()


def _totals(report: Report, payable: bool) -> str:
    totals: list[Sequence[object]] = [
        (
            *(payee.id, f"{payee.share:.2%}", f"{payee.margin:.2%}", report.amount(payee.amount_minor)),
            *([report.reference(1, payee.id)] if payable else []),
            payee.key,
        )
        for payee in report.payees
    ]
    totals.append(("unallocated", "", "", report.amount(report.unallocated_minor)))
    totals.append(("budget", "", "", report.amount(report.money.budget_minor)))
    unit = report.money.unit + ("" if payable else " in all" if report.sealed else " so far")
    return table(
        ("member", "share", "±", unit, *(["reference"] if payable else []), "key"), totals, (1, 2, 3)
    )


def _payments(report: Report, lines: Sequence[Line], last: str) -> str:
    rows = [
        (
            line.id,
            line.period,
            report.amount(line.amount_minor + line.pending_minor),
            line.reference or line.kind,
        )
        for line in lines
    ]
    return table(("member", "period", report.money.unit, last), rows, (1, 2))


def render_statement(report: Report, payee: Payee) -> bytes:
    report = report.of_period("all")
    said, unit = statement_of(report, payee), report.money.unit
    parts = [f"Statement for {payee.id}\n", f"{wrapped(said.lead)}\n"]
    if said.advice:
        parts.append(f"{wrapped(f'What to do: {said.advice}')}\n")
    if said.steps:
        steps = [(change, share, wrapped(text)) for text, share, change in said.steps]
        parts.append(table((unit, "share", "step"), steps, (0, 1)))
    if said.payments:
        parts.append(table(("period", unit, "state", "reference"), said.payments, (1,)))
    rule = ("Rule", wording.rule_in_words(report.genesis))
    for lines in (said.facts, [rule, *glossary_of(report, [payee])], wording.provenance(report)):
        parts.append(table(("", ""), [(label, wrapped(text)) for label, text in lines]))
    return "\n".join(parts).encode()


def wrapped(text: str) -> str:
    indent = "  " if text.startswith("- ") else ""
    return textwrap.fill(
        text, _PROSE_WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
