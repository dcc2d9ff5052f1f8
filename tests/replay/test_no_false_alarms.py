"""Honest runs verify under other CPU kernels and thread counts, with the same payouts to the cent."""

import itertools
import json
import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from contrib.meter import MAX_GAIN, TOLERANCE, UNIT
from ledger.audit.auditor import Auditor
from ledger.chain.run_rules import PRESETS
from ledger.simulation.simulation import train
from ledger.storage.locate import open_source
from tests import standin
from tests.audit.forging import in_format_1
from tests.running import OTHER_CPU, ROOT, fashion_mnist, ledger, ledger_process, python

pytestmark = pytest.mark.filterwarnings("error:the fast evaluator disagrees")
ODD = Path(__file__).with_name("odd_models.py")
SMALL = {"rounds": 5, "train_samples": 400, "validation_samples": 120, "epochs": 2, "budget": "10000.00"}
SHORT = "--rounds 7 --train-samples 12000 --validation-samples 1000 --batch-size 8"
TINY = "--rounds 2 --train-samples 1000 --validation-samples 40"
#: Format 1's default game.
LOSS = {"game": "loss"}
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OMP_NUM_THREADS": "3",
    "GOMP_SPINCOUNT": "0",
}
#: Without AVX2, oneDNN convolves by its reference code, which is a hundred times slower.
OLD_CPU = OTHER_CPU | {"ONEDNN_MAX_CPU_ISA": "SSE41"}
OVERFLOWING = {
    "model": f"{ODD}:Overflowing",
    "misbehave": {"client-2": "bias-push"},
    "clients": 3,
    "partition": "ddss",
}


def ordinary_runs():
    models, partitions = (
        ("mlp", "cnn", f"{ODD}:normalised"),
        itertools.cycle(("sdss", "ddss", "nlss", "dirichlet", "sdds")),
    )
    for seed, (preset, model, clients) in enumerate(itertools.product(PRESETS, models, (3, 6))):
        yield {
            "preset": preset,
            "model": model,
            "clients": clients,
            "seed": seed,
            "partition": next(partitions),
        }


def awkward_runs():
    for name, preset in itertools.product(
        ("Squeezed", "Stretched", "Brittle"), ("default", "screened", "dpvs-ee")
    ):
        yield {"model": f"{ODD}:{name}", "preset": preset, "clients": 4}
    yield from (OVERFLOWING | {"preset": preset} for preset in ("default", "mr"))
    yield from (keys | {"scoring": LOSS} for keys in (OVERFLOWING, {"model": f"{ODD}:Brittle", "clients": 4}))
    # Here evidence sets the shares, and not the sample counts, so rounding moves them most.
    unequal = {
        "partition": "sdds",
        "sizes": [1, 4, 4, 4, 9],
        "train_samples": 1400,
        "validation_samples": 360,
    }
    yield from (unequal | {"rounds": 2} | keys for keys in ({"model": "cnn"}, {"learning_rate": "0.00001"}))
    yield {
        "clients": 12,
        "fraction": "0.6",
        "period": 2,
        "joins": {"client-03": 3},
        "misbehave": {"client-01": "nan", "client-02": "noisy-echo"},
    }


def check(runs, folder, machines, device="cpu"):
    commands = []
    for number, keys in enumerate(runs):
        with in_format_1() if keys.get("scoring") == LOSS else nullcontext():
            train(folder / str(number), SMALL | {"device": device} | keys)
        model = ["--model", keys["model"]] if ":" in keys.get("model", "") else []
        commands.append(["verify", str(folder / str(number)), "--device", "cpu", *model])
    script = "import json, sys; from cli.main import run; print([run(each) for each in json.load(sys.stdin)])"
    for machine in machines:
        result = python("-c", script, env=machine, input=json.dumps(commands))
        assert result.out.splitlines()[-1] == str([0] * len(commands)), result


def test_there_are_over_fifty_runs():
    assert len([*ordinary_runs(), *awkward_runs()]) > 50


def test_some_ordinary_runs(tmp_path):
    check(list(ordinary_runs())[::7], tmp_path, [OLD_CPU])


def test_near_ties_large_logits_and_overflow(tmp_path):
    check(awkward_runs(), tmp_path, [OTHER_CPU])


@pytest.mark.parametrize("seed", [2, 3, 14, 15, 37])
def test_outputs_that_magnify_rounding_are_recorded_within_tolerance_of_float64(seed, tmp_path, monkeypatch):
    gaps = []

    def measure(auditor, outcome, _spot):
        for grid, cells in outcome.measured.grids.items():
            if grid.quantities in (("move",), ("gain",)):
                precise = auditor._setup.evaluator.precisely(grid, np.ones(grid.shape[1:], bool))
                gaps.append(np.abs(precise - grid.measured(cells)).max() / TOLERANCE["gain"])
        return {}

    monkeypatch.setattr(Auditor, "measure", measure)
    train(tmp_path / "run", SMALL | OVERFLOWING | {"seed": seed})
    assert ledger("verify", tmp_path / "run", "--model", OVERFLOWING["model"]).status == 0
    assert max(gaps) < 1


