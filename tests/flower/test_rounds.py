"""Rounds with members who are away, late, broken or dishonest. No Flower and no processes."""

import numpy as np
import pytest

from fl_core.errors import InputError
from fl_core.weights import Weights
from ledger.chain.errors import Unproven
from ledger.flower import exchange
from ledger.flower.federation import Federation
from ledger.flower.messages import Answer
from ledger.storage.locate import open_source
from tests.flower.parties import FOUNDERS


def outcomes(block):
    sent = {update.member: update.rejected or "admitted" for update in block.updates}
    return sent | {absence.member: absence.reason for absence in block.absent}


def incidents(parties):
    federation = Federation.of(parties.run, parties.home("coordinator"))
    return [(one["incident"], one["member"], one["round"]) for one in federation.incidents()]


def test_an_honest_run_pays_and_leaves_each_member_its_evidence(parties, room):
    final, missing = room.play_out()
    amounts = parties.audit("north")
    assert not missing
    assert min(amounts.values()) > 0
    assert all(room[name].client.dismissed for name in FOUNDERS)
    notes = parties.command("auditor", "verify", "bundle.zip", "--checkpoint", final, "--json").json["notes"]
    assert "The final checkpoint is countersigned by north, south, east." in notes

    folder, pinned = parties.keyring("south").folder, ("--ledger", room["south"].client.chain.id.hex())
    for number in (1, 2, 3):
        receipt = folder / "receipts" / f"round-{number}.json"
        proven = parties.command("auditor", "check-receipt", receipt, *pinned, "--json").json
        assert (proven["member"], proven["round"], proven["outcome"]) == ("south", number, "admitted")
    assert not list(folder.glob("sent/*"))
    assert f"{amounts['south'] / 100:,.2f}" in parties.member("south", "status").out
    told = parties.member("south", "statement", "-o", "south.txt").err
    assert ("were not checked" in told, "wrote south.txt" in told, "VERIFIED" in told) == (True, True, False)
    assert f"{amounts['south'] / 100:.2f}" in (parties.folder / "south.txt").read_text().replace(",", "")
    assert parties.federation("status").out.count("countersigned") == 3


def test_a_member_is_sent_no_blob_but_the_models(parties, room):
    room.play_out()
    chain = room["north"].client.chain
    with open_source(parties.run) as source:
        validation = bytes(source.blob(chain.genesis.validation.digest))
        models = {bytes(source.blob(digest)) for digest in (chain.model, *chain.earlier_models)}
    requests = room["north"].requests
    assert {request.base for request in requests} == {*models, None}
    assert not any(validation[-256:].hex() in request.model_dump_json() for request in requests)
    kept = {path.name for path in (parties.own("north").blocks / "blobs").iterdir()}
    assert kept == {chain.model.hex(), chain.genesis.task.digest.hex()}


def test_a_member_who_was_away_is_absent_and_then_catches_up_page_by_page(parties, room, monkeypatch):
    monkeypatch.setattr(exchange, "PAGE", 1)
    room.stop("east")
    with room.host() as server:
        assert [outcomes(server.play())["east"] for _ in range(2)] == ["no reply"] * 2
    room.start("east")
    room.play_out()
    assert outcomes(room.blocks[-1]) == dict.fromkeys(FOUNDERS, "admitted")
    assert parties.audit("east")["east"] > 0
    assert sum("listed as absent (no reply)" in line for line in room["east"].news) == 2


def test_a_late_update_is_logged_and_its_member_can_show_it(parties, room):
    held_up, east = [], room["east"]
    east.alter = lambda reply: held_up.append(reply) or []
    with room.host() as server:
        assert outcomes(server.play())["east"] == "no reply"
        assert len(east.requests) == 1, "a slow member has one request at a time"
        east.alter = lambda reply: [reply]
        room.deliveries.append((east.keyring.enrolment().node, held_up[0]))
        assert outcomes(server.play())["east"] == "admitted"
    assert incidents(parties) == [("late", "east", 1)]
    assert "east, round 1: late" in parties.federation("status").out
    assert "your update for round 1" in parties.member("east", "status").out
    assert "got your update after the round had closed" in east.news[1]
    assert str(east.own.unrecorded(1)) in east.news[2]


def test_an_update_that_is_sent_again_after_its_block_is_a_duplicate(parties, room):
    replies, east = [], room["east"]
    east.alter = lambda reply: replies.append(reply) or [replies[0] if len(replies) == 2 else reply]
    with room.host() as server:
        server.play()
        assert outcomes(server.play())["east"] == "admitted"
    assert incidents(parties) == [("duplicate", "east", 1)]


def test_a_member_keeps_its_update_when_the_block_holds_another_under_its_key(room):
    east = room["east"]
    with room.host() as server:
        server.play()
        (own := east.own.unrecorded(1)).write_bytes(b"what this machine made")
        server.play()
    assert own.exists()
    assert any("your key is in use somewhere else" in line for line in east.news)


