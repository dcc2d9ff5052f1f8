"""What a coordinator is told before and during a run."""

import pytest
import torch

import ledger as api
from contrib.evidence.explanation import resolution
from tests.audit.forging import assert_refuses
from tests.running import ledger

DIVERGING = "train", "--lr", "2", "--rounds", "8", "--device", "cpu", "--out"


@pytest.fixture
def diverged(tmp_path):
    stopped = ledger(*DIVERGING, run := tmp_path / "run")
    assert_refuses(stopped, "diverged", status=3, says="training diverged in round 1")
    return run


@pytest.mark.parametrize(("options", "rounds"), [((), 8), (("--seal",), 1)], ids=["resumed", "sealed"])
def test_a_run_that_diverges_stops_once_and_pays_nothing(diverged, options, rounds):
    assert ledger("train", "--resume", *options, "--out", diverged).status == 0
    report = ledger("payout", diverged, "--format", "json").json
    assert (report["status"], report["rounds"]) == ("VERIFIED", rounds)
    assert report["unallocated_minor"] == report["budget_minor"]


def test_whoever_reads_a_diverged_run_is_told(diverged, tmp_path):
    assert ledger("train", "--resume", "--seal", "--out", diverged).status == 0
    for command, *more in (
        ["verify"],
        ["payout"],
        ["statement", "client-1"],
        ["model", "-o", tmp_path / "m.safetensors"],
    ):
        assert "Training diverged in round 1" in ledger(command, diverged, *more).out


def test_a_run_stops_if_no_update_is_finite(tmp_path):
    (config := tmp_path / "run.toml").write_text(
        'clients = 2\n[misbehave]\nclient-1 = "nan"\nclient-2 = "nan"'
    )
    stopped = ledger("train", "--config", config, "--out", tmp_path / "run")
    assert (stopped.status, "diverged in round 1" in stopped.err) == (3, True)


def test_seal_needs_resume(tmp_path):
    assert ledger("train", "--seal", "--out", tmp_path / "run").status == 2
    assert not (tmp_path / "run").exists()


def test_a_script_learns_of_a_divergence_and_seals(tmp_path):
    y = (x := torch.randn(100, 4, generator=torch.Generator().manual_seed(0)))[:, :2].argmax(1)
    with api.start(tmp_path / "run", {"a": 10, "b": 10}, (x, y), rounds=5) as run:
        assert run.diverged is None
        blown_up = {name: -500 * value for name, value in run.model().state_dict().items()}
        run.record({"a": blown_up})
        assert run.diverged == 1
        run.seal()
        assert not run.rounds
    assert api.payouts(tmp_path / "run").unallocated_minor == 10000


def test_the_resolution_is_told_before_the_first_round(tmp_path):
    told = ledger("train", "--dataset", "iris", "--rounds", "1", "--out", tmp_path / "run").err
    assert told.startswith("30 validation samples like these are too few to rank members")


def test_a_class_that_the_validation_set_lacks_is_named_before_the_first_round(tmp_path):
    (table := tmp_path / "rows.csv").write_text(
        "x,label\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(40))
    )
    (own := tmp_path / "own.csv").write_text(
        "x,label\n" + "".join(f"{n}.5,{'abc'[n % 3]}\n" for n in range(39))
    )
    flags = ["--validation", table, "--client", f"north={own}", *(f"--classes={name}" for name in "abc")]
    assert (
        "None is of the class c," in ledger("train", *flags, "--rounds", "1", "--out", tmp_path / "run").err
    )


def test_rare_classes_make_the_resolution_coarser():
    assert "27% or more" in resolution([1000, 1000])
    assert "too few" in resolution([1990, 10])
