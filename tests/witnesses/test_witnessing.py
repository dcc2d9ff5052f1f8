"""A federation with witnesses that are honest, down or broken, and a coordinator with two histories."""

import itertools
import time
from datetime import UTC, datetime

import pytest

from ledger.audit import follow
from ledger.chain.errors import Unproven
from ledger.flower.runtime import supernode
from ledger.flower.server import Server
from ledger.storage.folder import Folder
from ledger.storage.locate import open_source
from ledger.storage.remote import Remote
from tests.audit import stranger
from tests.audit.forging import assert_finds, assert_refuses, execute
from tests.flower.histories import play_two_histories, second_history
from tests.flower.parties import FOUNDERS
from tests.service.serving import serving
from tests.witnesses.mock import vkey


def down(_body):
    return 503, ""


def verify(parties, source="run", *options, status=0):
    pinned = ("--ledger", parties.own("north").terms().ledger.hex(), "--level", "chain", "--json")
    return parties.command("auditor", "verify", source, *pinned, *options, status=status)


def test_each_checkpoint_is_cosigned_and_each_period_gets_the_quorums_time(parties, room, witnesses):
    for witness, start in zip(witnesses, (3000, 1000, 2000), strict=True):
        witness.clock = itertools.count(start + 1).__next__
    room.play_out()
    assert [witness.cosigned for witness in witnesses] == [list(range(1, 9))] * 3
    parties.audit("north")
    due = [
        {"period": period, "block": block, "time": datetime.fromtimestamp(2001 + block, UTC).isoformat()}
        for period, block in ((1, 2), (2, 4), (3, 6), (None, 7))
    ]
    with serving(parties.run, publish=True) as service:
        for source in ("run", "bundle.zip", parties.own("east").blocks, service.root):
            assert verify(parties, source).json["witnessed"] == due
    assert stranger.Verifier(parties.run).witnessed(parties.own("east").final_checkpoint.read_text()) == 2008
    assert "period 1, in block 2: by 1970-01-01 00:33:23 UTC" in parties.member("east", "status").out
    receipt = parties.own("east").folder / "receipts" / "round-1.json"
    proven = parties.command("auditor", "check-receipt", receipt, "--json", status=3).json
    assert proven["cosigned"] == "1970-01-01T00:33:22+00:00"


def test_witnesses_that_are_down_delay_finality_and_lose_no_round(parties, room, witnesses):
    with room.host() as server:
        server.play()
        witnesses[0].answer = witnesses[1].answer = down
        while server.play():
            pass
        with pytest.raises(Unproven, match=r"every round is recorded.* a answers with status 503"):
            server.finish()
    assert [len(block.admitted) for block in room.blocks] == [3] * 3
    assert "block 4 lacks the witnesses' quorum so far, and is not final" in room["east"].news
    assert_finds(verify(parties, status=3), "unwitnessed", 4, status=3, says="period 2")
    pinned = ("--ledger", server.chain.id.hex(), "--level", "chain", "--format", "csv", "--period", 2)
    assert ",settled" not in parties.command("auditor", "payout", "run", *pinned, status=3).out

    witnesses[0].answer = witnesses[0].add_checkpoint
    assert room.play_out()[1] == []
    assert witnesses[0].cosigned == [1, 2, 3, 8]
    assert ",settled" in parties.command("auditor", "payout", "run", *pinned).out


def test_the_seal_waits_for_a_witness_that_comes_back(room, witnesses):
    witnesses[0].answer = down
    with room.host() as server:
        witnesses[1].answer = down
        while server.play():
            pass
        back = room.now + 5
        witnesses[1].answer = lambda body: (
            witnesses[1].add_checkpoint(body) if room.now >= back else down(body)
        )
        assert server.finish()[1] == []
    assert [line for line in room.news if "witness b" in line] == [
        "the witness b answers with status 503",
        "the witness b cosigns again",
    ]


