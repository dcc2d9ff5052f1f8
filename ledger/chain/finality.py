"""When each settlement and the seal became final: the time at which the witnesses' quorum had cosigned it."""

from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from ledger.chain.checkpoints import open_checkpoint, parse_checkpoint
from ledger.chain.notes import text_of
from ledger.chain.state import Chain


class Closing(NamedTuple):
    #: None for the seal.
    period: int | None
    block: int
    #: A witnessed checkpoint that covers the block, and its time. Both are None until there is one.
    checkpoint: str | None
    time: datetime | None

    @property
    def name(self) -> str:
        return "the seal" if self.period is None else f"period {self.period}"

    def in_words(self) -> str:
        when = f"by {self.time:%Y-%m-%d %H:%M:%S} UTC" if self.time else "not yet"
        return f"{self.name}, in block {self.block}: {when}"


def closings(chain: Chain, checkpoints: Iterable[str | None]) -> list[Closing]:
    """In the chain's order; none if genesis names no witnesses.

    The caller must know that those of the checkpoints that the coordinator signed are of this history, as
    `walk` does of a source's. Earlier checkpoints should come first, since they give the earlier times.
    """
    if (policy := chain.policy) is None:
        return []
    #: By how many closings the checkpoint covers.
    heights, found = chain.closing_heights, dict[int, tuple[int, str]]()
    for note in filter(None, checkpoints):
        with suppress(ValueError):
            covered = bisect_left(heights, size := parse_checkpoint(text_of(note)).size)
            wanted = covered and covered not in found and size <= chain.size
            if (
                wanted
                and open_checkpoint(note, chain.note_key)
                and (seconds := policy.time_of(note)) is not None
            ):
                found[covered] = seconds, note
    result, earliest = [], None
    for count in range(len(heights), 0, -1):
        earliest = min(filter(None, (earliest, found.get(count))), default=None)
        when = datetime.fromtimestamp(earliest[0], UTC) if earliest else None
        period = count if count <= chain.accounts.periods else None
        result.append(Closing(period, heights[count - 1], earliest[1] if earliest else None, when))
    return result[::-1]


def times_by_period(found: Iterable[Closing]) -> dict[int, datetime]:
    """If a run ends early, its seal closes one more period."""
    return {number: closing.time for number, closing in enumerate(found, 1) if closing.time}
