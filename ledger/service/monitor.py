"""Keeping up with a run folder: one thread checks each new block, and publishes a new view."""

import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from fl_core.errors import InputError
from ledger.audit.objections import disputes
from ledger.chain.blocks import Signed
from ledger.chain.errors import Invalid, Unproven
from ledger.chain.state import Chain
from ledger.payout.collector import Collector
from ledger.service.blob_check import BlobCheck
from ledger.service.view import Log, View
from ledger.service.witnessing import Witnessing
from ledger.storage.folder import Folder
from ledger.storage.source import check_stored_checkpoints, damaged, signed_checkpoint

PAUSE = 0.5  # seconds between looks at the database's time stamps
_REVIEW = 60.0  # seconds between comparisons of every stored block, while the run grows
SWEEP = 30.0  # seconds between looks at every blob's time stamp


class Monitor:
    """Damage and faults are final: what was read before can no longer be vouched for."""

    def __init__(self, name: str, path: Path, held: ExitStack) -> None:
        self.name, self.path, self._log = name, path, Log(held)
        self.view: View | None = None
        self.damage: Invalid | None = None
        #: Why checking has stopped, where the ledger is not to blame: a full disk, or a later format.
        self.fault: str | None = None
        #: Set with genesis.
        self.blobs: BlobCheck | None = None
        #: Set once the blocks that were there at the start have been read.
        self.ready = threading.Event()
        self._chain: Chain | None = None
        self._collector = Collector()
        self._stamp: object = None
        self._review_at: float | None = None
        self._swept_at = time.monotonic()
        self._stop = threading.Event()
        thread = threading.Thread(target=self._keep, name=f"monitor of {name}", daemon=True)
        thread.start()
        held.callback(thread.join)
        held.callback(self._stop.set)

    @property
    def ledger(self) -> str | None:
        return self._log.hashes[0].hex() if self._log.hashes else None

    def record(self, finding: Invalid) -> None:
        """Also for damage that a request meets. A damaged blob hides no graver finding."""
        if not self.damage or finding.check != "blob":
            self.damage = finding

    def _keep(self) -> None:
        while not (self.damage or self.fault):
            try:
                with ExitStack() as held:
                    self._look(Folder(self.path, held))
            except InputError:  # a writer keeps the database locked
                self._stamp = None
            except Invalid as finding:
                self.record(finding)
            except FileNotFoundError as error:
                self.record(damaged(error.strerror))
            except Unproven as finding:
                self.fault = finding.message
            except Exception as error:  # pages must not go on as if the run were still being checked
                self.fault = str(error.strerror) if isinstance(error, OSError) else repr(error)
            if self.damage or self.fault:
                self.ready.set()
            if self._stop.wait(0.01 if self.blobs and self.blobs.blocks < len(self._log.hashes) else PAUSE):
                return

    def _look(self, folder: Folder) -> None:
        status = (self.path / "ledger.db").stat()
        if (now := (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)) != self._stamp:
            self._stamp, known, before = now, len(self._log.hashes), self.view
            self._catch_up(folder, max(known - 1, 0))
            if known:  # a change that added no block and no signature is compared at once
                grown = self.view is not before
                self._review_at = (
                    (self._review_at or time.monotonic() + _REVIEW) if grown else time.monotonic()
                )
        if self._review_at and self._review_at <= time.monotonic():
            self._review_at = None
            self._catch_up(folder, 0)
        self.ready.set()
        if self.blobs:
            self._check_blobs(self.blobs)

    def _catch_up(self, folder: Folder, start: int) -> None:
        """Compare the known blocks from `start` on, and take in the new ones."""
        known, height, stored = len(self._log.hashes), start, folder.blocks(start)
        for signed in islice(stored, known - start):
            if signed != self._log.signed(height):
                raise damaged(f"block {height} is not the one that was stored here before")
            height += 1
        if height < known:
            raise damaged(f"it had {known} blocks, and has lost some")
        for signed in stored:
            if self._stop.is_set():
                return
            self._take(signed)
        chain = self._chain
        assert chain
        note = signed_checkpoint(folder, chain)  # others sign it after its block is stored
        witnessing, view = Witnessing.of(chain, folder, note), self.view
        has_new_times = witnessing and view and witnessing.times != view.report.times
        if start == 0 or has_new_times:  # a time counts only if its checkpoint is of this history
            check_stored_checkpoints(folder, chain, self._log.hashes)
        if not view or (view.size, view.note, view.witnessing) != (chain.size, note, witnessing):
            self._publish(chain, note, witnessing)

    def _take(self, signed: Signed) -> None:
        block = self._chain.extend(signed) if self._chain else None
        chain = self._chain = self._chain or Chain(signed)
        self.blobs = self.blobs or BlobCheck(self.path, self._log, chain)
        self._collector(chain, block or chain.genesis)
        self._log.append(chain, block or chain.genesis, signed)

    def _publish(self, chain: Chain, note: str | None, witnessing: Witnessing | None) -> None:
        """A server's word is no audit, so its reports are always provisional."""
        report = replace(self._collector.report("chain", sound=False), objections=disputes(chain, [note]))
        report = report.with_times(witnessing.times) if witnessing else report
        for standing in report.history:  # worked out here, so that no page waits for them
            _ = standing.shares, standing.shapley, standing.fedcm
        seats = {name: replace(seat) for name, seat in chain.roster.seats.items()}
        stored_at = datetime.fromtimestamp(int((self.path / "ledger.db").stat().st_mtime), UTC)
        if self.view and self.view.size == chain.size:
            stored_at = self.view.stored_at
        self.view = View(self._log, chain.size, report, seats, note, stored_at, witnessing)

    def _check_blobs(self, blobs: BlobCheck) -> None:
        """For a moment only, so that new blocks do not wait, and with rests, so that requests do not."""
        until = time.monotonic() + PAUSE
        while blobs.blocks < len(self._log.hashes) and time.monotonic() < until:
            start = time.thread_time()
            blobs.check_next_block()
            self._stop.wait(min(3 * (time.thread_time() - start), PAUSE))
        if self._swept_at + SWEEP <= time.monotonic():
            blobs.check_changed()
            self._swept_at = time.monotonic()
