"""docs/format.md is true, and is enough: a verifier written from it agrees with ours."""

import ast
import random
import sys
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import get_args

import msgpack
import numpy as np
import pytest
import safetensors.numpy
from cryptography.exceptions import InvalidSignature
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from contrib.evidence.findings import Findings
from contrib.scoring_rules import CoalitionScoring
from ledger.chain import keys, statements
from ledger.chain.blocks import Absence, Block
from ledger.chain.formats import FORMATS
from ledger.chain.state import Chain, round_seed
from tests.audit import stranger
from tests.audit.forging import (
    LAST,
    OTHER,
    RUN,
    Forger,
    assert_finds,
    changed,
    early_seal,
    identities,
    in_format_1,
    membership,
    train,
    verify,
)
from tests.audit.forging import stranger as outsider
from tests.running import ROOT, ledger

REFUSAL = AssertionError, InvalidSignature


def records(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation.__name__, list(annotation.model_fields)
        inner = [field.annotation for field in annotation.model_fields.values()]
    else:
        inner = get_args(annotation)
    for each in inner:
        yield from records(each)


def test_the_page_lists_every_field_of_every_record_in_order():
    listed = {name: [field for field, _ in fields] for name, fields in stranger.WHOLE.items()}
    assert {
        name.replace("MeritScores", "CoalitionScores"): fields for name, fields in records(Block)
    } == listed
    assert list(Findings._fields) == stranger.FINDINGS


def test_the_pages_list_every_field_of_format_1_in_order():
    ours = {holder: fields.split() for holder, fields in FORMATS[1].keys.items()}
    listed = dict(stranger.RECORDS[1])
    # These records stand under one key, and we list their fields together.
    for holder, names in {"inputs": "Table Words Images Arrays", "columns": "Numbers Categories"}.items():
        together, variants = ours.pop(holder), [listed.pop(name) for name in names.split()]
        assert [[field for field in together if field in fields] for fields in variants] == variants
        assert set(together) == set().union(*variants)
    assert set(map(tuple, ours.values())) == set(map(tuple, listed.values()))


def foreign_imports(module):
    nodes = list(ast.walk(ast.parse(Path(module.__file__).read_text())))
    modules = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return {name.partition(".")[0] for name in modules} - sys.stdlib_module_names


def test_the_second_verifier_imports_nothing_of_ours():
    assert foreign_imports(stranger) == {"msgpack", "cryptography"}


def assert_both_agree(source, *options):
    theirs = stranger.Verifier(source)
    theirs.check_checkpoint(ledger("checkpoint", source).out)
    report = ledger("payout", source, "--level", "chain", "--format", "json", *options)
    assert report.status == 0
    owed = {payee["id"]: payee["total_minor"] for payee in report.json["payees"] if payee["total_minor"]}
    assert theirs.totals == owed != {}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"clients": 7, "fraction": "0.4", "rounds": 6, "joins": {"client-7": 3}},
        {"partition": "ddss", "base_fee": "0.1", "misbehave": {"client-1": "noise"}},
        {"preset": "fedcm", "period": 1, "misbehave": {"client-1": "nan", "client-2": "absent"}},
        {"preset": "mr", "period": 0},
        {"partition": "sdds", "base_fee": "0.1", "size_fee": "0.25"},
        {"preset": "gtg", "partition": "sdds", "size_fee": "0.5"},
        *({"preset": preset} for preset in ("dpvs-ee", "dpvs-et", "screened")),
    ],
    ids=["default", "rotation", "pots", "fedcm", "mr", "fees", "gtg", "dpvs-ee", "dpvs-et", "screened"],
)
def test_both_verifiers_pay_the_same(tmp_path, options):
    assert_both_agree(run := train(tmp_path / "run", RUN | {"dataset": "digits"} | options))
    assert ledger("export", run, "-o", tmp_path / "bundle", "--chain-only").status == 0
    assert_both_agree(tmp_path / "bundle")


