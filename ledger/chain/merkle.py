"""The Merkle tree of RFC 6962 over the blocks' hashes, with its inclusion and consistency proofs."""

from collections.abc import Iterable, Iterator, Sequence

from ledger.chain.keys import sha256


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry)


def _parent(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right)


class Frontier:
    """A growing tree, of which only the roots of the complete subtrees are kept."""

    def __init__(self, entries: Iterable[bytes] = ()) -> None:
        self.size = 0
        self._peaks: list[bytes] = []
        for entry in entries:
            self.append(entry)

    def append(self, entry: bytes) -> None:
        node, below = leaf_hash(entry), self.size
        while below & 1:
            node, below = _parent(self._peaks.pop(), node), below >> 1
        self._peaks.append(node)
        self.size += 1

    def root(self) -> bytes:
        node = self._peaks[-1] if self._peaks else sha256(b"")
        for peak in reversed(self._peaks[:-1]):
            node = _parent(peak, node)
        return node


def prove_inclusion(entries: Sequence[bytes], index: int) -> list[bytes]:
    siblings = [sibling for _, sibling in _descend(index, len(entries))]
    return [_root(entries, sibling) for sibling in reversed(siblings)]


def check_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> bool:
    if not 0 <= index < size or any(len(node) != 32 for node in (leaf, *proof)):
        return False
    siblings = [sibling for _, sibling in _descend(index, size)]
    if len(proof) != len(siblings):
        return False
    for sibling, node in zip(reversed(siblings), proof, strict=True):
        leaf = _parent(node, leaf) if sibling.start < index else _parent(leaf, node)
    return leaf == root


def prove_consistency(entries: Sequence[bytes], old_size: int) -> list[bytes]:
    last, siblings = _old_edge(old_size, len(entries))
    return [_root(entries, part) for part in ([last] if last.start else []) + siblings]


def check_consistency(old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]) -> bool:
    if not 0 < old_size <= size or any(len(node) != 32 for node in proof):
        return False
    last, siblings = _old_edge(old_size, size)
    nodes = list(proof) if last.start else [old_root, *proof]
    if len(nodes) != len(siblings) + 1:
        return False
    old = new = nodes[0]
    for sibling, node in zip(siblings, nodes[1:], strict=True):
        if sibling.start < old_size:
            old, new = _parent(node, old), _parent(node, new)
        else:
            new = _parent(new, node)
    return (old, new) == (old_root, root)


def _root(entries: Sequence[bytes], part: range) -> bytes:
    return Frontier(entries[part.start : part.stop]).root()


def _descend(index: int, size: int) -> Iterator[tuple[range, range]]:
    """From the root down to a leaf: at each level the half that holds it, and the other half."""
    low, high = 0, size
    while high - low > 1:
        middle = low + (1 << ((high - low - 1).bit_length() - 1))
        left, right = range(low, middle), range(middle, high)
        kept, sibling = (left, right) if index < middle else (right, left)
        yield kept, sibling
        low, high = kept.start, kept.stop


def _old_edge(old_size: int, size: int) -> tuple[range, list[range]]:
    """The largest subtree that ends where the old tree does, and the siblings above it, deepest first."""
    last, siblings = range(size), list[range]()
    for kept, sibling in _descend(old_size - 1, size):
        if last.stop == old_size:
            break
        last = kept
        siblings.insert(0, sibling)
    return last, siblings
