"""An HTML report or statement."""

import re

from bs4 import BeautifulSoup, Tag

from ledger.payout.edition import EDITION_PATTERN, edition
from ledger.payout.formats import html
from ledger.payout.reconcile import first_release
from ledger.payout.reconcile.first_release import REFERENCE, Passage
from ledger.payout.reconcile.report_file import ReportFile, read_times
from ledger.payout.reconcile.words import words_differ
from ledger.payout.report import Choice, Payee, Report

#: Release 0.1.0 wrote neither the period nor the edition.
META = re.compile(
    r'<meta name="fl-ledger" content="(\S+) (\S+) (\S+) (\S+) (?P<member>[0-9]{1,5})'
    rf'( (?P<period>all|[0-9]{{1,7}}) (?P<edition>{EDITION_PATTERN}))?">'
)
_OBJECTORS = re.compile(r'<meta name="fl-ledger-objectors" content="([0-9 ]*)">')
_TIMES = re.compile(r'<meta name="fl-ledger-witnessed" content="([0-9]+) (\S+)">')
#: What could show a reader something else than the page's text. No report has any.
_ACTIVE = [
    "script",
    "img",
    "image",
    "iframe",
    "object",
    "embed",
    "link",
    "input",
    "textarea",
    "foreignobject",
]
_HIDING = re.compile(r"display\s*:\s*none|visibility|::?(before|after)|@import|url\(|\\", re.IGNORECASE)


def read_page(text: str, meta: re.Match[str]) -> ReportFile:
    named, period = meta["edition"], meta["period"] or "0"
    said = (text.replace(meta[0], meta[0].replace(named, edition()), 1) if named else text).strip()

    def member(report: Report) -> Payee | None:
        return dict(enumerate(report.payees, 1)).get(int(meta["member"]))

    def due(report: Report) -> str:
        return html.render(report, member(report)).decode().strip()

    def difference(report: Report) -> str | None:
        if said == (ours := due(report)):
            return None
        if named == edition() or not (named or first_release.could_read(report)):
            return words_differ(said, ours)
        page = BeautifulSoup(text, "html.parser")
        if named:
            return _payments_differ(page, report, member(report))
        if _can_mislead(page):
            return "the page has a script, a picture or a style that can hide what it says"
        return first_release.page_differs(_passages(page), report, member(report))

    chosen: Choice = "all" if period == "all" else int(period) or None
    return ReportFile(
        *(meta[1], meta[2], meta[3], meta[4], chosen, difference),
        is_reworded=lambda report: said != due(report),
        edition=named,
        objectors=frozenset(map(int, " ".join(_OBJECTORS.findall(text)).split())),
        times=read_times(_TIMES.findall(text)),
    )


def _payments_differ(page: BeautifulSoup, report: Report, member: Payee | None) -> str | None:
    """Whatever its words, a page gives each payment's reference in a table's row, with the amount."""
    due = {line.reference: line for line in report.payable if not member or line.id == member.id}
    unseen = {reference for reference, line in due.items() if line.amount_minor}
    for row in page.select("tr"):
        cells = [cell.get_text().strip() for cell in row.select("th, td")]
        for reference in REFERENCE.findall(" ".join(cells)):
            line = due.get(reference)
            if (
                not line
                or report.amount(line.amount_minor) not in cells
                or _named(row) not in (None, line.id)
            ):
                return f"{reference} is not the reference of that payment"
            unseen.discard(reference)
    return f"the payment {min(unseen)} is missing" if unseen else None


def _can_mislead(page: BeautifulSoup) -> bool:
    attributes = {name for tag in page.find_all() for name in tag.attrs}
    return bool(
        page.find(_ACTIVE)
        or any(name in ("style", "hidden") or name.startswith("on") for name in attributes)
        or any(_HIDING.search(style.get_text()) for style in page.find_all("style"))
    )


def _passages(page: BeautifulSoup) -> list[Passage]:
    """It takes a page of release 0.1.0 apart. A statement's own page names its member in the heading."""
    passages = []
    for tag in page.select("svg, style"):
        tag.extract()
    for row in page.select("tbody tr"):
        passages.append(_taken(row, _named(row), binding=not row.find_parent(class_="heat")))
    for entry in page.select(".legend li"):
        passages.append(_taken(entry, _named(entry)))
    statements = [(article, _named(article)) for article in page.select("article")]
    statements += [(facts, _named(page.h1)) for facts in page.select("h2 + dl")]
    for statement, member in statements:
        passages += [_taken(line, member, binding=not at) for at, line in enumerate(statement.select("dd"))]
        passages.append(_taken(statement, member))
    return [*passages, _taken(page, None)]


def _named(tag: Tag | None) -> str | None:
    return tag.bdi.get_text() if tag and tag.bdi else None


def _taken(tag: Tag, member: str | None, *, binding: bool = False) -> Passage:
    for name in tag.select("bdi"):
        name.extract()
    return Passage(member, tag.extract().get_text(" "), binding)