@pytest.mark.parametrize("name", ["default", "dpvs-ee", "fedcm", "gtg", "screened"])
def test_both_verifiers_pay_the_same_for_a_golden_ledger(name):
    bundle = ROOT / "tests" / "golden" / f"cpu-{name}.zip"
    assert_both_agree(bundle, "--key", bundle.with_suffix(".pub"))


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


def assert_same_shares(forger, blocks):
    """As exact fractions. The second verifier also checks the payments that ours makes of them."""
    chain, theirs = forger.write(blocks), stranger.Verifier(forger.run)
    assert theirs.totals is not None
    assert theirs.shares() == chain.accounts.shares()


def assert_same_shares_for(forger, scores):
    """With these in the last round. No member's signature depends on them."""
    blocks = forger.blocks
    assert_same_shares(forger, [*blocks[:LAST], changed(blocks[LAST], "scores", scores), *blocks[LAST + 1 :]])


@pytest.fixture(scope="module")
def unequal(tmp_path_factory):
    options = {"dataset": "digits", "clients": 6, "partition": "dirichlet"}
    fees = {"budget": "9999999999999.99", "base_fee": "0.05", "size_fee": "0.15"}
    return Forger(train(tmp_path_factory.mktemp("unequal") / "run", RUN | options | fees))


#: For the sums of a member's findings. They reach beyond both ends of each ramp of the accounts.
RANGES = {
    "rounds": (1.5, 4),
    "shapley": (-1, 1),
    "evidence": (-0.2, 2),
    "par": (-0.2, 3),
    "strength": (-5, 95),
    "resolution": (-30000, 130000),
    "effect": (0.5, 3),
    "turn": (-0.2, 3),
    "help": (-5, 5),
    "rescaled_help": (-5, 5),
    "progress": (-0.005, 0.05),
    "undoing": (-0.01, 0.02),
    "real_step": (-0.5, 1.2),
    "improved": (-0.5, 1.2),
    "much_improved": (-0.5, 1.2),
    "diverged": (-1, 0.15),
}


@pytest.mark.parametrize("wild", [0, 0.1, 1], ids=["likely", "a few wild", "all wild"])
def test_both_verifiers_pay_the_same_for_any_findings(unequal, wild):
    draw, earlier = random.Random(0), [block.scores for block in unequal.blocks[1:3]]

    def finding(member, name):
        if draw.random() < wild:
            return draw.choice([0, 1, -1, 2**62 - 1, 1 - 2**62, draw.randrange(-(2**50), 2**50)])
        so_far = sum(getattr(scores[member], name) for scores in earlier)
        return round(draw.uniform(*RANGES[name]) * 2**32) - so_far

    for _ in range(50):
        scores = tuple(
            entry.model_copy(update={name: finding(member, name) for name in stranger.FINDINGS})
            for member, entry in enumerate(unequal.blocks[LAST].scores)
        )
        assert_same_shares_for(unequal, scores)


def test_the_size_fee_follows_the_count_at_the_latest_update(tmp_path):
    forger = Forger(train(tmp_path / "run", RUN | {"size_fee": "1"}))
    genesis, first, second = forger.blocks[:3]

    def signed_anew(chain):
        statement = statements.of_update(chain.call(), second.updates[0].digest, 900)
        update = changed(second.updates[0], "signature", identities()["client-1"].signer.sign(statement))
        absent = tuple(Absence(member=name, reason="no reply") for name in second.invited[1:])
        fields = {"updates": (update,), "absent": absent, "scores": second.scores[:1]}
        link = {"height": chain.size, "previous": chain.tip, "seed": round_seed(second.secret, [update])}
        return second.model_copy(update=fields | link)

    recount = membership([1, 2, 3], action="recount", member="client-1", samples=900)
    assert [member.samples for member in genesis.members] == [30] * 4
    for later, share in ([], Fraction(30, 120)), ([signed_anew, Chain.next_settlement], Fraction(900, 990)):
        assert_same_shares(forger, [genesis, first, recount, *later, early_seal([1, 2, 3])])
        assert stranger.Verifier(forger.run).shares()["client-1"] == share


