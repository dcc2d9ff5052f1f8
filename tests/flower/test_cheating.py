"""A coordinator that cheats, with its real key, against honest members."""

import pytest

from ledger.chain.blocks import Change
from ledger.chain.cosignatures import cosigner, time_of
from ledger.chain.countersignatures import countersign
from ledger.chain.errors import Invalid
from ledger.chain.keys import Signer, sha256
from ledger.chain.notes import from_base64
from ledger.flower.forms import Motion, Terms
from ledger.flower.messages import Request
from tests.flower.histories import play_two_histories, second_history
from tests.flower.parties import FOUNDERS


def compare(parties, *checkpoints, status):
    key = parties.own("north").coordinator_key_file
    return parties.command("auditor", "compare", *checkpoints, "--key", key, status=status)


@pytest.mark.parametrize("rounds_apart", [1, 2, 3])
def test_a_member_that_is_shown_another_history_stops_with_proof(parties, room, rounds_apart):
    twin = second_history(parties)
    room.stop("east")
    with room.host() as server:
        server.play()
        server.play()
    for name in ("north", "south"):
        room.stop(name)
    room.start("east")
    with room.host(**twin) as server:
        for _ in range(rounds_apart):
            server.play()
        north = room.start("north")
        server.play() or server.finish()

    assert north.stopped.check == "fork"
    assert not any("training" in line for line in north.news)
    proof = north.keyring.folder / "fork"
    assert "two histories" in compare(parties, *proof.iterdir(), status=1).err
    room.stop("north")
    for action in (["status"], ["statement"], ["join", "--data", "north.npz"]):
        assert str(proof) in parties.member("north", *action, status=1).err


def test_two_members_kept_in_different_histories_catch_it_by_comparing(parties, room):
    with room.host(**play_two_histories(parties, room)) as server:
        while server.play():
            pass
        server.finish()

    north, south, east = (parties.keyring(name).folder / "final.checkpoint" for name in FOUNDERS)
    compare(parties, north, south, status=0)
    compare(parties, north, east, status=1)
    audit = parties.command("auditor", "verify", parties.run, "--checkpoint", east, "--json", status=1)
    assert audit.json["findings"][0]["check"] == "fork"


def test_a_member_signs_nothing_on_a_history_that_was_cut_short(room):
    with room.host() as server:
        server.play()
        server.play()
    north = room["north"]
    reply = north.client.answer(north.requests[0], north.train)
    assert (reply.size, reply.update) == (2, None)


@pytest.mark.parametrize(
    ("field", "says"),
    [("base", "not the one that is recorded"), ("frozen", "frozen tensors"), ("note", "cannot be used")],
)
def test_a_member_stops_at_what_the_ledger_does_not_record(parties, room, field, says):
    with room.host() as server:
        base = bytes(server.coordinator.model().data)
    fields = {"note": Terms.read(parties.run / "terms.json").checkpoint, "base": base}
    fields[field] = fields["note"].replace("\n1\n", "\n2\n") if field == "note" else base[:-1] + b"\x00"
    with pytest.raises(Invalid, match=says):
        room["north"].client.answer(Request(**fields), pytest.fail)


def test_a_member_stops_at_a_block_that_is_not_the_checkpoints(room):
    room.stop("east")
    with room.host() as server:
        server.play()
        server.play()
    request = room["north"].requests[-1]
    entries = (request.entries[0].model_copy(update={"note": request.note}),)
    with pytest.raises(Invalid, match="not its own"):
        room.start("east").client.answer(request.model_copy(update={"entries": entries}), pytest.fail)


def test_a_member_does_not_train_out_of_turn(parties, empty_room):
    parties.found("fraction = 0.34")
    with empty_room.host() as server:
        invitation = server.coordinator.open_round()
    idle = empty_room.start(next(name for name in FOUNDERS if name not in invitation.invited))
    request = Request(note=idle.own.terms().checkpoint, base=bytes(invitation.base.data))
    with pytest.raises(Invalid, match="out of turn"):
        idle.client.answer(request, pytest.fail)


def test_the_coordinator_alone_cannot_take_over_a_seat(parties, room):
    parties.enrol("east.impostor")
    parties.accept("east.impostor")
    parties.propose("recover", "east.impostor.json", approved_by=["north"])
    room.start("east.impostor")
    room.play_out()
    seat = room["north"].client.chain.roster.seats["east"]
    assert seat.key == parties.keyring("east").enrolment().member.key
    assert any("for want of your consent" in line for line in room["south"].news)


def test_a_member_cannot_be_talked_into_a_new_key(parties, room):
    change = Change(action="rekey", member="east", key=Signer.from_seed(bytes(32)).public)
    Motion(ledger=room["east"].client.chain.id, change=change).write(parties.folder / "motion.json")
    assert "another key" in parties.member("east", "approve", "motion.json", "--yes", status=2).err


def test_a_countersignature_is_laid_out_as_c2sp_says():
    signer, text = Signer.from_seed(bytes(32)), f"origin\n1\n{'A' * 43}=\n"
    note = f"{text}\n— origin AAAA\n"
    dash, name, encoded = (line := countersign(note, signer, 1679315147)).split()
    key_id = sha256(name.encode() + b"\n\x04" + signer.public)[:4]
    signature = signer.sign(f"cosignature/v1\ntime 1679315147\n{text}".encode())
    assert (dash, from_base64(encoded)) == ("—", key_id + (1679315147).to_bytes(8) + signature)
    assert time_of(line, text, key := cosigner(name, signer.public)) == 1679315147
    assert time_of(line, text.replace("\n1\n", "\n2\n"), key) is None