def test_the_overflowing_model_does_overflow_in_some_coalitions_only(tmp_path):
    with in_format_1():
        chain = train(tmp_path / "run", SMALL | OVERFLOWING)
    with open_source(tmp_path / "run") as source:
        cells = np.frombuffer(source.blob(chain.recent[-1].measurements)[9 * 120 :], "<i4")
    assert 0.01 < np.mean(cells == 5 * UNIT) < 0.99


def test_the_overflowing_model_does_overflow_in_some_steps_only(tmp_path, monkeypatch):
    gains = []

    def measure(_auditor, outcome, _spot):
        gains.extend(
            cells.ravel() for grid, cells in outcome.measured.grids.items() if "gain" in grid.quantities
        )
        return {}

    monkeypatch.setattr(Auditor, "measure", measure)
    train(tmp_path / "run", SMALL | OVERFLOWING)
    ledger("verify", tmp_path / "run", "--model", OVERFLOWING["model"])
    assert 0.01 < np.isin(np.abs(np.concatenate(gains)), [0, MAX_GAIN * UNIT]).mean() < 0.99


@pytest.mark.full
def test_every_run_on_two_other_machines(tmp_path):
    resnet = {"model": "resnet18", "clients": 3, "rounds": 2, "validation_samples": 40}
    check([*ordinary_runs(), *awkward_runs(), resnet], tmp_path, [OTHER_CPU, AVX2])


@pytest.mark.gpu
def test_runs_trained_on_a_gpu(tmp_path, pytestconfig):
    runs = [{"model": f"{ODD}:{name}", "clients": 3} for name in ("Recurrent", "WithoutCudnn", "Brittle")]
    runs += [OVERFLOWING, {"preset": "screened", "model": f"{ODD}:normalised", "clients": 4}]
    runs = [keys | {"rounds": 2, "epochs": 1} for keys in runs]
    resnet = {"model": "resnet18", "clients": 6, "rounds": 2, "validation_samples": 40, "batch_size": 8}
    if pytestconfig.getoption("--full"):
        runs += [*list(ordinary_runs())[::3], *awkward_runs(), resnet]
    check(runs, tmp_path, [{}], "cuda")


def train_as_the_readme(run, *options):
    """Its command, with these options in place of its ten rounds."""
    readme = (ROOT / "README.md").read_text().replace("\\\n", "")
    (command,) = re.findall(r"^ledger (train --dataset fashion-mnist .*) --out run$", readme, re.MULTILINE)
    words = (command.replace("--rounds 10", "") if options else command).split()
    trained = ledger(*words, *options, "--data-dir", fashion_mnist(), "--out", run)
    assert trained.status == 0, trained


def paid_on_another_cpu(run):
    """The report, after a full audit there."""
    paid = ledger_process("payout", run, "--format", "json", "--device", "cpu", env=OTHER_CPU)
    assert paid.status == 0, paid
    assert sum(payee["total_minor"] for payee in paid.json["payees"]) == 1_000_000
    return paid.json


def assert_clean_labels_earn_more(report):
    amounts = [payee["total_minor"] for payee in report["payees"]]
    assert min(amounts[:4]) > max(amounts[8:])
    assert min(amounts) > sum(amounts) / 20


@pytest.mark.parametrize("size", [SHORT, pytest.param("", marks=pytest.mark.full)], ids=["short", "whole"])
def test_the_readmes_run(tmp_path, size):
    train_as_the_readme(run := tmp_path / "run", *size.split())
    assert_clean_labels_earn_more(elsewhere := paid_on_another_cpu(run))
    assert ledger("verify", run).status == 0
    assert ledger("payout", run, "--format", "json").json == elsewhere
    pruned = [block["pruned"] for block in ledger("show", run, "--json").json["history"] if "pruned" in block]
    assert pruned[:3] == [0, 0, 0]
    assert min(pruned[3:]) > 0


@pytest.mark.gpu
def test_a_little_of_the_readmes_run_on_a_gpu_is_paid_on_a_cpu(tmp_path):
    train_as_the_readme(tmp_path / "run", *TINY.split(), "--device", "cuda")
    assert len(paid_on_another_cpu(tmp_path / "run")["payees"]) == 10


@pytest.mark.full
def test_the_readmes_run_fits_a_card_of_4_gib_and_is_paid_on_a_cpu(tmp_path):
    with standin.cards(card := standin.Card(4)):
        train_as_the_readme(tmp_path / "run")
    assert (card.peak > 60_000 * 28 * 28 * 4, card.refusals) == (True, 0)
    assert_clean_labels_earn_more(paid_on_another_cpu(tmp_path / "run"))
