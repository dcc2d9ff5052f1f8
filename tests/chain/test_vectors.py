"""Public test vectors of Merkle trees, signed notes and checkpoints."""

import json
from base64 import b64decode

import pytest

from ledger.chain import merkle, notes
from ledger.chain.checkpoints import open_checkpoint
from ledger.chain.keys import Signer
from tests.running import shared


def vectors(name):
    return json.loads(shared(f"vectors/{name}.json").read_text())


def note_key(vkey):
    name, _, key = vkey.split("+", 2)
    return notes.NoteKey(name, b64decode(key)[1:])


def test_roots():
    known = vectors("merkle_roots")
    leaves = list(map(bytes.fromhex, known["leaves"]))
    assert [merkle.Frontier(leaves[:size]).root().hex() for size in range(len(leaves) + 1)] == known["roots"]


def test_inclusion_proofs():
    for case in vectors("merkle_inclusion")["cases"]:
        leaf, root, *proof = map(b64decode, (case["leafHash"], case["root"], *case["proof"]))
        assert (
            merkle.check_inclusion(leaf, case["leafIdx"], case["treeSize"], proof, root) != case["wantErr"]
        ), case


def test_consistency_proofs():
    for case in vectors("merkle_consistency")["cases"]:
        old, new, *proof = map(b64decode, (case["root1"], case["root2"], *case["proof"]))
        assert merkle.check_consistency(case["size1"], old, case["size2"], new, proof) != case["wantErr"], (
            case
        )


def test_signed_notes():
    for case in vectors("signed_note")["cases"]:
        for vkey in case["vkeys"]:
            key = note_key(vkey)
            assert str(key) == vkey
            assert notes.open_note(case["note"], key) == case["note"].rpartition("\n\n")[0] + "\n"
            with pytest.raises(ValueError, match="not valid"):
                notes.open_note("A" + case["note"], key)


def test_signing_gives_gos_example_note():
    case = vectors("signed_note")["cases"][1]
    _, _, name, _, secret = case["published_example_skey"].split("+", 4)
    text = case["note"].rpartition("\n\n")[0] + "\n"
    assert case["note"].startswith(notes.sign_note(text, name, Signer.from_seed(b64decode(secret)[1:])))


def test_a_cosigned_checkpoint_of_a_real_log():
    known = vectors("cosigned_checkpoint")
    checkpoint = open_checkpoint(known["checkpoint"], note_key(known["log_vkey"]))
    leaf, proof = merkle.leaf_hash(b64decode(known["entry_base64"])), list(map(b64decode, known["proof"]))
    assert merkle.check_inclusion(leaf, known["index"], checkpoint.size, proof, checkpoint.root)
