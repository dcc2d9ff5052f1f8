"""What each release left on people's disks. Every later release must read it, and pay the same."""

import json
import re
import zipfile
from functools import cache
from xml.etree import ElementTree

import pytest

from tests.audit import stranger
from tests.audit.test_format import REFUSAL
from tests.golden.stored import FORMAT_1, FORMAT_2, amounts, each_format, parties_of
from tests.running import ledger, seeded_subset
from tests.service.serving import get, serving

ALL = 1000
#: Of a bank file, only these depend on the day on which it is made.
DATES = ("CreDtTm", "Dt")


def each(names, count, of_format_1=None):
    """For each format, the ledgers or files that `names(archives)` gives, of which `count` always run."""
    cases = FORMAT_1.cases(names(FORMAT_1), of_format_1 or count) + FORMAT_2.cases(names(FORMAT_2), count)
    return pytest.mark.parametrize(("archives", "name"), cases)


def valid(archives):
    return archives.names("amounts")


def reports(archives):
    return [
        f"{name}/{report}{ending}"
        for name in archives.names("reports")
        for report in archives.expected[name]["reports"]
        for ending in (".csv", ".json", ".xlsx", ".html", "-statement.html")
    ]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """From a format's archives to its ledgers by name."""
    return cache(lambda archives: archives.unpack(tmp_path_factory.mktemp("stored")))


@each_format
def test_each_stored_ledger_has_its_expectations(stored, archives):
    assert list(stored(archives)) == sorted(archives.expected)


@each(lambda archives: archives.expected, 45, ALL)
def test_it_is_judged_and_paid_as_before(stored, archives, name):
    stored(archives)[name].check()


@each(lambda archives: [name for name in valid(archives) if archives.expected[name]["sealed"]], 30, ALL)
def test_the_second_verifier_pays_the_same(stored, archives, name):
    golden = stored(archives)[name]
    theirs = stranger.Verifier(golden.bundle)
    paid = {member: amount for member, amount in golden.expected["amounts"].items() if amount}
    assert (theirs.format, theirs.totals) == (archives.format, paid)


def with_broken_blocks(archives):
    """The other checks need blobs or an anchor. It reads a policy only when it is given a checkpoint."""
    refused = {name: archives.expected[name] for name in archives.names("refused")}
    beyond = ("fork", "truncated", "predecessor", "policy")
    return [name for name, one in refused.items() if one["level"] == "chain" and one["refused"] not in beyond]


@each(with_broken_blocks, ALL)
def test_the_second_verifier_refuses_it_too(stored, archives, name):
    with pytest.raises(REFUSAL):
        stranger.Verifier(stored(archives)[name].run)


