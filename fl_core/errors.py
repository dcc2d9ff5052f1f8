"""The error for anything that the user supplied and can put right."""


class InputError(Exception):
    """Bad usage or input. The message names the cause."""
