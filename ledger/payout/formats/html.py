"""One self-contained, printable page with charts and statements."""

import jinja2

from ledger.payout import charts, wording
from ledger.payout.edition import edition
from ledger.payout.glossary import glossary_of
from ledger.payout.report import Payee, Report
from ledger.payout.statement import statement_of


def environment(*packages: str) -> jinja2.Environment:
    """For the report's templates, and those of other packages that build on them."""
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (*packages, "ledger.payout")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals.update(
        charts=charts, wording=wording, statement_of=statement_of, glossary_of=glossary_of
    )
    templates.filters["percent"] = lambda value, places=2: f"{value:.{places}%}"
    return templates


_TEMPLATES = environment()


def render(report: Report, member: Payee | None = None) -> bytes:
    """With `member`, the page is that member's statement alone."""
    report = report.of_period("all") if member else report
    page = _TEMPLATES.get_template("report.html")
    return page.render(report=report, member=member, edition=edition()).encode()
