"""A meter that has its cells measured by one `Evaluator` on each worker."""

import io
import math
import pickle
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from contrib.evaluator.evaluator import Evaluator
from contrib.meter import Grid, Meter, Probes, Quantity
from fl_core.aggregation import Mixture
from fl_core.devices import choose_device
from fl_core.exact import Bools, Floats, Ints
from fl_core.models import ModelFile
from fl_core.tensorfile import Bytes
from fl_core.weights import Weights
from ledger.chain.keys import sha256
from ledger.chain.state import Chain
from ledger.cluster.pool import Pool, connect
from ledger.cluster.worker import Workspace
from ledger.round.setup import Setup
from ledger.storage.source import Source

#: A worker's part is cut into jobs of this many cells, up to so many, so that a faster worker can take more.
_JOB_CELLS, _JOBS_A_WORKER = 4096, 4
#: Fewer cells than this are not worth a job of their own.
_LEAST_CELLS = 512


class _Packed(NamedTuple):
    """A mixture as blobs: one for each of its weights, and one for the rest, whose digest names it."""

    digest: bytes
    blobs: dict[bytes, Bytes]


class _Piece(NamedTuple):
    """Some rows and columns of one of the grids that were asked for."""

    grid: int
    rows: slice
    columns: slice


@dataclass(frozen=True)
class _Measure:
    """A job: some grids of one mixture."""

    mixture: bytes
    #: The last whole model, which chooses the precision.
    model: bytes | None
    grids: Sequence[tuple[Floats, Ints, tuple[Quantity, ...], Bools | None]]

    def __call__(self, workspace: Workspace) -> list[Ints]:
        evaluator = workspace.kept("evaluator", lambda: _evaluator(workspace))

        def try_model(model: bytes) -> None:
            if model != self.mixture:
                evaluator.cells([Grid(_unpack(workspace, model), np.zeros((1, 0)), np.arange(1), ("loss",))])

        if model := self.model:
            workspace.kept("precision", lambda: try_model(model), model)
        mixture = workspace.kept("mixture", lambda: _unpack(workspace, self.mixture), self.mixture)
        return evaluator.cells([Grid(mixture, *fields) for fields in self.grids])


class Cluster:
    """A connection for a coordinator. Each worker uses its GPU if it has one."""

    def __init__(self, address: str, held: ExitStack) -> None:
        self._client, self._held = connect(address, held), held

    def meter(self, source: Source, chain: Chain, model: ModelFile | None, local: Meter) -> "ClusterMeter":
        return ClusterMeter(Pool(self._client, source, chain, model, self._held), local)


class ClusterMeter:
    """FedCM's ratios take no forward pass, and stay with the `local` meter."""

    def __init__(self, pool: Pool, local: Meter) -> None:
        self._pool, self._local = pool, local
        self._digests = WeakKeyDictionary[Weights, bytes]()
        self._packed = WeakKeyDictionary[Mixture, _Packed]()
        self._model: _Packed | None = None
        #: The blobs of the last mixtures. The next round starts from some of them.
        self._recent: deque[frozenset[bytes]] = deque(maxlen=3)

    def cells(self, grids: Sequence[Grid]) -> list[Ints]:
        for grid in grids:
            if not grid.mixture.updates:
                self._model = self._pack(grid.mixture)
        model, asked, width = self._model, [], self._pool.width
        each = sum(grid.size for grid in grids) // (width * _JOB_CELLS)
        for pieces in _deal(grids, width * min(max(each, 1), _JOBS_A_WORKER)):
            packed, parts = (
                self._pack(grids[pieces[0].grid].mixture),
                [grids[piece.grid].part(piece.rows, piece.columns) for piece in pieces],
            )
            fields = [(part.mix, part.samples, part.quantities, part.wanted) for part in parts]
            job = _Measure(packed.digest, model.digest if model else None, fields)
            blobs = packed.blobs | (model.blobs if model else {})
            asked.append((pieces, self._pool.submit(job, blobs, frozenset().union(*self._recent))))
        answers: list[Ints] = [np.zeros(grid.shape, np.int32) for grid in grids]
        for pieces, outcome in asked:
            for piece, cells in zip(pieces, self._pool.result(outcome), strict=True):
                answers[piece.grid][:, piece.rows, piece.columns] = cells
        return answers

    def ratios(self, mixture: Mixture, model: Weights) -> Ints:
        return self._local.ratios(mixture, model)

    def _pack(self, mixture: Mixture) -> _Packed:
        if mixture not in self._packed:
            blobs, digests = dict[bytes, Bytes](), self._digests

            class Packer(pickle.Pickler):
                def persistent_id(self, part: Any) -> bytes | None:
                    if not isinstance(part, Weights):
                        return None
                    if part not in digests:
                        digests[part] = sha256(part.data)
                    blobs[digests[part]] = part.data
                    return digests[part]

            Packer(rest := io.BytesIO()).dump(mixture)
            blobs[digest := sha256(rest.getvalue())] = rest.getvalue()
            self._packed[mixture] = _Packed(digest, blobs)
            self._recent.append(frozenset(blobs))
        return self._packed[mixture]


def _deal(grids: Sequence[Grid], jobs: int) -> Iterator[list[_Piece]]:
    """About so many equal jobs, each of one mixture. A large grid is cut, and small ones are joined."""
    share = max(math.ceil(sum(grid.size for grid in grids) / jobs), _LEAST_CELLS)
    job, load = list[_Piece](), 0.0
    for index, grid in enumerate(grids):
        _, rows, columns = grid.shape
        count = max(round(grid.size / share), 1) if grid.size else 0
        # Cutting between coalitions builds each model once. Too few of them would share out unevenly.
        by_rows = rows >= 8 * count or (count and rows % count == 0)
        if isinstance(grid.mixture, Probes) and grid.mixture.first_order:  # all rows share a sample's pass
            by_rows = False
        for part in range(count := min(count, rows if by_rows else columns)):
            length = rows if by_rows else columns
            span, everything = slice(length * part // count, length * (part + 1) // count), slice(None)
            full = load + grid.size / count / 2 > share
            if job and (full or grids[job[0].grid].mixture is not grid.mixture):
                yield job
                job, load = [], 0
            job.append(_Piece(index, span, everything) if by_rows else _Piece(index, everything, span))
            load += grid.size / count
    if job:
        yield job


def _evaluator(workspace: Workspace) -> Evaluator:
    model = ModelFile.read(workspace.model) if workspace.model else None
    return Setup.load(workspace, workspace.chain, model, choose_device()).evaluator


def _unpack(workspace: Workspace, digest: bytes) -> Mixture:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, name: bytes) -> Weights:
            return Weights(workspace.chain.layout, workspace.blob(name) or b"")

    mixture: Mixture = Unpacker(io.BytesIO(workspace.blob(digest) or b"")).load()
    return mixture
