"""The rounds that passed a full audit on this account, by block hash, which covers the whole history."""

import json
import sqlite3
from contextlib import suppress
from functools import cached_property

import sqlite_utils

from ledger.home import Home


class Memory:
    """It only ever saves time, so a home that cannot be written to is no error."""

    def __init__(self, home: Home) -> None:
        self._home = home

    @cached_property
    def _db(self) -> sqlite_utils.Database:
        return sqlite_utils.Database(self._home.folder() / "audits.db", execute_plugins=False)

    def recall(self, block_hash: bytes) -> dict[str, list[int]] | None:
        """The deviations that the audit of that block found."""
        with suppress(OSError, sqlite3.Error, ValueError):
            for row in list(self._db.table("passed").rows_where("block = ?", [block_hash])):
                deviations: dict[str, list[int]] = json.loads(row["deviations"])
                return deviations
        return None

    def keep(self, block_hash: bytes, deviations: dict[str, list[int]]) -> None:
        with suppress(OSError, sqlite3.Error):
            row = {"block": block_hash, "deviations": json.dumps(deviations)}
            self._db.table("passed").insert(row, pk="block", replace=True)

    def close(self) -> None:
        """The next use opens it again."""
        if db := vars(self).pop("_db", None):
            db.close()
