"""Each write of a run fails in turn."""

import errno
import itertools
import os
import shutil
import signal
import subprocess

import pytest

from ledger.storage.store import Store
from tests.audit.mounting import ledger_with_mounts
from tests.durability.crashing import FLAGS, assert_recovers, child, train
from tests.running import require

#: Every step by which a run reaches the disk. A file's contents are written between its `open` and `fsync`.
STEPS = [(os, "mkdir"), (os, "open"), (os, "fsync"), (os, "replace"), (os, "link"), (Store, "commit")]


def disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def interrupt():
    signal.raise_signal(signal.SIGINT)


def kill():
    signal.raise_signal(signal.SIGKILL)


def train_with_fault(run, fault, at):
    """The exit status, which is 0 if the run has fewer steps than `at`."""
    steps = itertools.count()

    def failing(step):
        def wrapper(*arguments, **named):
            there = step.__name__ == "mkdir" and os.path.isdir(arguments[0])  # noqa: PTH112
            if not there and next(steps) == at:
                fault()
            return step(*arguments, **named)

        return wrapper

    def work():
        with pytest.MonkeyPatch.context() as patch:
            for owner, name in STEPS:
                patch.setattr(owner, name, failing(getattr(owner, name)))
            return train(run).status

    if fault is not kill:
        return work()
    with child(work) as (_, wait):
        return wait()


def start_afresh(run):
    for folder in run.parent.iterdir():
        shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def _ctrl_c_raises():
    """A job in the background starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    ("fault", "status", "stride"),
    [
        (kill, -signal.SIGKILL, 7),
        (disk_full, 2, 5),
        (interrupt, 130, 7),
        pytest.param(kill, -signal.SIGKILL, 1, marks=pytest.mark.full),
        pytest.param(disk_full, 2, 1, marks=pytest.mark.full),
        pytest.param(interrupt, 130, 1, marks=pytest.mark.full),
    ],
)
def test_a_fault_at_each_step(run, unbroken, fault, status, stride):
    for at in itertools.count(0, stride):
        if (ended := train_with_fault(run, fault, at)) == 0:
            break
        assert ended == status, at
        assert_recovers(run, unbroken)
        start_afresh(run)
    assert at > 120


def train_under_strace(run, call, fault, at):
    """The kernel fails one system call, so this reaches inside SQLite's commits as well."""
    require(shutil.which("strace"), "strace is not installed")
    waiting, go = os.pipe()
    with child(lambda: os.read(waiting, 1) and train(run).status) as (pid, wait):
        command = ["strace", "-p", str(pid), "-o", os.devnull, "-e", f"inject={call}:{fault}:when={at}"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
            attached = "attached" in tracer.stderr.readline()
            os.write(go, b"!")
            status = wait()
    os.close(waiting)
    os.close(go)
    require(attached, "strace may not attach to a process here")
    return status


@pytest.mark.parametrize("stride", [11, pytest.param(1, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    ("call", "fault", "status"),
    [
        ("pwrite64", "signal=KILL", -signal.SIGKILL),
        ("pwrite64", "error=ENOSPC", 2),
        ("write", "error=ENOSPC", 2),
        ("unlink,unlinkat", "signal=KILL", -signal.SIGKILL),
    ],
)
def test_a_fault_at_each_system_call(run, unbroken, call, fault, status, stride):
    for at in itertools.count(1, stride):
        if (ended := train_under_strace(run, call, fault, at)) == 0:
            break
        assert ended == status, at
        assert_recovers(run, unbroken)
        start_afresh(run)
    assert at > 20


def test_a_disk_that_really_fills_up(tmp_path):
    """It runs out of files, because `train` refuses at the start a disk with too few bytes."""
    (disk := tmp_path / "disk").mkdir()
    train = ["train", "--out", disk / "run", *FLAGS]
    full, cut, resumed, whole = ledger_with_mounts(
        [["-t", "tmpfs", "-o", "nr_inodes=20", "tmpfs", disk]],
        [
            train,
            ["verify", disk / "run"],
            ["mount", "-o", "remount,nr_inodes=1000", disk],
            [*train, "--resume"],
            ["verify", disk / "run"],
        ],
        tmp_path / "home",
    )
    assert [status for status, _ in (full, cut, resumed, whole)] == [2, 3, 0, 0]
    assert "No space left" in full[1] or "disk is full" in full[1]
