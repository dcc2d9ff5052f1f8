import numpy as np
import pytest
import torch
from torch import nn

from fl_core.models import build_model
from fl_core.rules import TrainingRules
from fl_core.tasks import Classification
from fl_core.training import Trainer
from ledger.run.simulation import train
from tests.running import ledger
from tests.scoring.made_up import CPU, samples_for, weights_of

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda")
DATA = samples_for((1, 8, 8), 300)


def trainer(module, device=CUDA, **rules):
    return Trainer(module, Classification(3), TrainingRules(**rules), device)


@pytest.mark.parametrize("name", ["mlp", "cnn", "resnet18"])
def test_a_client_trains_without_waiting_for_the_device(name):
    one = trainer(module := build_model(name, (1, 8, 8), 3))
    one.train(weights_of(module), placed := one.place(DATA), 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        one.descend(placed, 10)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert one.train(weights_of(module), placed, 0).data != weights_of(module).data


@pytest.mark.parametrize("name", ["mlp", "cnn", "resnet18", "dropout"])
def test_training_is_repeatable(name):
    dropout = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(64, 3))
    module = dropout if name == "dropout" else build_model(name, (1, 8, 8), 3)
    one, base = trainer(module), weights_of(module)
    first, other, again = (one.train(base, one.place(DATA), seed) for seed in (1, 2, 1))
    assert first.data == again.data != other.data


@pytest.mark.parametrize("room", [0, 2**30])
def test_one_whole_batch_gives_the_cpus_step_wherever_the_data_lies(room, monkeypatch):
    monkeypatch.setattr("fl_core.training._room", lambda _: room)
    base = weights_of(module := build_model("mlp", (1, 8, 8), 3))
    steps = [
        (one := trainer(module, device, batch_size=300)).train(base, one.place(DATA), 0)
        for device in (CPU, CUDA)
    ]
    np.testing.assert_allclose(*(step.floats for step in steps), atol=1e-5)


@pytest.mark.parametrize("level", ["spot", "full"])
def test_a_gpu_audits_a_cpus_run(level, tmp_path):
    train(tmp_path / "run", {"model": "cnn", "clients": 7, "rounds": 5, "epochs": 3, "device": "cpu"})
    assert ledger("verify", tmp_path / "run", "--device", "cuda", "--level", level).status == 0
