"""Honest runs verify under other CPU kernels and thread counts, with the same payouts to the cent."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from contrib.meter import UNIT
from ledger.chain.rules import PRESETS
from ledger.run.simulation import train
from ledger.sources.locate import open_source
from tests.running import OTHER_CPU, fashion_mnist, ledger, ledger_process, python

ODD = Path(__file__).with_name("odd_models.py")
SMALL = {"rounds": 5, "train_samples": 400, "validation_samples": 120, "epochs": 2, "budget": "10000.00"}
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OMP_NUM_THREADS": "3",
    "GOMP_SPINCOUNT": "0",
}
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
    check(list(ordinary_runs())[::5], tmp_path, [OTHER_CPU])


def test_near_ties_large_logits_and_overflow(tmp_path):
    check(awkward_runs(), tmp_path, [OTHER_CPU])


def test_the_overflowing_model_does_overflow_in_some_coalitions_only(tmp_path):
    chain = train(tmp_path / "run", SMALL | OVERFLOWING)
    with open_source(tmp_path / "run") as source:
        cells = np.frombuffer(source.blob(chain.recent[-1].measurements)[9 * 120 :], "<i4")
    assert 0.01 < np.mean(cells == 5 * UNIT) < 0.99


@pytest.mark.full
def test_every_run_on_two_other_machines(tmp_path):
    resnet = {"model": "resnet18", "clients": 3, "rounds": 2, "validation_samples": 40}
    check([*ordinary_runs(), *awkward_runs(), resnet], tmp_path, [OTHER_CPU, AVX2])


@pytest.mark.gpu
def test_runs_trained_on_a_gpu(tmp_path):
    resnet = {"model": "resnet18", "clients": 6, "rounds": 2, "validation_samples": 40, "batch_size": 8}
    check([*list(ordinary_runs())[::3], *awkward_runs(), resnet], tmp_path, [{}], "cuda")


@pytest.mark.parametrize("samples", [4000, pytest.param(60_000, marks=pytest.mark.full)])
def test_the_readmes_run(tmp_path, samples):
    options = (
        "--dataset fashion-mnist --model cnn --clients 10 --partition nlss --budget 10000.00 --currency USD"
    )
    size = (
        ["--rounds", 10]
        if samples > 4000
        else ["--rounds", 5, "--validation-samples", 300, "--batch-size", 8]
    )
    run = tmp_path / "run"
    assert (
        ledger(
            "train",
            *options.split(),
            "--data-dir",
            fashion_mnist(),
            "--train-samples",
            samples,
            *size,
            "--out",
            run,
        ).status
        == 0
    )
    elsewhere = ledger_process("payout", run, "--format", "json", "--device", "cpu", env=OTHER_CPU)
    assert ledger("verify", run).status == elsewhere.status == 0
    assert ledger("payout", run, "--format", "json").json == elsewhere.json
    amounts = [payee["amount_minor"] for payee in elsewhere.json["payees"]]
    assert sum(amounts) == 1_000_000
    assert min(amounts[:4]) > max(amounts[8:])
    pruned = [block["pruned"] for block in ledger("show", run, "--json").json["history"] if "pruned" in block]
    assert pruned[:3] == [0, 0, 0]
    assert min(pruned[3:]) > 0
