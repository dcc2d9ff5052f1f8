"""The kinds of input that a sample can have, and what it takes to read each in the same way everywhere.

Every member gets these records, so of the validation rows they hold only rounded means, and names that recur.
"""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fl_core.scales import Scale
from fl_core.schema import MAX_NAMES, Listed, Record
from fl_core.weights import Shape

MAX_NAME_LENGTH = 64
MAX_SIDE = 512
MAX_WORDS_IN_SAMPLE = 1024
MAX_TOKENS = 2**19

Term = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
Heading = Annotated[str, Field(min_length=1, max_length=256)]


class Numbers(Record):
    """A missing cell is read as the mean. With `gaps`, a second feature says that it was missing."""

    kind: Literal["numbers"] = "numbers"
    name: Heading
    scale: Scale
    gaps: bool

    @property
    def width(self) -> int:
        return 1 + self.gaps


class Categories(Record):
    """One feature for each category, and a last one for any other. A missing cell sets none."""

    kind: Literal["categories"] = "categories"
    name: Heading
    categories: Listed[Term]

    @property
    def width(self) -> int:
        return len(self.categories) + 1


class Table(Record):
    kind: Literal["table"] = "table"
    columns: Listed[Annotated[Numbers | Categories, Field(discriminator="kind")]]

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(column.width for column in self.columns),)


class Words(Record):
    """Token 0 is padding, the next `spare` are shared by hash among unlisted words; the rest are listed."""

    kind: Literal["words"] = "words"
    #: A table's column, or None for running text.
    column: Heading | None
    vocabulary: Listed[Term]
    spare: int = Field(ge=1, le=MAX_NAMES)
    length: int = Field(ge=1, le=MAX_WORDS_IN_SAMPLE)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.length,)

    @property
    def tokens(self) -> int:
        return 1 + self.spare + len(self.vocabulary)


class Tokens(Record):
    """Text as a pretrained model's own tokens. A sample is padded behind with −1."""

    kind: Literal["tokens"] = "tokens"
    #: A table's column, or None for running text.
    column: Heading | None
    #: As the `tokenizers` library saves one, which is data and no code; and its special tokens by role.
    tokenizer: str = Field(max_length=2**25)
    special: dict[Term, Term] = Field(max_length=16)
    tokens: int = Field(ge=1, le=MAX_TOKENS)
    length: int = Field(ge=1, le=MAX_WORDS_IN_SAMPLE)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.length,)


class Images(Record):
    kind: Literal["images"] = "images"
    height: int = Field(ge=1, le=MAX_SIDE)
    width: int = Field(ge=1, le=MAX_SIDE)
    #: Of pixels from 0 to 255: one for grey, or three for red, green and blue.
    scales: tuple[Scale] | tuple[Scale, Scale, Scale]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.scales), self.height, self.width


class Arrays(Record):
    kind: Literal["arrays"] = "arrays"
    shape: Shape
    scales: Listed[Scale] = ()
    #: Whether the model is given integers, as an embedding needs.
    integers: bool = False

    @model_validator(mode="after")
    def _the_scales_fit(self) -> Self:
        if len(self.scales) not in (0, 1, *self.shape[:1]):
            raise ValueError("a sample's scales must fit its first axis")
        return self


class Named(Record):
    """Arrays that the model takes by name. A sample holds their values end to end."""

    kind: Literal["named"] = "named"
    parts: dict[Term, Arrays] = Field(min_length=1, max_length=16)

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(math.prod(part.shape) for part in self.parts.values()),)


Inputs = Annotated[Table | Words | Tokens | Images | Arrays | Named, Field(discriminator="kind")]
