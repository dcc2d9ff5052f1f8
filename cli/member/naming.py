"""The arguments that say which member is meant, and in which of its federations."""

from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from cli import options

if TYPE_CHECKING:
    from ledger.flower.keyring import Keyring

member_name = click.argument("name")
_which = click.option(
    "--ledger", "ledger_id", metavar="ID", help="Which of your federations, by the start of its id."
)


def keyring_of(name: str) -> "Keyring":
    from ledger.flower.keyring import Keyring
    from ledger.storage.home import Home

    return Keyring(Home(), name)


def in_a_federation(command: options.Command) -> options.Command:
    """NAME and `--ledger`, which reach the command as one `Participation`."""

    @member_name
    @_which
    @wraps(command)
    def chosen(name: str, ledger_id: str | None, **given: Any) -> Any:
        from ledger.flower.participation import Participation

        return command(Participation.chosen(keyring_of(name), ledger_id), **given)

    return chosen
