"""Every command, option and configuration that any page shows is one that the product takes."""

import re
from pathlib import Path
from unittest import mock

import click
import pytest

from cli.main import ledger as group
from ledger.coordinator.config import read_toml
from ledger.flower.preparation import FederationConfig
from ledger.simulation.config import make_config
from tests.docs.pages import PAGES, blocks, commands, prose, redirected
from tests.running import ledger


def tree(command, name):
    yield name, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for inner in command.list_commands(context):
            yield from tree(command.get_command(context, inner), f"{name} {inner}")


COMMANDS = dict(tree(group, "ledger"))
LEAVES = [name for name, command in COMMANDS.items() if not isinstance(command, click.Group)]


def split(words):
    """The longest command's name with which the words begin, and the other words."""
    length = max(length for length in (1, 2, 3) if " ".join(words[:length]) in COMMANDS)
    return " ".join(words[:length]), words[length:]


def fenced():
    """In a fence without a language, only lines that start with the command count."""
    for page, text in PAGES.items():
        plain = "".join(blocks(text, "")).replace("\\\n", "")
        script = "".join([*blocks(text, "sh"), *re.findall(r"(?m)^ledger .*\n", plain)])
        for words, _ in map(redirected, commands(script)):
            if words[0] == "ledger":
                yield pytest.param(words, id=f"{page.name}: {' '.join(words[1:4])}")


@pytest.mark.parametrize("words", list(fenced()))
def test_a_fenced_command_is_accepted(words):
    name, arguments = split(words)
    assert name in LEAVES
    with mock.patch.object(click.Path, "convert", lambda _, value, *__: Path(value)):
        COMMANDS[name].make_context(name, arguments)
    if name == "ledger train":  # its choices are the configuration's, and not click's
        Path("ledger.toml").touch()
        with mock.patch("cli.watching.watch_training", side_effect=SystemExit), pytest.raises(SystemExit):
            pytest.fail(ledger(*words[1:]).err)


def test_the_commands_and_options_in_sentences_exist():
    spans = {span for text in PAGES.values() for span in re.findall(r"`(ledger [^`]+)`", prose(text))}
    assert "ledger member leave north" in spans
    for span in spans:
        name, arguments = split(span.split())
        assert name in LEAVES or not arguments, span
        known = {flag for option in COMMANDS[name].params for flag in option.opts}
        assert {word for word in arguments if word.startswith("-")} <= known, span


def test_every_command_is_documented():
    assert {"ledger check-receipt", "ledger token add"} < set(LEAVES)
    text = "".join(PAGES.values())
    assert [name for name in LEAVES if name not in text] == []


@pytest.mark.parametrize(
    "text",
    [pytest.param(one, id=page.name) for page, text in PAGES.items() for one in blocks(text, "toml")],
)
def test_a_configuration_is_accepted(text):
    (path := Path("ledger.toml")).write_text(text)
    keys = read_toml(path)
    config = FederationConfig.of(keys) if "address" in keys else make_config(keys)
    assert config.rules.rounds == keys.get("rounds", 10)
