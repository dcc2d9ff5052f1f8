"""A worker's side: the blobs that it has been sent, and what it has built from them.

Blobs lie in files in the worker's own folder, so a round may be larger than its memory.
"""

import asyncio
import ctypes
import pickle
import platform
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fl_core.tensorfile import Bytes
from ledger.chain.blocks import Signed
from ledger.chain.state import Chain
from ledger.storage.folder import allow_open_files, map_file

#: Seconds after which a workspace is taken for that of a client that was killed, and cleared.
_ABANDONED = 3600
#: Seconds to wait for another worker's blobs. Dask would wait for ever for one that has fallen silent.
_COPYING = 30
#: Of glibc's `mallopt`, with the largest thresholds that it would choose, and a thread's whole heap.
_MALLOC_OPTIONS = {"M_TRIM_THRESHOLD": (-1, 2**26), "M_TOP_PAD": (-2, 2**26), "M_MMAP_THRESHOLD": (-3, 2**25)}


class Ledger(NamedTuple):
    """What a worker needs in order to build a ledger's model."""

    genesis: Signed
    #: The name of the model's factory and its file's content, if the model is not built in.
    factory: str | None
    code: bytes


class Forgotten(Exception):
    """The worker no longer has this client's workspace."""


class Workspace:
    """It is a `Source`, of one block and the blobs that were sent."""

    def __init__(self, ledger: Ledger, parent: str) -> None:
        allow_open_files()
        _keep_freed_memory()
        self.folder = Path(tempfile.mkdtemp(prefix="fl-ledger-", dir=parent))
        self.chain, self.used = Chain(ledger.genesis), time.monotonic()
        self._genesis, self._kept = ledger.genesis, dict[str, tuple[object, Any]]()
        #: As `--model` takes it.
        self.model = ledger.factory and f"{self.folder / 'model.py'}:{ledger.factory}"
        (self.folder / "model.py").write_bytes(ledger.code)

    def blocks(self) -> Iterator[Signed]:
        yield self._genesis

    def blob(self, digest: bytes) -> Bytes | None:
        return map_file(path) if (path := self.folder / digest.hex()).exists() else None

    def checkpoint(self, size: int) -> None:
        return None

    def checkpoints(self) -> Iterable[str]:
        return ()

    def kept[Thing](self, role: str, make: Callable[[], Thing], version: object = None) -> Thing:
        """The one thing in this role, which is made again only for another version."""
        if role not in self._kept or self._kept[role][0] != version:
            self._kept.pop(role, None)
            self._kept[role] = version, make()
        thing: Thing = self._kept[role][1]
        return thing


_workspaces: dict[str, Workspace] = {}


def open_workspace(session: str, ledger: Ledger, dask_worker: Any) -> None:
    for other, workspace in list(_workspaces.items()):
        if other == session or time.monotonic() - workspace.used > _ABANDONED:
            close_workspace(other)
    _workspaces[session] = Workspace(ledger, dask_worker.local_directory)


def close_workspace(session: str) -> None:
    if workspace := _workspaces.pop(session, None):
        shutil.rmtree(workspace.folder)


def store_blobs(session: str, blobs: Iterable[tuple[bytes, bytes]]) -> None:
    for digest, data in blobs:
        (_workspace(session).folder / digest.hex()).write_bytes(data)


async def copy(session: str, peer: str, digests: Collection[bytes], dask_worker: Any) -> None:
    """Fetch blobs from another worker, by the call with which a client runs a function there."""
    call = {"function": _read, "args": (session, digests), "kwargs": {}}
    async with asyncio.timeout(_COPYING):
        answer = await dask_worker.rpc(peer).run(**{name: pickle.dumps(part) for name, part in call.items()})
    store_blobs(session, zip(digests, answer["result"], strict=True))


def _read(session: str, digests: Collection[bytes]) -> list[bytes]:
    return [(_workspace(session).folder / digest.hex()).read_bytes() for digest in digests]


async def work(session: str, stale: Collection[bytes], job: bytes, dask_worker: Any) -> Any:
    """`job` is a function of a workspace, pickled and compressed. It waits its turn as a task does."""
    workspace = _workspace(session)
    for digest in stale:
        (workspace.folder / digest.hex()).unlink()
    return await asyncio.wrap_future(dask_worker.executor.submit(_do, job, workspace))


def _do(job: bytes, workspace: Workspace) -> Any:
    """Unpickling imports torch, which would stop the worker's heartbeat if it were done on its loop."""
    return pickle.loads(zlib.decompress(job))(workspace)


def _workspace(session: str) -> Workspace:
    if (workspace := _workspaces.get(session)) is None:
        raise Forgotten
    workspace.used = time.monotonic()
    return workspace


def _keep_freed_memory() -> None:
    """Dask has glibc hand back every freed block at once. Each activation would then be paged in anew."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in _MALLOC_OPTIONS.values():
            ctypes.CDLL(None).mallopt(option, size)