def test_an_update_that_comes_while_the_seal_waits_for_witnesses_is_logged(parties, room, witnesses):
    held_up, east = [], room["east"]
    with room.host() as server:
        server.play()
        server.play()
        east.alter = lambda reply: held_up.append(reply) or []
        witnesses[0].answer = witnesses[1].answer = down
        server.play()
        room.deliveries.append((east.keyring.enrolment().node, held_up[0]))
        with pytest.raises(Unproven, match="lacks the witnesses' quorum"):
            server.finish()
    assert "east, round 3: late" in parties.federation("status").out
    assert not room["north"].client.chain.sealed


def test_two_histories_are_stopped_by_the_witnesses_alone(parties, room, monkeypatch):
    """No two members compare anything, and the coordinator's own checks are switched off."""
    twin, east = play_two_histories(parties, room), room["east"]
    monkeypatch.setattr(Server, "_witness", lambda _: None)
    monkeypatch.setattr(Server, "_await_witnesses", lambda _: None)
    with room.host(**twin) as server:
        while server.play():
            pass
        # It even pastes in the cosignatures of the other history.
        borrowed = (parties.run / "final.checkpoint").read_text().splitlines(keepends=True)[5:8]
        with open_source(twin["run"]) as source:
            server.coordinator.keep_checkpoint(8, source.checkpoint(8) + "".join(borrowed))
        assert server.finish()[1] == list(FOUNDERS)
    assert (east.client.chain.sealed, east.own.final_checkpoint.exists()) == (True, False)
    assert_finds(verify(parties, twin["run"], status=3), "unwitnessed", 2, status=3)
    verify(parties, "run")
    room.stop("east")
    monkeypatch.setattr(supernode, "attend", lambda *_: None)
    result = parties.member("east", "join", "--data", "east.npz", status=3)
    assert_refuses(result, "countersignature", status=3, says="the witnesses' quorum")


@pytest.mark.parametrize(("rounds", "status"), [(0, 422), (2, 422), (3, 422), (3, 409)])
def test_a_coordinator_on_another_history_is_refused_and_stops(parties, room, witnesses, rounds, status):
    """The witnesses hold 5 blocks, or 8. The other history is shorter, as long, or longer."""
    twin = second_history(parties)
    for witness in witnesses:
        witness.other_root = status
    with room.host() as server:
        for _ in range(2 if status == 422 else 3):
            server.play()
    for name in FOUNDERS:
        room.stop(name)
    with room.host(**twin) as server:
        for _ in range(rounds):
            server.coordinator.close_round([])
        with pytest.raises(Unproven, match="cosigned another history"):
            server.play()
        assert server.chain.rounds == rounds


def test_a_coordinator_that_was_restored_from_a_backup_stops_before_it_signs(parties, room):
    with room.host() as server:
        server.play()
    backup = second_history(parties)
    room.play_out()
    with room.host(**backup) as server, pytest.raises(Unproven, match="an old copy"):
        server.play()
    assert server.chain.rounds == 1


@pytest.fixture
def unwitnessed(parties, room):
    """The folder of a second sealed history, which no witness or member has seen."""
    twin = second_history(parties)
    room.play_out()
    with room.host(**twin) as server:
        for _ in range(3):
            server.coordinator.close_round([])
    return twin["run"]


def test_another_historys_witnessed_checkpoint_counts_for_nothing(parties, unwitnessed, monkeypatch):
    """It is where a damaged table hides it from a scan, which would find the fork."""
    execute(
        unwitnessed, "REPLACE INTO checkpoints VALUES (8, ?)", (parties.run / "final.checkpoint").read_text()
    )
    assert_finds(verify(parties, unwitnessed, status=1), "fork", 7, says="stored checkpoint")
    monkeypatch.setattr(Folder, "checkpoints", lambda _: iter(()))
    assert {one["time"] for one in verify(parties, unwitnessed, status=3).json["witnessed"]} == {None}


