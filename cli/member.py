"""`ledger member`: a member's commands in a real federation."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cli import options, printing
from cli.federation import needing_flower, progress, tell
from fl_core.errors import InputError

if TYPE_CHECKING:
    from ledger.chain.state import Chain
    from ledger.flower.keyring import Keyring
    from ledger.flower.learner import Learner

_name = click.argument("name")
_yes = click.option("--yes", is_flag=True, help="Do not ask.")
_model = click.option("--model", metavar="FILE.py:FACTORY", help="The model, if it is not built in.")


@click.group()
def member() -> None:
    """Take part in a federation. NAME is the name that you are paid under."""


@member.command()
@_name
@click.option("--samples", required=True, type=int, help="How many samples you will train on.")
@options.output
def enrol(name: str, samples: int, output: Path | None) -> None:
    """Make your keys, and print the enrolment to send to the coordinator."""
    from ledger.chain.keys import fingerprint

    enrolment = (keyring := _keyring(name)).enrol(samples)
    printing.write(enrolment.text(), output)
    tell(
        f"Send {output or 'this enrolment'} to the coordinator; it replaces any earlier one. Your key's "
        f"fingerprint is {fingerprint(enrolment.member.key)}. Back {keyring.folder} up, and keep it secret."
    )


@member.command()
@_name
@click.argument("terms", type=options.FILE)
@options.ledger_id
@_yes
def accept(name: str, terms: Path, ledger_id: str | None, yes: bool) -> None:
    """Read the rules and the budget in the coordinator's TERMS, and accept them."""
    from ledger.flower.forms import Terms
    from ledger.flower.standing import terms_in_words

    keyring, read = _keyring(name), Terms.read(terms)
    chain = keyring.examine(read)
    if ledger_id is not None and ledger_id.strip().lower() != chain.id.hex():
        raise InputError(f"these are the terms of the ledger {chain.id.hex()}, not of the one that you named")
    _print(terms_in_words(keyring, read, chain))
    _confirm("Accept these terms?", yes)
    keyring.accept(read)
    tell("accepted; check your data with `ledger member check`, then use `ledger member join`")


@member.command()
@_name
@click.option("--data", required=True, type=options.PATH, help="Your file or folder of samples.")
@_model
def check(name: str, data: Path, model: str | None) -> None:
    """Check your data and the model against the terms. Nothing is sent."""
    keyring = _keyring(name)
    click.echo(f"{data} is fit for this run: {len(_learner(keyring, data, model, 'cpu').samples)} samples")


@member.command()
@_name
@click.option("--data", type=options.PATH, help="Your file or folder of samples.")
@_model
@click.option(
    "--app", type=options.PATH, metavar="FOLDER", help="Train with this Flower app, which you have read."
)
@click.option("--node-config", metavar="KEY=VALUE...", help="For the app, as `flower-supernode` takes it.")
@options.device
def join(name: str, data: Path | None, app: Path | None, node_config: str | None, **given: Any) -> None:
    """Connect to the coordinator, and take part until the run is sealed."""
    from ledger.flower.desk import Desk

    if bool(data) == bool(app) or (given["model"] or given["device"] if app else node_config):
        raise InputError(
            "give either --data, with any --model and --device, or --app, with any --node-config"
        )
    keyring = _keyring(name)
    with ExitStack() as held:
        desk = Desk(keyring, held, tell)
        with needing_flower():
            from ledger.flower.runtime import mod, supernode
        if app:
            supernode.attend(desk, supernode.app_handler(desk, app, node_config))
        elif data:
            learner = _learner(keyring, data, given["model"], given["device"] or "auto")
            supernode.attend(desk, partial(mod.answer, desk=desk, train=learner.train))
    _print_standing(keyring)