def entries(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@each(valid, 10)
def test_its_folder_exports_to_the_same_blocks_and_blobs(stored, tmp_path, archives, name):
    golden = stored(archives)[name]
    options = () if golden.expected["level"] == "full" else ("--chain-only", "--yes")
    assert ledger("export", golden.run, "-o", tmp_path / "again.zip", *options).status == 0
    assert entries(tmp_path / "again.zip") == entries(golden.bundle)


@each(valid, 3)
def test_it_is_served(stored, monkeypatch, archives, name):
    golden = stored(archives)[name]
    token = ledger("token", "add", golden.run, "auditor", "--auditor").out.strip()
    monkeypatch.setenv("LEDGER_TOKEN", token)
    with serving(golden.run) as service:
        assert golden.findings(f"{service.root}/runs/run") == golden.usual_findings
        report = get(service, "/api/runs/run/payouts?format=json", token).json()
        assert amounts(report) == golden.expected["amounts"]
        for page in ("", "/blocks/0", "/blocks/1", "/members", "/members/1", "/payouts", "/objections"):
            assert get(service, f"/runs/run{page}", token).status_code == 200, page


@each(reports, 12, ALL)
def test_an_earlier_report_matches(stored, archives, name):
    name, file = name.split("/")
    golden = stored(archives)[name]
    given = "--report", golden.folder / file
    assert golden.findings(golden.bundle, *given, level="chain") == golden.usual_findings


@each_format
@pytest.mark.parametrize("report", ["report.csv", "report.json", "report.html", "report-statement.html"])
def test_an_earlier_report_with_another_amount_does_not(stored, tmp_path, archives, report):
    golden = stored(archives)["mr"]  # in yen, so that every format has the same digits
    amount, text = golden.expected["amounts"]["north"], (golden.folder / report).read_text()
    edited, count = re.subn(rf"(?<![\w.]){amount}(?![\w.])", str(amount + 1), text)
    assert count
    (tmp_path / report).write_text(edited)
    assert golden.findings(golden.bundle, "--report", tmp_path / report, level="chain") == ["report"]


@each_format
def test_the_table_gives_the_amounts_that_it_gave(stored, archives):
    golden = stored(archives)["default"]
    earlier = (golden.folder / "report.txt").read_text()
    for table in (earlier, ledger("payout", golden.bundle, *golden.anchors, "--level", "chain").out):
        for name, amount in golden.expected["amounts"].items():
            assert re.search(rf"{name} .* {amount / 100:.2f}\b", table.replace(",", "")), name


def transfers(xml):
    fields = [(each.tag.rpartition("}")[2], each.text) for each in ElementTree.fromstring(xml).iter()]
    return [field for field in fields if field[0] not in DATES]


@each(lambda archives: archives.names("bank"), 2)
def test_a_bank_file_has_the_same_transfers_and_ids(stored, archives, name):
    """A bank knows by the ids that it has already paid a file."""
    golden = stored(archives)[name]
    given = "--format", "pain.001", "--payees", golden.folder / "payees.csv", *golden.expected["bank"]
    again = ledger("payout", golden.bundle, *golden.anchors, "--level", "chain", *given)
    assert transfers(again.out) == transfers((golden.folder / "bank.xml").read_text())


@each_format
def test_an_earlier_receipt_holds(stored, archives):
    golden = stored(archives)["default"]
    receipt = golden.folder / "north.receipt"
    assert ledger("check-receipt", receipt, "--key", golden.folder / "coordinator.pub").status == 0
    assert golden.findings(golden.bundle, "--receipt", receipt, level="chain") == []
    again = ledger("receipt", golden.bundle, "north", "--round", 2)
    assert again.json == json.loads(receipt.read_text())


@each(valid, 3)
def test_the_checkpoint_is_the_one_that_was_kept(stored, archives, name):
    golden = stored(archives)[name]
    assert ledger("checkpoint", golden.run).out == (golden.folder / "last.checkpoint").read_text()


@pytest.mark.parametrize("source", ["model.safetensors", "ledger.zip"])
@each(lambda archives: archives.names("predictions"), 8)
def test_its_model_predicts_as_before(stored, archives, name, source):
    golden = stored(archives)[name]
    files = golden.expected["predictions"]
    for file, rows in (files if archives is FORMAT_2 else {"new.csv": files}).items():
        for found, row in zip(golden.predictions(source, file), rows, strict=True):
            for key, value in row.items():
                near = value if isinstance(value, str | None) else pytest.approx(value, rel=1e-5, abs=2e-4)
                assert found[key] == near, (file, key)


@each_format
def test_a_new_run_follows_it(stored, tmp_path, archives):
    golden, data = stored(archives)["table"], stored(archives)["stopped-train"].folder
    keys = "--validation", data / "validation.csv", "--client", f"south={data / 'south.csv'}", "--rounds", 1
    assert ledger("train", "--out", tmp_path / "run", "--previous", golden.bundle, *keys).status == 0
    assert ledger("verify", tmp_path / "run", "--previous", golden.run).status == 0


@pytest.mark.parametrize("member", seeded_subset(["north", "east", "west"], 1))
def test_a_members_folder_gives_its_pay_and_its_proofs(tmp_path, member):
    parties, golden = parties_of(FORMAT_2, tmp_path, "federations", "federation")
    own, amount = parties.own(member), golden.expected["amounts"][member]
    assert f"{amount / 100:,.2f}" in parties.member(member, "statement").out
    assert ("east objects" in parties.member(member, "status").out) or member != "east"
    receipts = [part for path in own.folder.glob("receipts/*") for part in ("--receipt", path)]
    assert receipts
    audit = golden.audit(own.blocks, "--checkpoint", own.final_checkpoint, *receipts, level="chain")
    assert (audit["verdict"], audit["witnessed"]) == ("verified", golden.expected["audit"]["witnessed"])
