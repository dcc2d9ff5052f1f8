"""Members' countersignatures on a checkpoint (C2SP tlog-cosignature, with Ed25519 keys)."""

from contextlib import suppress

from ledger.chain import keys, notes
from ledger.chain.state import Chain

_COSIGNATURE = b"\x04"


def countersign(note: str, signer: keys.Signer, seconds: int) -> str:
    """A line to add to the signed note. `seconds` is the POSIX time."""
    start, key_id = _label(signer.public)
    signature = signer.sign(_statement(note, seconds))
    return f"{start}{notes.to_base64(key_id + seconds.to_bytes(8) + signature)}\n"


def is_countersignature(line: str, note: str, key: bytes) -> bool:
    start, key_id = _label(key)
    with suppress(ValueError):
        data = notes.from_base64(line[len(start) : -1])
        if line.startswith(start) and line.endswith("\n") and data[:4] == key_id:
            return keys.is_signed(key, data[12:], _statement(note, int.from_bytes(data[4:12])))
    return False


def countersigners(note: str, chain: Chain) -> list[str]:
    """The members whose present keys have countersigned the note."""
    lines = note.rpartition("\n\n")[2].splitlines(keepends=True)
    by_start = {line.rpartition(" ")[0] + " ": line for line in lines}
    return [
        name
        for name, seat in chain.roster.seats.items()
        if is_countersignature(by_start.get(_label(seat.key)[0], ""), note, seat.key)
    ]


def _label(key: bytes) -> tuple[str, bytes]:
    """How the key's line starts, and the key's id."""
    name = f"fl-ledger/member/{keys.fingerprint(key)}"
    return f"— {name} ", keys.sha256(name.encode() + b"\n" + _COSIGNATURE + key)[:4]


def _statement(note: str, seconds: int) -> bytes:
    text = note.rpartition("\n\n")[0]
    return f"cosignature/v1\ntime {seconds}\n{text}\n".encode()
