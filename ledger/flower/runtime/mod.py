"""The client mod, which keeps an app from running anywhere but under `ledger member`."""

from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

from fl_core.errors import InputError


class MemberContext(Context):
    """What `ledger member` gives an app, and no other runtime does."""


def ledger_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Another runtime would send the app's replies unsigned, and its errors in full."""
    if not isinstance(context, MemberContext):
        raise InputError("this app keeps a ledger; start it with `ledger member join NAME --app FOLDER`")
    return call_next(message, context)
