"""The terms in plain words: what a member must know before it signs."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from fl_core.inputs import Inputs, Named, Table, Tokens, Words
from fl_core.preprocessing import DataSpec
from ledger.chain.blocks import ModelSpec
from ledger.chain.keys import fingerprint
from ledger.chain.policy import Policy
from ledger.chain.run_rules import Rules
from ledger.chain.state import Chain
from ledger.chain.succession import changes
from ledger.flower.acceptance import own_predecessor
from ledger.flower.forms import Terms
from ledger.flower.keyring import Keyring
from ledger.payout.wording import budget_in_words, counted, rule_sentences

Lines = list[tuple[str, str]]

_PRIVACY = (
    "Your data stays here. The coordinator and the auditors see each of your updates as it is, and an update "
    "can reveal something of its data. There is no secure aggregation and no differential privacy. Members "
    "see each other's names, sample counts and scores."
)


def terms_in_words(keyring: Keyring, terms: Terms, chain: Chain) -> Lines:
    genesis, rules, task = chain.genesis, chain.genesis.rules, terms.task_spec()
    count, seated = len(genesis.members), keyring.seated(chain)
    lines = [
        ("ledger", chain.id.hex()),
        ("coordinator", f"key {fingerprint(genesis.coordinator)}, at {terms.address}"),
        ("budget", budget_in_words(rules)),
        *(("" if at else "who is paid", f"- {text}") for at, text in enumerate(rule_sentences(genesis))),
        ("your work", _work(rules, count)),
        ("model", f"{_model(genesis.model, task)}. Each member that is active at the end receives it."),
        ("task", _task(task)),
        ("inputs", _inputs(task.inputs)),
        (
            "scored on",
            f"{genesis.validation.samples} samples that the coordinator chose, and that you do not see. "
            f"Their SHA-256 is {genesis.validation.digest.hex()}.",
        ),
        ("privacy", _PRIVACY),
        (
            "votes",
            f"It takes {math.ceil(rules.quorum * count)} of the {counted(count, 'member')} to admit or expel "
            "one, change a sample count, replace a lost key, or end early. You may leave with your earnings.",
        ),
    ]
    lines.append(("witnesses", witnesses_in_words(chain.policy)))
    for name, key in chain.policy.witnesses.items() if chain.policy else ():
        lines.append(("witness", f"{name} is {key.name}. Check that it publishes this key: {key}"))
    if link := genesis.predecessor:
        previous, start = (
            own_predecessor(keyring, genesis),
            f"It starts from the last model of {link.ledger.hex()}",
        )
        checked = previous and f"{start}, as your own copy shows. {changes(genesis, previous)}"
        lines.append(("follows", checked or f"{start}. You hold no sealed copy, so that was not checked."))
    if unusual := _unusual(rules):
        lines.append(("unusual", f"These settings are not the defaults, and can move money: {unusual}."))
    for member in genesis.members:
        mark = " (you)" if seated and member.key == seated.public else ""
        lines.append(
            ("member", f"{member.name}{mark}: {member.samples} samples, key {fingerprint(member.key)}")
        )
    if not seated:
        own = fingerprint(keyring.enrolment().member.key)
        lines.append(("note", f"Your key {own} is not among these. The members must vote it in."))
    return lines


def witnesses_in_words(policy: Policy | None) -> str:
    if policy is None:
        return "None. Only by comparing checkpoints can members tell that they were all shown one history."
    weak = " Two such quorums need share no witness, so they may not stop a fork." if policy.can_split else ""
    return f"No payment is final until it is cosigned by {policy.in_words()}.{weak}"


def every_setting(rules: Rules) -> Lines:
    return list(_flatten(rules.model_dump(), ""))


def _work(rules: Rules, members: int) -> str:
    places, every = rules.training.places(members), rules.scoring.every
    who = "Every member trains" if places == members else f"{places} of the {members} members train, in turn,"
    scored = f" Only one round in {every} is scored." if every > 1 else ""
    patience = counted(rules.patience, "round")
    end = f" After {patience} without a better model, the run ends and pays as if it were complete."
    return (
        f"{who} in each round, for {counted(rules.training.epochs, 'epoch')}.{scored} A round that you miss "
        f"earns you nothing, and the coordinator sets its deadline.{end if rules.patience else ''}"
    )


def _unusual(rules: Rules) -> str:
    """Of aggregation and scoring, which the other lines take for granted."""
    own, usual = (
        dict(_flatten(each.model_dump(include={"aggregation", "scoring"}), "")) for each in (rules, Rules())
    )
    return ", ".join(f"{key} = {value}" for key, value in own.items() if usual.get(key, value) != value)


def _model(model: ModelSpec, task: DataSpec) -> str:
    if about := task.pretrained:
        adapters = f", of which the head and adapters of rank {about.lora} are trained" if about.lora else ""
        return f"{model.name}, which the coordinator says is {about.origin}{adapters}"
    return (
        f"{model.name}, from a file with SHA-256 {model.code.hex()}"
        if model.code
        else f"{model.name}, built in"
    )


def _task(task: DataSpec) -> str:
    words = f"{task.kind} of {task.label or 'samples'}: {', '.join(task.classes)}."
    if task.class_weights:
        words += f" In your score too, these count {', '.join(task.class_weights)} times."
    return f"{words} You are scored by the loss in the model's file." if task.own_loss else words


def _inputs(inputs: Inputs) -> str:
    if isinstance(inputs, Table):
        return "the columns " + ", ".join(column.name for column in inputs.columns)
    if isinstance(inputs, Words | Tokens):
        return f"the column {inputs.column}, as text" if inputs.column else "running text"
    if isinstance(inputs, Named):
        return "the arrays " + ", ".join(
            f"{name} of shape {part.shape}" for name, part in inputs.parts.items()
        )
    return f"{inputs.kind} of shape {inputs.shape}"


def _flatten(rules: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in rules.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
