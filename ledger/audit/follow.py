"""`verify --follow`: auditing a run as its blocks arrive.

Each step reads, checks and replays the new blocks alone. The verdict at the end is an ordinary audit's,
which recalls the rounds that passed on the way.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from fl_core.errors import InputError
from ledger.audit.replay import Replay
from ledger.audit.verdict import Anchors, Audit, Scope
from ledger.audit.verify import verify
from ledger.chain.blocks import Block, Signed
from ledger.chain.errors import Finding, fork, rollback
from ledger.chain.keys import sha256
from ledger.chain.state import Chain
from ledger.round.opening import Opening
from ledger.storage.address import Address, address_of
from ledger.storage.folder import Folder
from ledger.storage.home import Home
from ledger.storage.locate import open_source, run_folder
from ledger.storage.remote import Remote
from ledger.storage.source import Source, read_genesis

PAUSE = 2.0  # seconds between looks at the source


class _Changed(Exception):
    """The source no longer holds a block that was read from it. An audit says what became of it."""


def follow(
    location: str | Path, anchors: Anchors, scope: Scope, patience: float, tell: Callable[[Audit], None]
) -> Audit:
    """Until the seal, a failure, or `patience` seconds without a new block. `tell` hears of each step."""
    first = verify(location, anchors, replace(scope, level="chain"))
    if (chain := first.chain) is None:
        return first if scope.level == "chain" else Audit(scope.level, first.findings)
    if address := address_of(location):
        location = Address(address, address.token, address.home, outage=patience)
    if chain.sealed:
        return _conclude(location, anchors, scope, chain, patience)
    unproven_anchors = [
        finding for finding in first.findings if finding.check not in ("unsealed", "deserted", "unwitnessed")
    ]
    audit, notes = Audit(scope.level, unproven_anchors, chain=chain), []
    try:
        with open_source(location) as source:
            for _ in _steps(location, source, audit, scope, anchors.home, patience):
                if any(finding.check == "server" for finding in audit.findings):  # it gives no blobs
                    return audit
                tell(audit)
        notes = [] if chain.sealed else [f"No new block came for {patience:g} seconds."]
    except _Changed:
        pass
    except Finding as finding:
        finding.block = chain.size if finding.block is None else finding.block
        return Audit(scope.level, [finding, *audit.findings])
    audit = _conclude(location, anchors, replace(scope, resume=True), chain, patience)
    audit.notes += notes
    return audit


def _steps(
    location: str | Path, source: Source, audit: Audit, scope: Scope, home: Home, patience: float
) -> Iterator[None]:
    """Extends the audit's chain, and yields each time that it has caught up with an unsealed run."""
    chain = audit.chain
    assert chain
    if not isinstance(source, Folder | Remote):
        raise InputError("a bundle does not grow; --follow takes a run folder or a URL")
    if read_genesis(source).id != chain.id:
        raise _Changed
    replay = None if scope.level == "chain" else Replay(source, chain, scope, home, audit)
    if replay:
        replay.run(lambda _done, _rounds: None)
    while not chain.sealed:
        yield
        size, deadline = chain.size, time.monotonic() + patience
        while chain.size == size:
            time.sleep(PAUSE)
            for signed in source.after(chain) if isinstance(source, Remote) else _after(location, chain):
                opening = Opening.after(chain)
                block = chain.extend(signed)
                if replay:
                    replay.extend(block, opening)
            if chain.size == size and time.monotonic() > deadline:
                return


def _after(location: str | Path, chain: Chain) -> Iterator[Signed]:
    """The database is opened anew, since it may have been replaced. A locked or absent one is waited for."""
    with suppress(InputError, FileNotFoundError), ExitStack() as held:
        if folder := run_folder(Path(location)):
            blocks = Folder(folder, held).blocks(chain.size - 1)
            if (last := next(blocks, None)) is None or sha256(last.body) != chain.tip:
                raise _Changed
            yield from blocks


def _conclude(location: str | Path, anchors: Anchors, scope: Scope, seen: Chain, patience: float) -> Audit:
    """A seal comes a moment before its cosignatures, so those are waited for."""

    def compare(chain: Chain, _block: Block) -> None:
        if chain.size == seen.size and chain.tip != seen.tip:
            height = seen.size - 1
            raise fork(f"block {height} was {seen.tip.hex()}, and is now {chain.tip.hex()}", height)

    def is_unwitnessed() -> bool:
        return any(one.time is None for one in verify(location, anchors, Scope("chain")).closings)

    deadline, grows = time.monotonic() + patience, address_of(location) or run_folder(Path(location))
    while grows and seen.sealed and seen.policy and is_unwitnessed() and time.monotonic() < deadline:
        time.sleep(PAUSE)
    audit = verify(location, anchors, scope, observer=compare)
    if audit.chain and audit.chain.size < seen.size:
        audit.findings.insert(0, rollback(seen.size, audit.chain.size))
    return audit
