"""From what a user typed to a source."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fl_core.errors import InputError
from ledger.sources.bundle import Bundle
from ledger.sources.folder import Folder
from ledger.sources.source import Source


@contextmanager
def open_source(location: str | Path) -> Iterator[Source]:
    """A run folder, its `ledger.db`, or a bundle."""
    path = Path(location)
    folder = path.parent if path.name == "ledger.db" else path
    with ExitStack() as held:
        if (folder / "ledger.db").is_file():
            yield Folder(folder, held)
        elif path.is_file():
            yield Bundle(path)
        elif path.is_dir():
            raise InputError(f"{path} is not a run folder: it has no ledger.db")
        else:
            raise InputError(f"there is no run folder or bundle at {location}")
