"""The released format's ledgers are still served, with the amounts that its release gave."""

import pytest

from tests.golden.stored import FORMAT_1
from tests.service.serving import get, serving


@pytest.mark.parametrize(
    "group",
    [
        "unfinished",
        *(pytest.param(name, marks=pytest.mark.full) for name in ("runs", "estimators", "shares", "edges")),
    ],
)
def test_every_page_of_a_format_1_ledger_is_shown(tmp_path, group):
    ledgers = [each for each in FORMAT_1.unpack(tmp_path, group).values() if "amounts" in each.expected]
    assert ledgers
    for golden in ledgers:
        with serving(golden.run) as service:
            token = service.gate.own_token
            members = get(service, "/api/runs/run/members", token).json()
            owed = {member["id"]: member["amount_minor"] for member in members if member["amount_minor"]}
            assert owed == {name: amount for name, amount in golden.expected["amounts"].items() if amount}
            size = service.gate.monitors["run"].view.size
            paths = ["", "/blocks", "/members", "/members/1", "/payouts", "/objections"]
            for path in paths + [f"/blocks/{height}" for height in range(size)[-12:]]:
                assert get(service, f"/runs/run{path}", token).status_code == 200, (golden.folder.name, path)
