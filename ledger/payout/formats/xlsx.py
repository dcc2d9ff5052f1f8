"""A workbook: the payments, each member's statement, and what the report rests on."""

import io
from collections.abc import Sequence
from decimal import Decimal

from openpyxl import Workbook
from openpyxl.styles import Font

from ledger.payout.edition import edition
from ledger.payout.glossary import glossary_of
from ledger.payout.report import Report
from ledger.payout.rows import COLUMNS, Cell, rows
from ledger.payout.statement import statement_of
from ledger.payout.wording import OVERVIEW, provenance, rule_in_words

#: Labels in the sheet About, by which `verify` finds what the ledger's blocks do not say.
EDITION, WITNESSED = "Edition", "witnessed by"
OBJECTORS = "Numbers of the members that object in a countersignature"
_MOST_CHARACTERS = 16_000  # a cell holds 32,767 UTF-16 units, so longer text goes on in the next row


def sheets(report: Report) -> dict[str, Sequence[Sequence[Cell]]]:
    statements = [
        (payee.id, *line) for payee in report.payees for line in statement_of(report, payee).lines()
    ]
    return {
        "Payments": [COLUMNS, *rows(report)],
        "Statements": [
            ("id", "item", "text"),
            *(
                (name, item, text[at : at + _MOST_CHARACTERS])
                for name, item, text in statements
                for at in range(0, len(text), _MOST_CHARACTERS)
            ),
        ],
        "About": [
            ("item", "text"),
            *([("Overview", OVERVIEW)] if report.is_overview else []),
            *provenance(report),
            ("Rule", rule_in_words(report.genesis)),
            *glossary_of(report, report.payees),
            *((f"Period {number} {WITNESSED}", time.isoformat()) for number, time in report.times.items()),
            *([(OBJECTORS, " ".join(map(str, report.final_objectors)))] if report.final_objectors else []),
            (EDITION, edition()),
        ],
    }


def render(report: Report) -> bytes:
    book = Workbook()
    book.remove(book.active)
    book.properties.creator = "fl-ledger"
    for title, content in sheets(report).items():
        sheet = book.create_sheet(title)
        sheet.freeze_panes = "A2"
        for row in content:
            sheet.append(row)
        for column in sheet.columns:
            column[0].font = Font(bold=True)
            widest = max(len(str(cell.value)) for cell in column)
            sheet.column_dimensions[column[0].column_letter].width = min(widest + 4, 120)
            for cell in column:
                if isinstance(cell.value, str):
                    cell.data_type = "s"  # text, even if it begins with "="
                elif isinstance(cell.value, Decimal) and column[0].value == "share":
                    cell.number_format = "0.0000%"
                else:
                    places = len(str(cell.value).partition(".")[2])
                    cell.number_format = f"#,##0.{'0' * places}" if places else "0"
    out = io.BytesIO()
    book.save(out)
    return out.getvalue()
