"""Long tables, a page at a time and narrowed to a member's name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Query

from ledger.service.parameters import found


@dataclass(frozen=True)
class Page:
    rows: Sequence[Any]
    number: int
    last: int
    #: The part of a name that the rows were narrowed to.
    sought: str

    def link(self, number: int) -> str:
        return "?" + urlencode({"page": number} | ({"member": self.sought} if self.sought else {}))


@dataclass(frozen=True)
class Listing:
    """What a request's query asks of the table on its page."""

    page: Annotated[int, Query(ge=1)] = 1
    member: str = ""

    def cut(self, rows: Sequence[Any], size: int = 50) -> Page:
        last = max(-(-len(rows) // size), 1)
        found(self.page <= last, "page")
        return Page(rows[(self.page - 1) * size : self.page * size], self.page, last, self.member)

    def search(self, rows: Sequence[Any], field: str | None = None) -> Page:
        """A row is a name, or has one in `field`."""
        sought = self.member.strip().casefold()
        return self.cut([row for row in rows if sought in (getattr(row, field) if field else row).casefold()])
