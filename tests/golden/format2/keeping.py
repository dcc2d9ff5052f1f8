"""Making one ledger in a folder of its own, and recording what this release makes of it."""

import csv
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
from schwifty import IBAN

from ledger.chain.errors import Unproven
from ledger.simulation import simulation
from tests.golden.stored import FORMAT_2, Golden, amounts, checks
from tests.running import ledger

SITES = ("north", "south", "east", "west", "hill", "lake", "port", "mill")
#: The budget is so large that a change in the twelfth digit of a share moves an amount.
USUAL = {"device": "cpu", "rounds": 2, "budget": "9999999999999.99", "currency": "EUR", "batch_size": 8}
PAYER = ("--payer-name", "Consortium", "--payer-iban", "DE89370400440532013000")
#: By ledger, for the group that is being made.
EXPECTED = {}


def command(*arguments):
    result = ledger(*arguments)
    assert result.status in (0, 3), (arguments, result)
    return result


@contextmanager
def folder(name):
    Path(name).mkdir()
    with chdir(name):
        yield


def scratch():
    """A new folder that goes into no archive."""
    return Path(tempfile.mkdtemp(dir="../..")).resolve()


def named(factory):
    return {"model": f"{FORMAT_2.folder / 'models.py'}:{factory}"} if factory else {}


def keep(model=None, level="full", refused=None, findings=()):
    """Record what the ledger in `run` gives. `refused` is the check that it must fail first."""
    entry = EXPECTED[Path.cwd().name] = {"level": level} | ({"model": model} if model else {})
    golden = Golden(FORMAT_2, Path(), entry)
    command("keygen", "-o", "coordinator.pub")
    if refused:
        entry["refused"] = refused
        first = (audit := golden.audit("run"))["findings"][:1]
        assert checks(audit)[:1] == [refused], (Path.cwd().name, first)
        entry["place"] = {key: first[0][key] for key in ("block", "member")}
        entry["audit"] = {"verdict": audit["verdict"]}
        return golden
    command("checkpoint", "run", "-o", "last.checkpoint")
    command("export", "run", "-o", "ledger.zip", *(["--chain-only"] if level == "chain" else []))
    audit, report = golden.audit(golden.bundle), golden.payout(golden.bundle)
    assert checks(audit) == list(findings), (Path.cwd().name, audit)
    entry |= {
        "sealed": audit["sealed"],
        "findings": checks(audit),
        "audit": {key: audit[key] for key in ("verdict", "ledger", "rounds", "objections", "witnessed")},
        "amounts": amounts(report),
        "unallocated": report["unallocated_minor"],
    }
    return golden


def reports(golden, member, name="report", period="all", anchored=True):
    given = (*(golden.anchors if anchored else ()), "--level", "chain")
    for ending in ("txt", "csv", "json", "xlsx", "html"):
        command("payout", "run", *given, *(("--period", period) if period else ()), "-o", f"{name}.{ending}")
    command("statement", "run", member, *given, "-o", f"{name}-statement.html")
    golden.expected.setdefault("reports", []).append(name)


def unproven_reports(golden, member):
    """As someone who trusts no key gets them."""
    with mock.patch.dict("os.environ", LEDGER_HOME=str(scratch())):
        reports(golden, member, "unproven", anchored=False)


def bank_file(golden, period):
    names = golden.expected["amounts"]
    rows = [
        (name, name.title(), IBAN.generate("DE", "37040044", str(at))) for at, name in enumerate(names, 1)
    ]
    with Path("payees.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "name", "iban"), *rows])
    golden.expected["bank"] = given = [*PAYER, "--period", str(period)]
    command(
        "payout",
        "run",
        *golden.anchors,
        "--level",
        "chain",
        "--payees",
        "payees.csv",
        *given,
        "-o",
        "bank.xml",
    )


def points(rng, count, spread=2.0):
    """Quarters, which compress well. The class is the place of a raised value."""
    y = rng.permutation(np.arange(count) % 3)
    x = rng.normal(size=(count, 4)) + spread * np.eye(3, 4)[y]
    return (np.rint(4 * x) / 4).astype(np.float32), y


def arrays(make, validation, sizes, held=None):
    """The keys for NPZ files, each from `make(rng, count)`. `held` makes the validation file in its place."""
    rng, place = np.random.default_rng(0), scratch()
    names = SITES[: len(sizes)] if len(sizes) <= len(SITES) else [f"site-{at}" for at in range(len(sizes))]
    for name, count in zip(("validation", *names), (validation, *sizes), strict=True):
        x, y = (held if held and name == "validation" else make)(rng, count)
        np.savez(place / name, y=y, **(x if isinstance(x, dict) else {"x": x}))
    return {"validation": place / "validation.npz", "client": {name: place / f"{name}.npz" for name in names}}


def trained(keys, factory=None):
    try:
        simulation.train("run", USUAL | named(factory) | keys)
    except Unproven:  # it has diverged
        simulation.train("run", {}, resume=True)
    return keep(factory)
