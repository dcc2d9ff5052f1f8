"""Blocks as msgpack, in one canonical form."""

from typing import Any

import msgpack
from pydantic import ValidationError

from fl_core.schema import Record, explain
from ledger.chain.blocks import FORMAT, MAX_MEMBERS, Block, Genesis, Membership, Round, Seal, Settlement
from ledger.chain.errors import Invalid, Unproven

MAX_BLOCK_BYTES = 4 * 2**20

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
        fields = msgpack.unpackb(
            body, use_list=False, max_array_len=MAX_MEMBERS, max_map_len=32, max_ext_len=0
        )
        kind = _KINDS[fields["type"]]
        if kind is Genesis and type(version := fields["format"]) is int and version > FORMAT:
            raise Unproven("format", f"it is in format {version}, and this release reads up to {FORMAT}")
        block = kind.model_validate(fields)
    except (ValueError, TypeError, KeyError, msgpack.UnpackException) as error:
        cause = explain(error) if isinstance(error, ValidationError) else "it is not a block in msgpack"
        raise Invalid("encoding", cause) from error
    if encode(block) != body:
        raise Invalid("canonical", "it is not in the canonical encoding")
    return block