@member.command()
@_name
@click.argument("motion", type=options.FILE)
@click.option("--withdraw", is_flag=True, help="Take back a consent that has not been used.")
@_yes
def approve(name: str, motion: Path, withdraw: bool, yes: bool) -> None:
    """Consent to the coordinator's MOTION. `join` signs it when it is put."""
    from ledger.flower.forms import Motion

    keyring, read = _keyring(name), Motion.read(motion)
    if read.ledger != keyring.terms().ledger:
        raise InputError(f"{motion} is a motion of another ledger")
    if withdraw:
        if read not in keyring.consents:
            raise InputError(f"you have no open consent to {read}")
        keyring.consents.remove(read)
        return
    if (change := read.change) and change.action == "rekey":
        raise InputError(
            "this would hand a seat to another key; to change your own, use `ledger member rekey`"
        )
    click.echo(f"The motion is to {read}.")
    if change and change.key:
        click.echo(f"Ask {change.member} itself, not the coordinator, whether that is its key.")
    _confirm("Approve it?", yes)
    keyring.consents.add(read)


@member.command()
@_name
@_yes
def leave(name: str, yes: bool) -> None:
    """Leave after the next round. You keep your earnings, and cannot come back under this name."""
    from ledger.flower.standing import own_chain

    if own_chain(keyring := _keyring(name)).sealed:
        raise InputError("the run is sealed, so there is nothing to leave")
    _confirm("Leave for good?", yes)
    tell(f"`ledger member join` will ask the coordinator to {keyring.ask_to_leave()}")


@member.command()
@_name
def rekey(name: str) -> None:
    """Make a new key, which takes over after the next round."""
    tell(f"`ledger member join` will ask the coordinator to {_keyring(name).ask_for_new_key()}")


@member.command()
@_name
def status(name: str) -> None:
    """Print your standing, from your own copy of the blocks."""
    _print_standing(_keyring(name))


@member.command()
@_name
@options.output
@click.pass_context
def statement(context: click.Context, name: str, output: Path | None) -> int:
    """Say why you get your amount, from your own copy of the blocks."""
    from cli import payout
    from ledger.flower.mirror import caught_fork, copy_folder

    keyring = _keyring(name)
    pinned, copy = keyring.terms().ledger.hex(), copy_folder(keyring)
    if finding := caught_fork(keyring):
        raise finding
    if not copy.exists():
        raise InputError(f"{name} has no blocks yet; use `ledger member join`")
    given = {"source": str(copy), "member": name, "level": "chain", "ledger_id": pinned, "output": output}
    return int(context.invoke(payout.statement, **given))


def _keyring(name: str) -> "Keyring":
    from ledger.flower.keyring import Keyring
    from ledger.home import Home

    return Keyring(Home(), name)


def _learner(keyring: "Keyring", data: Path, model: str | None, device: str) -> "Learner":
    from ledger.flower.learner import Learner
    from ledger.flower.standing import own_chain

    chain = own_chain(keyring)
    learner = Learner(chain.genesis, data, model, device)
    enrolled = (chain.roster.seats.get(keyring.name) or keyring.enrolment().member).samples
    if len(learner.samples) != enrolled:
        tell(
            f"warning: {data} has {len(learner.samples)} samples, and the enrolled {enrolled} is what counts"
        )
    return learner


def _confirm(question: str, yes: bool) -> None:
    if not yes and not click.confirm(f"{question} (--yes answers for you)", err=True):
        raise InputError("declined; nothing has changed")


def _print_standing(keyring: "Keyring") -> None:
    from ledger.flower.mirror import caught_fork
    from ledger.flower.standing import own_chain, standing

    chain: Chain = own_chain(keyring)
    _print([("ledger", chain.id.hex()), ("rounds", progress(chain)), *standing(keyring, chain)])
    if finding := caught_fork(keyring):
        raise finding


def _print(lines: list[tuple[str, str]]) -> None:
    from ledger.chain.errors import visible
    from ledger.payout.formats.table import table

    click.echo(table(("", ""), [(label, visible(text)) for label, text in lines]), nl=False)
