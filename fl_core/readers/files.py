"""From a validation file to a spec, and from a spec and anyone's file to samples."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import ValidationError

from fl_core.errors import InputError
from fl_core.inputs import Arrays, Images, Inputs, Named, Table, Tokens, Words
from fl_core.preprocessing import DataSpec
from fl_core.readers import arrays, images, likeness, masks, pairs, tables, text, tokens
from fl_core.readers.columns import Column
from fl_core.readers.decoding import suffix_of
from fl_core.readers.labels import ALL_WORDS, SEVERAL, describe_labels, encode_labels
from fl_core.readers.options import Reading, refuse_unused
from fl_core.readers.sheets import PARQUET, WORKBOOKS, Sheet
from fl_core.samples import USUAL_VALIDATION_SAMPLES, Samples
from fl_core.schema import explain

#: From a table's column, or None for running text, to a pretrained model's tokens.
Tokenizer = Callable[[str | None], Tokens]

_USUAL_LABELS = ("label", "target", "class", "y")
#: Running text is cut to so many validation samples, unless the user says otherwise.
_USUAL_SAMPLES = {"next-word": USUAL_VALIDATION_SAMPLES, "language-model": 256}


def describe(reading: Reading, validation: Path, tokenizer: Tokenizer | None = None) -> DataSpec:
    """Fix the task and the preprocessing. No client's data is needed."""
    _require(validation)
    try:
        spec = _describe(reading, validation, tokenizer)
    except ValidationError as error:
        raise InputError(f"{validation} cannot be used: {explain(error)}") from error
    refuse_unused(reading, spec, str(validation))
    return spec


def _describe(reading: Reading, validation: Path, tokenizer: Tokenizer | None) -> DataSpec:
    plain = suffix_of(validation) == ".txt" and validation.is_file() and not (reading.label or reading.text)
    if reading.task == "next-word" or (plain and reading.task in (None, "language-model")):
        return _describe_running_text(reading, validation, tokenizer)
    if validation.suffix.lower() == ".npz":
        x, y = arrays.read_inputs(validation), arrays.read_array(validation, "y")
        return pairs.describe_pair(reading, x, y, str(validation))
    if reading.task == "segmentation" or (not reading.task and masks.has_masks(validation)):
        pictures, drawn = masks.pairs_in(validation)
        inputs = images.describe_images(pictures, reading)
        return DataSpec(inputs=inputs, **masks.describe_masks(drawn, inputs.shape[1:], reading))
    if validation.is_dir():
        if reading.task in (*SEVERAL, "language-model"):
            raise InputError(
                f"--task {reading.task} reads a table or an NPZ file, and {validation} is a folder"
            )
        pictures, labels = _class_folders(validation)
        return DataSpec(
            inputs=images.describe_images(pictures, reading), **describe_labels([labels], reading)
        )
    return _describe_table(reading, validation, tokenizer)


def _describe_running_text(reading: Reading, validation: Path, tokenizer: Tokenizer | None) -> DataSpec:
    if not _may_be_text(validation):
        raise InputError(f"--task next-word does not apply to {validation}; it is for running text")
    if tokenizer and reading.task == "next-word":
        raise InputError("a pretrained model learns from whole sequences; say --task language-model")
    inputs = (
        tokens.fitted(tokenizer(None), None, reading.length)
        if tokenizer
        else text.describe_running_text(validation, reading)
    )
    if tokenizer or reading.task == "language-model":
        return DataSpec(kind="language-model", classes=ALL_WORDS, inputs=inputs, label_shape=inputs.shape)
    return DataSpec(kind="next-word", classes=ALL_WORDS, inputs=inputs)


