"""The task and its preprocessing as a blob. It holds names and means from the validation rows."""

from ledger.chain.blocks import Genesis, TaskOutline, TaskSpec
from ledger.chain.encoding import MALFORMED, pack, unpack
from ledger.chain.errors import Invalid
from ledger.chain.keys import sha256

SALT_BYTES = 32
#: Room for a multilingual model's tokenizer.
MAX_TASK_BYTES = 2**25


def encode_task(task: TaskSpec, salt: bytes) -> tuple[TaskOutline, bytes]:
    """Without a secret salt, anyone could test a guess at the content against the published digest."""
    data = pack({"salt": salt, "task": task.model_dump()})
    said = {name: getattr(task, name) for name in TaskOutline.model_fields.keys() - {"digest"}}
    return TaskOutline(digest=sha256(data), **said), data


def decode_task(genesis: Genesis, data: bytes | None) -> TaskSpec:
    """Format 1 has no such blob: its genesis holds the whole task."""
    if isinstance(genesis.task, TaskSpec):
        return genesis.task
    try:
        fields = unpack(data or b"")
        task = TaskSpec.model_validate(fields["task"])
        salted = type(salt := fields["salt"]) is bytes and len(salt) == SALT_BYTES
        if salted and encode_task(task, salt)[0] == genesis.task and len(task.pots) == len(task.classes):
            return task
    except MALFORMED:
        pass
    raise Invalid("task", "the task's blob is not the task that genesis outlines", block=0)
