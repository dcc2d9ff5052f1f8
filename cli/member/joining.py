"""A member's way into a federation: `enrol`, `accept`, `check` and `join`."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cli import options, printing
from cli.member.naming import in_a_federation, keyring_of, member_name
from cli.member.standing import print_facts, print_standing
from cli.printing import tell
from fl_core.errors import InputError
from ledger.extras import needing
from ledger.storage.outputs import Output

if TYPE_CHECKING:
    from ledger.flower.forms import Terms
    from ledger.flower.keyring import Keyring
    from ledger.flower.local_training import LocalTraining
    from ledger.flower.participation import Participation


def _training(command: options.Command) -> options.Command:
    """The options that say how a member trains, which `check` and `join` share."""
    for option in (
        click.option(
            "--node-config", metavar="KEY=VALUE...", help="For the app, as `flower-supernode` takes it."
        ),
        click.option(
            "--app",
            type=options.PATH,
            metavar="FOLDER",
            help="In place of --data: a Flower app that you have read.",
        ),
        options.device,
        options.model_file,
        click.option("--data", type=options.PATH, help="Your file or folder of samples."),
    ):
        command = option(command)
    return command


@click.command()
@member_name
@click.option("--samples", required=True, type=int, help="How many samples you will train on.")
@options.output()
def enrol(name: str, samples: int, output: Output | None) -> None:
    """Make your keys, and print the enrolment to send to the coordinator."""
    from ledger.chain.keys import fingerprint
    from ledger.flower import acceptance
    from ledger.flower.participation import Participation

    enrolment = acceptance.enrol(keyring := keyring_of(name), samples)
    printing.write(enrolment.text(), output)
    tell(
        f"Send {output or 'this enrolment'} to the coordinator; it replaces any earlier one. Your key's "
        f"fingerprint is {fingerprint(enrolment.member.key)}. Back {keyring.folder} up, and keep it secret."
    )
    for chain in (own.chain() for own in Participation.every(keyring).values()):
        if not chain.sealed and (seat := chain.roster.seats.get(name)) and seat.samples != samples:
            tell(
                f"The ledger {chain.id.hex()} goes on counting {seat.samples} samples, unless its "
                "coordinator proposes a recount."
            )


@click.command()
@member_name
@click.argument("terms", type=options.FILE)
@options.ledger_id
@click.option("--settings", is_flag=True, help="Also print every setting of training and scoring.")
@options.yes
def accept(name: str, terms: Path, ledger_id: str | None, settings: bool, yes: bool) -> None:
    """Read the coordinator's TERMS and accept them, without joining yet."""
    from ledger.flower.forms import Terms

    _accept(keyring_of(name), Terms.read(terms), ledger_id, yes, settings=settings)
    tell("accepted; try your set-up with `ledger member check`, then use `ledger member join`")


@click.command()
@in_a_federation
@_training
@click.option(
    "--train-config",
    metavar="KEY=VALUE...",
    help="What the coordinator sends the app for training. Default: run the ServerApp until it says.",
)
def check(own: "Participation", data: Path | None, app: Path | None, **given: Any) -> None:
    """Try your data or your app against the terms, with the options of `join`. Nothing is sent."""
    _require_one_way(data, app, given)
    if data:
        click.echo(f"{data} is fit for this run: {len(_local_training(own, data, given).samples)} samples")
    elif app:
        with needing("flower"):
            from ledger.flower.runtime.dry_run import dry_run
        if not dry_run(own.chain(), app, given["node_config"] or "", given["train_config"]):
            tell("warning: the app returned the weights unchanged, and such an update earns nothing")
        click.echo(f"{app} is fit for this run: it trained once, and its update would be admitted")


@click.command()
@member_name
@click.option("--terms", type=options.FILE, help="The coordinator's terms, to read and accept first.")
@click.option(
    "--ledger",
    "ledger_id",
    metavar="ID",
    help="With --terms, the whole id that they must have. Otherwise, which of your federations.",
)
@_training
@options.yes
def join(name: str, terms: Path | None, ledger_id: str | None, yes: bool, **given: Any) -> None:
    """Check your data, connect to the coordinator, and take part until the run is sealed."""
    from ledger.flower.acceptance import is_accepted
    from ledger.flower.client import Client
    from ledger.flower.forms import Terms
    from ledger.flower.participation import Participation

    _require_one_way(data := given["data"], app := given["app"], given)
    if yes and not terms:
        raise InputError("--yes accepts the terms, and so goes with --terms")
    keyring = keyring_of(name)
    if terms:
        read = Terms.read(terms)
        own = _accept(keyring, read, ledger_id, yes, ask=not is_accepted(keyring, read))
    else:
        own = Participation.chosen(keyring, ledger_id)
    with ExitStack() as held:
        client = Client(own, held, tell)
        with needing("flower"):
            from ledger.flower.runtime import client_app, supernode
        if data:
            handle = partial(client_app.answer, client, _local_training(own, data, given).train)
        else:
            handle = partial(client_app.MemberApp(app, given["node_config"] or "").handle, client)
        supernode.attend(client, handle)
        print_standing(own)
        client.conclude()


def _accept(
    keyring: "Keyring",
    terms: "Terms",
    ledger_id: str | None,
    yes: bool,
    *,
    ask: bool = True,
    settings: bool = False,
) -> "Participation":
    from ledger.flower import acceptance
    from ledger.flower.terms_wording import every_setting, terms_in_words

    chain = acceptance.examine(keyring, terms, ledger_id)
    if ask:
        lines = terms_in_words(keyring, terms, chain) + (
            every_setting(chain.genesis.rules) if settings else []
        )
        print_facts(lines, wrap=True)
        if ledger_id is None:
            tell("Ask another member whether it has the same ledger id: each could be shown other terms.")
        options.confirm("Accept these terms?", yes)
    return acceptance.accept(keyring, terms)


def _require_one_way(data: Path | None, app: Path | None, given: dict[str, Any]) -> None:
    if bool(data) == bool(app):
        raise InputError("give either --data or --app")
    for key in ("model", "device") if app else ("node_config", "train_config"):
        if given.get(key) is not None:
            raise InputError(f"--{key.replace('_', '-')} does not go with {'--app' if app else '--data'}")


def _local_training(own: "Participation", data: Path, given: dict[str, Any]) -> "LocalTraining":
    from ledger.flower.local_training import LocalTraining

    chain = own.chain()
    training = LocalTraining(
        chain.genesis, own.terms().task_spec(), data, given["model"], given["device"] or "auto"
    )
    enrolled = (chain.roster.seats.get(own.name) or own.keyring.enrolment().member).samples
    if len(training.samples) != enrolled:
        tell(
            f"warning: {data} has {len(training.samples)} samples, and the enrolled {enrolled} is what counts"
        )
    return training