def _describe_table(reading: Reading, validation: Path, tokenizer: Tokenizer | None) -> DataSpec:
    sequences = reading.task == "language-model"
    sheet = Sheet(validation, reading.label or ([str(reading.text)] if sequences else _USUAL_LABELS))
    sheet.require_header()
    labels = [sheet[name] for name in reading.label or ([] if sequences else [_usual_label(sheet)])]
    if sequences and not (tokenizer and reading.text and len(labels) < 2):
        raise InputError(
            "a language model learns from a table with --model hf:NAME and --text COLUMN, "
            "and with one --label COLUMN if only the answers count"
        )
    inputs: Inputs = tables.describe_table(sheet, labels, reading)
    if tokenizer and isinstance(inputs, Words):
        columns = [sheet[str(inputs.column)], *(labels if sequences else ())]
        texts = list(map(" ".join, zip(*(column.cells for column in columns), strict=True)))
        inputs = tokens.fitted(tokenizer(inputs.column), texts, reading.length)
    names = [column.name for column in labels]
    where = {"labels": names} if reading.task in SEVERAL else {"label": next(iter(names), None)}
    if sequences:
        what = {"kind": reading.task, "classes": ALL_WORDS, "label_shape": inputs.shape}
        return DataSpec.model_validate(where | what | {"inputs": inputs})
    return DataSpec(inputs=inputs, **where | describe_labels(labels, reading))


def read_samples(spec: DataSpec, path: Path, *, accepted: bool = False) -> Samples:
    """`spec` is the run's task, or what `describe` gave. An `accepted` file is not judged again."""
    _require(path)
    inputs = spec.inputs
    if isinstance(inputs, Images) and path.is_dir():
        if spec.kind == "segmentation":
            pictures, drawn = masks.pairs_in(path)
            y = masks.encode_masks(spec, drawn, str(path))
        else:
            pictures, labels = _class_folders(path)
            y = encode_labels(spec, [labels], str(path))
        return Samples(images.encode_images(inputs, pictures), y)
    if isinstance(inputs, Images | Arrays | Named):
        samples = pairs.encode_pair(spec, _arrays(inputs, path), arrays.read_array(path, "y"), str(path))
        if not accepted:
            likeness.check_arrays(spec, path, samples.x, samples.y)
        return samples
    if isinstance(inputs, Words | Tokens) and inputs.column is None:
        return _read_running_text(spec, inputs, path)
    names = spec.label_columns or (() if spec.kind == "language-model" else _USUAL_LABELS[:1])
    sheet = Sheet(path, [*names, *columns_of(inputs)])
    if spec.kind == "language-model" and isinstance(inputs, Tokens):
        answers = list(sheet[spec.label].cells) if spec.label else None
        return tokens.encode_answers(inputs, list(sheet[str(inputs.column)].cells), answers)
    y = encode_labels(spec, [sheet[name] for name in names], str(path))
    x = _encode_sheet(spec, sheet)
    if not accepted:
        likeness.check_training(spec, sheet)
    return Samples(x, y)


def _read_running_text(spec: DataSpec, inputs: Words | Tokens, path: Path) -> Samples:
    if not _may_be_text(path):
        raise InputError(f"{path} is not a text file, and this run reads running text")
    if isinstance(inputs, Words):
        ids = text.encode_running(inputs, path)
    else:
        ids = tokens.encode_running(
            inputs, "".join(line.rstrip("\r\n") + "\n" for line in text.lines_in(path))
        )
    if len(ids) < 2:
        raise InputError(f"{path} has fewer than two words")
    return (text.windows if spec.kind == "next-word" else text.blocks)(ids, inputs.length)


def read_validation(spec: DataSpec, path: Path, most: int | None, seed: int) -> Samples:
    """At most `most` samples, drawn by the seed. By default only a language model's are cut."""
    return cut_validation(spec, read_samples(spec, path), most, seed)


def cut_validation(spec: DataSpec, samples: Samples, most: int | None, seed: int) -> Samples:
    most = most or _USUAL_SAMPLES.get(spec.kind, len(samples))
    if most >= len(samples):
        return samples
    return samples.take(np.random.default_rng([seed, 1]).permutation(len(samples))[:most])


