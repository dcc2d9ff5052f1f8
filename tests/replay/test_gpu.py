import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from fl_core.devices import repeatable
from fl_core.models import build_model
from fl_core.networks import LstmClassifier
from fl_core.rules import TrainingRules
from fl_core.samples import Samples
from fl_core.tasks import Classification
from fl_core.training import Trainer
from ledger.simulation.simulation import train
from tests.running import ledger
from tests.scoring.made_up import CPU, samples_for, weights_of

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:the fast evaluator disagrees")]
CUDA = torch.device("cuda")
DATA = samples_for((1, 8, 8), 96)


def trainer(module, device=CUDA, **rules):
    return Trainer(module, Classification(3), TrainingRules(**rules), device)


@pytest.mark.parametrize("name", ["mlp", "cnn", "resnet18"])
def test_a_client_trains_without_waiting_for_the_device(name):
    one = trainer(module := build_model(name, (1, 8, 8), 3))
    for _ in range(2):  # recording a graph waits, once
        one.train(weights_of(module), placed := one.place(DATA), 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        one.descend(placed, 3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert one.train(weights_of(module), placed, 0).data != weights_of(module).data


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("mlp", {}),
        ("mlp", {"optimiser": "adamw", "learning_rate": "0.001", "schedule": "cosine"}),
        ("cnn", {"momentum": "0.9", "proximal": "0.1", "clip": "0.5", "augment": ("crop", "flip")}),
        pytest.param("cnn", {"mixed_precision": True}, marks=pytest.mark.full),
        pytest.param("resnet18", {}, marks=pytest.mark.full),
    ],
)
def test_a_graph_gives_the_bytes_of_the_usual_steps(name, rules, monkeypatch):
    base, replays = weights_of(module := build_model(name, (1, 8, 8), 3)), []

    def updates():
        one = trainer(module, batch_size=10, **rules)  # in batches of 10 and of 9
        return [one.train(base, one.place(DATA), seed, seed / 2).data for seed in range(2)]

    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    graphed = updates()
    monkeypatch.setattr("fl_core.training.is_steady", lambda *_: False)
    assert (updates() == graphed, len(replays)) == (True, 14)


def test_a_models_own_code_runs_in_every_step():
    module, calls = build_model("mlp", (1, 8, 8), 3), []
    module[1].register_forward_hook(lambda *_: calls.append(1))
    (one := trainer(module, batch_size=8)).train(weights_of(module), one.place(DATA), 0)
    assert len(calls) == 12


def pooled(pool):
    return nn.Sequential(nn.Conv2d(1, 2, 1), pool, nn.Flatten(), nn.Linear(18, 3))


#: What each draws at random on the card, or adds up there in any order.
UNRULY = {
    "dropout": lambda: nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(64, 3)),
    "average pool": lambda: pooled(nn.AdaptiveAvgPool2d(3)),
    "max pool": lambda: pooled(nn.AdaptiveMaxPool2d(3)),
    "attention": lambda: nn.Sequential(
        nn.Flatten(1, 2),
        nn.TransformerEncoderLayer(8, 2, 8, 0, batch_first=True),
        nn.Flatten(),
        nn.Linear(64, 3),
    ),
    "embedding": lambda: LstmClassifier(9, 3, width=4),
}


@pytest.mark.parametrize("name", ["mlp", "cnn", "resnet18", *UNRULY])
def test_training_is_repeatable(name):
    module, data = UNRULY[name]() if name in UNRULY else build_model(name, (1, 8, 8), 3), DATA
    if name == "embedding":
        module.register_forward_pre_hook(lambda _, inputs: inputs[0].long())
        data = Samples(np.abs(DATA.x[:, 0, 0]).round(), DATA.y)
    one, base = trainer(module), weights_of(module)
    first, other, again = (one.train(base, one.place(data), seed) for seed in (1, 2, 1))
    assert first.data == again.data != other.data
    assert not torch.are_deterministic_algorithms_enabled()


def test_training_does_not_depend_on_where_the_data_lies(monkeypatch):
    one = trainer(module := UNRULY["dropout"]())
    on_the_card = one.place(DATA)
    monkeypatch.setattr("fl_core.training._room", lambda _: 0)
    on_the_host, base = one.place(DATA), weights_of(module)
    assert (on_the_card[0].is_cuda, on_the_host[0].is_cuda) == (True, False)
    assert one.train(base, on_the_card, 0).data == one.train(base, on_the_host, 0).data


@pytest.mark.parametrize("kind", ["avg", "max"])
@pytest.mark.parametrize("size", [(1,), (4,), (9,), (1, 1), (3, None), (7, 7), (2, 3, 4)], ids=str)
def test_repeatable_pooling_gives_pytorchs_values_and_gradients(kind, size):
    pool = getattr(functional, f"adaptive_{kind}_pool{len(size)}d")
    x = torch.randn(2, 3, *(4, 5, 6)[-len(size) :]).relu()  # with ties

    def results(x):
        pooled = pool(x.requires_grad_(), size)
        return [each.cpu() for each in (pooled, *torch.autograd.grad(pooled.exp().sum(), x))]

    with repeatable(0, CUDA):
        found = results(x.to(CUDA))
    torch.testing.assert_close(found, results(x))


@pytest.mark.parametrize("room", [0, 2**30])
def test_one_whole_batch_gives_the_cpus_step_wherever_the_data_lies(room, monkeypatch):
    monkeypatch.setattr("fl_core.training._room", lambda _: room)
    base = weights_of(module := build_model("mlp", (1, 8, 8), 3))
    steps = [
        (one := trainer(module, device, batch_size=len(DATA))).train(base, one.place(DATA), 0)
        for device in (CPU, CUDA)
    ]
    np.testing.assert_allclose(*(step.floats for step in steps), atol=1e-5)


@pytest.fixture(scope="module")
def cpus_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("cpu") / "run"
    train(run, {"model": "cnn", "clients": 7, "rounds": 4, "validation_samples": 120, "device": "cpu"})
    return run


@pytest.mark.parametrize("level", ["spot", "full"])
def test_a_gpu_audits_a_cpus_run(level, cpus_run):
    assert ledger("verify", cpus_run, "--device", "cuda", "--level", level).status == 0
