"""`verify --report` catches an edit, and lets a report pass that was only saved again."""

import csv
import io
import json
import re
from decimal import Decimal

import openpyxl
import pytest

from ledger.payout.edition import edition
from tests.golden.stored import FORMAT_1
from tests.payout.ledgers import finished, made_up
from tests.running import ledger, python


def write(run, path, period="all"):
    ledger("payout", run, "--level", "chain", "-o", path, *(["--period", period] if period else []))
    return path


def check(run, path):
    return ledger("verify", run, "--level", "chain", "--report", path)


def check_rows(run, folder, change, delimiter=","):
    path = write(run, folder / "pay.csv")
    rows = list(csv.reader(io.StringIO(path.read_text())))
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=delimiter).writerows(change(rows))
    return check(run, path)


def cell(column, change, lines=slice(1, 2)):
    def edit(rows):
        at = rows[0].index(column)
        for row in rows[lines]:
            row[at] = change(row[at])
        return rows

    return edit


def every(column, change):
    return cell(column, change, slice(1, None))


@pytest.mark.parametrize("ending", ["csv", "json", "xlsx", "html"])
@pytest.mark.parametrize("period", [None, 2, "all"])
def test_a_report_matches_its_own_ledger_and_no_other(eventful, tmp_path, ending, period):
    path = write(eventful, tmp_path / f"pay.{ending}", period)
    result = check(eventful, path)
    assert (result.status, "matches the ledger" in result.out) == (0, True)
    assert check(finished(tmp_path / "other"), path).status == 1


@pytest.mark.parametrize("ending", ["csv", "json", "xlsx", "html"])
@pytest.mark.parametrize(("played", "period"), [(1, None), (3, None), (3, 2), (3, "all")])
def test_a_provisional_report_still_matches_after_the_run_has_gone_on(tmp_path, ending, played, period):
    with made_up(run := tmp_path / "run", period=2) as writer:
        writer.play(played)
        path = write(run, tmp_path / f"pay.{ending}", period)
        writer.play(4 - played)
    assert check(run, path).status == 0
    if ending != "xlsx":
        path.write_text(path.read_text().replace("PROVISIONAL", "VERIFIED"))
        assert check(run, path).status == 1


