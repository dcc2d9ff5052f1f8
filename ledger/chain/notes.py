"""Signed notes (C2SP signed-note v1.0.0), with Ed25519 keys."""

import base64
import re
from typing import NamedTuple

from ledger.chain import keys

_ED25519 = b"\x01"
_MOST_SIGNATURES = 100
_SIGNATURE_LINE = re.compile(r"— ([^\s+]+) (\S+)")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f]")


class NoteKey(NamedTuple):
    name: str
    public: bytes

    @property
    def id(self) -> bytes:
        return keys.sha256(self.name.encode() + b"\n" + _ED25519 + self.public)[:4]

    def __str__(self) -> str:
        """The verifier key, as other transparency-log tools take it."""
        return f"{self.name}+{self.id.hex()}+{to_base64(_ED25519 + self.public)}"


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def from_base64(text: str) -> bytes:
    """Only the one spelling that `to_base64` gives."""
    data = base64.b64decode(text, validate=True)
    if to_base64(data) != text:
        raise ValueError("the base64 is not canonical")
    return data


def sign_note(text: str, name: str, signer: keys.Signer) -> str:
    signature = NoteKey(name, signer.public).id + signer.sign(text.encode())
    return f"{text}\n— {name} {to_base64(signature)}\n"


def open_note(note: str, key: NoteKey) -> str:
    """The note's text, once the key's signature on it is verified. Raises ValueError otherwise."""
    text, separator, block = note.rpartition("\n\n")
    *lines, rest = block.split("\n")
    matches = [match for line in lines[:_MOST_SIGNATURES] if (match := _SIGNATURE_LINE.fullmatch(line))]
    if not separator or rest or len(matches) != len(lines) or _CONTROL.search(note):
        raise ValueError("it is not a signed note")
    signed = [(match[1], from_base64(match[2])) for match in matches]
    ours = [data[4:] for name, data in signed if (name, data[:4]) == (key.name, key.id)]
    if not ours:
        raise ValueError(f"it has no signature by the key of {key.name}")
    if not all(keys.is_signed(key.public, signature, f"{text}\n".encode()) for signature in ours):
        raise ValueError("its signature is not valid")
    return f"{text}\n"
