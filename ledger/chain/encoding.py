"""Blocks as msgpack, in one canonical form."""

from contextlib import suppress
from typing import Any

import msgpack
from pydantic import ValidationError

from fl_core.schema import Record, explain
from ledger.chain.blocks import FORMAT, MAX_MEMBERS, Block, Genesis, Membership, Round, Seal, Settlement
from ledger.chain.errors import Invalid

MAX_BLOCK_BYTES = 4 * 2**20

_MALFORMED = (ValueError, TypeError, KeyError, msgpack.UnpackException)
_KINDS: dict[str, type[Block]] = {
    "genesis": Genesis,
    "round": Round,
    "membership": Membership,
    "settlement": Settlement,
    "seal": Seal,
}


def pack(value: Any) -> bytes:
    packed: bytes = msgpack.packb(value)
    return packed


def encode(record: Record) -> bytes:
    return pack(record.model_dump())


def decode(body: bytes) -> Block:
    """Accepts only what `encode` writes: no duplicate or missing key, wide integer, float or other order."""
    try:
        fields = _unpack(body)
        block = _KINDS[fields["type"]].model_validate(fields)
    except _MALFORMED as error:
        cause = explain(error) if isinstance(error, ValidationError) else "it is not a block in msgpack"
        raise Invalid("encoding", cause) from error
    if encode(block) != body:
        raise Invalid("canonical", "it is not in the canonical encoding")
    return block


def later_format(body: bytes) -> tuple[int, bytes] | None:
    """The version and the coordinator's key, if this is the genesis of a format newer than this release."""
    with suppress(*_MALFORMED):
        fields = _unpack(body)
        version, key = fields["format"], fields["coordinator"]
        if type(version) is int and version > FORMAT and type(key) is bytes and len(key) == 32:
            return version, key
    return None


def _unpack(body: bytes) -> Any:
    return msgpack.unpackb(body, use_list=False, max_array_len=MAX_MEMBERS, max_map_len=32, max_ext_len=0)
