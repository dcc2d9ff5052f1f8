"""Text as a pretrained model's tokens."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_core.errors import failing_as
from fl_core.inputs import Tokens
from fl_core.samples import IGNORED, Samples

_LONGEST_TEXT, _BLOCK = 256, 64


def fitted(spec: Tokens, texts: Sequence[str] | None, length: int | None) -> Tokens:
    """With the length that was asked for, or else one that holds all but the longest of these texts."""
    if length is None:
        lengths = [len(each) for each in _encoded(spec, texts or (), whole=True)]
        length = min(int(np.percentile(lengths, 99)) + 1, _LONGEST_TEXT) if lengths else _BLOCK
    return spec.model_copy(update={"length": min(length, spec.length)})


def encode_texts(spec: Tokens, texts: Iterable[str], *, context: bool = False) -> NDArray[np.float32]:
    """A text keeps its first tokens, and a context its last."""
    rows = _encoded(spec, list(texts), whole=context)
    return _padded([row[-spec.length :] or [0] for row in rows], spec.length, -1).astype(np.float32)


def encode_running(spec: Tokens, text: str) -> NDArray[np.int64]:
    pieces = text.splitlines(keepends=True)
    return np.fromiter(chain.from_iterable(_encoded(spec, pieces, whole=True, special=False)), np.int64)


def encode_answers(spec: Tokens, prompts: Sequence[str], answers: Sequence[str] | None) -> Samples:
    """Each row is one sequence. Of a prompt and an answer only the answer counts."""
    end = spec.special.get("eos_token", "")
    rows, labels = [], []
    heads = _encoded(spec, prompts if answers else [each + end for each in prompts], whole=True)
    tails = _encoded(spec, [f" {each}{end}" for each in answers or ()], whole=True, special=False)
    for at, head in enumerate(heads):
        tail = tails[at][: spec.length] if answers else head[1 : spec.length + 1]
        head = (head[len(tail) - spec.length - 1 :] if answers else head[:1]) or [0]
        rows.append((head + tail)[:-1] or head)
        labels.append([IGNORED] * (len(head) - 1) + tail)
    return Samples(_padded(rows, spec.length, -1).astype(np.float32), _padded(labels, spec.length, IGNORED))


def tokenizer_of(spec: Tokens) -> Any:
    with failing_as("the run's tokenizer cannot be used"):
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(spec.tokenizer)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _encoded(spec: Tokens, texts: Sequence[str], *, whole: bool, special: bool = True) -> list[list[int]]:
    tokenizer = tokenizer_of(spec)
    if not whole:
        tokenizer.enable_truncation(spec.length)
    return [each.ids for each in tokenizer.encode_batch_fast(list(texts), add_special_tokens=special)]


def _padded(rows: Sequence[list[int]], length: int, padding: int) -> NDArray[np.int64]:
    return np.array([row[:length] + [padding] * (length - len(row)) for row in rows], np.int64)
