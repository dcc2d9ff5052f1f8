"""What a model's outputs say of new samples."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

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
        for name, given, own in zip(names, x.cpu(), outputs.cpu(), strict=True):
            yield self._of(name, given, own.view(self._spec.positions, -1).double())

    def _of(self, name: str, x: Tensor, outputs: Tensor) -> Prediction:
        spec = self._spec
        if spec.target:
            return Prediction(name, float(f"{spec.target.scale.undo(outputs.numpy())[0, 0]:.8g}"), None)
        if spec.kind == "custom":
            values = {f"output {at}": round(value, 4) for at, value in enumerate(outputs[0].tolist())}
            return Prediction(name, float(f"{outputs[0, 0]:.8g}"), None, values)
        if spec.kind == "next-word":
            return self._next_word(name, outputs[0].softmax(-1))
        if spec.kind == "language-model":
            length = int((x > 0 if isinstance(spec.inputs, Words) else x >= 0).sum())
            return self._next_word(name, outputs[length - 1].softmax(-1))
        chances = outputs.sigmoid() if spec.kind == "multi-label" else outputs.softmax(-1)
        if spec.kind == "multi-label":
            found, confidence = (chances[0] > 0.5).nonzero(), chances.maximum(1 - chances).prod()
        else:
            found, confidence = chances.argmax(-1).unique(), chances.amax(-1).mean()
        prediction = "; ".join(spec.classes[at] for at in found.flatten().tolist())
        means = zip(spec.classes, chances.mean(0).tolist(), strict=True)
        probabilities = {label: round(chance, 4) for label, chance in means}
        mask = None
        if spec.kind == "segmentation":
            mask = drawn(spec, chances.argmax(-1).view(spec.label_shape).numpy())
        return Prediction(name, prediction, round(float(confidence), 4), probabilities, mask)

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
