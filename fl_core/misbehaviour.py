"""What a simulated client can send in place of an honest update."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fl_core.tensorfile import Bytes
from fl_core.weights import Weights

#: These change a client's data or enrolment, and its training stays honest.
Enrolment = Literal["random-labels", "split", "inflate", "copy"]
Tampering = Literal[
    "base",
    "noise",
    "echo",
    "noisy-echo",
    "sign-echo",
    "row-echo",
    "stretch",
    "scale",
    "bias-push",
    "quit",
    "sabotage",
    "nan",
    "wrong-shape",
    "absent",
]
Misbehaviour = Literal[Enrolment, Tampering]

#: How much `scale` stretches an update, and `inflate` a sample count.
FACTOR = 3


@dataclass(frozen=True)
class Turn:
    """All that a client knows when it is asked for an update."""

    base: Weights
    #: The model of the round before; in round 1, the base.
    earlier: Weights
    train: Callable[[], Weights]
    rng: np.random.Generator


def tamper(kind: Tampering, turn: Turn) -> Bytes | None:
    base, layout = turn.base, turn.base.layout
    if kind == "absent":
        return None
    if kind == "wrong-shape":
        return base.data[:-4]
    if kind == "quit":
        return turn.train().data if turn.earlier.data == base.data else base.data
    if kind == "sabotage" and turn.earlier.data == base.data:
        return turn.train().data
    trained = turn.train() if kind in ("scale", "sabotage") else base
    floats = trained.floats.copy()
    floats[layout.parameters] = base.floats[layout.parameters] + _change(kind, turn, trained)
    return Weights.of(layout, trained.integers, floats).data


def _change(kind: Tampering, turn: Turn, trained: Weights) -> NDArray[np.float32]:
    layout = turn.base.layout
    base = turn.base.floats[layout.parameters]
    step = base - turn.earlier.floats[layout.parameters]
    length = float(np.linalg.norm(step)) or 1.0
    if kind in ("scale", "sabotage"):
        return (FACTOR if kind == "scale" else -1) * (trained.floats[layout.parameters] - base)
    if kind == "sign-echo":
        step = np.sign(step) * np.float32(length / len(base) ** 0.5)
    elif kind == "row-echo":
        for spec in layout.tensors:
            if spec.kind == "parameter":
                rows = step[layout.spans[spec.name]].reshape(*spec.shape[:1] or (1,), -1)
                rows *= 2 * (turn.rng.random((len(rows), 1)) < 0.5)
    elif kind == "stretch":
        step = base * np.float32(length / np.linalg.norm(base))
    change = np.zeros_like(base) if kind in ("base", "noise", "bias-push", "nan") else step
    if kind in ("noise", "noisy-echo"):
        change += turn.rng.standard_normal(len(base), np.float32) * (length / len(base) ** 0.5)
    elif kind == "bias-push":
        change[layout.layers[-1].start] = length
    elif kind == "nan":
        change[0] = np.nan
    return change
