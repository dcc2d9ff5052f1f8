"""One row for each payment."""

import csv
import io

from ledger.payout.report import Report
from ledger.payout.rows import COLUMNS, Cell, rows


def as_text(cell: Cell) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    text = str(cell)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "'", "＝", "＋", "－", "＠")) else text


def render(report: Report) -> bytes:
    out = io.StringIO()
    # Every field of a row is quoted if a name holds a separator that some spreadsheets split on.
    splits = any(";" in payee.id for payee in report.payees)
    writer = csv.writer(out, quoting=csv.QUOTE_ALL if splits else csv.QUOTE_MINIMAL)
    writer.writerows([COLUMNS, *(map(as_text, row) for row in rows(report))])
    return out.getvalue().encode()
