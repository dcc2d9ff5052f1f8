"""`verify --follow`: auditing a run as its blocks arrive."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fl_core.errors import InputError
from ledger.audit.forks import fork
from ledger.audit.verdict import Anchors, Audit, Scope
from ledger.audit.verify import verify
from ledger.chain.blocks import Block
from ledger.chain.errors import Invalid, Unproven
from ledger.chain.state import Chain
from ledger.sources.lapses import TOKEN_HINT, rollback, unserved
from ledger.sources.locate import stamp

PAUSE = 2.0  # seconds between looks at the source
#: Findings that only say that the run, or its audit, is still going on.
_PASSING = ("unsealed", "range")


@dataclass
class _Seen:
    size: int = 0
    tip: bytes = b""
    replayed: int = 0

    def __call__(self, chain: Chain, _block: Block) -> None:
        if chain.size == self.size and chain.tip != self.tip:
            raise fork(
                f"block {self.size - 1} was {self.tip.hex()}, and is now {chain.tip.hex()}", self.size - 1
            )


def follow(
    location: str | Path, anchors: Anchors, scope: Scope, patience: float, tell: Callable[[Audit], None]
) -> Audit:
    """Until the seal, a failure, or `patience` seconds without a new block. `tell` hears of each step."""
    seen, mark, deadline = _Seen(), None, 0.0
    audit = _check(location, anchors, scope, seen)
    while audit.verdict != "failed" and not (audit.chain and audit.chain.sealed):
        if chain := audit.chain:
            if chain.size > seen.size:
                tell(replace(audit, findings=[each for each in audit.findings if each.check not in _PASSING]))
                deadline = time.monotonic() + patience
            seen.size, seen.tip = chain.size, chain.tip
            if all(finding.check != "server" for finding in audit.findings):
                seen.replayed = chain.rounds
        if any(finding.message.endswith(TOKEN_HINT) for finding in audit.findings):
            return audit
        if (mark := _wait(location, mark if chain else None, deadline)) is None:
            audit.findings = [finding for finding in audit.findings if finding.check != "range"]
            audit.not_checked = [part for part in audit.not_checked if not part.startswith("rounds outside")]
            if seen.size:
                audit.notes.append(f"No new block came for {patience:g} seconds.")
            return audit
        try:
            audit = _step(location, anchors, scope, seen)
        except InputError as error:  # the server went away between two requests
            audit = Audit(scope.level, [unserved(str(error))])
    return audit


def _step(location: str | Path, anchors: Anchors, scope: Scope, seen: _Seen) -> Audit:
    """Replay the new rounds alone. At the seal, audit the whole, which recalls the rounds that passed."""
    audit = _check(location, anchors, replace(scope, level="chain"), seen)
    if scope.level == "chain" or audit.verdict == "failed" or not audit.chain:
        return replace(audit, level=scope.level)
    if audit.chain.sealed or not audit.chain.rounds:
        return _check(location, anchors, replace(scope, resume=True), seen)
    fresh = range(min(seen.replayed + 1, audit.chain.rounds), audit.chain.rounds + 1)
    audit = _check(location, anchors, replace(scope, rounds=fresh, resume=False), seen)
    return _step(location, anchors, scope, seen) if audit.chain and audit.chain.sealed else audit


def _check(location: str | Path, anchors: Anchors, scope: Scope, seen: _Seen) -> Audit:
    audit = verify(location, anchors, scope, observer=seen)
    if audit.chain and audit.chain.size < seen.size:
        audit.findings.insert(0, rollback(seen.size, audit.chain.size))
    return audit


def _wait(location: str | Path, mark: object, deadline: float) -> object:
    """The source's stamp once it differs from `mark`, or None at the deadline. An outage is waited out."""
    while time.monotonic() < deadline:
        time.sleep(PAUSE)
        with suppress(Unproven, OSError):
            try:
                if (now := stamp(location)) != mark:
                    return now
            except Invalid as finding:  # the next audit reports it
                return finding
    return None
