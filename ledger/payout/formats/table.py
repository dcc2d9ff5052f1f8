"""Plain text for a terminal."""

import io
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ledger.payout.report import Report
from ledger.payout.wording import provenance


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
    money, payees = report.money, report.payees_by_id
    rows: list[Sequence[object]] = [
        (
            line.id,
            f"{payees[line.id].share:.2%}",
            f"{payees[line.id].margin:.2%}",
            f"{line.period}{'' if line.settled else ' (open)'}",
            report.amount(line.amount_minor),
            line.reference,
            payees[line.id].key,
        )
        for line in report.lines
    ]
    rows.append(("unallocated", "", "", "", report.amount(report.unallocated_minor)))
    rows.append(("budget", "", "", "", report.amount(money.budget_minor)))
    header = ("member", "share", "±", "period", money.currency, "reference", "key")
    return f"{table(header, rows, range(1, 5))}\n{table(('', ''), provenance(report))}".encode()
