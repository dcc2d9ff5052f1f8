"""A run folder, read without writing to it, also while training goes on."""

import mmap
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from fl_core.tensorfile import Bytes
from ledger.chain.blocks import Signed
from ledger.chain.encoding import MAX_BLOCK_BYTES
from ledger.sources.source import damaged

_PAGE = 32  # blocks read under one lock, so that a slow audit never holds up the writer
_COLUMNS = {"blocks": ["height", "body", "signature"], "checkpoints": ["size", "note"]}


def map_file(path: Path) -> memoryview:
    with path.open("rb") as file:
        return memoryview(
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
        )


class Folder:
    def __init__(self, path: Path, held: ExitStack) -> None:
        self._path, self._held = path, held

    def blocks(self) -> Iterator[Signed]:
        try:
            if not self._is_plain_table("blocks"):
                raise damaged("`blocks` is missing, or is not a plain table keyed by height")
            height, after = 0, -(2**63)
            query = "SELECT height, body, signature FROM blocks WHERE height >= ? ORDER BY height LIMIT ?"
            while rows := self._db.execute(query, (after, _PAGE)).fetchall():
                for stored, body, signature in rows:
                    if stored != height:
                        raise damaged(f"block {height} is missing, and the next row has height {stored}")
                    if type(body) is not bytes or type(signature) is not bytes or len(body) > MAX_BLOCK_BYTES:
                        raise damaged(f"row {height} does not hold a body of at most 4 MiB and a signature")
                    yield Signed(body, signature)
                    after = height = height + 1
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise damaged(error) from error

    def is_blank(self) -> bool:
        """Whether it is a sound database in which no block was ever committed."""
        try:
            tables = self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'blocks'").fetchall()
        except sqlite3.Error as error:
            raise damaged(error) from error
        return not tables or next(self.blocks(), None) is None

    def blob(self, digest: bytes) -> Bytes | None:
        path = self._path / "blobs" / digest.hex()
        return map_file(path) if path.is_file() else None

    def checkpoint(self, size: int) -> str | None:
        try:
            if not self._is_plain_table("checkpoints"):
                return None
            rows = self._db.execute("SELECT note FROM checkpoints WHERE size = ?", (size,)).fetchall()
        except sqlite3.Error:
            return None
        return rows[0][0] if rows and isinstance(rows[0][0], str) else None

    @cached_property
    def _db(self) -> sqlite3.Connection:
        database = self._path / "ledger.db"
        try:
            return self._connect(database, "ro")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_READONLY_ROLLBACK:
                raise
        # A writer died inside a commit. Rolling that back means writing, so do it on a copy.
        scratch = Path(self._held.enter_context(tempfile.TemporaryDirectory()))
        for name in ("ledger.db-journal", "ledger.db"):
            shutil.copyfile(self._path / name, scratch / name)
        return self._connect(scratch / "ledger.db", "rw")

    def _connect(self, database: Path, mode: str) -> sqlite3.Connection:
        with database.open("rb") as file:
            if file.read(20)[18:] == b"\x02\x02":
                raise damaged("it is in WAL mode, in which rows can lie outside ledger.db")
        connection = sqlite3.connect(f"{database.resolve().as_uri()}?mode={mode}", uri=True, timeout=60)
        self._held.callback(connection.close)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_BLOCK_BYTES + 1024)
        connection.setlimit(sqlite3.SQLITE_LIMIT_SQL_LENGTH, 10_000)
        connection.executescript("PRAGMA trusted_schema=OFF; PRAGMA cell_size_check=ON; PRAGMA query_only=ON")
        connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
        return connection

    def _is_plain_table(self, name: str) -> bool:
        """Not a view or a virtual table, and without generated columns: reading it runs nothing."""
        kinds = self._db.execute("SELECT type FROM sqlite_master WHERE name = ? AND rootpage > 0", (name,))
        if kinds.fetchall() != [("table",)]:
            return False
        columns = self._db.execute("SELECT name, pk, hidden FROM pragma_table_xinfo(?)", (name,)).fetchall()
        return columns == [(column, int(index == 0), 0) for index, column in enumerate(_COLUMNS[name])]
