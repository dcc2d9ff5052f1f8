"""The client's side: a queue of jobs, and a thread for each worker that feeds it from there.

Dask carries the jobs but does not place them. It would drop a worker's copy of an update between two batches
and fetch it again; here a blob goes to a worker once, and stays for as long as the jobs name it. A job is a
call and not a task, since Dask holds back each message about a task to batch it with others.
"""

import logging
import math
import pickle
import secrets
import threading
import time
import zlib
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from fl_core.errors import InputError
from fl_core.models import ModelFile
from fl_core.tensorfile import Bytes
from ledger.chain.state import Chain
from ledger.cluster import worker
from ledger.cluster.shipping import Shipping
from ledger.extras import needing
from ledger.storage.blobs import read_blobs
from ledger.storage.source import Source

with needing("cluster"):
    import distributed
    from distributed.comm.core import CommClosedError


#: Seconds: to connect, to wait for a cluster with no worker, and between looks at who is alive.
_CONNECTING, _PATIENCE, _LOOK = 30, 600, 0.5
#: A job that has lost this many workers is probably what kills them.
_MOST_LOSSES = 4
_LOSSES = (ConnectionError, CommClosedError, worker.Forgotten)


@dataclass
class _Job:
    packed: bytes
    blobs: Mapping[bytes, Bytes]
    spare: Collection[bytes]
    outcome: Future[Any] = field(default_factory=Future)
    losses: int = 0


def connect(address: str, held: ExitStack) -> "distributed.Client":
    """TLS comes from Dask's own configuration, for an address that starts with tls://."""
    for handler in logging.getLogger("distributed").handlers:  # it logs tracebacks of what we report in words
        handler.setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(
            address, timeout=_CONNECTING, set_as_default=False, direct_to_workers=False
        )
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    held.callback(client.close)
    return client


class Pool:
    def __init__(
        self,
        client: "distributed.Client",
        source: Source,
        chain: Chain,
        model: ModelFile | None,
        held: ExitStack,
    ) -> None:
        self._client, self._session = client, secrets.token_hex(16)
        self._ledger = worker.Ledger(
            next(source.blocks()), model.factory if model else None, model.code if model else b""
        )
        self._lasting = read_blobs(source, chain.genesis, chain)
        self._shipping = Shipping(client, self._session)
        self._queue: SimpleQueue[_Job] = SimpleQueue()
        self._feeders: dict[str, threading.Thread] = {}
        self._alive: set[str] = set()
        self._closed, self._looked, self._staffed = False, -math.inf, time.monotonic()
        #: The most workers that there have been at once.
        self.width = 1
        held.callback(self._close)
        self._look()

    def submit[Result](
        self,
        job: Callable[[worker.Workspace], Result],
        blobs: Mapping[bytes, Bytes],
        spare: Collection[bytes] = (),
    ) -> Future[Result]:
        """The worker gets these blobs and those of genesis first, and drops all others but the `spare`."""
        queued = _Job(zlib.compress(pickle.dumps(job), 1), {**self._lasting, **blobs}, spare)
        self._queue.put(queued)
        return queued.outcome

    def result[Result](self, outcome: Future[Result]) -> Result:
        """Takes on new workers while it waits."""
        while True:
            self._look()
            with suppress(TimeoutError):
                return outcome.result(_LOOK)

    def _look(self) -> None:
        if (now := time.monotonic()) < self._looked + _LOOK:
            return
        self._looked, workers = now, self._workers()
        self._alive = set(workers)
        self.width = max(self.width, len(workers))
        for address in workers:
            if address not in self._feeders or not self._feeders[address].is_alive():
                self._feeders[address] = threading.Thread(target=self._feed, args=[address], daemon=True)
                self._feeders[address].start()
        if workers:
            self._staffed = now
        elif now > self._staffed + _PATIENCE:
            raise InputError(f"the cluster has had no worker for {_PATIENCE} seconds; go on with --resume")

    def _workers(self) -> list[str]:
        try:
            if self._client.status == "running":
                return list(self._client.nthreads())
        except OSError:
            pass
        raise InputError("the Dask scheduler is gone; go on with --resume")

    def _feed(self, address: str) -> None:
        """Ends with its worker. The job in hand then goes back on the queue."""
        stored: set[bytes] = set()
        while not self._closed and address in self._alive:
            try:
                job = self._queue.get(timeout=_LOOK)
            except Empty:
                continue
            try:
                if address not in self._workers():
                    return self._queue.put(job)
                job.outcome.set_result(self._run(address, job, stored))
            except Exception as error:
                return self._recover(address, job, error)
        return None

    def _run(self, address: str, job: _Job, stored: set[bytes]) -> Any:
        client, there = self._client, [address]
        if not stored:
            client.run(worker.open_workspace, self._session, self._ledger, workers=there)
        missing = {digest: data for digest, data in job.blobs.items() if digest not in stored}
        self._shipping.deliver(address, missing, self._alive)
        self._shipping.forget(address, stale := stored.difference(job.blobs, job.spare))
        stored.difference_update(stale)
        stored.update(missing)
        return client.run(worker.work, self._session, stale, job.packed, workers=there)[address]

    def _recover(self, address: str, job: _Job, error: Exception) -> None:
        try:
            lost = address not in self._workers() or isinstance(error, _LOSSES)
        except InputError as no_scheduler:
            job.outcome.set_exception(no_scheduler)
            return
        job.losses += lost
        if lost and job.losses < _MOST_LOSSES:
            self._queue.put(job)
        elif lost:
            job.outcome.set_exception(
                InputError(f"{job.losses} workers died on one job; they may lack memory")
            )
        else:
            job.outcome.set_exception(
                InputError(f"the worker {address} failed: {type(error).__name__}: {error}")
            )

    def _close(self) -> None:
        self._closed = True
        with suppress(InputError, OSError):
            self._client.run(
                worker.close_workspace, self._session, workers=self._workers(), on_error="ignore"
            )
