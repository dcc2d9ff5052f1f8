"""The second pass of an audit: each block's blobs, and each round played again."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from fl_core.errors import InputError
from ledger.audit.drift import Drift
from ledger.audit.passed import PassedRounds
from ledger.audit.spot import Spot
from ledger.audit.verdict import Audit, Scope
from ledger.chain.blocks import Block, Genesis, Round, Settlement
from ledger.chain.errors import Finding, Invalid, Unproven
from ledger.chain.state import Chain
from ledger.round.opening import Opening
from ledger.storage.blobs import read_blobs
from ledger.storage.home import Home
from ledger.storage.source import Source, damaged, walk

if TYPE_CHECKING:
    from ledger.audit.auditor import Auditor
    from ledger.audit.cluster_replay import ClusterRounds


class Replay:
    def __init__(self, source: Source, final: Chain, scope: Scope, home: Home, audit: Audit) -> None:
        self._source, self._final, self._scope, self._audit = source, final, scope, audit
        self._passed, self._drift = PassedRounds(home), Drift(final.genesis.rules)
        self._wanted = scope.rounds or range(1, final.rounds + 1)
        self._skipped: list[int] = []
        self._recalled, self._held = 0, ExitStack()
        self._spot = Spot(final.accounts.scores) if scope.level == "spot" else None
        if scope.rounds is not None and not 1 <= scope.rounds.start <= final.rounds:
            raise InputError(f"this ledger has rounds 1 to {final.rounds}, and no round {scope.rounds.start}")

    def run(self, progress: Callable[[int, int], None]) -> None:
        opening, final = None, self._final
        with closing(self._passed), self._held:
            for chain, block, _ in islice(walk(self._source), final.size):
                self._take(chain, block, opening, last=chain.size == final.size)
                opening = Opening.after(chain)
                progress(chain.rounds, final.rounds)
        if chain.tip != final.tip:
            raise damaged("it changed while it was being read")
        if self._recalled:
            self._audit.notes.append(
                f"{self._recalled} rounds passed here before; only their digests were checked again"
            )
        if self._spot and self._spot.recorded:
            self._audit.notes.append(self._spot.assurance())
            if self._spot.drawn < self._spot.recorded:
                self._audit.not_checked.append("the measurements outside the sample")
        if self._skipped:
            count, first = len(self._skipped), self._skipped[0]
            message = f"{count} rounds were not replayed, from round {first}; go on with --resume"
            self._audit.not_checked.append(f"rounds outside {self._wanted.start}-{self._wanted.stop - 1}")
            self._note_unproven(Unproven("range", message))

    def extend(self, block: Block, opening: Opening) -> None:
        """After `run`, replay a block that the chain has since taken in. One round needs no cluster."""
        chain = self._final
        self._scope, self._wanted = replace(self._scope, cluster=None), range(1, chain.rounds + 1)
        self._spot = self._spot and Spot(chain.accounts.scores)
        with closing(self._passed):
            self._take(chain, block, opening, last=False)

    def _take(self, chain: Chain, block: Block, opening: Opening | None, *, last: bool) -> None:
        try:
            self._check(chain, block, opening)
            if last or isinstance(block, Settlement):
                self._drift.check(chain.accounts)
        except Finding as finding:
            finding.block = chain.size - 1 if finding.block is None else finding.block
            if isinstance(finding, Invalid):
                raise
            self._note_unproven(finding)

    @cached_property
    def _auditor(self) -> "Auditor":
        from ledger.audit.auditor import Auditor

        try:
            return Auditor(self._source, self._final, self._scope.model, self._scope.device)
        except Finding as finding:
            finding.block = 0
            raise

    @cached_property
    def _cluster(self) -> "ClusterRounds":
        from ledger.audit.cluster_replay import ClusterRounds

        def wanted(chain: Chain, block: Round) -> bool:
            return block.round in self._wanted and self._recall(chain) is None

        scope = self._scope
        _ = self._auditor  # genesis is judged here, and not by a worker
        return ClusterRounds(
            str(scope.cluster), self._source, self._final, scope.model, wanted, self._spot, self._held
        )

    def _recall(self, chain: Chain) -> dict[str, list[int]] | None:
        return self._passed.recall(chain.tip) if self._scope.resume else None

    def _check(self, chain: Chain, block: Block, opening: Opening | None) -> None:
        recalled = self._recall(chain)
        if isinstance(block, Genesis):
            read_blobs(self._source, block, chain)
            if recalled is None and self._auditor:
                self._passed.keep(chain.tip, {})
        elif isinstance(block, Round) and opening:
            self._drift.fade(block)
            if recalled is None and block.round not in self._wanted:
                self._skipped.append(block.round)
                return
            blobs = read_blobs(self._source, block, chain)
            self._recalled += recalled is not None
            if recalled is None:
                if self._scope.cluster:
                    recalled = self._cluster.deviations(chain.tip)
                else:
                    outcome = self._auditor.replay(opening, block, blobs)
                    recalled = self._auditor.measure(outcome, self._spot)
                if not self._spot:
                    self._passed.keep(chain.tip, recalled)
            self._drift.add(recalled)

    def _note_unproven(self, finding: Finding) -> None:
        """One finding of each kind is enough: a chain-only bundle lacks every blob."""
        if all(finding.check != earlier.check for earlier in self._audit.findings):
            self._audit.findings.append(finding)