def test_duplicate_and_invalid_updates_are_recorded_and_the_run_goes_on(parties, room):
    def not_finite(job):
        base = job.base
        return Weights.of(base.layout, base.integers, np.full_like(base.floats, np.nan)).data

    def unsigned(reply):
        return [reply.model_copy(update={"answer": Answer(round=1, signature=bytes(64))})]

    room["north"].alter, room["south"].alter, room["east"].train = lambda r: [r, r], unsigned, not_finite
    with room.host() as server:
        assert outcomes(server.play()) == {
            "north": "admitted",
            "south": "bad signature",
            "east": "not finite",
        }
    assert incidents(parties) == [("duplicate", "north", 1)]
    room["south"].alter = lambda reply: [reply]
    room.play_out()
    assert parties.audit("north").get("east", 0) == 0
    assert "round 2: the coordinator says that it got two updates from you" in room["north"].news
    assert room["east"].own.failed_rounds() == [1, 2, 3]


def test_a_lost_reply_is_asked_for_again_and_is_the_same_bytes(room):
    replies, east = [], room["east"]
    east.alter = lambda reply: replies.append(reply) or [reply if len(replies) > 1 else None]
    honest, calls = east.train, []
    east.train = lambda job: calls.append(job) or honest(job._replace(seed=len(calls)))
    with room.host() as server:
        assert outcomes(server.play())["east"] == "admitted"
    assert (len(calls), replies[0]) == (1, replies[1])


def broken(_lesson):
    raise ValueError("patient 4711 has no age")


def test_a_member_whose_first_training_fails_stops_and_can_still_make_the_round(room):
    room["east"].train = broken
    with room.host() as server:
        with pytest.raises(InputError, match=r"4711.*join again"):
            server.play()
        assert room["east"].own.failed_rounds() == [1]
    room.stop("east")
    east = room.start("east")
    with room.host() as server:
        assert outcomes(server.play())["east"] == "admitted"
    assert east.own.failed_rounds() == []


def test_a_later_failure_costs_one_round_stays_with_the_member_and_sets_its_exit_status(parties, room):
    replies, east = [], room["east"]
    with room.host() as server:
        server.play()
        honest, east.train, east.alter = east.train, broken, lambda reply: replies.append(reply) or [reply]
        assert outcomes(server.play())["east"] == "no reply"
    assert "4711" in east.news[-1]
    assert [reply.model_dump(exclude_defaults=True) for reply in replies] == [{"size": 2}]
    east.train = honest
    room.play_out()
    assert outcomes(room.blocks[-1])["east"] == "admitted"
    room.stop("east")
    result = parties.member("east", "join", "--data", "east.npz", status=2)
    assert "your own training failed in round 2," in result.err
    assert str(east.own.failure(2)) in result.out


def test_a_round_with_too_few_updates_is_not_recorded_and_can_be_played_again(parties, room):
    room.stop("east")
    with room.host(turnout="1") as server, pytest.raises(Unproven, match=r"needs 3 .* none came from east"):
        server.play()
    assert server.chain.size == 1
    room.start("east")
    room.play_out()
    assert outcomes(room.blocks[0]) == dict.fromkeys(FOUNDERS, "admitted")
    assert room["north"].news.count("round 1: training") == 1
    parties.audit("south")


def test_a_member_who_missed_the_seal_countersigns_later(parties, room):
    with room.host() as server:
        while server.play():
            pass
        room.stop("east")
        room["south"].alter = lambda reply: [reply.model_copy(update={"countersignature": "— x AAAA\n"})]
        assert server.finish()[1] == ["south", "east"]
    room.start("east")
    room["south"].alter = lambda reply: [reply]
    assert room.play_out()[1] == []
    assert incidents(parties) == [("bad countersignature", "south", 3)]


def test_only_the_invited_train_and_frozen_tensors_travel_once(parties, empty_room):
    parties.found('fraction = 0.67\nfreeze = ["1"]')
    empty_room.start(*FOUNDERS)
    empty_room.play_out()
    assert [list(outcomes(block).values()) for block in empty_room.blocks] == [["admitted"] * 2] * 3
    for name in FOUNDERS:
        assert sum(request.frozen is not None for request in empty_room[name].requests) == 1
        assert sum("training" in line for line in empty_room[name].news) == 2
    parties.audit("north")


def test_the_enrolled_count_is_what_counts(parties, room):
    np.savez(parties.folder / "few.npz", x=np.zeros((5, 64), np.float32), y=np.arange(5))
    assert "5 samples, and the enrolled 400" in parties.member("east", "check", "--data", "few.npz").err
    assert "recount" in parties.member("east", "enrol", "--samples", 4000).err
