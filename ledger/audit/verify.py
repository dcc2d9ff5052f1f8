"""`ledger verify`: the chain first, then trust, then the replay that the level asks for."""

from collections.abc import Callable
from pathlib import Path

from ledger.audit import trust
from ledger.audit.verdict import Anchors, Audit, Scope
from ledger.chain.blocks import Block
from ledger.chain.checkpoints import Checkpoint
from ledger.chain.errors import Finding, Invalid, Unproven
from ledger.chain.state import Chain
from ledger.sources.locate import open_source
from ledger.sources.source import Source, walk

Observer = Callable[[Chain, Block], None]
Progress = Callable[[int, int], None]

_BEYOND_CHAIN = "the blobs, admission, aggregation, pruning, the measurements, and the scores themselves"


def verify(
    location: str | Path,
    anchors: Anchors | None = None,
    scope: Scope | None = None,
    *,
    observer: Observer = lambda _chain, _block: None,
    progress: Progress = lambda _done, _rounds: None,
) -> Audit:
    """`observer` sees each block that passes the chain's rules; `progress`, each round that is replayed."""
    anchors, scope = anchors or Anchors(), scope or Scope()
    audit = Audit(scope.level, not_checked=[_BEYOND_CHAIN] if scope.level == "chain" else [])
    with open_source(location) as source:
        try:
            chain = audit.chain = _check_chain(source, anchors, observer)
            audit.findings += trust.doubts(chain, anchors)
            if not chain.sealed:
                message = (
                    f"the run has no seal after round {chain.rounds}: it is unfinished, or was cut short"
                )
                audit.findings.append(Unproven("unsealed", message, block=chain.size - 1))
            if scope.level != "chain":
                from ledger.audit.replay import Replay

                Replay(source, chain, scope, anchors.home, audit).run(progress)
        except Finding as finding:
            audit.findings.insert(0, finding)
    return audit


def _check_chain(source: Source, anchors: Anchors, observer: Observer) -> Chain:
    pinned: list[Checkpoint] = []
    for chain, block, _ in walk(source):
        if chain.size == 1:
            pinned = trust.pinned_checkpoints(chain, anchors)
        if any(checkpoint.size == chain.size and checkpoint != chain.checkpoint for checkpoint in pinned):
            message = (
                f"the checkpoint proves that the coordinator signed another history of {chain.size} blocks"
            )
            raise Invalid("fork", message, block=chain.size - 1)
        observer(chain, block)
    if (longest := max((checkpoint.size for checkpoint in pinned), default=0)) > chain.size:
        message = f"the coordinator signed {longest} blocks, and this ledger has {chain.size}"
        raise Invalid("truncated", message, block=chain.size)
    return chain
