"""Models that take each path through the evaluator: its input's shape, and whether it can be rewritten."""

import torch
from torch import nn
from torch.nn import functional

from fl_core.models import build_model


class Functional(nn.Module):
    """It writes to its input, flattens with `view`, and reads a parameter directly."""

    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(2, 4, 3, padding="same"), nn.BatchNorm2d(4)
        self.head, self.gain = nn.Linear(36, 3), nn.Parameter(torch.ones(3))

    def forward(self, x):
        x = functional.max_pool2d(functional.relu(self.norm(self.convolution(x.mul_(2)))), 2)
        return self.head(x.view(x.size(0), -1)) * self.gain


class Bypass(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(6, 6), nn.Linear(6, 3)

    def forward(self, x):
        return self.last(self.first(x).relu() + x)


class Branching(Bypass):
    def forward(self, x):
        return super().forward(x) if x.isfinite().all() else x[:, :3]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(4, 5, batch_first=True), nn.Linear(5, 3)

    def forward(self, x):
        return self.head(self.gru(x)[0][:, -1])


def tied():
    first, second = nn.Linear(6, 6), nn.Linear(6, 6)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second, nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 3))


MODELS = {
    "mlp": (lambda: build_model("mlp", (1, 4, 4), 3), (1, 4, 4), True),
    "linear": (lambda: nn.Linear(6, 3), (6,), True),
    "one layer": (lambda: nn.Sequential(nn.Linear(6, 3)), (6,), True),
    "cnn": (lambda: build_model("cnn", (1, 9, 9), 3), (1, 9, 9), True),
    "resnet18": (lambda: build_model("resnet18", (3, 32, 32), 3), (3, 32, 32), True),
    "functional": (Functional, (2, 6, 6), True),
    "bypass": (Bypass, (6,), True),
    "tied": (tied, (6,), True),
    "recurrent": (Recurrent, (7, 4), True),
    "branching": (Branching, (6,), False),
}
