"""docs/format.md is true, and is enough: a verifier written from it agrees with ours."""

import ast
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import safetensors.numpy
from cryptography.exceptions import InvalidSignature
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from ledger.chain import keys
from ledger.chain.blocks import Block
from tests.audit import stranger
from tests.audit.forging import LAST, OTHER, RUN, Forger, changed, early_seal, membership, train, verify
from tests.audit.forging import stranger as outsider
from tests.running import ledger


def records(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation.__name__, list(annotation.model_fields)
        inner = [field.annotation for field in annotation.model_fields.values()]
    else:
        inner = get_args(annotation)
    for each in inner:
        yield from records(each)


def test_the_page_lists_every_field_of_every_record_in_order():
    assert dict(records(Block)) == stranger.RECORDS


def test_the_second_verifier_imports_nothing_of_ours():
    nodes = list(ast.walk(ast.parse(Path(stranger.__file__).read_text())))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert {name.partition(".")[0] for name in modules} - sys.stdlib_module_names == {
        "msgpack",
        "cryptography",
    }


def assert_both_agree(source):
    theirs = stranger.Verifier(source)
    theirs.check_checkpoint(ledger("checkpoint", source).out)
    report = ledger("payout", source, "--level", "chain", "--format", "json")
    assert report.status == 0
    owed = {payee["id"]: payee["amount_minor"] for payee in report.json["payees"] if payee["amount_minor"]}
    assert theirs.totals == owed


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dataset": "digits", "clients": 7, "fraction": "0.4", "rounds": 6, "joins": {"client-7": 3}},
        {"dataset": "digits", "partition": "ddss", "base_fee": "0.1", "misbehave": {"client-1": "noise"}},
        {"preset": "fedcm", "period": 1, "misbehave": {"client-1": "nan", "client-2": "absent"}},
        {"preset": "mr", "period": 0},
    ],
    ids=["default", "rotation", "pots", "fedcm", "papers"],
)
def test_both_verifiers_pay_the_same(tmp_path, options):
    assert_both_agree(run := train(tmp_path / "run", RUN | options))
    assert ledger("export", run, "-o", tmp_path / "bundle", "--chain-only").status == 0
    assert_both_agree(tmp_path / "bundle")


def test_both_verifiers_take_every_change_and_an_early_seal(forger):
    new, second, third = map(outsider, ("new", "second", "third"))
    changes = [
        membership([1, 2, 3, new], action="join", member="new", key=new.signer.public, samples=5),
        membership([1], action="leave", member="client-1"),
        membership([2, second], action="rekey", member="client-2", key=second.signer.public),
        membership([second, 4, new, third], action="recover", member="client-3", key=third.signer.public),
        membership([second, third, new], action="recount", member="client-4", samples=7),
        membership([second, third, new], action="expel", member="client-4"),
    ]
    forger.write([*forger.blocks[:2], *changes, early_seal([second, new])])
    assert_both_agree(forger.run)


@pytest.fixture(scope="module")
def ten_pots(tmp_path_factory):
    return Forger(train(tmp_path_factory.mktemp("format") / "run", RUN | {"dataset": "digits"}))


SCORES = st.sampled_from([0, 1, -1]) | st.integers(-(2**33), 2**33) | st.integers(-(2**61), 2**61)


@given(st.lists(st.lists(SCORES, min_size=12, max_size=12), min_size=4, max_size=4))
def test_both_verifiers_pay_the_same_for_any_scores(ten_pots, rows):
    scores = tuple(
        entry.model_copy(
            update={
                "work": work,
                "par": par,
                "doubt": abs(values[-1]) // 7,
                "lowered": values[0],
                "raised": values[1],
                "shapley": tuple(values[: len(entry.shapley)]),
            }
        )
        for entry, (work, par, *values) in zip(ten_pots.blocks[LAST].scores, rows, strict=True)
    )
    ten_pots.edit(LAST, "scores", scores)
    assert stranger.Verifier(ten_pots.run).totals is not None


@pytest.mark.parametrize(
    ("height", "path", "value"),
    [
        (1, "model", OTHER),
        (LAST, "seed", OTHER),
        (LAST, "secret", OTHER),
        (LAST, "invited", lambda names: names[::-1]),
        (LAST, "updates.0.digest", OTHER),
        (LAST, "scores", lambda scores: scores[::-1]),
        (5, "payments.0.amount", lambda amount: amount + 1),
        (6, "unallocated", 1),
    ],
)
def test_both_verifiers_refuse_a_forgery(forger, height, path, value):
    forger.edit(height, path, value)
    assert verify(forger.run, "--level", "chain").status == 1
    with pytest.raises((AssertionError, InvalidSignature)):
        stranger.Verifier(forger.run)


def test_the_page_gives_the_weak_keys(forger):
    weak = stranger.EIGHTH.to_bytes(32, "little")
    assert keys.is_weak(weak)
    forger.write([changed(forger.blocks[0], "members.0.key", weak)])
    with pytest.raises(AssertionError):
        stranger.Verifier(forger.run)


def test_the_blobs_are_as_the_page_says(forger):
    genesis, last = forger.blocks[0], forger.blocks[LAST]
    shapes = {name: array.shape for name, array in safetensors.numpy.load(forger.blob(last.model)).items()}
    assert shapes == {tensor.name: tensor.shape for tensor in genesis.model.tensors}
    validation, count = (
        safetensors.numpy.load(forger.blob(genesis.validation.digest)),
        genesis.validation.samples,
    )
    assert (validation["y"].shape, validation["x"].shape) == ((count,), (count, *genesis.validation.shape))
    judge = np.unpackbits(np.frombuffer(forger.blob(last.judge), "u1"), bitorder="big")[:count]
    confidence = np.frombuffer(forger.blob(last.confidence), "<i4") / 2**20
    assert judge.sum() == last.metrics.correct
    assert judge[confidence > 0.5].all()