@pytest.mark.parametrize(
    ("answer", "says"),
    [
        (lambda _: (404, ""), "does not know this ledger; ask it to add the log fl-ledger/"),
        (lambda _: (200, "— c.example.org AAAA\n"), "without a valid cosignature"),
        (lambda _: (200, "x" * 70000), "over 65536 bytes"),
        (lambda _: (302, ""), "status 302"),
        (lambda _: (409, "999\n"), "has cosigned 999 blocks"),
        (lambda _: (422, ""), "another history"),
        (lambda _: time.sleep(1.5) or (503, ""), "it timed out"),
    ],
    ids=["unknown", "bad line", "endless", "redirect", "ahead", "refusal", "slow"],
)
def test_one_broken_witness_is_named_and_holds_nothing_up(room, witnesses, monkeypatch, answer, says):
    witnesses[2].answer = answer
    monkeypatch.setattr("ledger.flower.witnesses.PATIENCE", 1 if says == "it timed out" else 60)
    with room.host() as server:
        assert len(server.play().admitted) == 3
    assert any(line.startswith("the witness c") and says in line for line in room.news)


def test_a_member_keeps_room_for_its_line_and_a_post_quantum_line_breaks_nothing(parties, room, witnesses):
    honest, foreign = witnesses[0].add_checkpoint, f"— pq.example.org {'A' * 3244}\n"
    witnesses[0].answer = lambda body: (
        (200, foreign + reply[1]) if (reply := honest(body))[0] == 200 else reply
    )
    with room.host() as server:
        while server.play():
            pass
        with open_source(parties.run) as source:
            server.coordinator.keep_checkpoint(8, source.checkpoint(8) + foreign + "— x AAAA\n" * 95)
        assert server.finish()[1] == []
    assert [
        path.read_text().count("\n— ")
        for path in (parties.own("east").final_checkpoint, parties.run / "final.checkpoint")
    ] == [5, 100]
    assert "countersigned by east" in str(
        verify(parties, "run", "--checkpoint", parties.own("east").final_checkpoint).json["notes"]
    )


def test_a_members_checkpoint_makes_up_for_cosignatures_that_the_source_lacks(parties, room):
    room.play_out()
    execute(parties.run, "DELETE FROM checkpoints")
    assert_finds(verify(parties, status=3), "unwitnessed", 2, status=3)
    verify(parties, "run", "--checkpoint", parties.own("east").final_checkpoint)


def test_following_waits_for_the_seals_cosignatures(parties, room, witnesses, monkeypatch):
    room.play_out()
    ((note,),) = execute(parties.run, "SELECT note FROM checkpoints WHERE size = 8")
    execute(parties.run, "DELETE FROM checkpoints WHERE size = 8")
    monkeypatch.setattr(follow, "time", type(time)("time"))
    follow.time.monotonic = time.monotonic
    follow.time.sleep = lambda _: execute(parties.run, "INSERT INTO checkpoints VALUES (8, ?)", note)
    verify(parties, "run", "--follow")


def test_members_are_shown_the_witnesses_and_only_their_urls_can_change(parties, room, witnesses):
    shown = " ".join(parties.accept("north").out.split())
    assert "cosigned by 2 of (a, b, c)." in shown
    assert f"witness a is a.example.org. Check that it publishes this key: {vkey(witnesses[0].name)}" in shown
    text = (policy := parties.folder / "policy").read_text()
    policy.write_text(text.replace("most 2", "most 1"))
    assert "only its URLs" in parties.federation("witnesses", policy, status=2).err
    policy.write_text(text.replace(witnesses[0].url, f"{witnesses[0].url}/moved"))
    assert "/moved" in parties.federation("witnesses", policy).out
    with room.host() as server:
        server.play()
    assert [bool(witness.cosigned) for witness in witnesses] == [False, True, True]


def test_a_server_cannot_date_a_period_by_another_historys_checkpoint(parties, unwitnessed, monkeypatch):
    monkeypatch.setattr(Remote, "_dating", lambda _: [(parties.run / "final.checkpoint").read_text()])
    with serving(unwitnessed, publish=True) as service:
        assert_finds(verify(parties, service.root, status=1), "fork", 7)
