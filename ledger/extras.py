"""The error for a part of fl-ledger whose optional packages are not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from fl_core.errors import InputError


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the imports that need this extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f'this needs {error.name}; install the extra, in a clone with: pip install ".[{extra}]"'
        ) from error
