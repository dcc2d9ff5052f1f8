from contextlib import ExitStack
from unittest import mock

import pytest

from tests.flower.conftest import empty_room, parties  # noqa: F401
from tests.flower.parties import FOUNDERS
from tests.witnesses.mock import Witness, vkey


@pytest.fixture
def witnesses():
    with ExitStack() as held:
        yield [held.enter_context(Witness(f"{name}.example.org")) for name in "abc"]


@pytest.fixture
def room(parties, empty_room, witnesses, monkeypatch):  # noqa: F811
    """Three founders before round 1 of 3, each round a period, and two of three witnesses for a quorum."""
    lines = [f"witness {one.name[0]} {vkey(one.name)} {one.url}" for one in witnesses]
    (parties.folder / "policy").write_text("\n".join([*lines, "group most 2 a b c", "quorum most"]))
    parties.found('period = 1\nwitnesses = "policy"')
    for witness in witnesses:
        witness.add_log(parties.federation("witnesses").out.split()[-1])
    empty_room.start(*FOUNDERS)
    monkeypatch.setattr("ledger.flower.server.time", mock.Mock(monotonic=lambda: empty_room.now))
    return empty_room
