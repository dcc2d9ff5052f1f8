"""Changes by someone who lacks the key, or by a failing disk."""

import random

import pytest

from ledger.chain.blocks import Signed
from ledger.chain.errors import Invalid
from ledger.chain.state import Chain
from tests.audit.forging import LAST, assert_finds, assert_refuses, execute, verify
from tests.running import ledger


def flip(data, at, mask=1):
    return data[:at] + bytes([data[at] ^ mask]) + data[at + 1 :]


@pytest.mark.parametrize("masks", [(2,), pytest.param(range(1, 256), marks=pytest.mark.full)])
def test_every_byte_of_genesis_is_covered(honest, masks):
    """Genesis is the one block that is read before its signature can be checked."""
    [(body, signature)] = execute(honest, "SELECT body, signature FROM blocks WHERE height = 0")
    for at in range(len(body)):
        for mask in masks:
            with pytest.raises(Invalid):
                Chain(Signed(flip(body, at, mask), signature))


@pytest.mark.parametrize("height", range(7))
@pytest.mark.parametrize("column", ["body", "signature"])
@pytest.mark.parametrize("count", [8, pytest.param(10**6, marks=pytest.mark.full)])
def test_one_changed_byte_in_a_block(run, height, column, count):
    [(data,)] = execute(run, f"SELECT {column} FROM blocks WHERE height = ?", height)
    for at in random.Random(height).sample(range(len(data)), min(count, len(data))):
        execute(run, f"UPDATE blocks SET {column} = ? WHERE height = ?", flip(data, at), height)
        result = verify(run)
        assert (result.status, result.json["findings"][0]["block"]) == (1, height)


@pytest.mark.parametrize("remembered", [(), ("--resume",)])
def test_one_changed_byte_in_any_blob(run, remembered):
    rng = random.Random(0)
    assert verify(run).status == 0
    for path in sorted((run / "blobs").iterdir()):
        data = path.read_bytes()
        path.write_bytes(flip(data, rng.randrange(len(data))))
        result = verify(run, *remembered)
        assert (result.status, result.json["findings"][0]["check"]) == (1, "blob")
        assert path.name in result.json["findings"][0]["message"]
        path.write_bytes(data)


def test_a_missing_blob_is_unproven_and_hides_no_damage(forger):
    missing, damaged = (forger.run / "blobs" / sent.digest.hex() for sent in forger.blocks[LAST].updates[:2])
    missing.unlink()
    assert_finds(verify(forger.run), "evidence", LAST, status=3, member="client-1")
    assert verify(forger.run, "--level", "chain").status == 0
    damaged.write_bytes(b"")
    assert_finds(verify(forger.run), "blob", LAST, member="client-2")


def test_a_withheld_blob_does_not_shield_a_later_forgery(forger):
    (forger.run / "blobs" / forger.blocks[1].measurements.hex()).unlink()
    forger.edit(LAST, "scores.0.fedcm", 0)
    assert_finds(verify(forger.run), "score", LAST)


def test_rows_that_are_lost_or_moved(run):
    execute(run, "UPDATE blocks SET height = -1 WHERE height = 2")
    assert_finds(verify(run), "storage", 0)
    execute(run, "DELETE FROM blocks WHERE height = -1")
    assert_finds(verify(run), "storage", 2)
    execute(run, "DELETE FROM blocks")
    assert_finds(verify(run), "empty", 0)


def test_a_damaged_exported_model(honest, tmp_path):
    path = tmp_path / "model.safetensors"
    assert ledger("model", honest, "-o", path).status == 0
    whole = path.read_bytes()
    path.write_bytes(flip(whole, len(whole) - 4))
    assert_refuses(ledger("predict", path, tmp_path / "rows.csv"), "weights", says="not those of block")
    path.write_bytes(whole.replace(b'"1.bias":', b'"1.BIAS":'))
    assert_refuses(ledger("predict", path, tmp_path / "rows.csv"), "weights", says="tensors that it lists")
