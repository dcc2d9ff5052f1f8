"""A consistent chain is not yet the right one: signers, pins, checkpoints, receipts and forks."""

import base64
import json
import shutil
from dataclasses import replace

import pytest

from ledger.audit.receipts import Receipt
from ledger.chain.checkpoints import sign_checkpoint
from ledger.chain.encoding import encode
from ledger.coordinator import coordinator
from ledger.payout.edition import edition
from ledger.simulation.simulation import Simulation, Watcher
from ledger.storage.home import Home, write_public_key
from tests.audit.forging import (
    LAST,
    OTHER,
    RUN,
    Forger,
    assert_finds,
    assert_refuses,
    changed,
    cut,
    early_seal,
    execute,
    stranger,
    train,
    verify,
)
from tests.running import ledger


def save(path, *command):
    assert ledger(*command, "-o", path).status == 0
    return path


@pytest.fixture
def kept(honest, tmp_path):
    return save(tmp_path / "final.checkpoint", "checkpoint", honest)


@pytest.fixture
def early(honest, tmp_path):
    """The checkpoint after round 1."""
    (path := tmp_path / "early.checkpoint").write_text(
        execute(honest, "SELECT note FROM checkpoints WHERE size = 2")[0][0]
    )
    return path


@pytest.fixture
def receipt(honest, tmp_path):
    return save(tmp_path / "receipt.json", "receipt", honest, "client-2")


@pytest.fixture
def forked(forger):
    """Another last round, which the chain's rules cannot tell from the true one."""
    forger.edit(LAST, "metrics.loss", 0)
    return forger.run


def test_a_ledger_signed_again_with_another_key(honest, tmp_path):
    thief = Home(tmp_path / "thief")
    run = train(tmp_path / "stolen", RUN, home=thief)
    assert_finds(verify(run), "signer", 0, status=3)
    assert_finds(verify(run, "--key", Home().public_key_file), "signer", 0, status=3)
    assert_finds(verify(honest, "--key", thief.public_key_file), "signer", 0, status=3)
    assert verify(run, "--key", thief.public_key_file).status == 0
    paid = ledger("payout", run)
    assert (paid.status, "PROVISIONAL" in paid.out) == (3, True)


def test_a_ledger_that_is_not_the_pinned_one(honest, kept, receipt, tmp_path):
    twin, pinned = train(tmp_path / "twin", RUN), verify(honest).json["ledger"]
    for anchor in (("--ledger", pinned), ("--checkpoint", kept), ("--receipt", receipt)):
        assert_finds(verify(twin, *anchor), "pin", 0)
        assert verify(honest, *anchor).status == 0
    assert verify(honest, "--ledger", pinned.upper()).status == 0
    assert verify(honest, "--ledger", pinned[:16]).status == 2


@pytest.mark.parametrize("size", range(1, 7))
def test_a_truncated_ledger(run, kept, size):
    cut(run, size)
    assert_finds(verify(run), "unsealed", size - 1, status=3)
    assert_finds(verify(run, "--checkpoint", kept), "truncated", size)


def test_an_early_end_that_hides_later_rounds_is_a_fork(forger, kept):
    forger.write([*forger.blocks[:2], early_seal([1, 2, 3, 4])])
    assert verify(forger.run).status == 0
    assert verify(forger.run, "--checkpoint", kept).status == 1


def real_federation(folder, answered):
    simulation = Simulation(RUN, Home())
    with coordinator.start(folder, replace(simulation.charter, simulated=False)) as running:
        while not running.chain.sealed:
            updates = simulation.updates(running, running.open_round(), Watcher())
            running.close_round(updates if running.chain.rounds < answered else [])
        return running.chain.id.hex()


def test_a_real_federation_needs_a_pin_from_a_member(tmp_path):
    pinned = real_federation(run := tmp_path / "run", 3)
    assert_finds(verify(run), "unpinned", 0, status=3)
    assert_finds(verify(run, "--key", Home().public_key_file), "unpinned", 0, status=3)
    assert verify(run, "--ledger", pinned).status == 0


def test_listing_everyone_as_absent_cannot_stand_in_for_an_early_seal(tmp_path):
    pinned = real_federation(run := tmp_path / "run", 1)
    assert_finds(verify(run, "--ledger", pinned), "deserted", LAST, status=3)
    assert verify(run, "--checkpoint", save(tmp_path / "accepted", "checkpoint", run)).status == 0


