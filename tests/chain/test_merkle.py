import pytest

from ledger.chain import merkle
from ledger.chain.keys import sha256

ENTRIES = [sha256(bytes([index])) for index in range(20)]


def spoilt(proof):
    yield [*proof, ENTRIES[0]]
    for at in range(len(proof)):
        yield proof[:at] + proof[at + 1 :]
        yield [*proof[:at], sha256(proof[at]), *proof[at + 1 :]]


@pytest.mark.parametrize("size", range(1, len(ENTRIES) + 1))
def test_every_proof_holds_and_no_spoilt_one_does(size):
    entries = ENTRIES[:size]
    root = merkle.Frontier(entries).root()
    for index in range(size):
        leaf, proof = merkle.leaf_hash(entries[index]), merkle.prove_inclusion(entries, index)
        assert merkle.check_inclusion(leaf, index, size, proof, root)
        assert not merkle.check_inclusion(leaf, index + 1, size, proof, root)
        assert not any(merkle.check_inclusion(leaf, index, size, bad, root) for bad in spoilt(proof))

        old, proof = (
            merkle.Frontier(entries[: index + 1]).root(),
            merkle.prove_consistency(entries, index + 1),
        )
        assert merkle.check_consistency(index + 1, old, size, root, proof)
        assert not merkle.check_consistency(index + 1, sha256(old), size, root, proof)
        assert not any(merkle.check_consistency(index + 1, old, size, root, bad) for bad in spoilt(proof))
