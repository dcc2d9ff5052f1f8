"""The format-2 ledgers hold this file's digest, so it must never change."""

import torch
from torch import nn


def linear():
    return nn.Linear(4, 3)


def deep():
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))


def normed():
    """It has buffers of each kind."""
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 3))


def many_classes():
    return nn.Linear(4, 16)


def line():
    return nn.Linear(4, 1)


def one_logit():
    return nn.Sequential(nn.Linear(4, 1), nn.Flatten(0))


def pixels():
    return nn.Conv2d(1, 3, 3, padding=1)


def one_logit_a_pixel():
    return nn.Conv2d(1, 1, 3, padding=1)


def bigram():
    return nn.Embedding(9, 9)


class two_inputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.sites, self.head = nn.Embedding(3, 2), nn.Linear(6, 2)

    def forward(self, values, site):
        hidden = torch.cat([values, self.sites(site)], 1)
        return {"hidden": hidden, "logits": self.head(hidden)}


class focal(nn.Linear):
    def __init__(self):
        super().__init__(4, 3)

    def forward(self, x):
        return super().forward(x), x

    def sample_loss(self, outputs, targets):
        loss = nn.functional.cross_entropy(outputs, targets, reduction="none")
        return loss * (1 - (-loss).exp())


class two_amounts(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)

    def sample_loss(self, outputs, targets):
        return nn.functional.huber_loss(outputs, targets, reduction="none").sum(1)
