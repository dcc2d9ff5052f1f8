"""Each command and API call that needs no other machine, on a small table and a large one."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch

import ledger
from benchmarks.tables import duration, print_table

#: Members, each one's rows, and rounds.
_SIZES = {
    "5 members, 1,000 rows, 10 rounds": (5, 200, 10),
    "100 members, 200,000 rows, 10 rounds": (100, 2000, 10),
}
_COLUMNS = 30
_COMMANDS = (
    "train --config run.toml --out run",
    *(f"verify run --level {level}" for level in ("full", "spot", "chain")),
    *(f"payout run --level chain -o report.{ending}" for ending in ("csv", "json", "xlsx", "html")),
    "verify run --level chain --report report.xlsx",
    "statement run m0 --level chain",
    "show run",
    "metrics run",
    "checkpoint run",
    "receipt run m0 --round 2 -o m0.receipt",
    "check-receipt m0.receipt",
    "export run -o run.zip",
    "compare run run.zip",
    "model run -o model.safetensors",
    "predict model.safetensors all.csv",
)


def run() -> None:
    columns = []
    for size in _SIZES.values():
        with (
            tempfile.TemporaryDirectory() as scratch,
            chdir(scratch),
            mock.patch.dict(os.environ, LEDGER_HOME=f"{scratch}/home"),
        ):
            _write_tables(*size)
            columns.append({name: duration(seconds) for name, seconds in (*_commands(), *_calls(*size))})
    rows = ((f"`{name}`", *(column[name] for column in columns)) for name in columns[0])
    print_table("Commands, with start-up, and API calls, without", ("Call", *_SIZES), rows)


def _write_tables(members: int, rows: int, rounds: int) -> None:
    x = np.random.default_rng(0).normal(size=(members * rows + 2000, _COLUMNS)).round(3)
    table = pd.DataFrame(x).add_prefix("x").assign(label=np.array(list("abcd"))[x[:, :4].argmax(1)])
    table[-2000:].to_csv("validation.csv", index=False)
    table[:-2000].to_csv("all.csv", index=False)
    for at in range(members):
        table[at * rows : (at + 1) * rows].to_csv(f"m{at}.csv", index=False)
    clients = "".join(f'm{at} = "m{at}.csv"\n' for at in range(members))
    Path("run.toml").write_text(f'rounds = {rounds}\nvalidation = "validation.csv"\n[client]\n{clients}')


def _commands() -> Iterator[tuple[str, float]]:
    for command in _COMMANDS:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "cli", *command.split()], check=True, capture_output=True)
        yield command, time.perf_counter() - start


def _calls(members: int, rows: int, rounds: int) -> Iterator[tuple[str, float]]:
    def timed(action: Callable[[], object]) -> float:
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    model, names = ledger.load_model("run"), {f"m{at}": rows for at in range(members)}
    yield "ledger.payouts(level='chain')", timed(lambda: ledger.payouts("run", level="chain"))
    yield "ledger.load_model", timed(lambda: ledger.load_model("run").module())
    yield "model.predict", timed(lambda: list(model.predict("all.csv")))
    with ExitStack() as held:
        start = time.perf_counter()
        own = held.enter_context(ledger.start("api", names, "validation.csv", rounds=rounds))
        yield "ledger.start", time.perf_counter() - start
        yield "run.read", timed(lambda: own.read("all.csv"))
        base = own.model().state_dict()
        sent = {
            name: {key: each + torch.randn_like(each) / 100 for key, each in base.items()} for name in names
        }
        own.record(sent)
        yield "run.record", timed(lambda: own.record(sent))
    yield "ledger.verify", timed(lambda: ledger.verify("run"))
