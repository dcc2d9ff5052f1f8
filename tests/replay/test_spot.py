"""`verify --level spot` against a coordinator that moves 1% of the budget, in few edits or in many."""

from contextlib import nullcontext
from functools import cache

import numpy as np
import pytest

from contrib.evaluator.evaluator import Evaluator
from contrib.merit.novelty import NewParts
from contrib.meter import TOLERANCE, UNIT, kind_of
from ledger.audit import spot
from ledger.audit.auditor import Auditor
from ledger.chain.formats import FORMATS
from ledger.simulation.simulation import train
from tests.audit.forging import assert_finds, in_format_1, verify
from tests.running import fashion_mnist, ledger

CLIENTS = 6
RUN = {"clients": CLIENTS, "rounds": 4, "device": "cpu", "train_samples": 6000}
#: In format 2 the first member claims so little that its evidence alone sets its share.
BY_FORMAT = {
    1: {"partition": "nlss", "scoring": {"effort": 1}},
    2: {"partition": "sdds", "sizes": [1, 4, 4, 4, 4, 4]},
}


# Format 2's forgeries bend [direction, sample] gains. The members come last.


def spikes(gains, effort):
    """The first member's gains are made to look erratic, on a few samples."""
    gains[-CLIENTS, :effort] = -8 * np.abs(gains[-CLIENTS]).mean()


def slight_lifts(gains, effort):
    gains[-CLIENTS] += int(effort * UNIT / 1000)


def harm_hidden(gains, effort):
    """The edits that look least odd: the samples that the member harms most show nothing."""
    gains[-CLIENTS, np.argsort(gains[-CLIENTS])[: 8 * effort]] = 0


def help_hidden(gains, effort):
    """The samples that its rivals help most show nothing."""
    for rival in gains[1 - CLIENTS :]:
        rival[np.argsort(-rival)[: 16 * effort]] = 0


def made_public(gains, effort):
    """On some samples, a public direction has the member's gains."""
    gains[0, : 256 * effort] = gains[-CLIENTS, : 256 * effort]


# Format 1's bend [coalition, sample] losses.


def few_large(losses, favoured, effort):
    """Coalitions without the favoured member are made to fail on a few samples."""
    chosen = np.random.default_rng(0).permutation(losses.size).reshape(losses.shape) < effort
    losses[chosen & ~favoured[:, None]] = 5 * UNIT


def many_small(losses, favoured, effort):
    losses[~favoured] += int(effort * UNIT / 1000)


def flattening(losses, favoured, effort):
    """The cells that speak most against the member move to the median."""
    median = np.median(losses, axis=0).astype(losses.dtype)
    against = np.where(favoured[:, None], losses - median, median - losses)
    chosen = against >= np.sort(against, axis=None)[-min(int(4 * effort), against.size)]
    losses[chosen] = np.broadcast_to(median, losses.shape)[chosen]


def play(folder, version, bend=None, effort=0):
    """Returns the members' shares. Only rounds 1 and 2 are forged."""
    honest, rounds = Evaluator.cells, []

    def cells(evaluator, grids):
        answers = honest(evaluator, grids)
        rounds.extend(grid for grid in grids if "judge" in grid.quantities)
        for grid, answer in zip(grids, answers, strict=True) if bend and len(rounds) <= 2 else ():
            if grid.quantities == ("gain",):
                bend(answer[0], effort)
            elif isinstance(grid.mixture, NewParts):
                bend(answer[0], grid.mix[:, 0] > 0, effort)
        return answers

    keys = RUN | {"dataset": "fashion-mnist", "data_dir": fashion_mnist()}
    with pytest.MonkeyPatch.context() as patch, in_format_1() if version == 1 else nullcontext():
        patch.setattr(Evaluator, "cells", cells)
        chain = train(folder, keys | BY_FORMAT[version])
    return np.array(list(chain.accounts.shares().values()), float)


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    """For a format, an honest run and its shares."""
    return cache(lambda version: ((run := tmp_path_factory.mktemp("spot") / "run"), play(run, version)))


