"""Shapley and FedCM shares with no ledger. The last of five clients has random labels."""

import numpy as np
import torch

from contrib.scorer import Scorer
from fl_core.datasets import load_dataset
from fl_core.models import make_module
from fl_core.partitions import partition, randomise_labels
from fl_core.rules import TrainingRules
from fl_core.tasks import task_of
from fl_core.training import Trainer

torch.manual_seed(0)
data = load_dataset("digits")
clients = dict(zip("abcde", partition(data.train, "sdss", 5), strict=True))
randomise_labels(clients["e"], 1, len(data.classes), np.random.default_rng(0))

module, task = make_module("mlp", data.spec), task_of(data.spec)
trainer = Trainer(module, task, TrainingRules(), torch.device("cpu"))
scorer = Scorer(module, task, data.validation, rounds=8)
for seed in range(8):
    updates = {name: trainer.train(scorer.model, trainer.place(own), seed) for name, own in clients.items()}
    scorer.play(updates, {name: len(own) for name, own in clients.items()})

for name, share in scorer.shares().items():
    print(f"{name}: Shapley {share:.1%}, FedCM {scorer.fedcm_shares()[name]:.1%}")
