"""Training simulated clients a core each. A small model's step is too short to be shared among threads."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection

import torch

#: A larger model keeps every core busy by itself, and a copy for each would take too much memory.
_MOST_BYTES = 2**24


def cores_for(device: torch.device, model_bytes: int, clients: int) -> int:
    """Only on Linux is it safe to fork a process that has loaded torch."""
    cores = torch.get_num_threads()
    worth_it = device.type == "cpu" and sys.platform == "linux" and model_bytes <= _MOST_BYTES
    return cores if worth_it and clients >= cores else 1


class SideBySide[Job]:
    """Forked processes that share this one's data. They end when their pipes close, however this one ends."""

    def __init__(self, work: Callable[[Job], bytes], cores: int) -> None:
        self._work, self._pipes, self._children = work, list[Connection](), list[int]()
        for _ in range(cores if cores > 1 else 0):
            ours, theirs = multiprocessing.Pipe()
            if not (child := os.fork()):
                _serve(work, theirs)
            theirs.close()
            self._pipes.append(ours)
            self._children.append(child)

    def map(self, jobs: Iterable[Job]) -> Iterator[bytes]:
        """Each result, in order. Read them all before the next call."""
        if not self._pipes:
            yield from map(self._work, jobs)
            return
        waiting = iter(jobs)
        busy = [pipe for pipe in self._pipes if _give(pipe, waiting)]
        while busy:
            try:
                result = (pipe := busy.pop(0)).recv()
            except EOFError:
                raise ChildProcessError("a training process died, perhaps for want of memory") from None
            if isinstance(result, Exception):
                raise result
            busy += [pipe] if _give(pipe, waiting) else []
            yield result

    def close(self) -> None:
        for pipe, child in zip(self._pipes, self._children, strict=True):
            pipe.close()
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _give[Job](pipe: Connection, jobs: Iterator[Job]) -> bool:
    for job in jobs:
        pipe.send(job)
        return True
    return False


def _serve[Job](work: Callable[[Job], bytes], pipe: Connection) -> None:
    """Every other descriptor is closed first, so that no lock on the ledger outlives the coordinator."""
    with suppress(BaseException):
        os.closerange(3, pipe.fileno())
        os.closerange(pipe.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        torch.set_num_threads(1)
        while True:
            job = pipe.recv()
            try:
                result: bytes | Exception = work(job)
            except Exception as error:  # the model's own code may raise anything
                result = error
            pipe.send(result)
    os._exit(0)