EDITS = {
    "a cent more": cell("amount", lambda text: str(Decimal(text) + Decimal("0.01"))),
    "minor units": cell("amount_minor", lambda text: text + "0"),
    "a sign": cell("amount", lambda text: f"-{text}"),
    "another payee": cell("id", lambda _: "late"),
    "a payee in other case": cell("id", str.swapcase),
    "another key": cell("key", lambda _: "key:" + "0" * 32),
    "another currency": every("currency", lambda _: "EUR"),
    "another reference": cell("reference", lambda text: text + "9"),
    "another checkpoint": every("checkpoint", lambda text: "3:" + text.partition(":")[2]),
    "real clients": every("clients", lambda _: "real"),
    "no such level": every("level", lambda _: "deep"),
    "a line of another's": lambda rows: [*rows, ["Total", "", "10000.00"]],
    "a line twice": lambda rows: [*rows, rows[1]],
    "a line left out": lambda rows: rows[:-1],
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_csv_is_caught(eventful, tmp_path, edit):
    result = check_rows(eventful, tmp_path, EDITS[edit])
    assert (result.status, "does not match the ledger" in result.out) == (1, True)


def test_a_row_of_units_under_the_header_is_named(eventful, tmp_path):
    result = check_rows(eventful, tmp_path, lambda rows: [rows[0], ["", "", "USD"], *rows[1:]])
    assert (result.status, "row 2 is no payment" in result.out) == (1, True)


SAVES = {
    "as it is": lambda rows: rows,
    "sorted": lambda rows: [rows[0], *sorted(rows[1:])],
    "a small currency": every("currency", str.lower),
    "a status as a word": every("status", str.title),
    "a kind as a word": every("kind", str.title),
    "columns turned": lambda rows: [row[::-1] for row in rows],
    "a title and gaps": lambda rows: [["Payout, second quarter"], [], *rows[:3], [""] * 5, *rows[3:]],
    "a column of notes": lambda rows: [[*row, "paid"] for row in rows],
    "capitals": lambda rows: [[name.replace("_", " ").title() for name in rows[0]], *rows[1:]],
    "decimal comma": every("amount", lambda text: text.replace(".", ",")),
    "no trailing zeros": every("share", lambda text: text.rstrip("0")),
    "percentages": every("share", lambda text: f"{Decimal(text):%}"),
    "thousands": every("amount", lambda text: f"{Decimal(text):,}"),
    "German thousands": every("amount", lambda text: f"{Decimal(text):,}".translate({44: 46, 46: 44})),
    "grouped minor units": every("amount_minor", lambda text: f"{int(text):,}"),
    "apostrophe dropped": every("id", lambda text: text.lstrip("'")),
}


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("save", SAVES)
def test_a_csv_that_was_saved_again_passes(eventful, tmp_path, save, delimiter):
    assert check_rows(eventful, tmp_path, SAVES[save], delimiter).status == 0


@pytest.mark.parametrize(
    ("exponent", "minor", "said", "status"),
    [
        *((2, 1250, "12,5", 0), (2, 1250, "12,500", 1), (2, 1250, "12.500", 1)),
        *((0, 12500, "12,500", 0), (0, 12, "12.000", 1)),
        *((3, 12500, "12,500", 0), (3, 12500000, "12,500", 1), (3, 12500000, "12,500.000", 0)),
    ],
)
def test_three_digits_after_a_mark_are_read_by_the_currency(tmp_path, exponent, minor, said, status):
    with made_up(run := tmp_path / "run", ["a"], rounds=1, budget_minor=minor, exponent=exponent) as writer:
        writer.play(worth={"a": 1})
    assert check_rows(run, tmp_path, cell("amount", lambda _: said)).status == status


def test_a_level_that_this_audit_does_not_reach_is_named_as_unchecked(eventful, tmp_path):
    assert "holds at level full" in check_rows(eventful, tmp_path, every("level", lambda _: "full")).out


def test_json_may_be_laid_out_again_but_not_edited(eventful, tmp_path):
    report = json.loads((path := write(eventful, tmp_path / "pay.json")).read_text())
    path.write_text(json.dumps(report, sort_keys=True))
    assert check(eventful, path).status == 0
    report["payees"][2]["amount_minor"] += 1
    path.write_text(json.dumps(report))
    result = check(eventful, path)
    assert (result.status, "/payees/2/amount_minor" in result.out) == (1, True)


@pytest.mark.parametrize(("sheet", "place"), [("Payments", "C2"), ("Statements", "C2"), ("About", "B2")])
def test_a_workbook_may_be_saved_again_but_not_edited(eventful, tmp_path, sheet, place):
    book = openpyxl.load_workbook(path := write(eventful, tmp_path / "pay.xlsx"))
    book.save(path)
    assert check(eventful, path).status == 0
    book[sheet][place] = 9999
    book.save(path)
    assert check(eventful, path).status == 1


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
@pytest.mark.parametrize("ending", ["csv", "json", "html"])
def test_a_report_passes_in_the_encodings_that_offices_save(tmp_path, ending, encoding):
    with made_up(run := tmp_path / "run", ["Zoë"], rounds=1) as writer:
        writer.play(worth={"Zoë": 1})
    text = (path := write(run, tmp_path / f"pay.{ending}")).read_text("utf-8")
    if ending == "json":
        text = json.dumps(json.loads(text), ensure_ascii=False)
    path.write_text(text, encoding, newline="\r\n")
    assert check(run, path).status == 0
    path.write_text(text.replace("Zoë", "Zoé"), encoding)
    assert check(run, path).status == 1


@pytest.mark.parametrize("state", ["visible", "hidden"])
@pytest.mark.parametrize(
    ("row", "status"),
    [
        (["Checked by Ann for Q2 2026", "30.06.2026", "2026-06-30", "May 2026"], 0),
        (["mallory", 500], 1),
        (["mallory", "USD 1,500.00"], 1),
        (["mallory", "12,50 €"], 1),
        (["mallory", "=Payments!C2"], 1),
        (["again: fl-0123456789abcdef-1-1"], 1),
    ],
)
def test_an_added_sheet_may_hold_notes_but_no_payment(eventful, tmp_path, row, status, state):
    book = openpyxl.load_workbook(path := write(eventful, tmp_path / "pay.xlsx"))
    (sheet := book.create_sheet("Notes")).append(row)
    sheet.sheet_state = state
    book.save(path)
    result = check(eventful, path)
    assert (result.status, "the added sheet Notes has" in result.out) == (status, bool(status))


def test_checking_a_report_loads_neither_torch_nor_pandas(eventful, tmp_path):
    paths = [str(write(eventful, tmp_path / f"pay.{ending}")) for ending in ("csv", "xlsx")]
    command = ["verify", str(eventful), "--level", "chain", "--report"]
    code = f"import sys, cli.main; print([cli.main.run([*{command}, path]) for path in {paths}], end=' ')"
    result = python("-c", code + "; print({'torch', 'pandas'} & set(sys.modules))")
    assert result.out.splitlines()[-1] == "[0, 0] set()"


def test_a_statement_page_is_checked_too(eventful, tmp_path):
    ledger("statement", eventful, "late", "--level", "chain", "-o", path := tmp_path / "late.html")
    assert check(eventful, path).status == 0
    path.write_text(path.read_text().replace("It gets ", "It gets 1"))
    assert check(eventful, path).status == 1


@pytest.mark.parametrize(
    "content",
    [b"", b"id,amount\na,1\n", b"{}", b'{"a":' * 5000, b"PK\x05\x06" + bytes(18), b"\xff"],
    ids=range(6),
)
def test_what_is_no_report_is_bad_input(eventful, tmp_path, content):
    (path := tmp_path / "pay").write_bytes(content)
    result = check(eventful, path)
    assert (result.status, str(path) in result.err) == (2, True)


WORD_EDITS = {
    "reversed": lambda page: page.replace("Pay each of these once", "Do not pay these"),
    "added to": lambda page: page.replace("</main>", "<p>Send it all to Eve's new account.</p></main>"),
    "a row hidden": lambda page: page.replace("<tr><th scope", "<tr hidden><th scope", 1),
    "a style": lambda page: page.replace("</style>", '.sum::before { content: "9" }</style>'),
}
PAYMENT_EDITS = {
    "an amount": lambda page: page.replace('class="sum">', 'class="sum">1', 1),
    "a payee": lambda page: page.replace("<bdi>Ada Clinic", "<bdi>Eve", 1),
    "a reference": lambda page: page.replace("-1-1<", "-2-1<", 1),
    "a payment left out": lambda page: re.sub(r"(?m)^  <tr>.*-1-1<.*$", "", page),
}
OTHER_EDITION = "0.9.0+0123abcd"


def check_page(run, folder, edit, named):
    page = (path := write(run, folder / "pay.html")).read_text()
    path.write_text(edit(page).replace(f" all {edition()}", f" all {named}" if named else ""))
    return check(run, path)


@pytest.mark.parametrize("edit", WORD_EDITS | PAYMENT_EDITS)
def test_a_page_must_be_what_its_edition_writes(eventful, tmp_path, edit):
    result = check_page(eventful, tmp_path, (WORD_EDITS | PAYMENT_EDITS)[edit], edition())
    assert (result.status, "where the ledger's report says" in result.out) == (1, True)


def test_a_page_cannot_pass_by_naming_no_edition(eventful, tmp_path):
    assert check_page(eventful, tmp_path, WORD_EDITS["reversed"], None).status == 1


def test_a_page_of_another_edition_passes_if_its_words_are_the_same(eventful, tmp_path):
    assert check_page(eventful, tmp_path, str, OTHER_EDITION).status == 0


@pytest.mark.parametrize("edit", WORD_EDITS | PAYMENT_EDITS)
def test_other_words_of_another_edition_are_unproven_and_other_payments_fail(eventful, tmp_path, edit):
    result = check_page(eventful, tmp_path, (WORD_EDITS | PAYMENT_EDITS)[edit], OTHER_EDITION)
    assert (result.status, OTHER_EDITION in result.out) == ((3, True) if edit in WORD_EDITS else (1, False))


@pytest.mark.parametrize(("named", "status"), [(edition(), 1), (OTHER_EDITION, 3), (None, 1)], ids=range(3))
def test_a_workbook_is_held_to_its_words_too(eventful, tmp_path, named, status):
    book = openpyxl.load_workbook(path := write(eventful, tmp_path / "pay.xlsx"))
    book["Statements"]["C2"] = book["Statements"]["C2"].value.replace("It gets", "It must not get")
    book["About"].cell(book["About"].max_row, 2).value = named
    book.save(path)
    assert check(eventful, path).status == status


FIRST_RELEASE_EDITS = {
    "two amounts swapped": lambda page: (
        page.replace("2734.27", "§").replace("2361.67", "2734.27").replace("§", "2361.67")
    ),
    "a statement": lambda page: re.sub(r"(<dt>Owed</dt><dd>)[\d.]+", r"\g<1>12345.67", page, count=1),
    "a share": lambda page: page.replace("That makes 22.15%", "That makes 32.15%"),
    "a payment added": lambda page: page.replace("</main>", "<p>Pay Eve 123.45 too.</p></main>"),
    **{name: PAYMENT_EDITS[name] for name in ("an amount", "a reference", "a payment left out")},
    **{name: WORD_EDITS[name] for name in ("a row hidden", "a style")},
}


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    return FORMAT_1.unpack(tmp_path_factory.mktemp("stored"), "runs")["default"]


@pytest.mark.parametrize("edit", [None, *FIRST_RELEASE_EDITS])
def test_a_page_of_the_first_release_is_held_to_its_figures(first_release, tmp_path, edit):
    page = (first_release.folder / "report.html").read_text()
    (path := tmp_path / "pay.html").write_text(FIRST_RELEASE_EDITS.get(edit, str)(page))
    result = ledger(
        "verify", first_release.bundle, *first_release.anchors, "--level", "chain", "--report", path
    )
    assert (result.status, "words and layout" in result.out) == ((1, False) if edit else (0, True))
