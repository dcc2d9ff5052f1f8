"""What is published of a ledger holds nothing from the validation rows. Format 1 does, so it asks first."""

import io
import re
from contextlib import nullcontext

import pandas as pd
import pytest

from fl_core.inputs import Numbers, Table
from ledger.audit.receipts import Receipt
from ledger.flower.forms import Terms
from ledger.service.server import Service
from ledger.storage.blobs import read_task
from ledger.storage.locate import open_source
from ledger.storage.source import read_chain
from tests.audit.forging import assert_refuses, in_format_1
from tests.data.made_up import notes, patients
from tests.flower.parties import Parties
from tests.running import ledger
from tests.service.serving import get, serving

ADDRESSES = [f"patient{number:02}@example.org" for number in range(30)]


def visits(seed):
    """Four rows for each of 30 patients."""
    rows = patients(120, seed).drop(columns="patient")
    return pd.DataFrame(
        {
            "contact_address": ADDRESSES * 4,
            "annual_income": 7_654_321 + rows["cost"],
            "diagnosis": rows["outcome"].map({"ill": "melanoma", "well": "harmless naevus"}),
        }
    )


def remarks(seed):
    return notes(120, seed).replace({"barn": "quetzalcoatl", "^animal$": "zoological"}, regex=True)


#: For each kind of run: its rows, its flags, and some of what the task takes from the rows.
KINDS = {
    "table": (visits, "--label diagnosis", [*ADDRESSES, "melanoma", "harmless naevus", "contact_address"]),
    "regression": (visits, "--label annual_income", [*ADDRESSES, "melanoma", "annual_income"]),
    "text": (remarks, "--text text --label label", ["quetzalcoatl", "zoological"]),
}


def train(folder, kind, version=2):
    rows, flags, _ = KINDS[kind]
    for seed, name in enumerate(("validation", "north", "south")):
        rows(seed).to_csv(folder / f"{name}.csv", index=False)
    clients = [f"--client={name}={folder / name}.csv" for name in ("north", "south")]
    data = "--validation", folder / "validation.csv", *clients, *flags.split()
    with in_format_1() if version == 1 else nullcontext():
        result = ledger("train", *data, "--rounds", 1, "--out", folder / "run")
    assert result.status == 0, result
    return folder / "run"


def means_of(run):
    with open_source(run) as source:
        task = read_task(source, read_chain(source).genesis)
    columns = task.inputs.columns if isinstance(task.inputs, Table) else ()
    scaled = [*(column for column in columns if isinstance(column, Numbers)), *filter(None, [task.target])]
    return [each.scale.mean for each in scaled]


def published(run, folder):
    """All that can be had without a token: the bundle, a receipt, each page, and each answer of the API."""
    bundle = folder / "public.zip"
    assert ledger("export", run, "--chain-only", "--yes", "-o", bundle).status == 0
    receipt = Receipt.model_validate_json(ledger("receipt", run, "north").out)
    found = {"bundle": bundle.read_bytes(), "receipt": receipt.genesis + receipt.block}
    api = ["", "/blocks/0", "/blocks/1", "/scores", "/members", "/members/1/statement", "/payouts"]
    waiting = {"/", "/runs/run", *(f"/api/runs/run{path}" for path in api)}
    with serving(run, publish=True) as service:
        while waiting:
            reply = get(service, path := waiting.pop())
            assert reply.status_code < 400, path
            found[path] = reply.content
            waiting |= set(re.findall(r'href="(/runs/[^"#]*)', reply.text)) - found.keys()
    assert {"/runs/run/blocks/0", "/runs/run/members/1", "/runs/run/payouts"} < found.keys()
    return found


def holding(secret, contents):
    """The names of those that have it, other than inside a longer number or digest."""
    pattern = re.compile(rb"(?<![0-9a-f])%s(?![0-9])" % re.escape(secret.encode()))
    return {name for name, data in contents.items() if pattern.search(data)}


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_from_the_rows_is_published_and_the_task_has_it_all(kind, tmp_path):
    run = train(tmp_path, kind)
    contents, secrets = published(run, tmp_path), [*KINDS[kind][2], *means_of(run)]
    with open_source(run) as source:
        contents["task"] = bytes(source.blob(digest := read_chain(source).genesis.task.digest))
    assert len(means_of(run)) == (kind != "text")
    assert {secret: holding(secret, contents) for secret in secrets} == {
        secret: {"task"} for secret in secrets
    }
    with serving(run, publish=True) as service:
        assert get(service, f"/api/runs/run/blobs/{digest.hex()}").status_code == 401


