"""What every source of a ledger offers, and the checked walk along its blocks."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Protocol

from fl_core.tensorfile import Bytes
from ledger.chain.blocks import Block, Signed
from ledger.chain.checkpoints import open_checkpoint, parse_checkpoint
from ledger.chain.errors import Invalid, Unproven, fork, truncated
from ledger.chain.merkle import Frontier
from ledger.chain.notes import text_of
from ledger.chain.state import Chain


class Source(Protocol):
    def blocks(self) -> Iterator[Signed]:
        """In order, from genesis. Raises `Invalid` where the container is damaged."""

    def blob(self, digest: bytes) -> Bytes | None:
        """Whatever is stored under that name, unchecked and usually memory-mapped."""

    def checkpoint(self, size: int) -> str | None:
        """The stored checkpoint for that many blocks, unchecked."""

    def checkpoints(self) -> Iterable[str]:
        """Every stored checkpoint, unchecked."""


def damaged(cause: object) -> Invalid:
    return Invalid("storage", f"the ledger cannot be read: {str(cause)[:200]}")


def walk(source: Source) -> Iterator[tuple[Chain, Block, Signed]]:
    """Each block once the chain's rules have passed it, with the chain as it stands after that block."""
    chain, hashes = None, []
    try:
        for signed in source.blocks():
            if chain is None:
                chain = Chain(signed)
                yield chain, chain.genesis, signed
            else:
                yield chain, chain.extend(signed), signed
            hashes.append(chain.tip)
    except Invalid as finding:
        if finding.block is None:
            finding.block = chain.size if chain else 0
        raise
    if chain is None:
        raise Invalid("empty", "the ledger has no blocks", block=0)
    check_stored_checkpoints(source, chain, hashes)


def check_stored_checkpoints(source: Source, chain: Chain, hashes: Sequence[bytes]) -> None:
    """One that the coordinator signed for another history is proof against it. Any other damage is not."""
    tree, roots, longest = Frontier(), {}, 0
    for size, block_hash in enumerate(hashes, 1):
        tree.append(block_hash)
        roots[size] = tree.root()
    for note in source.checkpoints():
        with suppress(ValueError):
            stated = parse_checkpoint(text_of(note))
            if stated.root != roots.get(stated.size) and open_checkpoint(note, chain.note_key).size:
                if stated.size in roots:
                    raise fork(f"a stored checkpoint is of {stated.size} other blocks", stated.size - 1)
                longest = max(longest, stated.size)
    if longest and next(islice(source.blocks(), longest - 1, None), None) is None:  # a live run has grown
        raise truncated(longest, chain.size)


def signed_checkpoint(source: Source, chain: Chain) -> str | None:
    """The source's checkpoint, if it is the coordinator's for exactly this chain."""
    note = source.checkpoint(chain.size)
    with suppress(ValueError):
        if note and open_checkpoint(note, chain.note_key) == chain.checkpoint:
            return note
    return None


def read_genesis(source: Source) -> Chain:
    """The chain after its first block. No other is read."""
    return next(walk(source))[0]


def read_chain(source: Source) -> Chain:
    return deque(walk(source), maxlen=1)[0][0]


def require_checkpoint(source: Source, chain: Chain) -> str:
    if (note := signed_checkpoint(source, chain)) is None:
        raise Unproven(
            "checkpoint", f"no valid checkpoint of its {chain.size} blocks is stored with the ledger"
        )
    return note