def test_rounds_that_no_member_signed_are_not_paid_for_want_of_a_seal(tmp_path):
    pinned = real_federation(run := tmp_path / "run", 1)
    cut(run, LAST + 2)
    asked = ("payout", run, "--level", "chain", "--period", "all", "--format", "json")

    def states(*anchor):
        return {period["state"] for period in ledger(*asked, *anchor).json["periods"]}

    assert states("--ledger", pinned) == {"unproven"}
    assert states("--checkpoint", save(tmp_path / "accepted", "checkpoint", run)) == {"settled"}
    cut(run, 3)  # the first period has not closed, so nothing is owed
    findings = verify(run, "--ledger", pinned, "--level", "chain").json["findings"]
    assert [finding["check"] for finding in findings] == ["unsealed"]


def test_a_checkpoint_exposes_a_fork(forked, early, kept, receipt):
    assert verify(forked, "--level", "chain", "--checkpoint", early).status == 0
    assert_finds(verify(forked, "--level", "chain", "--checkpoint", early, "--checkpoint", kept), "fork", 6)
    assert_finds(verify(forked, "--level", "chain", "--receipt", receipt), "fork", 6)
    assert_refuses(ledger("checkpoint", forked, "--extends", kept), "fork")


def test_two_ledgers_are_compared_block_by_block(honest, forked, tmp_path):
    assert_refuses(result := ledger("compare", honest, forked), "fork")
    assert f"block {LAST}" in result.err
    cut(forked, LAST)
    for pair in ((honest, forked), (forked, honest)):
        assert f"first {LAST} blocks" in ledger("compare", *pair).out
    assert ledger("compare", honest, train(tmp_path / "twin", RUN)).status == 2


def test_two_checkpoints_are_compared_offline(honest, forked, early, kept, tmp_path):
    assert_refuses(ledger("compare", kept, save(tmp_path / "other", "checkpoint", forked)), "fork")
    assert_refuses(ledger("compare", early, kept), "consistency", status=3)
    proof = save(tmp_path / "proof", "checkpoint", honest, "--extends", early)
    for pair in ((early, proof), (proof, early), (kept, kept)):
        assert ledger("compare", *pair).status == 0
    assert verify(honest, "--checkpoint", proof).status == 0
    lines = proof.read_text().split("\n")
    proof.write_text("\n".join([lines[0], base64.b64encode(OTHER).decode(), *lines[2:]]))
    assert_refuses(ledger("compare", early, proof), "consistency", status=3)


def test_another_trusted_key_cannot_frame_the_coordinator(forger, kept, tmp_path, monkeypatch):
    rival, chain = stranger("rival").signer, forger.write(forger.blocks)
    (framed := tmp_path / "framed").write_text(sign_checkpoint(chain.checkpoint._replace(root=OTHER), rival))
    monkeypatch.setenv("LEDGER_HOME", str(tmp_path / "auditor"))
    for key in (rival.public, forger.signer.public):
        Home().trust(key)
    assert ledger("compare", kept, framed).status == 2
    assert verify(forger.run, "--checkpoint", framed).status == 2


def test_two_receipts_for_one_height_show_a_fork_whatever_their_checkpoints(
    honest, forked, receipt, tmp_path
):
    forger = Forger(forked)
    forger.write(forger.blocks[: LAST + 1])
    assert_refuses(ledger("compare", receipt, save(tmp_path / "b", "receipt", forked, "client-1")), "fork")
    assert ledger("compare", receipt, save(tmp_path / "c", "receipt", honest, "client-1")).status == 0


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.rstrip().encode(),
        lambda text: f"\n{text}\n\n".encode(),
    ],
    ids=["CRLF", "BOM", "no last newline", "blank lines"],
)
def test_a_checkpoint_as_people_save_it(honest, forked, kept, resave):
    kept.write_bytes(resave(kept.read_text()))
    assert verify(honest, "--level", "chain", "--checkpoint", kept).status == 0
    assert_finds(verify(forked, "--checkpoint", kept), "fork", 6)


@pytest.mark.parametrize(
    "spoil", [lambda _: "", lambda _: "hello\n", lambda text: text.replace("\n7\n", "\n8\n")]
)
def test_a_spoilt_checkpoint_is_bad_input_and_accuses_nobody(honest, kept, spoil):
    kept.write_text(spoil(kept.read_text()))
    result = verify(honest, "--checkpoint", kept)
    assert (result.status, "checkpoint" in result.err) == (2, True)