def unused_columns(spec: DataSpec, path: Path) -> list[str]:
    """Those of the validation table that are neither an input nor a label."""
    if not spec.label_columns:
        return []
    used = [*spec.label_columns, *columns_of(spec.inputs)]
    return [column.name for column in Sheet(path, used).columns if column.name not in used]


def read_inputs(spec: DataSpec, path: Path) -> tuple[list[str], NDArray[np.float32]]:
    """Samples that need no labels, and what to call each: its row, its file, its index or its line."""
    _require(path)
    inputs = spec.inputs
    if isinstance(inputs, Images) and path.suffix.lower() != ".npz":
        if masks.has_masks(path):
            pictures = masks.pairs_in(path)[0]
        elif not (pictures := images.find_images(path) if path.is_dir() else [path]):
            raise InputError(f"{path} holds no images")
        return list(map(str, pictures)), images.encode_images(inputs, pictures)
    if isinstance(inputs, Images | Arrays | Named):
        x = pairs.encode_inputs(inputs, _arrays(inputs, path), str(path))
        likeness.check_arrays(spec, path, x, None)
        return list(map(str, range(len(x)))), x
    if isinstance(inputs, Words | Tokens) and inputs.column is None:
        lines = {str(number): line for number, line in enumerate(text.lines_in(path), 1) if line.strip()}
        if not lines:
            raise InputError(f"{path} holds no text")
        if isinstance(inputs, Tokens):
            return list(lines), tokens.encode_texts(inputs, map(str.rstrip, lines.values()), context=True)
        return list(lines), text.encode_texts(inputs, lines.values(), pad_in_front=spec.kind == "next-word")
    sheet = Sheet(path, columns_of(inputs))
    if isinstance(inputs, Table):
        tables.reject_blank_rows(inputs, sheet)
        likeness.check_prediction(inputs, sheet)
    return list(map(str, sheet.rows)), _encode_sheet(spec, sheet)


def columns_of(inputs: Inputs) -> list[str]:
    """The columns that a table must have, beside its labels."""
    if isinstance(inputs, Table):
        return [column.name for column in inputs.columns]
    return [inputs.column] if isinstance(inputs, Words | Tokens) and inputs.column else []


def _require(path: Path) -> None:
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")


def _may_be_text(path: Path) -> bool:
    return not path.is_dir() and suffix_of(path) not in (".npz", *PARQUET, *WORKBOOKS)


def _usual_label(sheet: Sheet) -> str:
    if len(found := [name for name in _USUAL_LABELS if name in sheet]) != 1:
        raise sheet.fault(f"say with --label which column of {sheet.path} to predict; it has {sheet.listing}")
    return found[0]


def _encode_sheet(spec: DataSpec, sheet: Sheet) -> NDArray[np.float32]:
    if isinstance(inputs := spec.inputs, Table):
        return tables.encode_table(inputs, sheet)
    assert isinstance(inputs, Words | Tokens)
    cells = sheet[str(inputs.column)].cells
    if isinstance(inputs, Tokens):
        return tokens.encode_texts(inputs, cells, context=spec.kind == "language-model")
    return text.encode_texts(inputs, cells)


def _arrays(inputs: Inputs, path: Path) -> arrays.Given:
    if path.suffix.lower() != ".npz":
        wanted = "a folder of images or an NPZ file" if isinstance(inputs, Images) else "an NPZ file"
        raise InputError(f"{path} is not {wanted}, which is what this run reads")
    return arrays.read_inputs(path)


def _class_folders(folder: Path) -> tuple[list[Path], Column]:
    """An image's class is the first folder under this one. An image outside those is left out."""
    pictures = [path for path in images.find_images(folder) if path.parent != folder]
    if not pictures:
        raise InputError(f"{folder} holds no images in folders named by class, such as {folder}/CLASS/1.png")
    names = [path.relative_to(folder).parts[0] for path in pictures]
    cells = pd.Series(names, index=names).str.strip()
    return pictures, Column("folder", cells, lambda name: str(folder / name))
