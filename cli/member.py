"""`ledger member`: a member's commands in a real federation."""

import io
from contextlib import ExitStack, redirect_stderr
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cli import options, printing
from cli.federation import model_file, needing_flower, progress, tell
from cli.model import model as export_model
from fl_core.errors import InputError
from ledger.storage.outputs import Output

if TYPE_CHECKING:
    from ledger.flower.forms import Terms
    from ledger.flower.keyring import Keyring
    from ledger.flower.local_training import LocalTraining
    from ledger.flower.participation import Participation

_name = click.argument("name")
_which = click.option(
    "--ledger", "ledger_id", metavar="ID", help="Which of your federations, by the start of its id."
)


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
        model_file,
        click.option("--data", type=options.PATH, help="Your file or folder of samples."),
    ):
        command = option(command)
    return command


@click.group()
def member() -> None:
    """Take part in a federation. NAME is the name that you are paid under."""


def _in_a_federation(command: options.Command) -> options.Command:
    """NAME and `--ledger`, which reach the command as one `Participation`."""

    @_name
    @_which
    @wraps(command)
    def chosen(name: str, ledger_id: str | None, **given: Any) -> Any:
        from ledger.flower.participation import Participation

        return command(Participation.chosen(_keyring(name), ledger_id), **given)

    return chosen


@member.command()
@_name
@click.option("--samples", required=True, type=int, help="How many samples you will train on.")
@options.output()
def enrol(name: str, samples: int, output: Output | None) -> None:
    """Make your keys, and print the enrolment to send to the coordinator."""
    from ledger.chain.keys import fingerprint
    from ledger.flower import acceptance
    from ledger.flower.participation import Participation

    enrolment = acceptance.enrol(keyring := _keyring(name), samples)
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


@member.command()
@_name
@click.argument("terms", type=options.FILE)
@options.ledger_id
@click.option("--settings", is_flag=True, help="Also print every setting of training and scoring.")
@options.yes
def accept(name: str, terms: Path, ledger_id: str | None, settings: bool, yes: bool) -> None:
    """Read the coordinator's TERMS and accept them, without joining yet."""
    from ledger.flower.forms import Terms

    _accept(_keyring(name), Terms.read(terms), ledger_id, yes, settings=settings)
    tell("accepted; try your set-up with `ledger member check`, then use `ledger member join`")


@member.command()
@_in_a_federation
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
        with needing_flower():
            from ledger.flower.runtime.dry_run import dry_run
        if not dry_run(own.chain(), app, given["node_config"] or "", given["train_config"]):
            tell("warning: the app returned the weights unchanged, and such an update earns nothing")
        click.echo(f"{app} is fit for this run: it trained once, and its update would be admitted")


@member.command()
@_name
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
    keyring = _keyring(name)
    if terms:
        read = Terms.read(terms)
        own = _accept(keyring, read, ledger_id, yes, ask=not is_accepted(keyring, read))
    else:
        own = Participation.chosen(keyring, ledger_id)
    with ExitStack() as held:
        client = Client(own, held, tell)
        with needing_flower():
            from ledger.flower.runtime import client_app, supernode
        if data:
            handle = partial(client_app.answer, client, _local_training(own, data, given).train)
        else:
            handle = partial(client_app.MemberApp(app, given["node_config"] or "").handle, client)
        supernode.attend(client, handle)
        _print_standing(own)
        client.conclude()


@member.command()
@_name
@click.argument("motion", type=options.FILE)
@click.option("--withdraw", is_flag=True, help="Take back a consent that has not been used.")
@options.yes
def approve(name: str, motion: Path, withdraw: bool, yes: bool) -> None:
    """Consent to the coordinator's MOTION. `join` signs it when it is put."""
    from ledger.flower.forms import Motion
    from ledger.flower.participation import Participation

    (keyring := _keyring(name)).enrolment()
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


