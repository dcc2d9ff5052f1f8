"""One self-contained, printable page with charts and statements."""

import jinja2

from ledger.payout import charts, wording
from ledger.payout.report import Payee, Report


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
    templates.globals.update(charts=charts, wording=wording)
    templates.filters["percent"] = lambda value, places=2: f"{value:.{places}%}"
    return templates


_TEMPLATES = environment()


def render(report: Report, member: Payee | None = None) -> bytes:
    """With `member`, the page is that member's statement alone."""
    return _TEMPLATES.get_template("report.html").render(report=report, member=member).encode()
