"""What a coordinator may say about its data. Whatever is not said follows from the validation file."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from fl_core.errors import InputError
from fl_core.inputs import MAX_SIDE, MAX_TOKENS, MAX_WORDS_IN_SAMPLE
from fl_core.preprocessing import DataSpec, TaskKind
from fl_core.schema import Record


def _as_names(value: object) -> object:
    """A lone name stands for a list of one, and a class may be written as a number."""
    if isinstance(value, str):
        return (value,)
    if isinstance(value, list | tuple | range):
        return tuple(map(str, value))
    return () if value is None else value


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]


class Reading(Record):
    #: `binary` is classification that must have two classes.
    task: TaskKind | Literal["binary"] | None = None
    label: Names = ()
    classes: Names = ()
    #: Columns: one of free text, those to leave out, and those whose numbers are codes.
    text: str | None = None
    ignore: Names = ()
    categorical: Names = ()
    #: A category or a word is named in the task only if the validation file has it this often.
    min_count: int = Field(3, ge=1)
    vocabulary_size: int = Field(5000, ge=1, le=MAX_TOKENS)
    #: Words in a sample.
    length: int | None = Field(None, ge=1, le=MAX_WORDS_IN_SAMPLE)
    image_size: int | None = Field(None, ge=4, le=MAX_SIDE)
    #: Whether arrays and targets are standardised, or taken as they are.
    standardise: bool = True
    within: float = Field(0.5, ge=0.001, le=100)


def refuse_unused(reading: Reading, spec: DataSpec, origin: str) -> None:
    """An option that had no part in making `spec` is a mistake. Each is named by its flag, if it has one."""
    table, inputs = bool(spec.label_columns or getattr(spec.inputs, "column", None)), spec.inputs.kind
    columns = (table and not reading.text, "a table's columns, without --text")
    uses = {
        "--label": (table, "a table"),
        "--text": (table, "a table"),
        "--ignore": columns,
        "--categorical": columns,
        "--classes": (
            spec.kind == "classification" or (spec.kind == "multi-label" and not table),
            "classification",
        ),
        "--image-size": (inputs == "images", "images"),
        "within": (spec.kind == "regression", "regression"),
        "min_count": (inputs in ("table", "words"), "a table or text"),
        "vocabulary_size": (inputs == "words" or (inputs, spec.kind) == ("arrays", "language-model"), "text"),
        "length": (inputs in ("words", "tokens"), "text"),
        "standardise": (
            reading.standardise or inputs in ("arrays", "named") or spec.kind == "regression",
            "arrays and regression targets",
        ),
    }
    for name, (used, use) in uses.items():
        field = name.removeprefix("--").replace("-", "_")
        if not used and field in reading.model_fields_set and getattr(reading, field) not in (None, ()):
            source = "a table" if inputs == "table" else inputs
            raise InputError(
                f"{name} does not apply to {origin}, which gives {spec.kind} from {source}; it is for {use}"
            )
