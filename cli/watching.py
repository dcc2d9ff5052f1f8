"""Training's progress bar, and the standings after each round."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.progress import Progress

from cli.printing import progress_bar
from ledger.audit.inspection import round_figures
from ledger.chain.blocks import Round
from ledger.chain.state import Chain
from ledger.home import Home
from ledger.run.simulation import Watcher, train

_STANDINGS = 10
_TRAINING_PART = 0.8  # of a round's bar; scoring has the rest


class _Display(Watcher):
    def __init__(self, bar: Progress) -> None:
        self._bar, self._task, self._rounds = bar, bar.add_task("preparing", total=None), 0

    def begun(self, chain: Chain, device: str) -> None:
        self._rounds, genesis, members = chain.rounds, chain.genesis, len(chain.roster.active)
        self._bar.reset(
            self._task, total=genesis.rules.rounds, completed=chain.rounds, description="training"
        )
        self._say(f"{genesis.model.name} on {device}: {members} clients, {genesis.rules.rounds} rounds")

    def trained(self, done: int, invited: int) -> None:
        completed = self._rounds + _TRAINING_PART * done / invited
        self._bar.update(
            self._task, completed=completed, description="training" if done < invited else "scoring "
        )

    def closed(self, chain: Chain, block: Round) -> None:
        self._rounds, figures = block.round, round_figures(chain, block)
        self._bar.update(self._task, completed=block.round, description="training")
        self._say(
            f"round {block.round}/{chain.genesis.rules.rounds}: accuracy {figures['accuracy']:.1%}, "
            f"loss {figures['loss']:.3f}, "
            f"{figures['pruned']} of {chain.genesis.validation.samples} samples pruned"
        )
        leaders = sorted(chain.accounts.shares().items(), key=lambda pair: -pair[1])
        standings = [f"{name} {float(share):.1%}" for name, share in leaders[:_STANDINGS]]
        standings += [f"and {len(leaders) - _STANDINGS} more"] if len(leaders) > _STANDINGS else []
        mishaps = [f"{sent.member} rejected ({sent.rejected})" for sent in block.updates if sent.rejected]
        mishaps += [f"{absence.member} absent ({absence.reason})" for absence in block.absent]
        for line in filter(None, (standings, mishaps)):
            self._say("  " + ", ".join(line))

    def _say(self, line: str) -> None:
        self._bar.console.out(line, highlight=False)


def watch_training(
    folder: Path, keys: Mapping[str, Any], *, resume: bool = False, home: Home | None = None
) -> Chain:
    with progress_bar() as bar:
        return train(folder, keys, resume=resume, home=home, watcher=_Display(bar))
