"""Training's progress bar, and the standings after each round."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.progress import Progress

from cli.printing import listed, progress_bar
from fl_core.inputs import Named, Table, Tokens, Words
from fl_core.preprocessing import DataSpec
from ledger.audit.inspection import round_figures
from ledger.chain.blocks import Round
from ledger.chain.errors import visible
from ledger.chain.state import Chain
from ledger.payout.wording import counted, quality
from ledger.simulation.forecast import written_size, written_time
from ledger.simulation.simulation import Simulation, Watcher, train
from ledger.storage.home import Home

_TRAINING_PART = 0.8  # of a round's bar; scoring has the rest


class Display(Watcher):
    def __init__(self, bar: Progress, task: DataSpec | None = None) -> None:
        self._spec = task
        self._bar, self._task, self._rounds = bar, bar.add_task("preparing", total=None), 0

    def prepared(self, simulation: Simulation) -> None:
        self._spec = simulation.charter.data
        if held_out := simulation.config.validation:
            from fl_core.readers.files import unused_columns

            sizes = [f"{name} {len(client.data)}" for name, client in simulation.clients.items()]
            self._say(task_in_words(simulation.charter.data))
            if unused := unused_columns(simulation.charter.data, held_out):
                self._say(f"columns left out: {listed(unused)}")
            self._say(f"samples: validation {len(simulation.charter.validation)}, {listed(sizes)}")
        if simulation.charter.fresh:
            self._say(f"not taken from the starting weights: {listed(simulation.charter.fresh)}")
        if resolution := simulation.charter.resolution:
            self._say(resolution)

    def begun(self, chain: Chain, device: str) -> None:
        self._rounds, genesis, members = chain.rounds, chain.genesis, len(chain.roster.active)
        self._bar.reset(
            self._task, total=genesis.rules.rounds, completed=chain.rounds, description="training"
        )
        size = counted(members, "client"), counted(genesis.rules.rounds, "round")
        self._say(f"{genesis.model.name} on {device}: {', '.join(size)}")

    def expected(self, seconds: float, size: int) -> None:
        self._say(f"expect about {written_time(seconds)} and {written_size(size)} of disk")

    def trained(self, done: int, invited: int) -> None:
        completed = self._rounds + _TRAINING_PART * done / invited
        self._bar.update(
            self._task, completed=completed, description="training" if done < invited else "scoring "
        )

    def closed(self, chain: Chain, block: Round) -> None:
        self._rounds, figures = block.round, round_figures(chain, block)
        self._bar.update(self._task, completed=block.round, description="training")
        task = self._spec or chain.genesis.task
        self._say(
            f"round {block.round}/{chain.genesis.rules.rounds}: "
            f"{quality(task, figures['accuracy'], figures['loss'], figures['measures'])}, "
            f"{figures['pruned']} of {chain.genesis.validation.samples} samples pruned"
        )
        leaders = sorted(chain.accounts.shares().items(), key=lambda pair: -pair[1])
        standings = listed([f"{name} {float(share):.1%}" for name, share in leaders])
        mishaps = [f"{sent.member} rejected ({sent.rejected})" for sent in block.updates if sent.rejected]
        mishaps += [f"{absence.member} absent ({absence.reason})" for absence in block.absent]
        for line in filter(None, (standings, ", ".join(mishaps))):
            self._say("  " + line)

    def _say(self, line: str) -> None:
        self._bar.console.out(visible(line), highlight=False)


def task_in_words(spec: DataSpec) -> str:
    """What was made of own data, so that a wrong guess is seen at once."""
    inputs = spec.inputs
    if isinstance(inputs, Table):
        source = "the columns " + listed([f"{column.name} ({column.kind})" for column in inputs.columns])
    elif isinstance(inputs, Words):
        source = f"{inputs.length} words of {inputs.column or 'context'}, knowing {len(inputs.vocabulary)}"
    elif isinstance(inputs, Tokens):
        source = f"{inputs.length} tokens of {inputs.column or 'running text'}, by the model's own tokenizer"
    elif isinstance(inputs, Named):
        source = "the arrays " + listed([f"{name} {part.shape}" for name, part in inputs.parts.items()])
    else:
        source = f"{inputs.kind} of shape {inputs.shape}"
    return f"{spec.kind} ({listed(spec.classes)}) from {source}"


def watch_training(
    folder: Path,
    keys: Mapping[str, Any],
    *,
    resume: bool = False,
    seal: bool = False,
    home: Home | None = None,
) -> Chain:
    with progress_bar() as bar:
        return train(folder, keys, resume=resume, seal=seal, home=home, watcher=Display(bar))
