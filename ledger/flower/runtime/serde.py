"""Requests and replies as the content of Flower's messages."""

import msgpack
from flwr.app import Array, ArrayRecord, Message, RecordDict

from ledger.chain.encoding import pack
from ledger.flower.messages import Reply, Request

_KEY = "ledger"
#: Each travels as an array of its own, which the SuperLink stores once however many requests hold it.
_BULKY = ("base", "frozen", "update")


def wrap(record: Request | Reply) -> RecordDict:
    fields = record.model_dump(exclude_defaults=True)
    parts = {name: data for name in _BULKY if (data := fields.pop(name, None)) is not None}
    parts["head"] = pack(fields)
    arrays = {name: Array("uint8", (len(data),), "bytes", data) for name, data in parts.items()}
    return RecordDict({_KEY: ArrayRecord(arrays)})


def unwrap[Kind: (Request, Reply)](kind: type[Kind], message: Message) -> Kind | None:
    """None for whatever is not one of that kind."""
    try:
        parts = {name: array.data for name, array in message.content.array_records[_KEY].items()}
        head = msgpack.unpackb(parts.pop("head"), use_list=False, max_array_len=1024, max_map_len=32)
        return kind.model_validate(head | parts)
    except (ValueError, TypeError, KeyError, msgpack.UnpackException):
        return None
