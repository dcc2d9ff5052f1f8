"""Running the `ledger` command from a test, and finding the data that is kept outside the project."""

import contextlib
import io
import json
import os
import random
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from cli.main import run

ROOT = Path(__file__).parent.parent

#: Makes torch use other kernels than this machine's best, as an auditor's laptop would.
OTHER_CPU = {
    "ATEN_CPU_CAPABILITY": "default",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_CBWR": "COMPATIBLE",
    "OMP_NUM_THREADS": "1",
}


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def ledger(*arguments):
    """In this process, which saves loading torch again."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = run(list(map(str, arguments)))
    return Result(status, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def python(*arguments, env=None, **options):
    """In a new process, with `env` added to the environment."""
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])} | (env or {})
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False, **options)
    return Result(done.returncode, done.stdout, done.stderr)


def ledger_process(*arguments, **options):
    return python("-m", "cli", *arguments, **options)


def seeded_subset(cases, count):
    """Parameters of which `count` always run, and the others only with `--full`. Each case is one value."""
    cases = list(cases)
    quick = set(random.Random(0).sample(range(len(cases)), min(count, len(cases))))
    return [
        pytest.param(case, marks=() if at in quick else pytest.mark.full) for at, case in enumerate(cases)
    ]


def require(present, reason):
    """Skip a test for want of something outside the project. CI has it all, so there the test fails."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def shared(name):
    require((path := ROOT.parent / "shared" / name).exists(), f"../shared/{name} is absent")
    return path


def fashion_mnist():
    path = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    require(path.is_dir(), "Debian's dataset-fashion-mnist is not installed")
    return path
