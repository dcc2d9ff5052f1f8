"""What a model's outputs say of new samples."""

from collections.abc import Iterator, Mapping
from itertools import compress
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from fl_core.inputs import Tokens, Words
from fl_core.preprocessing import DataSpec
from fl_core.readers.masks import drawn
from fl_core.readers.tokens import tokenizer_of


class Prediction(NamedTuple):
    #: A table's row, an image's file, an array's index or a text's line.
    sample: str
    prediction: str | float
    #: The probability that the model gives to its prediction.
    confidence: float | None
    #: Each class's or label's probability, or each output of a model with its own task.
    probabilities: Mapping[str, float] = {}
    #: Of a segmentation, at the model's size.
    mask: Image.Image | None = None


class Predictor:
    def __init__(self, spec: DataSpec) -> None:
        self._spec = spec
        self._tokenizer = tokenizer_of(spec.inputs) if isinstance(spec.inputs, Tokens) else None

    def predictions(self, names: list[str], x: Tensor, outputs: Tensor) -> Iterator[Prediction]:
        """From one batch's inputs and its [sample, output]."""
        spec = self._spec
        outputs = outputs.cpu().double().view(len(names), spec.positions, -1)
        if spec.target:
            values = spec.target.scale.undo(outputs.numpy())[:, 0, 0].tolist()
            return (Prediction(name, float(f"{y:.8g}"), None) for name, y in zip(names, values, strict=True))
        if spec.kind == "custom":
            return map(_own_outputs, names, outputs[:, 0].tolist())
        if spec.kind == "next-word":
            return map(self._next_word, names, outputs[:, 0].softmax(-1))
        if spec.kind == "language-model":
            lengths = (x > 0 if isinstance(spec.inputs, Words) else x >= 0).sum(1).cpu()
            return map(self._next_word, names, outputs[range(len(names)), lengths - 1].softmax(-1))
        return self._classes(names, outputs)

    def _classes(self, names: list[str], outputs: Tensor) -> Iterator[Prediction]:
        """`outputs` is [sample, position, class]."""
        spec, best = self._spec, outputs.argmax(-1)
        if spec.kind == "multi-label":
            chances = outputs.sigmoid()
            found, confidence = chances[:, 0] > 0.5, chances.maximum(1 - chances)[:, 0].prod(-1)
        else:
            chances = outputs.softmax(-1)
            found = torch.zeros_like(chances[:, 0]).scatter_(1, best, 1)
            confidence = chances.amax(-1).mean(-1)
        rows = zip(names, found.tolist(), _rounded(confidence), _rounded(chances.mean(1)), strict=True)
        for at, (name, present, sure, means) in enumerate(rows):
            mask = (
                drawn(spec, best[at].view(spec.label_shape).numpy()) if spec.kind == "segmentation" else None
            )
            prediction = "; ".join(compress(spec.classes, present))
            yield Prediction(name, prediction, sure, dict(zip(spec.classes, means, strict=True)), mask)

    def _next_word(self, name: str, chances: Tensor) -> Prediction:
        """Of the ledger's own words, the likeliest that has a name."""
        inputs = self._spec.inputs
        first = 1 + inputs.spare if isinstance(inputs, Words) else 0
        best = int(chances[first:].argmax())
        if isinstance(inputs, Words):
            word = inputs.vocabulary[best]
        else:
            word = self._tokenizer.decode([best], skip_special_tokens=False) if self._tokenizer else str(best)
        return Prediction(name, word, round(float(chances[first + best]), 4))


def _own_outputs(name: str, outputs: list[float]) -> Prediction:
    values = {f"output {at}": round(value, 4) for at, value in enumerate(outputs)}
    return Prediction(name, float(f"{outputs[0]:.8g}"), None, values)


def _rounded(chances: Tensor) -> list[Any]:
    return chances.round(decimals=4).tolist()
