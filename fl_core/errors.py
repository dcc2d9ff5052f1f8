"""The errors for anything that the user supplied and can put right."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """Bad usage or input. The message names the cause."""


class Misfit(InputError):
    """Data that does not fit the task. `option` is the way out for someone who can still change the task."""

    def __init__(self, fault: str, option: str) -> None:
        super().__init__(f"{fault}; {option}")
        self.fault = fault


@contextmanager
def failing_as(complaint: str) -> Iterator[None]:
    """Around a model's own code, a hub or a configuration, which may raise anything."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise InputError(f"{complaint}: {cause}") from error


def in_words(error: BaseException) -> str:
    """Any error as one line for a user."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"{type(error).__name__}: {error}"
