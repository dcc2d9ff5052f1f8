"""Real SuperLink and SuperNode processes on loopback, with TLS and node authentication.

Nothing here depends on speed: each step waits for the one before, and no deadline is ever reached.
"""

import shutil
import ssl

import httpx
import pytest

from ledger.chain.blocks import Membership, Round
from ledger.flower.forms import Terms
from ledger.storage.locate import open_source
from ledger.storage.source import walk
from tests.flower.parties import EXAMPLE, FOUNDERS

MODEL = ("--model", "app/clinic/model.py:make_model")

#: Added to the example's ClientApp. Files in the working folder say when it stalls.
SCRIPTED = """
import pathlib, time

honest = app._registered_funcs.pop("train.default") and train


@app.train()
def scripted(message, context):
    number = message.content["config"]["server-round"]
    while pathlib.Path(f"stall-{number}").exists():
        time.sleep(0.1)
    message.content["config"]["lr"] = 0.01
    reply = honest(message, context)
    if number == 3:
        state = reply.content["arrays"].to_torch_state_dict()
        reply.content["arrays"] = ArrayRecord({name: value * float("nan") for name, value in state.items()})
    return reply
"""


@pytest.fixture(autouse=True)
def _app(parties):
    shutil.copytree(EXAMPLE, parties.folder / "app")


def test_a_federation_survives_kills_a_nan_and_a_late_joiner(parties, machines):
    with (parties.folder / "app/clinic/client_app.py").open("a") as source:
        source.write(SCRIPTED)
    parties.found(f'model = "{MODEL[1]}"')
    stalls = {number: parties.folder / f"stall-{number}" for number in (1, 2)}
    for stall in stalls.values():
        stall.touch()
    east = ("east", "--app", "app", "--node-config", 'data="east.npz"')
    machines.coordinate(*MODEL)
    for name in ("north", "south"):
        machines.join(name, "--data", f"{name}.npz", *MODEL)
    machines.join(*east)

    # East is killed in the middle of round 1 and comes back. Meanwhile west is proposed, and connects.
    machines.wait_for("east", "round 1: training")
    machines.kill("east")
    parties.enrol("west")
    parties.accept("west")
    parties.propose("join", "west.json", approved_by=["north", "south"])
    machines.join("west", "--data", "north.npz", *MODEL)
    machines.join(*east)
    machines.wait_for("coordinator", "west connected")
    _only_nodes_are_served(parties)
    stalls[1].unlink()

    # The coordinator is killed in round 2, after members have trained for it.
    for name in ("north", "east"):
        machines.wait_for(name, "round 2: training")
    machines.kill("coordinator")
    stalls[2].unlink()
    machines.coordinate(*MODEL)
    machines.due["east"] = 2  # for the NaN that it sends in round 3
    machines.wait_for_all()

    with open_source(parties.run) as source:
        blocks = [block for _, block, _ in walk(source)]
    assert [block.change.member for block in blocks if isinstance(block, Membership)] == ["west"]
    everyone = dict.fromkeys([*FOUNDERS, "west"])
    assert [
        {update.member: update.rejected for update in block.updates}
        for block in blocks
        if isinstance(block, Round)
    ] == [dict.fromkeys(FOUNDERS), everyone, everyone | {"east": "not finite"}]
    assert machines.logs["north"].read_text().count("round 2: training") == 1

    amounts = parties.audit("south", *MODEL)
    assert amounts.keys() == everyone.keys()
    for name, amount in amounts.items():
        assert f"{amount / 100:,.2f} EUR" in machines.logs[name].read_text().partition("owed in all")[2]
    assert (parties.run / "final.checkpoint").read_text().count("— fl-ledger/member/") == 4
    logs = [*machines.logs.values(), *parties.folder.glob("home-*/**/flower.log")]
    assert [log for log in logs if "\x1b" in log.read_text()] == []
    assert not list(parties.folder.glob("home-*/**/apps")), "Flower installed an app bundle"


def _only_nodes_are_served(parties):
    terms = Terms.read(parties.run / "terms.json")
    trust = ssl.create_default_context(cadata=terms.certificate)
    with httpx.Client(
        base_url=f"https://{terms.address}", verify=trust, trust_env=False, timeout=120
    ) as client:
        protobuf = {"content-type": "application/protobuf"}
        statuses = {
            path: client.post(f"/v1/{path}", headers=protobuf).status_code
            for path in ("control/list-runs", "runtime/acquire-task", "fleet/pull-messages")
        }
    assert list(statuses.values()) == [404, 404, 401]


@pytest.mark.full
def test_the_example_app_on_both_sides(parties, machines):
    parties.found(f'model = "{MODEL[1]}"')
    machines.coordinate(*MODEL, "--app", "app")
    for name in FOUNDERS:
        machines.join(name, "--app", "app", "--node-config", f'data="{name}.npz"')
    machines.wait_for_all()
    assert "round 3: the members' own accuracy is" in machines.logs["coordinator"].read_text()
    assert min(parties.audit("east", *MODEL).values()) > 0
