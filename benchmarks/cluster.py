"""Two one-thread Dask workers against one: `python -m benchmarks.cluster`. It needs two idle cores."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from distributed import LocalCluster

from benchmarks.runs import Run, trained
from benchmarks.tables import duration, print_table
from contrib.meter import Meter
from ledger.audit.verdict import Anchors, Scope
from ledger.audit.verify import verify
from ledger.run.cluster.meter import Cluster
from ledger.run.simulation import train
from ledger.sources.locate import open_source

_DEBIAN = Path("/usr/share/datasets/fashion-mnist")
_KEYS: dict[str, Any] = {
    "dataset": "fashion-mnist",
    "model": "cnn",
    "clients": 10,
    "rounds": 4,
    "train_samples": 2000,
    "device": "cpu",
} | ({"data_dir": str(_DEBIAN)} if _DEBIAN.is_dir() else {})
_TRIES = 2


@contextmanager
def local_cluster(workers: int) -> Iterator[LocalCluster]:
    """On loopback, with one thread and no GPU for each worker."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=scratch,
            memory_limit=0,
            env={"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        ) as cluster,
    ):
        yield cluster


def run() -> None:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with trained(_KEYS) as played:
            columns = [_seconds(played, None)]
            for workers in (1, 2):
                with local_cluster(workers) as cluster:
                    columns.append(_seconds(played, cluster.scheduler_address))
    finally:
        torch.set_num_threads(threads)
    print_table(
        "Dask: cnn on Fashion-MNIST, 10 clients, 4 rounds, by the clock",
        ("Work", "No cluster", "One worker", "Two workers", "Two against one"),
        [
            (
                name,
                *(duration(column[name]) for column in columns),
                f"{columns[1][name] / columns[2][name]:.2f}×",
            )
            for name in columns[0]
        ],
    )


def _seconds(played: Run, address: str | None) -> dict[str, float]:
    """The best of a few tries, so that a worker's import of torch is not counted."""

    def score() -> None:
        with ExitStack() as held:
            meter: Meter = played.scene.evaluator
            if address:
                source = held.enter_context(open_source(played.folder))
                meter = Cluster(address, held).meter(source, played.chain, None, meter)
            list(played.value({}, meter))

    def audit() -> None:
        scope = Scope(device="cpu", cluster=address)
        assert verify(played.folder, Anchors(home=played.home), scope).verdict == "verified"

    def whole_run() -> None:
        with tempfile.TemporaryDirectory() as scratch:
            train(Path(scratch) / "run", _KEYS | ({"cluster": address} if address else {}), home=played.home)

    actions = {"Scoring": score, "`verify`": audit, "`train`, with its local training": whole_run}
    return {name: min(_timed(action) for _ in range(_TRIES)) for name, action in actions.items()}


def _timed(action: Callable[[], None]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


if __name__ == "__main__":
    run()
