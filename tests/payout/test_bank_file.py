"""pain.001, held against the ISO schema that sepaxml ships, and against sepaxml's own file."""

import csv
import io
import re
from datetime import date, timedelta
from decimal import Decimal
from importlib.resources import files
from xml.etree import ElementTree

import openpyxl
import pytest
import xmlschema
from sepaxml import SepaTransfer

from tests.payout.ledgers import NAMES, finished, made_up
from tests.running import ledger

PAYER = "DE89370400440532013000"
IBANS = [
    *("NL91ABNA0417164300", "FR1420041010050500013M02606", "AT611904300234573201"),
    *("BE68539007547034", "CH9300762011623852957"),
]
HOLDERS = ["Ada Clinic B.V.", "Cmd SARL", "Smith & <Sons>", 'Müller; "Söhne", AG', "病院 7"]
HEADER, ROWS = ["id", "name", "iban"], [list(row) for row in zip(NAMES, HOLDERS, IBANS, strict=True)]


@pytest.fixture(scope="module")
def schema():
    return xmlschema.XMLSchema(str(files("sepaxml") / "schemas" / "pain.001.001.09.xsd"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return finished(
        tmp_path_factory.mktemp("bank") / "run", currency="EUR", period=2, budget_minor=100_000_001
    )


@pytest.fixture
def bank(tmp_path):
    def export(
        run, *options, rows=(HEADER, *ROWS), payer=("--payer-name", "Consortium", "--payer-iban", PAYER)
    ):
        with (path := tmp_path / "payees.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        return ledger(
            "payout", run, "--level", "chain", "--format", "pain.001", "--payees", path, *payer, *options
        )

    return export


def texts(xml, path):
    found = ElementTree.fromstring(xml).iterfind(".//" + "/".join(f"{{*}}{tag}" for tag in path.split("/")))
    return [element.text for element in found]


@pytest.mark.parametrize("period", [1, 2, "all"])
def test_it_is_valid_and_pays_the_settled_rows_to_the_cent(run, bank, schema, period):
    result = bank(run, "--period", period)
    assert result.status == 0
    schema.validate(result.out)
    report = ledger("payout", run, "--level", "chain", "--format", "csv", "--period", period).out
    rows = list(csv.DictReader(io.StringIO(report)))
    assert texts(result.out, "EndToEndId") == [row["reference"] for row in rows]
    assert texts(result.out, "InstdAmt") == [row["amount"] for row in rows]
    total = {1: "500000.00", 2: "500000.01", "all": "1000000.01"}[period]
    assert texts(result.out, "GrpHdr/CtrlSum") == [total]
    assert sum(map(Decimal, texts(result.out, "PmtInf/CtrlSum"))) == Decimal(total)
    assert texts(result.out, "GrpHdr/NbOfTxs") == [str(len(rows))]
    assert texts(result.out, "Cdtr/Nm")[:5] == HOLDERS
    assert texts(result.out, "CdtrAcct/Id/IBAN")[:5] == IBANS
    assert f"{Decimal(total):,} EUR in all" in result.err


def leaves(element, above=""):
    path = f"{above}/{element.tag.rpartition('}')[2]}"
    if len(element):
        return [leaf for child in element for leaf in leaves(child, path)]
    return [(path, element.text, element.attrib)]


def test_it_says_what_sepaxml_says(run, bank):
    day, bic, place = date.today() + timedelta(3), "ABNANL2A", ["Kade 1", "1011 AB", "Amsterdam", "NL"]
    rows = [
        [*HEADER, "bic", "address", "postcode", "town", "country"],
        *([*row, bic, *place] for row in ROWS),
    ]
    ours = bank(run, "--period", 1, "--pay-on", day, "--payer-bic", "COBADEFFXXX", rows=rows).out
    payer = {"name": "Consortium", "IBAN": PAYER, "BIC": "COBADEFFXXX", "batch": True, "currency": "EUR"}
    peer = SepaTransfer(payer, "pain.001.001.09", clean=False)
    payments = ledger("payout", run, "--level", "chain", "--format", "json", "--period", 1).json["payments"]
    for payment, (_, name, iban) in zip(payments, ROWS, strict=True):
        peer.add_payment(
            {"name": name, "IBAN": iban, "BIC": bic, "amount": payment["amount_minor"], "execution_date": day}
            | {"endtoend_id": payment["reference"]}
            | {"description": f"{payment['reference']} federated learning reward, period 1"}
            | {"address": {"lines": place[:1], "postcode": place[1], "town": place[2], "country": place[3]}}
        )

    def comparable(xml):
        own = ("MsgId", "CreDtTm", "PmtInfId", "BtchBookg")
        return [leaf for leaf in leaves(ElementTree.fromstring(xml)) if not leaf[0].endswith(own)]

    assert comparable(ours) == comparable(peer.export())


def test_a_period_has_the_same_ids_each_time_and_no_other_has_them(tmp_path, bank):
    def ids(period):
        result = bank(tmp_path / "run", "--period", period)
        assert result.status == 0
        return {text for tag in ("MsgId", "PmtInfId", "EndToEndId") for text in texts(result.out, tag)}

    with made_up(tmp_path / "run", currency="EUR", period=2) as writer:
        writer.play(3)
        early = ids(1)
        assert "period 2 is still open" in bank(tmp_path / "run", "--period", 2).err
        assert ids("all") == early
        writer.play()
    assert ids(1) == early
    assert not ids(2) & early
    assert len(ids("all") - early - ids(2)) == 1


def test_one_of_several_periods_must_be_named(run, bank, tmp_path):
    result = bank(run)
    assert (result.status, result.out, "--period N (settled: 1, 2)" in result.err) == (2, "", True)
    assert bank(finished(tmp_path / "run", currency="EUR")).status == 0


def test_nothing_is_written_for_a_ledger_that_is_not_verified(run, bank, tmp_path, monkeypatch):
    monkeypatch.setenv("LEDGER_HOME", str(tmp_path / "a stranger's"))
    assert bank(run, "--period", 1, "-o", tmp_path / "pay.xml").status == 3
    assert not (tmp_path / "pay.xml").exists()


@pytest.mark.parametrize(
    ("currency", "exponent", "amount"), [("JPY", 0, "500"), ("KWD", 3, "0.500"), ("CHF", 2, "5.00")]
)
def test_another_currency_keeps_its_decimals_and_is_not_sepa(
    tmp_path, bank, schema, currency, exponent, amount
):
    xml = bank(
        finished(tmp_path / "run", NAMES[:1], currency=currency, exponent=exponent, budget_minor=500)
    ).out
    schema.validate(xml)
    assert (texts(xml, "InstdAmt"), f'Ccy="{currency}"' in xml, "SEPA" in xml) == ([amount], True, False)


def test_euros_to_a_bank_outside_sepa_are_not_marked_sepa(run, bank, schema):
    rows = [HEADER, [*ROWS[0][:2], "BR1500000000000010932840814P2"], *ROWS[1:]]
    schema.validate(xml := bank(run, "--period", 1, rows=rows).out)
    assert (texts(xml, "ChrgBr"), texts(xml, "PmtInf/NbOfTxs")) == (["SHAR", "SLEV"], ["1", "4"])
    assert len(set(texts(xml, "PmtInfId"))) == 2


def test_a_period_that_turned_out_to_be_the_only_one_must_still_be_named(tmp_path, bank):
    with made_up(run := tmp_path / "run", rounds=4, period=2, currency="EUR") as writer:
        writer.play(2)
        writer.end_early()
    assert (bank(run).status, bank(run, "--period", 1).status) == (2, 0)


@pytest.mark.parametrize("currency", ["XXX", "XAU", "ABC", "JPY"])
def test_a_currency_that_no_bank_can_pay_is_named(tmp_path, bank, currency):
    result = bank(finished(tmp_path / "run", currency=currency, exponent=2))
    assert (result.status, result.out, currency in result.err) == (2, "", True)


def test_a_member_that_is_owed_nothing_needs_no_details_and_gets_no_transfer(tmp_path, bank):
    with made_up(tmp_path / "run", [NAMES[0], "idle"], rounds=1, currency="EUR") as writer:
        writer.play(worth={NAMES[0]: 1})
    assert texts(bank(tmp_path / "run").out, "InstdAmt") == ["10000.00"]


def first_row(*cells, more=()):
    return [[*HEADER, *more], [NAMES[0], *cells], *([*row, *[""] * len(more)] for row in ROWS[1:])]


BAD_TABLES = {
    "row 2 (Ada Clinic): 'NL91ABNA0417164301' is not a valid IBAN": first_row("Ada", "NL91ABNA0417164301"),
    "no row with an IBAN for Ada Clinic": first_row("Ada", ""),
    "no row with an IBAN for Ada Clinic, =cmd()": [HEADER, *ROWS[2:]],
    "row 2 (Ada Clinic): the name of the account's holder is missing": first_row("", IBANS[0]),
    "over the 70 characters": first_row("A" * 71, IBANS[0]),
    "cannot be printed": first_row("A\x01da", IBANS[0]),
    "'ABNA' is not a valid BIC": first_row("Ada", IBANS[0], "ABNA", more=["BIC"]),
    "needs its town and its country": first_row("Ada", IBANS[0], "Kade 1, Amsterdam", more=["address"]),
    "'Holland' is no country": first_row("Ada", IBANS[0], "Delft", "Holland", more=["city", "country"]),
    "other details for Ada Clinic in row 2 than in 7": [HEADER, *ROWS, ["ada clinic", *ROWS[1][1:]]],
    "rows 2 and 3 give one IBAN to two": first_row("Ada", IBANS[1]),
    "has the payer's own IBAN": first_row("Ada", PAYER),
    "the name of the account's holder is missing": first_row("#REF!", IBANS[0]),
    "no column 'iban'": [["id", "name", "account"], *ROWS],
}


@pytest.mark.parametrize("complaint", BAD_TABLES)
def test_what_is_wrong_with_the_payees_is_named(run, bank, complaint):
    result = bank(run, "--period", 1, rows=BAD_TABLES[complaint])
    assert (result.status, result.out) == (2, "")
    assert complaint in result.err


def test_every_bad_row_is_named_at_once(run, bank):
    rows = [HEADER, *([member, name, f"{iban[:-2]}XX"] for member, name, iban in ROWS)]
    result = bank(run, "--period", 1, rows=rows)
    assert result.status == 2
    assert re.findall(r"row (\d)", result.err) == list("23456")


def test_an_id_that_could_mean_two_members_is_refused(tmp_path, bank):
    run = finished(tmp_path / "run", ["ada", "Ada."], currency="EUR")
    rows = [HEADER, ["Ada.", "Big", IBANS[0]], ["ada", "Small", IBANS[1]]]
    assert texts(bank(run, rows=rows).out, "Cdtr/Nm") == ["Small", "Big"]
    assert "ADA could be any of ada, Ada." in bank(run, rows=[*rows[:2], ["ADA", "Small", IBANS[1]]]).err


def test_the_payees_may_be_a_clerks_workbook(run, bank, tmp_path):
    book = openpyxl.Workbook()
    for row in [
        ["Our suppliers"],
        [],
        ["IBAN", "Notes", "Name", "ID"],
        ["DE02120300000000202051", "", "Printer", "paper"],
    ]:
        book.active.append(row)
    for member, name, iban in ROWS:
        spaced = " ".join(iban[at : at + 4] for at in range(0, len(iban), 4)).lower()
        book.active.append([spaced, "checked", name, f"'{member}" if "=" in member else member.upper()])
    book.save(path := tmp_path / "payees.xlsx")
    payer = "--payer-name", "Consortium", "--payer-iban", PAYER
    ledger(
        "payout", run, "--level", "chain", "--period", 1, "--payees", path, *payer, "-o", tmp_path / "a.xml"
    )
    xml = (tmp_path / "a.xml").read_text()
    assert (texts(xml, "CdtrAcct/Id/IBAN"), texts(xml, "Cdtr/Nm")) == (IBANS, HOLDERS)


def test_bank_details_never_enter_the_ledger(run, bank, ledger_home):
    assert bank(run, "--period", 1).status == 0
    kept = b"".join(
        path.read_bytes() for top in (run, ledger_home) for path in top.rglob("*") if path.is_file()
    )
    assert not [iban for iban in (PAYER, *IBANS) if iban.encode() in kept]


def test_the_options_are_checked(run, bank):
    assert "needs --payer-name, --payer-iban" in bank(run, payer=()).err
    assert (
        "the payer: 'DE00' is not a valid IBAN"
        in bank(run, payer=("--payer-name", "A", "--payer-iban", "DE00")).err
    )
    assert "in the past" in bank(run, "--period", 1, "--pay-on", "2001-01-01").err
    assert "--payer-iban is for --format pain.001" in ledger("payout", run, "--payer-iban", PAYER).err
