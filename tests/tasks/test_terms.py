"""Each term of training, held against PyTorch's, torchvision's or Flower's own on the same inputs."""

import copy
from decimal import Decimal
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torchvision.transforms.v2 import functional as pictures

from fl_core.augmentation import augmented
from fl_core.devices import repeatable
from fl_core.modules import capture, layout_of, state_dict
from fl_core.rules import AggregationRules, TrainingRules
from fl_core.samples import Samples
from fl_core.server_optimisers import server_step
from fl_core.tasks import Classification
from fl_core.training import Trainer
from fl_core.weights import Weights
from ledger.storage.locate import open_source
from ledger.storage.source import walk
from tests.audit import stranger
from tests.running import ledger

CPU = torch.device("cpu")
RNG = np.random.default_rng(0)
DATA = Samples(RNG.normal(size=(24, 4)).astype("f4"), np.arange(24) % 3)


def network():
    with repeatable(0, CPU):
        module = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
    return module, capture(module.state_dict(), layout_of(module))


@pytest.mark.parametrize(
    "terms",
    [
        {"momentum": "0.9"},
        {"weight_decay": "0.1", "schedule": "cosine"},
        {"optimiser": "adamw", "weight_decay": "0.1", "schedule": "linear"},
        {"clip": "0.05"},
        {"proximal": "2", "clip": "0.2", "momentum": "0.5"},
        {"weights": (1.0, 5.0, 0.5)},
    ],
    ids=str,
)
def test_local_training_is_pytorchs(terms):
    terms, (module, base) = dict(terms), network()
    weights, rules = terms.pop("weights", ()), TrainingRules(epochs=3, batch_size=8, **terms)
    trainer = Trainer(module, Classification(3, weights), rules, CPU)
    ours = trainer.train(base, trainer.place(DATA), 7, progress=3 / 10)

    start, x, y = copy.deepcopy(module), torch.tensor(DATA.x), torch.tensor(DATA.y)
    kind, more = (
        (torch.optim.AdamW, {})
        if "optimiser" in terms
        else (torch.optim.SGD, {"momentum": float(rules.momentum)})
    )
    optimiser, schedules = (
        kind(module.parameters(), 0.05, weight_decay=float(rules.weight_decay), **more),
        torch.optim.lr_scheduler,
    )
    if "schedule" in terms:
        cosine = rules.schedule == "cosine"
        schedule = (
            schedules.CosineAnnealingLR(optimiser, 10) if cosine else schedules.LinearLR(optimiser, 1, 0, 10)
        )
        for _ in range(3):
            optimiser.step()
            schedule.step()
    with repeatable(7, CPU):
        for batch in (batch for _ in range(3) for batch in torch.randperm(24).split(8)):
            optimiser.zero_grad()
            loss = functional.cross_entropy(
                module(x[batch]), y[batch], torch.tensor(weights) if weights else None
            )
            pairs = zip(module.parameters(), start.parameters(), strict=True)
            (
                loss + float(rules.proximal) / 2 * sum((new - old).square().sum() for new, old in pairs)
            ).backward()
            if rules.clip:
                nn.utils.clip_grad_norm_(module.parameters(), float(rules.clip))
            optimiser.step()
    torch.testing.assert_close(state_dict(ours, CPU), dict(module.state_dict()))


@pytest.mark.parametrize("server", ["fedavgm", "fedadam"])
def test_the_servers_optimisers_are_flowers(server):
    from flwr.app import ArrayRecord
    from flwr.serverapp import strategy

    (_, model), moments = network(), None
    rules = AggregationRules(server=server, server_rate=Decimal("0.3"), server_momentum=Decimal("0.8"))
    if server == "fedavgm":
        peer = strategy.FedAvgM(server_learning_rate=0.3, server_momentum=0.8)
    else:
        peer = strategy.FedAdam(eta=0.3, beta_1=0.8)
    for number in range(1, 6):
        averaged = Weights.of(
            model.layout, model.integers, model.floats + RNG.normal(0, 0.1, len(model.floats))
        )
        peer.current_arrays = ArrayRecord([model.floats]) if server == "fedavgm" else {"0": model.floats}
        with mock.patch.object(
            strategy.FedAvg, "aggregate_train", return_value=(ArrayRecord([averaged.floats]), None)
        ):
            theirs = peer.aggregate_train(number, [])[0].to_numpy_ndarrays()[0]
        model, moments = server_step(model, averaged, moments, rules, number)
        assert model.floats == pytest.approx(theirs, abs=1e-5)


def test_augmentation_is_torchvisions_and_moves_the_mask_with_its_image():
    x = torch.arange(1.0, 1 + 2 * 64).view(1, 2, 8, 8)
    crops = [pictures.crop(pictures.pad(x[0], [1]), top, left, 8, 8) for top in range(3) for left in range(3)]
    allowed = torch.stack([*crops, *map(pictures.hflip, crops)])
    with repeatable(0, CPU):
        images, masks = augmented(
            x.expand(300, -1, -1, -1), x[:, 0].long().expand(300, -1, -1), ("flip", "crop")
        )
    assert torch.equal(images.unique(dim=0), allowed.unique(dim=0))
    assert torch.equal(masks, images[:, 0].long().where(images[:, 0] > 0, -100))


def test_patience_seals_without_a_vote_and_releases_the_whole_budget(tmp_path):
    flags = (
        "--dataset",
        "breast-cancer",
        "--clients",
        3,
        "--rounds",
        50,
        "--lr",
        0.3,
        "--epochs",
        3,
        "--patience",
        2,
    )
    assert ledger("train", "--out", tmp_path / "run", *flags).status == 0
    with open_source(tmp_path / "run") as source:
        *blocks, seal = (block for _, block, _ in walk(source))
    losses = [block.metrics.loss for block in blocks if block.type == "round"]
    assert (seal.approvals, seal.unallocated) == ((), 0)
    assert 3 < len(losses) < 50
    assert min(losses[-2:]) > 0.999 * losses[-3]
    assert ledger("verify", tmp_path / "run").status == 0
    assert sum(stranger.Verifier(tmp_path / "run").paid.values()) == 10000


@pytest.mark.gpu
def test_every_term_runs_on_a_gpu_and_verifies_on_the_cpu(tmp_path):
    flags = [
        "--model",
        "cnn",
        "--clients",
        2,
        "--rounds",
        2,
        "--train-samples",
        128,
        "--validation-samples",
        60,
    ]
    flags += [
        "--optimiser",
        "adamw",
        "--clip",
        1,
        "--proximal",
        0.1,
        "--augment",
        "crop",
        "--mixed-precision",
    ]
    flags += [
        "--class-weights",
        "balanced",
        "--server",
        "fedavgm",
        "--schedule",
        "cosine",
        "--device",
        "cuda",
    ]
    with mock.patch.object(torch, "autocast", wraps=torch.autocast) as autocast:
        result = ledger("train", "--out", tmp_path / "run", *flags)
    assert result.status == 0, result.err
    autocast.assert_called_with("cuda", torch.bfloat16, cache_enabled=False)
    assert ledger("verify", tmp_path / "run", "--device", "cpu").status == 0