@pytest.mark.parametrize(
    "statement",
    [
        "DROP TABLE checkpoints",
        "UPDATE checkpoints SET note = (SELECT note FROM checkpoints WHERE size = 2)",
        "UPDATE checkpoints SET note = CAST(x'ff' AS TEXT)",
    ],
)
def test_the_stored_checkpoints_are_never_believed(run, statement):
    execute(run, statement)
    assert verify(run, "--level", "chain").status == 0
    assert_refuses(ledger("checkpoint", run), "checkpoint", status=3)


def test_a_receipt_needs_no_ledger(forger, tmp_path):
    path = save(tmp_path / "receipt.json", "receipt", forger.run, "client-3", "--round", 2)
    shutil.rmtree(forger.run)
    result, block = ledger("check-receipt", path, "--json"), forger.blocks[2]
    assert result.status == 0
    assert (result.json["round"], result.json["update"]) == (2, block.updates[2].digest.hex())
    assert result.json["shapley"] == pytest.approx([block.scores[2].shapley / 2**32], abs=1e-9)
    assert "admitted" in ledger("check-receipt", path).out

    write_public_key(tmp_path / "other.pub", stranger("other").signer.public)
    assert_finds(
        ledger("check-receipt", path, "--json", "--key", tmp_path / "other.pub"), "signer", 0, status=3
    )
    assert_finds(ledger("check-receipt", path, "--json", "--ledger", OTHER.hex()), "pin", 0)


@pytest.mark.parametrize(
    ("path", "value", "says"),
    [
        ("block", lambda body: body[:-1] + bytes([body[-1] ^ 1]), "not in the signed history"),
        ("proof", lambda proof: proof.replace("index 4", "index 2"), "not in the signed history"),
        ("proof", lambda proof: proof.replace("\n7\n", "\n8\n"), "signature"),
        ("proof", "", "malformed"),
        ("member", "outsider", "no update"),
    ],
)
def test_a_forged_receipt(honest, receipt, path, value, says):
    receipt.write_text(changed(Receipt.read(receipt), path, value).model_dump_json())
    assert_finds(ledger("check-receipt", receipt, "--json"), "receipt", None, says=says)
    assert verify(honest, "--receipt", receipt).status == 2


def test_a_receipt_for_a_block_that_is_no_round(forger, receipt, tmp_path):
    settlement = encode(forger.blocks[3])
    chain = forger.write([forger.blocks[0]])
    forger.store([forger.sign(encode(forger.blocks[0])), forger.sign(settlement)])
    note = execute(forger.run, "SELECT note FROM checkpoints WHERE size = 2")[0][0]
    proof = f"c2sp.org/tlog-proof@v1\nindex 1\n{base64.b64encode(chain.checkpoint.root).decode()}\n\n{note}"
    receipt.write_text(
        changed(changed(Receipt.read(receipt), "block", settlement), "proof", proof).model_dump_json()
    )
    assert_finds(ledger("check-receipt", receipt, "--json"), "receipt", None, says="not a round")


def test_asking_for_what_is_not_there(honest, kept):
    assert "no update by nobody" in ledger("receipt", honest, "nobody").err
    assert "in round 9" in ledger("receipt", honest, "client-1", "--round", 9).err
    assert "not a receipt" in ledger("check-receipt", kept).err
    assert "--force" in ledger("receipt", honest, "client-1", "-o", kept).err


def test_a_report_that_does_not_match(honest, tmp_path):
    path = save(tmp_path / "pay.json", "payout", honest)
    report = json.loads(path.read_text())
    report["payees"][0]["amount_minor"] += 1
    path.write_text(json.dumps(report))
    assert_finds(verify(honest, "--report", path), "report", None, says="does not match")


def test_a_page_in_another_editions_words_is_unproven(honest, tmp_path):
    ledger("payout", honest, "-o", path := tmp_path / "pay.html")
    page = path.read_text().replace(edition(), "0.9.0+0123abcd")
    path.write_text(page.replace("every round was replayed", "each round was replayed"))
    assert_finds(verify(honest, "--report", path), "report", None, status=3, says="only the edition")
