"""The two ways, other than the chain's own, in which a federation stops."""

from fl_core.errors import InputError


def bad_letter(cause: str) -> InputError:
    return InputError(cause)


def low_turnout(number: int, needed: int, heard: int, silent: list[str]) -> InputError:
    return InputError(
        f"round {number} needs {needed} signed updates and got {heard}, so it was not recorded; "
        f"none came from {', '.join(silent)}. Run the federation again to go on",
    )
