"""How files become samples. Genesis fixes this, so every member reads its own file in the same way."""

import json
import math
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fl_core.inputs import MAX_SIDE, MAX_TOKENS, Arrays, Heading, Inputs, Term, Tokens, Words
from fl_core.scales import Scale
from fl_core.schema import Listed, Real, Record, optional
from fl_core.weights import Shape

MAX_SAMPLE_VALUES = 2**20
#: The most labels of a multi-label task, and the most outputs of one sample.
MAX_LABELS, MAX_SAMPLE_OUTPUTS = 1000, 2**26

TaskKind = Literal[
    "classification", "regression", "next-word", "multi-label", "segmentation", "language-model", "custom"
]


class Pixels(Record):
    """How a pretrained model wants its images."""

    #: Of red, green and blue, from 0 to 255.
    scales: tuple[Scale, Scale, Scale]
    #: The side that they must have, if the model takes no other.
    side: int | None = Field(ge=1, le=MAX_SIDE)

    @classmethod
    def of(cls, means: Sequence[float], spreads: Sequence[float], side: int | None) -> Self:
        """From those of pixels from 0 to 1, as the libraries give them."""
        pairs = zip(means, spreads, strict=True)
        scales = [{"mean": f"{255 * mean:.6g}", "spread": f"{255 * spread:.6g}"} for mean, spread in pairs]
        return cls.model_validate({"scales": scales, "side": side})

    @property
    def moments(self) -> tuple[list[float], list[float]]:
        """The reverse of `of`."""
        means = [float(each.mean) / 255 for each in self.scales]
        return means, [float(each.spread) / 255 for each in self.scales]


class Pretrained(Record):
    """Enough to build a hub's model again, with no hub."""

    library: Literal["hf", "timm"]
    #: Its name on the hub, or its folder's.
    origin: Heading
    architecture: str = Field(pattern=r"^[a-z0-9_-]{1,56}$")
    #: JSON, as the library writes it, less the names of the classes.
    configuration: str = Field(max_length=2**14)
    pixels: Pixels | None
    #: LoRA's rank. Zero: none.
    lora: int = Field(ge=0, le=256)

    @property
    def name(self) -> str:
        return f"{self.library}:{self.architecture}"

    @property
    def padding(self) -> int:
        """The token that follows a short text. A causal classifier finds the text's end by it."""
        return json.loads(self.configuration).get("pad_token_id") or 0


class Target(Record):
    """What a regression predicts."""

    scale: Scale
    #: A prediction is judged right if it is off by less than this many spreads.
    within: Real


class DataSpec(Record):
    kind: TaskKind
    #: The classes or the labels; a single name for the other tasks.
    classes: Annotated[Listed[Term], Field(min_length=1)]
    #: The column that holds a table's labels.
    label: Heading | None = None
    target: Target | None = None
    inputs: Inputs = Arrays(shape=(1,))
    #: The columns of a task that has several labels, and the shape of one sample's labels.
    labels: Listed[Heading] = optional(())
    label_shape: Shape = optional(())
    #: The outputs at one position, where neither the classes nor the words give their number.
    width: int = optional(0, ge=0, le=MAX_TOKENS)
    #: What each class counts for, in training and in scoring.
    class_weights: Listed[Real] = optional(())
    #: Whether the loss is the model's own `sample_loss`.
    own_loss: bool = optional(False)
    pretrained: Pretrained | None = optional(None)

    @model_validator(mode="after")
    def _the_parts_agree(self) -> Self:
        kind, inputs, shape = self.kind, self.inputs, self.label_shape
        running = isinstance(inputs, Words | Tokens) and inputs.column is None
        has_classes = kind in ("classification", "multi-label", "segmentation")
        labels_fit = {
            "multi-label": shape == (len(self.classes),) and len(self.classes) <= MAX_LABELS,
            "segmentation": len(shape) == 2,
            "language-model": len(shape) == 1 and shape == inputs.shape,
            "custom": len(shape) == 1,
        }
        weights_fit = not self.class_weights or (
            has_classes
            and len(self.class_weights) == len(self.classes)
            and all(0.001 <= float(weight) <= 1000 for weight in self.class_weights)
        )
        problems = {
            "a task with classes needs two or more, and the other tasks have one group": (
                has_classes != (len(self.classes) > 1)
            ),
            "the classes must be distinct": len(set(self.classes)) < len(self.classes),
            "regression, and nothing else, has a target": (kind == "regression") != bool(self.target),
            "running text is for next-word prediction, which reads words, and for language models": (
                kind != "language-model" and (kind == "next-word") != (running and isinstance(inputs, Words))
            ),
            "a sample must have an axis": not inputs.shape,
            f"a sample must have from 1 to {MAX_SAMPLE_VALUES} values": not all(
                0 < math.prod(part) <= MAX_SAMPLE_VALUES for part in (inputs.shape, shape)
            ),
            f"the labels' shape does not suit the task, or there are over {MAX_LABELS}": (
                not labels_fit.get(kind, not shape)
            ),
            f"a sample must have at most {MAX_SAMPLE_OUTPUTS} outputs; use a smaller length or image size": (
                self.positions * self.outputs > MAX_SAMPLE_OUTPUTS
            ),
            f"class_weights needs 0.001 to 1000 for each of the {len(self.classes)} classes": not weights_fit,
        }
        for problem, found in problems.items():
            if found:
                raise ValueError(problem)
        return self

    @property
    def tokens(self) -> int:
        """How many different tokens the inputs can hold; zero unless they are text."""
        return self.inputs.tokens if isinstance(self.inputs, Words | Tokens) else 0

    @property
    def positions(self) -> int:
        """The pixels or the tokens of one sample that each have a label."""
        return math.prod(self.label_shape) if self.kind in ("segmentation", "language-model") else 1

    @property
    def outputs(self) -> int:
        """At each position."""
        return self.width or (
            self.tokens if self.kind in ("next-word", "language-model") else len(self.classes)
        )

    @property
    def label_columns(self) -> tuple[str, ...]:
        return self.labels or ((self.label,) if self.label else ())

    @property
    def integer_inputs(self) -> bool:
        return self.inputs.integers if isinstance(self.inputs, Arrays) else bool(self.tokens)