def test_one_task_has_another_digest_in_each_ledger(tmp_path_factory):
    """Or anyone could test a guess at its content."""
    runs = [train(tmp_path_factory.mktemp("twin"), "table") for _ in range(2)]
    tasks = []
    for run in runs:
        with open_source(run) as source:
            tasks.append(((genesis := read_chain(source).genesis).task.digest, read_task(source, genesis)))
    assert [one == other for one, other in zip(*tasks, strict=True)] == [False, True]


def test_members_get_the_task_with_the_terms_and_take_no_other(tmp_path):
    parties = Parties(tmp_path)
    for seed, name in enumerate(("validation", "north")):
        visits(seed).to_csv(tmp_path / f"{name}.csv", index=False)
    parties.enrol("north")
    data = "--validation", "validation.csv", "--label", "diagnosis"
    parties.command("coordinator", "federation", "prepare", "north.json", "--out", "run", *data)
    terms = Terms.read(parties.run / "terms.json")
    assert set(terms.task_spec().inputs.columns[0].categories) == set(ADDRESSES)
    assert b"@example.org" not in terms.genesis
    for task in (None, terms.task.replace(b"melanoma", b"MELANOMA")):
        (tmp_path / "other.json").write_text(terms.model_copy(update={"task": task}).model_dump_json())
        assert_refuses(parties.member("north", "accept", "other.json", "--yes", status=1), "task")
    assert "harmless naevus, melanoma" in parties.accept("north").out
    assert "is fit for this run" in parties.member("north", "check", "--data", "north.csv").out


@pytest.fixture(scope="module")
def of_format_1(tmp_path_factory):
    return train(tmp_path_factory.mktemp("disclosing"), "table", version=1)


@pytest.fixture
def served(monkeypatch):
    """The services that `ledger serve` has started. Each stops at once."""
    started = []
    monkeypatch.setattr(Service, "run", lambda service: started.append(service))
    monkeypatch.setattr("gc.freeze", lambda: None)
    return started


def test_format_1_does_publish_the_rows(of_format_1, tmp_path):
    assert {"bundle", "receipt", "/api/runs/run/blocks/0"} <= holding(
        ADDRESSES[0], published(of_format_1, tmp_path)
    )


@pytest.mark.parametrize(
    ("answer", "flags", "agreed"),
    [("n\n", (), False), ("", (), False), ("y\n", (), True), ("", ("--yes",), True)],
)
@pytest.mark.parametrize("command", ["export", "serve"])
def test_format_1_shows_what_it_would_disclose_and_asks(
    of_format_1, served, tmp_path, monkeypatch, command, answer, flags, agreed
):
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    bundle = tmp_path / "public.zip"
    options = {"export": ("--chain-only", "-o", bundle), "serve": ("--publish", "--port", 0)}[command]
    result = ledger(command, of_format_1, *options, *flags)
    assert (result.status, bundle.exists() or bool(served)) == (0 if agreed else 2, agreed)
    for shown in (
        "harmless naevus, melanoma",
        ADDRESSES[0],
        "and 10 more",
        f"annual_income {means_of(of_format_1)[0]}",
    ):
        assert shown in result.err


@pytest.mark.parametrize(("kind", "shown"), [("text", "quetzalcoatl"), ("regression", "annual_income 7655")])
def test_format_1_shows_words_and_a_targets_mean(kind, shown, tmp_path):
    assert (
        shown
        in ledger("export", train(tmp_path, kind, 1), "--chain-only", "--yes", "-o", tmp_path / "a.zip").err
    )


def test_nothing_is_asked_where_nothing_is_disclosed(of_format_1, trained, served, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    for command in (
        ("export", of_format_1, "-o", tmp_path / "full.zip"),
        ("serve", of_format_1, "--port", 0),
        ("export", trained, "--chain-only", "-o", tmp_path / "public.zip"),
        ("serve", trained, "--publish", "--port", 0),
    ):
        result = ledger(*command)
        assert (result.status, "discloses" in result.err) == (0, False), result
