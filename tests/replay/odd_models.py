"""Models on which two machines are likely to disagree."""

import torch
from torch import nn


def _mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 24), nn.ReLU(), nn.Linear(24, 10))


class Squeezed(nn.Module):
    """Its outputs differ by about float32's rounding, so nearly every sample is a near-tie."""

    def __init__(self):
        super().__init__()
        self.inner = _mlp()

    def forward(self, x):
        outputs = self.inner(x)
        return outputs if self.training else 1e-6 * outputs + outputs.sum(1, keepdim=True)


class Stretched(Squeezed):
    def forward(self, x):
        return self.inner(x) * (1 if self.training else 3000)


class Brittle(Squeezed):
    """Small outputs that are the difference of large ones."""

    def forward(self, x):
        outputs = self.inner(x)
        return outputs if self.training else (outputs + 1e4) - 1e4


class Overflowing(Squeezed):
    """Once an update moves the last layer far enough, outputs overflow in float32, and later in float64."""

    def forward(self, x):
        outputs = self.inner(x)
        return (
            outputs
            if self.training
            else outputs + torch.exp(400 * (outputs.abs().amax(1, keepdim=True) - 0.6))
        )


def normalised():
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(96, 10)),
    )
