"""Witness policies (C2SP tlog-policy): whose cosignatures make a checkpoint final."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from ledger.chain import cosignatures, keys, notes
from ledger.chain.errors import HIDDEN

#: Of witnesses, and of groups.
MAX_ENTRIES = 64
MAX_POLICY_LENGTH = 2**16
_LONGEST_NAME = 200


class Group(NamedTuple):
    threshold: int
    members: tuple[str, ...]


@dataclass
class Policy:
    witnesses: dict[str, notes.NoteKey] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)
    #: The witness or the group that must have cosigned.
    quorum: str = ""
    urls: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError. `log` lines are passed over, since genesis names the ledger's own key."""
        policy = cls()
        for number, line in enumerate(text.split("\n"), 1):
            if (words := re.findall(r"[^ \t]+", line)) and not words[0].startswith("#"):
                try:
                    policy._take(words)
                except ValueError as error:
                    raise ValueError(f"line {number}: {error}") from error
        if not policy.quorum:
            raise ValueError("it has no quorum line")
        return policy

    def __str__(self) -> str:
        """As genesis holds it: in one spelling, and without the URLs, which may change."""
        lines = [f"witness {name} {key}" for name, key in self.witnesses.items()]
        lines += [
            f"group {name} {one.threshold} {' '.join(one.members)}" for name, one in self.groups.items()
        ]
        return "".join(f"{line}\n" for line in (*lines, f"quorum {self.quorum}"))

    def cosignatures(self, note: str) -> dict[str, tuple[str, int]]:
        """For each witness that has cosigned the note, its line and its time."""
        text, found = notes.text_of(note), dict[str, tuple[str, int]]()
        for line in notes.signature_lines(note):
            for name, key in self.witnesses.items():
                if name not in found and (seconds := cosignatures.time_of(line, text, key)) is not None:
                    found[name] = line, seconds
        return found

    def merged(self, note: str, other: str) -> str:
        """The note, with the cosignatures that it lacks and `other`, a note of the same text, has."""
        own = self.cosignatures(note)
        return note + "".join(line for name, (line, _) in self.cosignatures(other).items() if name not in own)

    def time_of(self, note: str) -> int | None:
        """When the note had the quorum, by the witnesses' clocks, if it has it."""
        return self.reached({name: seconds for name, (_, seconds) in self.cosignatures(note).items()})

    def reached(self, times: dict[str, int]) -> int | None:
        """When witnesses that cosigned at these times came to make a quorum, if they do."""
        times = dict(times)
        for name, (threshold, members) in self.groups.items():
            if len(known := sorted(times[member] for member in members if member in times)) >= threshold:
                times[name] = known[threshold - 1]
        return times.get(self.quorum)

    @property
    def can_split(self) -> bool:
        """Whether two quorums can have no witness in common, so that each could cosign another history."""
        splitting = set[str]()
        for name, (threshold, members) in self.groups.items():
            if len(members) + len(splitting.intersection(members)) >= 2 * threshold:
                splitting.add(name)
        return self.quorum in splitting

    def in_words(self, name: str | None = None) -> str:
        """What the quorum needs, or that witness or group: such as `2 of (a, b, c)`."""
        if (group := self.groups.get(name := name or self.quorum)) is None:
            return name
        return f"{group.threshold} of ({', '.join(map(self.in_words, group.members))})"

    def _take(self, words: list[str]) -> None:
        if HIDDEN.search("".join(words)):
            raise ValueError("it has a control character")
        match words:
            case ["log", _] | ["log", _, _]:
                pass
            case ["witness", name, vkey, *url] if len(url) < 2:
                self._check_new(name, len(self.witnesses))
                key = _cosigner(vkey)
                if key.public in (other.public for other in self.witnesses.values()):
                    raise ValueError(f"{name} has the key of another witness")
                self.witnesses[name] = key
                self.urls |= {name: url[0]} if url else {}
            case ["group", name, threshold, *members] if members:
                self._check_new(name, len(self.groups))
                taken = [member for group in self.groups.values() for member in group.members] + members
                for member in members:
                    if not self._has(member) or taken.count(member) > 1:
                        raise ValueError(f"{member} must be defined earlier, and be in one group only, once")
                counts = {str(count): count for count in range(1, len(members) + 1)}
                if not (count := (counts | {"any": 1, "all": len(members)}).get(threshold)):
                    raise ValueError(f"the threshold must be all, any, or from 1 to {len(members)}")
                self.groups[name] = Group(count, tuple(members))
            case ["quorum", "none"]:
                raise ValueError("the quorum none requires nothing; to have no witnesses, name no policy")
            case ["quorum", name]:
                if self.quorum or not self._has(name):
                    raise ValueError("there must be one quorum, which names an earlier witness or group")
                self.quorum = name
            case _:
                raise ValueError(
                    "it is none of `witness NAME VKEY [URL]`, `group NAME all|any|K MEMBER...`, "
                    "`quorum NAME` and `log VKEY [URL]`"
                )

    def _has(self, name: str) -> bool:
        return name in self.witnesses or name in self.groups

    def _check_new(self, name: str, others: int) -> None:
        if self._has(name) or name == "none" or len(name) > _LONGEST_NAME:
            raise ValueError(f"the name {name[:40]} is taken, or has over {_LONGEST_NAME} characters")
        if others >= MAX_ENTRIES:
            raise ValueError(f"a policy has at most {MAX_ENTRIES} witnesses, and as many groups")


def _cosigner(vkey: str) -> notes.NoteKey:
    if not (match := re.fullmatch(rf"([^\s+]{{1,{_LONGEST_NAME}}})\+[0-9a-f]{{8}}\+([A-Za-z0-9+/=]+)", vkey)):
        raise ValueError("the key is not of the form NAME+ID+BASE64")
    if (data := notes.from_base64(match[2]))[:1] != cosignatures.COSIGNATURE or len(data) != 33:
        raise ValueError("the key is not an Ed25519 cosigner's, of type 0x04, and no other is supported")
    if str(key := cosignatures.cosigner(match[1], data[1:])) != vkey or keys.is_weak(key.public):
        raise ValueError("the key does not have its own id, or has small order")
    return key
