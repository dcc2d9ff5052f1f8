"""Arithmetic that gives the same bits on every machine.

Everything here is integer work, or correctly rounded float64 in a stated order.
"""

import hashlib
from collections.abc import Iterator
from decimal import Context, Decimal
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]

_DIGITS = Context(prec=40)
_EXACT_INTEGERS = 2**53
_RUN = 2**14


def fixed(values: ArrayLike, unit: int) -> Ints:
    """Round to whole multiples of 1/unit, ties to even."""
    return np.rint(np.asarray(values, np.float64) * unit).astype(np.int64)


def total(values: ArrayLike) -> Floats:
    """Sum the last axis: pad it with zeros to a power of two, then keep adding its two halves."""
    return _fold(np.array(values, dtype=np.float64))


def dots(left: Floats, right: Floats) -> Floats:
    """`total(left * right)`."""
    return _fold(left * right)


def squared_distance(left: NDArray[np.float32], right: NDArray[np.float32]) -> float:
    """The total of each run's total of squared differences. Several whole runs are folded at a time."""
    totals: list[float] = []
    for start in range(0, len(left), 4 * _RUN):
        change = left[start : start + 4 * _RUN].astype(np.float64)
        change -= right[start : start + 4 * _RUN]
        change *= change
        whole = len(change) // _RUN * _RUN
        totals += _fold(change[:whole].reshape(-1, _RUN)).tolist() if whole else []
        totals += [float(_fold(change[whole:]))] if whole < len(change) else []
    return float(total(totals))


def _fold(level: Floats) -> Floats:
    if not (count := level.shape[-1]):
        return np.zeros(level.shape[:-1])
    while count > 1:
        half = 1 << (count - 1).bit_length() - 1
        level[..., : count - half] += level[..., half:count]
        count = half
    return level[..., 0].copy()


def runs(span: slice) -> Iterator[slice]:
    """A long sum is the total of the totals of these pieces, each of which fits the cache."""
    return (slice(start, min(start + _RUN, span.stop)) for start in range(span.start, span.stop, _RUN))


def median(values: Floats) -> float:
    """The lower median of the positive values, or zero if there is none."""
    positive = np.sort(values[values > 0])
    return float(positive[(len(positive) - 1) // 2]) if len(positive) else 0.0


def integer_product(left: Ints, right: Ints) -> Floats:
    """The matrix product of two integer matrices.

    BLAS is safe here alone: every partial sum is an integer below 2^53, so no order of adding rounds.
    """
    reach = max(int(right.max(initial=0)), -int(right.min(initial=0)))
    if int(np.abs(left).sum(axis=1).max(initial=0)) * reach >= _EXACT_INTEGERS:
        raise OverflowError("the product is not exact in float64")
    with _thread_pools().limit(limits=1, user_api="blas"):  # its idle threads spin, and would slow torch's
        product: Floats = left.astype(np.float64) @ right.astype(np.float64)
    return product


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def exp(x: float) -> float:
    """e^x, correctly rounded to 40 digits and then to float64."""
    return float(_DIGITS.exp(Decimal(x)))


def ln(x: float) -> float:
    """The natural logarithm, correctly rounded to 40 digits and then to float64."""
    return float(_DIGITS.ln(Decimal(x)))


def softmax(values: Floats) -> Floats:
    powers = np.array([exp(value) for value in (values - values.max()).tolist()])
    powers /= total(powers)
    return powers


def stream(seed: bytes, label: str, size: int) -> bytes:
    """`size` bytes of SHAKE-256 over a 32-byte seed and a label that says what they are for."""
    return hashlib.shake_256(seed + label.encode()).digest(size)


def uniform(seed: bytes, label: str, count: int) -> Floats:
    """Draws from [0, 1). Draw i depends on the seed, the label and i alone."""
    words = np.frombuffer(stream(seed, label, 8 * count), "<u8")
    draws: Floats = (words >> np.uint64(11)).astype(np.float64) / _EXACT_INTEGERS
    return draws


def permutation(seed: bytes, label: str, count: int) -> Ints:
    return np.argsort(uniform(seed, label, count), kind="stable")


def normal(seed: bytes, label: str, count: int) -> Floats:
    """Nearly standard normal draws: each is the centred sum of twelve bytes, over 256 (Irwin-Hall)."""
    octets = np.frombuffer(stream(seed, label, 12 * count), np.uint8).reshape(count, 12)
    sums: Ints = octets.sum(axis=1, dtype=np.int32)
    return (sums - 1530).astype(np.float64) / 256
