"""A member's say in the membership: `approve`, `leave` and `rekey`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from cli import options
from cli.member.naming import in_a_federation, keyring_of, member_name
from cli.printing import tell
from fl_core.errors import InputError

if TYPE_CHECKING:
    from ledger.flower.participation import Participation


@click.command()
@member_name
@click.argument("motion", type=options.FILE)
@click.option("--withdraw", is_flag=True, help="Take back a consent that has not been used.")
@options.yes
def approve(name: str, motion: Path, withdraw: bool, yes: bool) -> None:
    """Consent to the coordinator's MOTION. `join` signs it when it is put."""
    from ledger.flower.forms import Motion
    from ledger.flower.participation import Participation

    (keyring := keyring_of(name)).enrolment()
    if (own := Participation.every(keyring).get((read := Motion.read(motion)).ledger)) is None:
        raise InputError(f"{motion} is a motion of another ledger, whose terms you have not accepted")
    if withdraw:
        if read not in own.consents:
            raise InputError(f"you have no open consent to {read}")
        own.consents.remove(read)
        tell(f"withdrew your consent to {read}")
        return
    if (change := read.change) and change.action == "rekey":
        raise InputError(
            "this would hand a seat to another key; to change your own, use `ledger member rekey`"
        )
    click.echo(f"The motion is to {read}, in the ledger {read.ledger.hex()}.")
    if change and change.key:
        click.echo(f"Ask {change.member} itself, not the coordinator, whether that is its key.")
    options.confirm("Approve it?", yes)
    own.consents.add(read)
    tell("approved; `ledger member join` signs it when the coordinator puts it, between rounds")


@click.command()
@in_a_federation
@options.yes
def leave(own: "Participation", yes: bool) -> None:
    """Leave after the next round. You keep your earnings, get no final model, and cannot come back."""
    _require_a_seat(own)
    options.confirm("Leave for good, without the final model?", yes)
    tell(f"`ledger member join` will ask the coordinator to {own.ask_to_leave()}")


@click.command()
@in_a_federation
def rekey(own: "Participation") -> None:
    """Make a new key, which takes over after the next round."""
    _require_a_seat(own)
    tell(f"`ledger member join` will ask the coordinator to {own.ask_for_new_key()}")


def _require_a_seat(own: "Participation") -> None:
    if (chain := own.chain()).sealed:
        raise InputError("the run is sealed, so nothing can change")
    if not own.keyring.seated(chain) or own.name not in chain.roster.active:
        raise InputError(f"your key holds no active seat; see `ledger member status {own.name}`")
