"""Joining, leaving, changing keys and ending early, through motions."""

import pytest

from ledger.chain.keys import fingerprint
from tests.flower.parties import FOUNDERS


def senders(block):
    return [update.member for update in block.admitted]


def test_a_newcomer_joins_once_the_quorum_and_it_have_signed(parties, room):
    parties.enrol("west")
    assert "must vote it in" in " ".join(parties.accept("west").out.split())
    parties.propose("join", "west.json", approved_by=["north"])
    room.start("west")
    with room.host() as server:
        assert senders(server.play()) == list(FOUNDERS)
        assert any(
            line.endswith("it needs 2 members' signatures and has 1. Not signed by south, east")
            for line in room.news
        )
        assert "admit west" in parties.federation("status").out
        parties.member("south", "approve", "motion.json", "--yes")
        assert senders(server.play()) == [*FOUNDERS, "west"]
    room.play_out()
    assert parties.audit("west")["west"] > 0
    assert not parties.own("west").consents.all()


def test_a_motion_waits_for_its_newcomer(parties, room):
    parties.enrol("west")
    parties.propose("join", "west.json", approved_by=FOUNDERS)
    with room.host() as server:
        assert senders(server.play()) == list(FOUNDERS)
    assert any("it needs the signature of the new key of west" in line for line in room.news)


def test_a_newcomer_that_is_never_voted_in_hears_of_the_seal(parties, room):
    parties.enrol("west")
    parties.accept("west")
    parties.propose("join", "west.json")
    assert "no active seat" in parties.member("west", "leave", "--yes", status=2).err
    west = room.start("west")
    room.play_out()
    assert west.client.chain.sealed
    room.stop("west")
    assert "holds no seat" in parties.member("west", "join", "--data", "north.npz", status=2).err


def test_a_member_that_leaves_keeps_its_earnings(parties, room):
    parties.member("east", "leave", "--yes")
    room.play_out()
    assert [len(block.invited) for block in room.blocks] == [3, 2, 2]
    assert parties.audit("east")["east"] > 0
    assert "no longer a member" in parties.member("east", "status").out


def test_a_run_that_everyone_leaves_is_sealed(parties, room):
    for name in FOUNDERS:
        parties.member(name, "leave", "--yes")
    room.play_out()
    assert len(room.blocks) == 1
    parties.audit("north")


def test_a_member_changes_its_key_and_goes_on(parties, room):
    old = parties.keyring("east").enrolment().member.key
    parties.member("east", "rekey")
    with room.host() as server:
        server.play()
        server.play()
        assert server.chain.roster.seats["east"].key != old
    assert room.play_out()[1] == []
    assert all("east" in senders(block) for block in room.blocks)
    parties.audit("east")


def test_a_lost_key_is_replaced_by_the_quorum_and_auditors_are_told(parties, room):
    with room.host() as server:
        server.play()
    room.stop("east")
    parties.enrol("east.new")
    parties.accept("east.new")
    parties.propose("recover", "east.new.json", approved_by=["north", "south"])
    new = room.start("east.new").keyring
    room.play_out()
    assert all("east" in senders(block) for block in room.blocks)
    assert len(list(new.folder.glob("receipts/*"))) == 3
    assert parties.audit("east.new")["east"] > 0
    printed = parties.command(
        "auditor", "verify", "bundle.zip", "--checkpoint", parties.run / "final.checkpoint"
    )
    assert f"the key of east with {fingerprint(new.enrolment().member.key)}" in printed.out


def test_an_expulsion_and_a_recount_use_up_their_consents(parties, room):
    parties.propose("recount", "north", "--samples", 800, approved_by=FOUNDERS)
    parties.propose("expel", "east", approved_by=["north", "south"])
    room.play_out()
    seats = room["south"].client.chain.roster.seats
    assert (seats["north"].samples, seats["east"].active) == (800, False)
    assert not any(parties.own(name).consents.all() for name in FOUNDERS)
    parties.audit("south")


def test_an_early_end_comes_after_the_round_that_was_approved(parties, room):
    parties.propose("end", 2, approved_by=["north", "south"])
    room.play_out()
    assert len(room.blocks) == 2
    parties.audit("east")


@pytest.mark.parametrize("who", ["north", "coordinator"])
def test_what_is_withdrawn_is_not_carried(parties, room, who):
    parties.propose("end", 1, approved_by=["north", "south"])
    if who == "coordinator":
        parties.federation("withdraw", "motion.json")
    else:
        parties.member(who, "approve", "motion.json", "--withdraw")
    room.play_out()
    assert len(room.blocks) == 3
