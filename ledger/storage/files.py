"""Writing a file so that a crash leaves all of it or none, and reading one within a limit."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from fl_core.errors import InputError
from fl_core.schema import Record, explain

PARTIAL = ".partial"


@contextmanager
def durable(path: Path, mode: int = 0o666, *, overwrite: bool = True) -> Iterator[BinaryIO]:
    with atomic(path, mode, overwrite=overwrite) as file:
        yield file
    sync_folder(path.parent)


@contextmanager
def atomic(path: Path, mode: int = 0o666, *, overwrite: bool = True) -> Iterator[BinaryIO]:
    """Write beside `path`, sync, and move into place. Without `overwrite`, an existing file raises."""
    partial = path.with_name(f".{secrets.token_hex(8)}{PARTIAL}")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            _sync(file.fileno())
        (os.replace if overwrite else os.link)(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _sync(descriptor)
    finally:
        os.close(descriptor)


def _sync(descriptor: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's own cache."""
    if full := getattr(fcntl, "F_FULLFSYNC", None):
        with suppress(OSError):  # a network share may not have it
            fcntl.fcntl(descriptor, full)
            return
    os.fsync(descriptor)


def read_small(path: Path, most_bytes: int = 2**20) -> str:
    """A text file that a user names."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(most_bytes + 1)
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise InputError(f"cannot read {path}: {cause}") from error
    if len(text) > most_bytes:
        raise InputError(f"{path} is larger than the limit of {most_bytes // 2**20} MiB")
    return text


def read_record[Kind: Record](kind: type[Kind], path: Path, most_bytes: int, complaint: str) -> Kind:
    """A JSON file that a user names. `complaint` says what the file is not, if it does not fit."""
    try:
        return kind.model_validate_json(read_small(path, most_bytes))
    except ValidationError as error:
        raise InputError(f"{path} {complaint}: {explain(error)}") from error