def chance_of_escape(run, monkeypatch):
    """From the chances that the auditor gives the forged cells, which a full audit finds."""
    escapes = []

    def measure(auditor, outcome, sampler):
        recorded = outcome.measured.grids
        for (grid, (_, chances)), true in zip(
            sampler.draw(outcome).items(), auditor._setup.evaluator.cells(list(recorded)), strict=True
        ):
            forged = np.abs(true[0] - recorded[grid][0]) > TOLERANCE[kind_of(grid.quantities[0])]
            escapes.append(np.prod(1 - chances[forged]))
        return {}

    with monkeypatch.context() as patch:
        patch.setattr(Auditor, "measure", measure)
        verify(run, "--level", "spot")
    return np.prod(escapes)


@pytest.mark.parametrize(
    ("version", "bend"),
    [
        *((2, bend) for bend in (spikes, slight_lifts, harm_hidden, help_hidden, made_public)),
        (1, flattening),
        *(pytest.param(1, bend, marks=pytest.mark.full) for bend in (few_large, many_small)),
    ],
)
def test_a_forgery_that_moves_one_percent_is_caught_99_times_in_100(
    version, bend, honest, tmp_path, monkeypatch
):
    for effort in (2**power for power in range(10)):
        moved = np.abs(play(run := tmp_path / str(effort), version, bend, effort) - honest(version)[1]).max()
        if moved > 0.005:
            break
    # It has been forged just enough to move between half a percent and about one.
    assert moved > 0.005
    assert chance_of_escape(run, monkeypatch) < 0.01
    monkeypatch.setattr(spot.np.random, "default_rng", lambda: np.random.Generator(np.random.PCG64(0)))
    result = verify(run, "--level", "spot")
    assert (result.status, result.json["findings"][0]["check"]) == (1, "measurement")


def test_a_loss_that_is_lowered_to_release_the_budget_is_caught(tmp_path, monkeypatch):
    keys = {"model": "cnn", "rounds": 3, "train_samples": 400, "validation_samples": 60, "seed": 1}
    keys |= {"learning_rate": "0.004", "device": "cpu"}
    honest = Evaluator.cells

    def cells(evaluator, grids):
        answers = honest(evaluator, grids)
        if "judge" in grids[0].quantities:
            answers[0][0, 0, 0] -= UNIT // 2
        return answers

    with monkeypatch.context() as patch:
        patch.setattr(Evaluator, "cells", cells)
        forged = train(tmp_path / "forged", keys).accounts.shares()
    assert sum(forged.values()) > sum(train(tmp_path / "honest", keys).accounts.shares().values()) + 0.01
    assert chance_of_escape(tmp_path / "forged", monkeypatch) < 0.01


@pytest.mark.parametrize(("version", "bend"), [(2, slight_lifts), (1, many_small)])
def test_nudges_inside_the_tolerance_are_totalled_from_the_sample(version, bend, tmp_path):
    play(tmp_path / "run", version, bend, 0.4)
    assert_finds(verify(tmp_path / "run", "--level", "spot"), "drift", 5, member="client-1")


@pytest.mark.parametrize("version", FORMATS)
def test_an_honest_run_passes_says_what_was_checked_and_is_not_remembered_as_full(honest, version):
    result = verify(run := honest(version)[0], "--level", "spot")
    assert (result.status, result.json["level"]) == (0, "spot")
    assert result.json["not_checked"] == ["the measurements outside the sample"]
    assert "passed here before" not in ledger("verify", run, "--resume").out


def sampled_part(run):
    drawn, _, recorded = verify(run, "--level", "spot").json["notes"][0].replace(",", "").split()[:3]
    return int(drawn) / int(recorded)


def test_the_sample_of_a_format_1_run_is_under_a_tenth_of_its_cells(honest):
    assert 0 < sampled_part(honest(1)[0]) < 0.1


@pytest.mark.full
def test_the_sample_is_a_smaller_part_of_a_longer_run(honest, tmp_path):
    keys = RUN | {"dataset": "fashion-mnist", "data_dir": fashion_mnist(), "rounds": 30}
    train(tmp_path / "run", keys | BY_FORMAT[2])
    assert 0 < sampled_part(tmp_path / "run") < 0.6 * sampled_part(honest(2)[0])


@pytest.mark.parametrize("preset", ["mr", "screened", "dpvs-ee", "gtg", "fedcm"])
def test_every_preset_passes(preset, tmp_path):
    train(tmp_path / "run", {"preset": preset, "clients": 4, "rounds": 5, "epochs": 3})
    assert verify(tmp_path / "run", "--level", "spot").status == 0
