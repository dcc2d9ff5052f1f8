"""The two ways in which an audit can fall short of "verified"."""

import re

#: Characters that steer a terminal, reorder text or cannot be seen.
HIDDEN = re.compile(
    "[\x00-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufeff\ufffe\uffff]"
)


def visible(text: str) -> str:
    return HIDDEN.sub(lambda match: ascii(match[0])[1:-1], text)


class Finding(Exception):
    """`check` is a stable name, listed in docs/auditing.md."""

    def __init__(self, check: str, message: str, member: str | None = None, block: int | None = None) -> None:
        self.check, self.message, self.member, self.block = (
            check,
            visible(message),
            member and visible(member),
            block,
        )
        super().__init__(self.message)

    def __str__(self) -> str:
        place = "" if self.block is None else f"block {self.block}: "
        return f"{place}{self.check}: {self.message}"


class Invalid(Finding):
    """The ledger is wrong or damaged."""


class Unproven(Finding):
    """Nothing wrong was found, but something could not be established."""