@member.command()
@_in_a_federation
@options.yes
def leave(own: "Participation", yes: bool) -> None:
    """Leave after the next round. You keep your earnings, get no final model, and cannot come back."""
    _require_a_seat(own)
    options.confirm("Leave for good, without the final model?", yes)
    tell(f"`ledger member join` will ask the coordinator to {own.ask_to_leave()}")


@member.command()
@_in_a_federation
def rekey(own: "Participation") -> None:
    """Make a new key, which takes over after the next round."""
    _require_a_seat(own)
    tell(f"`ledger member join` will ask the coordinator to {own.ask_for_new_key()}")


@member.command()
@_in_a_federation
def status(own: "Participation") -> None:
    """Print your standing, from your own copy of the blocks."""
    _print_standing(own)


@member.command()
@_in_a_federation
@options.output()
def statement(own: "Participation", output: Output | None) -> int:
    """Say why you get your amount, from your own copy of the blocks. The scores are not checked."""
    from cli import payout

    pinned = own.terms().ledger.hex()
    given: dict[str, Any] = {"source": _copy(own), "member": own.name, "level": "chain", "ledger_id": pinned}
    given |= {"output": output.path, "force": output.force} if output else {}
    with redirect_stderr(io.StringIO()) as verdict:
        status = int(click.get_current_context().invoke(payout.statement, **given))
    if status == printing.EXIT_STATUS["failed"]:
        click.echo(verdict.getvalue(), err=True, nl=False)
    else:  # a pass is headed VERIFIED, which reads as if the scores had been checked
        tell("The scores are the coordinator's, and were not checked: only an auditor's replay can do that.")
        if output:
            tell(f"wrote {output}")
    return status


@member.command(
    params=[one for one in export_model.params if one.name not in ("source", "token_file", "number")]
)
@_in_a_federation
def model(own: "Participation", **given: Any) -> None:
    """Export the final model, which `join` received and checked against your copy of the blocks."""
    from ledger.storage.locate import open_source

    with open_source(copy := _copy(own)) as source:
        if not (chain := own.chain()).sealed or source.blob(chain.model) is None:
            raise InputError(
                f"{own.name} has not received the final model. Each member that is active at the seal gets "
                "it through `ledger member join`, while the coordinator runs the federation"
            )
    click.get_current_context().invoke(export_model, source=copy, **given)


def _keyring(name: str) -> "Keyring":
    from ledger.flower.keyring import Keyring
    from ledger.storage.home import Home

    return Keyring(Home(), name)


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
        _print(lines, wrap=True)
        if ledger_id is None:
            tell("Ask another member whether it has the same ledger id: each could be shown other terms.")
        options.confirm("Accept these terms?", yes)
    return acceptance.accept(keyring, terms)


def _copy(own: "Participation") -> str:
    """The member's copy of the blocks, unless it has caught a fork."""
    from ledger.flower.mirror import caught_fork

    if finding := caught_fork(own):
        raise finding
    if not own.blocks.exists():
        raise InputError(
            f"{own.name} has no blocks of the ledger {own.terms().ledger.hex()} yet; "
            "use `ledger member join`, or name another of your federations with --ledger"
        )
    return str(own.blocks)


def _require_a_seat(own: "Participation") -> None:
    if (chain := own.chain()).sealed:
        raise InputError("the run is sealed, so nothing can change")
    if not own.keyring.seated(chain) or own.name not in chain.roster.active:
        raise InputError(f"your key holds no active seat; see `ledger member status {own.name}`")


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


def _print_standing(own: "Participation") -> None:
    from ledger.flower.mirror import caught_fork
    from ledger.flower.status import standing

    chain = own.chain()
    _print([("ledger", chain.id.hex()), ("rounds", progress(chain)), *standing(own, chain)])
    if finding := caught_fork(own):
        raise finding


def _print(lines: list[tuple[str, str]], *, wrap: bool = False) -> None:
    from ledger.chain.errors import visible
    from ledger.payout.formats.table import table, wrapped

    rows = [(label, wrapped(visible(text)) if wrap else visible(text)) for label, text in lines]
    click.echo(table(("", ""), rows), nl=False)