@pytest.fixture(scope="module")
def ten_pots(tmp_path_factory):
    with in_format_1():
        return Forger(train(tmp_path_factory.mktemp("format") / "run", RUN | {"dataset": "digits"}))


SCORES = st.sampled_from([0, 1, -1]) | st.integers(-(2**33), 2**33) | st.integers(-(2**61), 2**61)


@given(st.lists(st.lists(SCORES, min_size=12, max_size=12), min_size=4, max_size=4))
def test_both_verifiers_pay_the_same_for_any_scores_of_format_1(ten_pots, rows):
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
    assert_same_shares_for(ten_pots, scores)


@pytest.mark.parametrize(
    ("height", "path", "value"),
    [
        (1, "model", OTHER),
        (LAST, "seed", OTHER),
        (LAST, "secret", OTHER),
        (LAST, "invited", lambda names: names[::-1]),
        (LAST, "updates.0.digest", OTHER),
        (LAST, "scores", lambda scores: scores[::-1]),
        (LAST, "scores.0.without_folds", lambda views: views[1:]),
        (LAST, "scores.0.without_folds.0", lambda view: (*view, 0)),
        (5, "payments.0.amount", lambda amount: amount + 1),
        (6, "unallocated", 1),
    ],
)
def test_both_verifiers_refuse_a_forgery(forger, height, path, value):
    forger.edit(height, path, value)
    assert verify(forger.run, "--level", "chain").status == 1
    with pytest.raises(REFUSAL):
        stranger.Verifier(forger.run)


@pytest.mark.parametrize(
    "changes",
    [
        {"format": 1},
        {"rules.payout.base_fee": Decimal("0.5"), "rules.payout.size_fee": Decimal("0.6")},
        {"rules.scoring": CoalitionScoring(game="loss")},
    ],
    ids=["format", "fees", "game"],
)
def test_both_verifiers_refuse_a_genesis(forger, changes):
    genesis = forger.blocks[0]
    forger.store([forger.sign(msgpack.packb(genesis.model_dump()))])
    assert stranger.Verifier(forger.run).format == 2
    for path, value in changes.items():
        genesis = changed(genesis, path, value)
    forger.store([forger.sign(msgpack.packb(genesis.model_dump()))])
    assert verify(forger.run, "--level", "chain").status == 1
    with pytest.raises(AssertionError):
        stranger.Verifier(forger.run)


def test_both_verifiers_refuse_the_other_games_scores(forger, forger_of_format_1):
    forger.edit(LAST, "scores", forger_of_format_1.blocks[LAST].scores)
    assert_finds(verify(forger.run, "--level", "chain"), "score-list", LAST)
    with pytest.raises(AssertionError):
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
    pruned = np.unpackbits(np.frombuffer(forger.blob(last.pruned), "u1"), bitorder="big")
    assert (len(pruned), pruned[:count].sum()) == (-(-count // 8) * 8, last.metrics.pruned)
    assert len(forger.blob(last.notes)) == 16 + len(genesis.members) * count


def test_the_task_blob_is_as_the_page_says(forger):
    def record(pairs):
        assert [key for key, _ in pairs] in [["salt", "task"], *stranger.RECORDS[2].values()]
        return dict(pairs)

    outline = stranger.Verifier(forger.run).genesis["task"]
    data = forger.blob(outline["digest"])
    salt, task = (fields := msgpack.unpackb(data, object_pairs_hook=record)).values()
    assert (msgpack.packb(fields), len(salt), list(task)) == (data, 32, stranger.RECORDS[2]["TaskSpec"])
    assert len(task["pots"]) == len(task["classes"]) == 3
    assert outline == {
        "digest": stranger.sha(data),
        "kind": task["kind"],
        "outputs": 3,
        "pot_count": max(task["pots"]) + 1,
    }
