"""A whole consortium, each party on a host of its own: from enrolment to the bank file."""

import json
import re
import shutil
import sys
from decimal import Decimal
from importlib.resources import files

import pytest
import xmlschema

from ledger.flower.certificates import make_certificate
from ledger.flower.forms import Terms
from tests.flower.network import Network, can_make_namespaces
from tests.flower.parties import EXAMPLE, FOUNDERS
from tests.running import ROOT, require
from tests.witnesses import mock

#: Round 2 lasts this long, and every other step must fit into it.
DEADLINE = 100
MODEL = ("--model", "model.py:make_model")
WITNESSES = ("w1", "w2")
IBANS = ("DE89370400440532013000", "GB82WEST12345698765432", "FR1420041010050500013M02606")

#: East's own script. It waits in round 2 until the test has cut its link.
SCRIPT = """
import pathlib, sys, time

import torch
from model import make_model

import ledger

model, terms = make_model(), {"terms": "run/terms.json", "ledger_id": sys.argv[1]}
x, y = ledger.read("east", "east.npz", **terms)
# Its worker is forked while the SuperNode runs, and outlives the loop.
batches = torch.utils.data.DataLoader(
    range(len(y)), 32, True, num_workers=1, persistent_workers=True, multiprocessing_context="fork"
)
for number in ledger.join("east", model, **terms):
    for rows in batches:
        model.zero_grad()
        torch.nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        torch.optim.SGD(model.parameters(), lr=0.3).step()
    while number == 2 and not pathlib.Path("cut").exists():
        time.sleep(0.1)
"""

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr notice;
events {}
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp;
    scgi_temp_path temp;
    server { listen 443 ssl; ssl_certificate proxy.pem; ssl_certificate_key proxy.pem; LOCATION }
}
"""


@pytest.fixture
def network(machines):
    require(can_make_namespaces() and shutil.which("nginx"), "this needs root, iproute2 and nginx")
    with Network(["coordinator", *FOUNDERS, *WITNESSES, "auditor"]) as network:
        machines.wrappers = {host: network.inside(host) for host in network.addresses}
        yield network


@pytest.mark.full
def test_from_enrolment_to_the_bank_file(parties, machines, network):
    ledger_id = prepare(parties, machines, network)
    url = serve(parties, machines, network)
    play(parties, machines, network, ledger_id)

    def audit(*arguments):
        machines.start("auditor", arguments[0], url, *arguments[1:], *anchors, *MODEL)
        machines.wait_for_end("auditor")
        return machines.logs["auditor"].read_text()

    anchors = ("--ledger", ledger_id, "--token-file", "auditor.token")
    verdict = json.loads(audit("verify", "--json"))
    assert (verdict["verdict"], verdict["level"]) == ("verified", "full")
    (objection,) = verdict["objections"]
    assert (objection["member"], objection["round"], objection["amount_minor"] > 0) == ("east", 2, True)
    assert [one["period"] for one in verdict["witnessed"] if one["time"]] == [1, None]
    final = (parties.run / "final.checkpoint").read_text()
    assert [final.count(f"— {name}") for name in WITNESSES] == [1, 1]

    rows = [f"{name},{name.title()} Hospital,{iban}" for name, iban in zip(FOUNDERS, IBANS, strict=True)]
    (parties.folder / "payees.csv").write_text("\n".join(["id,name,iban", *rows, ""]))
    payer = ("--payer-name", "Consortium", "--payer-iban", "NL91ABNA0417164300")
    audit("payout", "--format", "pain.001", "--payees", "payees.csv", *payer, "-o", "bank.xml")
    schema = xmlschema.XMLSchema(str(files("sepaxml") / "schemas" / "pain.001.001.09.xsd"))
    (batch,) = schema.to_dict(parties.folder / "bank.xml")["CstmrCdtTrfInitn"]["PmtInf"]
    paid = {one["CdtrAcct"]["Id"]["IBAN"]: one["Amt"]["InstdAmt"]["$"] for one in batch["CdtTrfTxInf"]}
    assert sum(paid.values()) == Decimal("9000.01")
    assert paid[IBANS[2]] == min(paid.values())

    parties.command("coordinator", "model", "run", "-o", "final.safetensors")
    for name, iban in zip(FOUNDERS, IBANS, strict=True):
        receipts = sorted((parties.own(name).folder / "receipts").iterdir())
        proofs = [
            parties.command(name, "check-receipt", one, "--ledger", ledger_id, "--json") for one in receipts
        ]
        assert [proof.json["round"] for proof in proofs] == ([1, 3] if name == "east" else [1, 2, 3])
        statement = parties.member(name, "statement").out
        assert f"{paid[iban]} EUR" in statement.replace(",", "")
        parties.member(name, "model", "-o", model := parties.folder / f"{name}.safetensors")
        assert model.read_bytes() == (parties.folder / "final.safetensors").read_bytes()


def prepare(parties, machines, network):
    shutil.copy(EXAMPLE / "clinic" / "model.py", parties.folder)
    lines = [
        f"witness {name} {mock.vkey(name)} http://{network.addresses[name]}:7380/w" for name in WITNESSES
    ]
    (parties.folder / "policy").write_text("\n".join([*lines, "group both all w1 w2", "quorum both"]))
    (parties.folder / "ledger.toml").write_text("standardise = false\nlearning_rate = 0.3")
    for name in FOUNDERS:
        parties.enrol(name)
    told = parties.command(
        *("coordinator", "federation", "prepare", *(f"{name}.json" for name in FOUNDERS), "--out", "run"),
        *("--config", "ledger.toml", "--validation", "validation.npz", *MODEL, "--witnesses", "policy"),
        *("--address", f"{network.addresses['coordinator']}:9092"),
        *("--rounds", 3, "--budget", "9000.01", "--currency", "EUR"),
    ).out
    for name in WITNESSES:
        key = re.search(r"^key +(\S+)", told, re.MULTILINE)[1]
        machines.spawn(name, sys.executable, mock.__file__, name, network.addresses[name], 7380, key)
        machines.wait_for(name, "listening")
    return Terms.read(parties.run / "terms.json").ledger.hex()


def serve(parties, machines, network):
    """The run is served from before round 1, behind nginx as docs/service.md has it."""
    certificate, private = make_certificate(address := network.addresses["coordinator"])
    (parties.folder / "proxy.pem").write_bytes(private + certificate.encode())
    (parties.folder / "authority.pem").write_text(certificate)
    location = re.search(r"^location / \{.*?^\}", (ROOT / "docs/service.md").read_text(), re.M | re.S)[0]
    (parties.folder / "nginx.conf").write_text(NGINX.replace("LOCATION", location))
    token = parties.command("service", "token", "add", "run", "Ada", "--auditor").out
    (parties.folder / "auditor.token").write_text(token)
    machines.wrappers |= dict.fromkeys(["service", "proxy"], network.inside("coordinator"))
    machines.wrappers["auditor"] += ("SSL_CERT_FILE=authority.pem",)
    machines.start("service", "serve", "run", "--proxy", "127.0.0.1")
    machines.spawn("proxy", "nginx", "-p", parties.folder, "-c", "nginx.conf", "-e", "stderr")
    return f"https://{address}/runs/run"


def play(parties, machines, network, ledger_id):
    for name in ("north", "south"):
        machines.join(
            name, "--terms", "run/terms.json", "--ledger", ledger_id, "--yes", "--data", f"{name}.npz", *MODEL
        )
    (parties.folder / "east.py").write_text(SCRIPT)
    machines.spawn("east", sys.executable, "east.py", ledger_id)
    for name in FOUNDERS:
        machines.wait_for(name, "waiting for the coordinator")
    machines.start(
        "coordinator", "federation", "run", "run", "--listen", "0.0.0.0", "--deadline", DEADLINE, *MODEL
    )

    machines.wait_for("east", "round 2: training")
    network.cut("east")
    (parties.folder / "cut").touch()
    machines.wait_for("north", "round 2: admitted")
    network.mend("east")
    for who in ("coordinator", *FOUNDERS):
        machines.wait_for_end(who)
    assert "whatever you sign next carries your objection" in machines.logs["east"].read_text()
