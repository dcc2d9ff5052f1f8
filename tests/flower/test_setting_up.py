"""A member's two commands, what it is shown, and what it is told about its clock."""

import io
from unittest import mock

import pytest

from ledger.flower.forms import Terms
from ledger.flower.runtime import supernode
from tests.running import ROOT


class Connected(BaseException):
    pass


@pytest.fixture
def prepared(parties, monkeypatch):
    """North has enrolled and has been sent the terms. Connecting raises `Connected`."""
    monkeypatch.setattr(supernode, "attend", mock.Mock(side_effect=Connected))
    parties.enrol("north")
    prepare = ("prepare", "north.json", "--out", "run", "--validation", "validation.npz")
    parties.command("coordinator", "federation", *prepare)
    return Terms.read(parties.run / "terms.json").ledger.hex()


JOIN = ("north", "join", "--terms", "run/terms.json")


def test_join_shows_the_terms_and_asks_once(parties, prepared, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\n"))
    declined = parties.member(*JOIN, "--data", "north.npz", status=2)
    assert prepared in declined.out
    assert "Ask another member" in declined.err
    assert "accepted no terms" in parties.member("north", "status", status=2).err
    for _ in range(2):  # the second time, no answer is left to read
        with pytest.raises(Connected):
            parties.member(*JOIN, "--ledger", prepared, "--data", "north.npz")


def test_join_makes_the_checks_of_accept_and_of_check(parties, prepared):
    wrong = parties.member(*JOIN, "--ledger", prepared[::-1], "--data", "north.npz", "--yes", status=2)
    assert "not of the one that you named" in wrong.err
    parties.member("north", "enrol", "--samples", 401)
    assert "with 400 samples" in parties.member(*JOIN, "--data", "north.npz", "--yes", status=2).err
    parties.member("north", "enrol", "--samples", 400)
    assert "NPZ" in parties.member(*JOIN, "--data", "north.json", "--yes", status=2).err


def test_the_terms_are_in_plain_words_and_name_what_is_unusual(parties):
    parties.found("[aggregation]\nnorm_bound = 0")
    shown = " ".join(parties.accept("north").out.split())
    assert "no differential privacy" in shown
    assert "who is paid - In each scored round" in shown
    assert "did harm. - The budget is paid only once" in shown
    assert "can move money: aggregation.norm_bound = 0." in shown
    assert ("judge_rows" in shown, "0.001" in shown) == (False, False)
    assert "judge_rows" in parties.member("north", "accept", "run/terms.json", "--yes", "--settings").out


#: A `sitecustomize` that sets the clock of a process, and of its children, by so many seconds.
WRONG_CLOCK = """
import datetime, time, types

import ledger.flower
import flwr.supercore.date

time.time = lambda real=time.time: real() + {}
own = types.SimpleNamespace(now=lambda tz: datetime.datetime.fromtimestamp(time.time(), tz))
flwr.supercore.date.datetime = types.SimpleNamespace(**vars(datetime) | dict(datetime=own))
"""


@pytest.mark.full
def test_a_member_whose_clock_is_off_is_told_so(parties, machines):
    parties.found()
    machines.coordinate()
    for name, offset in (("north", 30), ("south", -400), ("east", -60)):
        (folder := parties.folder / f"clock-{name}").mkdir()
        (folder / "sitecustomize.py").write_text(WRONG_CLOCK.format(offset))
        machines.wrappers[name] = ("env", f"PYTHONPATH={folder}:{ROOT}")
        machines.join(name, "--data", f"{name}.npz")
    machines.wait_for("north", "seconds ahead of the coordinator's")
    machines.wait_for("south", "seconds behind the coordinator's")
    machines.wait_for("east", "round 1: training")
