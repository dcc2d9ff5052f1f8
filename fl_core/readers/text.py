"""Text as tokens: a table's column of texts, or running text as contexts and their next words."""

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fl_core.errors import InputError
from fl_core.inputs import MAX_NAME_LENGTH, Words
from fl_core.readers.columns import Column
from fl_core.readers.decoding import lines_of, read_text
from fl_core.readers.options import Reading
from fl_core.samples import IGNORED, Samples
from fl_core.schema import MAX_NAMES

#: A marker such as <unk>, one Chinese or Japanese character, a word, or one other sign.
_TOKEN = re.compile(r"<\w+>|[\u3040-\u9fff]|\w+(?:'\w+)*|\S")
_CONTEXT, _BLOCK, _LONGEST_TEXT, _SPARE = 8, 32, 200, 1024


def split(text: str) -> list[str]:
    return _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold().replace("’", "'"))


def describe_texts(column: Column, reading: Reading) -> Words:
    """A word counts once for each text, so that one person's name does not become public by repetition."""
    texts = [split(cell) for cell in column.cells]
    usual = int(np.percentile([len(text) for text in texts], 95))
    return Words(
        column=column.name,
        vocabulary=_vocabulary((word for text in texts for word in set(text)), reading),
        spare=_SPARE,
        length=reading.length or min(max(usual, 1), _LONGEST_TEXT),
    )


def describe_running_text(path: Path, reading: Reading) -> Words:
    if not (vocabulary := _vocabulary(_words_in(path), reading)):
        raise InputError(f"{path} is too short: no word in it occurs {reading.min_count} times")
    usual = _BLOCK if reading.task == "language-model" else _CONTEXT
    return Words(column=None, vocabulary=vocabulary, spare=1, length=reading.length or usual)


def encode_texts(spec: Words, texts: Iterable[str], *, pad_in_front: bool = False) -> NDArray[np.float32]:
    """A column's text keeps its first words, and running text its last."""
    token, rows = _Tokens(spec), []
    for text in texts:
        words = split(text)
        words = words[: spec.length] if spec.column else words[-spec.length :]
        ids, padding = [token[word] for word in words], [0] * (spec.length - len(words))
        rows.append(np.array(padding + ids if pad_in_front else ids + padding, np.float32))
    return np.stack(rows)


def encode_running(spec: Words, path: Path) -> NDArray[np.int64]:
    return np.fromiter(map(_Tokens(spec).__getitem__, _words_in(path)), np.int64)


def windows(ids: NDArray[np.int64], length: int) -> Samples:
    """Each token but the first is a sample. The contexts are windows on one array, and take no memory."""
    padded = np.pad(ids[:-1].astype(np.float32), (length - 1, 0))
    return Samples(np.lib.stride_tricks.sliding_window_view(padded, length), ids[1:])


def blocks(ids: NDArray[np.int64], length: int) -> Samples:
    """Sequences that do not overlap, in which each token's label is the next token."""
    spare = (0, -(len(ids) - 1) % length)
    x, y = np.pad(ids[:-1], spare), np.pad(ids[1:], spare, constant_values=IGNORED)
    return Samples(x.astype(np.float32).reshape(-1, length), y.reshape(-1, length))


def lines_in(path: Path) -> Iterator[str]:
    return lines_of(read_text(path))


def _words_in(path: Path) -> Iterator[str]:
    return (word for line in lines_in(path) for word in split(line))


def _vocabulary(words: Iterable[str], reading: Reading) -> tuple[str, ...]:
    """In alphabetical order, which does not give away how common each word is."""
    common = sorted(
        (-count, word)
        for word, count in Counter(words).items()
        if count >= reading.min_count and len(word) <= MAX_NAME_LENGTH and word != "<unk>"
    )
    return tuple(sorted(word for _, word in common[: min(reading.vocabulary_size, MAX_NAMES)]))


class _Tokens(dict[str, int]):
    def __init__(self, spec: Words) -> None:
        super().__init__((word, token) for token, word in enumerate(spec.vocabulary, 1 + spec.spare))
        self._spare = spec.spare

    def __missing__(self, word: str) -> int:
        return 1 + zlib.crc32(word.encode()) % self._spare
