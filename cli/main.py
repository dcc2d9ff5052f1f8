"""The command group, and the mapping from errors to exit statuses."""

import atexit
import os
import sys
import traceback
from collections import Counter
from importlib import import_module

import click

from fl_core.errors import InputError, in_words
from ledger.chain.errors import Finding, Invalid, Unproven, visible

#: Each module of this package, and its commands.
_MODULES = {
    "demo": ("demo",),
    "train": ("init", "train"),
    "model": ("model", "predict", "metrics"),
    "verify": ("verify",),
    "payout": ("payout", "statement"),
    "show": ("show",),
    "serve": ("serve", "token"),
    "keys": ("keygen", "trust"),
    "federation": ("federation",),
    "member": ("member",),
    "evidence": ("export", "checkpoint", "receipt", "check-receipt", "compare"),
}


class _Commands(click.Group):
    """Loads only the command that is asked for, so an auditor need not read the others."""

    def list_commands(self, _context: click.Context) -> list[str]:
        return sorted(name for names in _MODULES.values() for name in names)

    def get_command(self, _context: click.Context, name: str) -> click.Command | None:
        for module, names in _MODULES.items():
            if name in names and name not in self.commands:
                self.add_command(getattr(import_module(f"cli.{module}"), name.replace("-", "_")))
                _add_verbose(self.commands[name])
        return self.commands.get(name)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="fl-ledger")
def ledger() -> None:
    """An auditable contribution ledger for federated learning. Start with `ledger demo`.

    \b
    Exit status: 0 done or verified; 1 the ledger is wrong or damaged; 2 bad usage or input;
    3 nothing wrong found, but not established; 130 interrupted.
    """


def _add_verbose(command: click.Command) -> None:
    click.option("--verbose", is_flag=True, expose_value=False, help="Show a traceback on error.")(command)
    for inner in command.commands.values() if isinstance(command, click.Group) else ():
        _add_verbose(inner)


_add_verbose(ledger)


def run(arguments: list[str]) -> int:
    try:
        _refuse_repeats(ledger, arguments)
        return ledger.main(arguments, "ledger", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return 2
    except (click.Abort, KeyboardInterrupt):
        advice = "; if the run had begun, --resume goes on from here" if "train" in arguments else ""
        click.echo(f"interrupted{advice}", err=True)
        return 130
    except Exception as error:
        if "--verbose" in arguments:
            traceback.print_exc()
        message = str(error) if isinstance(error, Finding) else in_words(error)
        hint = "" if isinstance(error, Finding | InputError | OSError) else " (--verbose shows where)"
        click.echo(f"error: {visible(message)}{hint}", err=True)
        return 1 if isinstance(error, Invalid) else 3 if isinstance(error, Unproven) else 2


def _refuse_repeats(command: click.Command, arguments: list[str]) -> None:
    """Of two values for one option, click would silently take the last."""
    while (
        isinstance(command, click.Group)
        and arguments
        and (inner := command.get_command(click.Context(command), arguments[0]))
    ):
        command, arguments = inner, arguments[1:]
    *_, given = command.make_parser(click.Context(command, resilient_parsing=True)).parse_args(arguments[:])
    for option, count in Counter(given).items():
        if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            raise InputError(f"{max(option.opts, key=len)} is given {count} times, and takes one value")


def main() -> None:
    # OpenMP's idle threads spin for long by default, which is ruinous once anything else wants a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    status = run(sys.argv[1:])
    if "torch" in sys.modules:  # every file is closed and synced by now, and torch takes long to unload
        atexit._run_exitfuncs()  # libraries release their semaphores there
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
