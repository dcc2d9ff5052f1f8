"""The coordinator's requests: bringing each member's copy up to date, and then putting one question to it."""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ledger.chain.blocks import Change
from ledger.chain.countersignatures import without_countersignatures
from ledger.chain.state import Chain
from ledger.flower.messages import PAGE, Delivery, Entry, Incident, Reply, Request, Transport
from ledger.storage.folder import Folder
from ledger.storage.source import damaged

#: The fields of a request that ask for something.
Question = Mapping[str, Any]
#: Gives the name behind each node that may be written to.
Names = Callable[[], Mapping[str, str]]


@dataclass
class _Contact:
    """What a node last said that it holds, and what became of the last request to it."""

    size: int | None = None
    has_frozen: bool = True
    #: The exchange in which the unanswered request was sent, and whether it could carry the question.
    waiting: tuple[int, bool] | None = None
    #: For the next request.
    incident: Incident | None = None


class Exchange:
    def __init__(
        self, transport: Transport, chain: Chain, source: Folder, tell: Callable[[str], None]
    ) -> None:
        self._transport, self._chain, self._source, self._tell = transport, chain, source, tell
        self._contacts: dict[str, _Contact] = {}
        self._exchanges = 0
        #: A caller may stop listening between two deliveries.
        self._inbox: deque[Delivery] = deque()
        self.connected: set[str] = set()
        self.wishes: dict[str, Change | None] = {}

    def ask(
        self,
        names: Names,
        question: Callable[[str], Question],
        awaited: Collection[str],
        seconds: float,
    ) -> Iterator[tuple[str, Reply]]:
        """Write to each named node, until the awaited ones have answered or the time is up.

        Every reply is passed on, also one to an earlier exchange. A node has one request at a time, so a slow
        member is not buried under old rounds. A request that was lost is sent again.
        """
        self._exchanges += 1
        answered, end = set[str](), time.monotonic() + seconds
        while True:
            for node in self._look(names()) - answered:
                if (contact := self._contacts.setdefault(node, _Contact())).waiting is None:
                    self._write(node, contact, question(node))
            for node, reply, asked, had_frozen in self._replies(names):
                lacked_frozen = had_frozen and not reply.has_frozen and "base" in question(node)
                if asked and reply.size >= self._chain.size and not (lacked_frozen and self._frozen):
                    answered.add(node)
                yield node, reply
            if answered.issuperset(awaited) or time.monotonic() >= end:
                return

    def listen(self, names: Names, seconds: float) -> Iterator[tuple[str, Reply]]:
        """The replies to earlier requests that come in this time. Nothing is sent."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            yield from ((node, reply) for node, reply, _, _ in self._replies(names))

    def notify(self, node: str, incident: Incident) -> None:
        self._contacts[node].incident = incident

    def dismiss(self, node: str) -> None:
        """No answer is waited for."""
        self._write(node, self._contacts[node], {"farewell": True})

    @property
    def _frozen(self) -> bytes | None:
        spec = self._chain.genesis.model.frozen
        return spec.digest if spec else None

    def _replies(self, names: Names) -> Iterator[tuple[str, Reply, bool, bool]]:
        """With each, whether it answers this exchange, and what `has_frozen` was before it."""
        self._inbox += self._transport.collect()
        while self._inbox:
            node, reply = self._inbox.popleft()
            contact = self._contacts[node]
            asked, contact.waiting = contact.waiting == (self._exchanges, True), None
            if reply is None:
                continue
            had_frozen = contact.has_frozen
            contact.size, contact.has_frozen = max(reply.size, 1), reply.has_frozen
            self.wishes[node] = reply.wish
            if reply.size > self._chain.size:
                self._tell(f"{names().get(node)} says that it holds more blocks than this run folder")
            yield node, reply, asked, had_frozen

    def _look(self, names: Mapping[str, str]) -> set[str]:
        now = self._transport.connected() & names.keys()
        for node in (now ^ self.connected) & names.keys():
            self._tell(f"{names[node]} {'connected' if node in now else 'disconnected'}")
        self.connected = now
        return now

    def _write(self, node: str, contact: _Contact, question: Question) -> None:
        size = self._chain.size
        start = min(contact.size or size, size)
        entries = tuple(
            Entry(body=signed.body, signature=signed.signature, note=stored_note(self._source, height + 1))
            for height, signed in enumerate(islice(self._source.blocks(start), PAGE), start)
        )
        fields = dict(question) if (whole := start + len(entries) == size) else {}
        if "base" in fields and self._frozen and not contact.has_frozen:
            fields["frozen"] = bytes(self._source.blob(self._frozen) or b"")
        fields["incident"], contact.incident = contact.incident, None
        contact.waiting = self._exchanges, whole
        self._transport.send(node, Request(note=stored_note(self._source, start), entries=entries, **fields))


def stored_note(source: Folder, size: int) -> str:
    """The checkpoint of so many blocks, with the witnesses' lines and without the members'."""
    if (note := source.checkpoint(size)) is None:
        raise damaged(f"the run folder has lost its checkpoint of {size} blocks")
    return without_countersignatures(note)
