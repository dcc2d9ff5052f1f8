"""`python -m tests.golden.format2.make` writes each GROUP.tar.xz that is missing, and adds to expected.json.

It runs on the commit that released format 2, and need not run on later code. An archive has a folder for each
ledger: `run`, `ledger.zip`, `coordinator.pub`, `last.checkpoint`, and whatever else was made from it. Every
private key in them was made for the purpose.
"""

import json
import os
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

import torch

from ledger.chain.formats import FORMAT
from tests.golden.format2 import chains, crafted, federations, rounds, tasks
from tests.golden.format2.keeping import EXPECTED
from tests.golden.stored import FORMAT_2
from tests.running import ROOT

GROUPS = (
    *(rounds.runs, rounds.edges, rounds.estimators, crafted.crafted, tasks.tasks, tasks.pretrained),
    *(chains.shares, chains.refused, federations.federations, federations.unfinished),
)


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def make(group, target):
    EXPECTED.clear()
    with tempfile.TemporaryDirectory() as scratch:
        (work := Path(scratch, "work")).mkdir()
        with chdir(work), mock.patch.dict(os.environ, LEDGER_HOME=f"{scratch}/home"):
            group()
        for path in filter(Path.is_file, work.rglob("*")):
            assert not any(os.fsencode(own) in path.read_bytes() for own in (scratch, ROOT, sys.prefix)), path
        with tarfile.open(target, "x:xz", preset=9) as archive:
            for name in sorted(EXPECTED):
                archive.add(work / name, name, filter=anonymous)
    record = FORMAT_2.folder / "expected.json"
    earlier = json.loads(record.read_text()) if record.exists() else {}
    record.write_text(json.dumps(earlier | EXPECTED, indent=1) + "\n")
    print(f"{target.name}: {len(EXPECTED)} ledgers, {target.stat().st_size >> 10} KiB")


if __name__ == "__main__":
    assert FORMAT == 2
    torch.set_num_threads(1)
    for group in GROUPS:
        if not (target := FORMAT_2.folder / f"{group.__name__}.tar.xz").exists():
            make(group, target)
