"""The coordinator. It owns no loop: a caller opens a round, gathers the updates, and closes it."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from contrib.meter import Meter
from fl_core.devices import choose_device
from fl_core.errors import InputError
from fl_core.models import ModelFile
from fl_core.weights import Weights
from ledger.chain import keys, statements
from ledger.chain.blocks import Absence, Approval, Change, Membership, Round
from ledger.chain.errors import Unproven
from ledger.chain.state import Chain
from ledger.coordinator.charter import Charter
from ledger.coordinator.writer import Writer
from ledger.round.opening import Opening, read_model
from ledger.round.play import Inputs, Sent, play_round
from ledger.round.setup import Setup
from ledger.round.submission import Identity, Submission
from ledger.storage.blobs import largest_update
from ledger.storage.home import Home

if TYPE_CHECKING:
    from ledger.cluster.meter import Cluster


@dataclass(frozen=True)
class Settings:
    """How this process runs a ledger. None of it is recorded."""

    home: Home = field(default_factory=Home)
    device: str = "auto"
    #: Each round's secret. By default it is derived from the coordinator's key and the ledger's nonce.
    secrets: Callable[[int], bytes] | None = None
    #: The address of a Dask scheduler whose workers measure the cells.
    cluster: str | None = None

    def secret(self, signer: keys.Signer, nonce: bytes, number: int) -> bytes:
        return self.secrets(number) if self.secrets else signer.derive(nonce + number.to_bytes(8))


@dataclass(frozen=True)
class Invitation:
    call: statements.Call
    invited: tuple[str, ...]
    base: Weights


class Coordinator:
    """Made by `start` or `resume`. It settles each period, and seals after the last round, by itself."""

    def __init__(
        self, writer: Writer, settings: Settings, model_file: ModelFile | None, cluster: "Cluster | None"
    ) -> None:
        self._writer, self._settings = writer, settings
        self.setup = Setup.load(writer.source, writer.chain, model_file, choose_device(settings.device))
        self._meter: Meter = self.setup.evaluator
        if cluster:
            self._meter = cluster.meter(writer.source, writer.chain, model_file, self._meter)
        self._catch_up()

    @property
    def chain(self) -> Chain:
        return self._writer.chain

    def model(self, digest: bytes | None = None) -> Weights:
        """The current global model, or an earlier one."""
        return read_model(self._writer.source, digest or self.chain.model, self.chain.layout)

    def open_round(self) -> Invitation:
        opening = self._opening()
        return Invitation(opening.call, opening.invited, self.model())

    def close_round(self, submissions: Iterable[Submission]) -> Round:
        """Each update goes to disk as it comes, so `submissions` can be a generator."""
        opening, genesis = self._opening(), self.chain.genesis
        sent, absent = self._receive(opening, submissions)
        secret, following = (
            self._settings.secret(self._writer.signer, genesis.nonce, opening.call.round + ahead)
            for ahead in (0, 1)
        )
        history = opening.history(self._writer.source)
        inputs = Inputs(
            opening, self.model(), history, sent, absent, secret, statements.commitment(following)
        )
        outcome = play_round(self.setup.scoring, inputs, self._meter)
        self.setup.evaluator.rest()
        self._writer.append(outcome.block, outcome.blobs)
        self._catch_up()
        return outcome.block

    def change_membership(self, change: Change, approvals: Sequence[Approval]) -> None:
        """The approvals sign `statements.of_change(chain.id, chain.tip, change)`."""
        chain = self.chain
        self._writer.append(
            Membership(height=chain.size, previous=chain.tip, change=change, approvals=tuple(approvals))
        )

    def end_early(self, approvals: Sequence[Approval]) -> None:
        """The approvals sign `statements.of_early_end(chain.id, chain.tip)`."""
        self._writer.append(self.chain.next_seal(approvals))

    def keep_checkpoint(self, size: int, note: str) -> None:
        """Store the checkpoint of so many blocks anew, with others' signatures on it."""
        self._writer.keep_checkpoint(size, note)

    def end_by(self, members: Iterable[Identity]) -> None:
        """Seal a simulated run, whose members' keys are all held here, unless it is sealed."""
        if not (chain := self.chain).sealed:
            statement = statements.of_early_end(chain.id, chain.tip)
            self.end_early([each.approve(statement) for each in members if each.name in chain.roster.active])

    def stop_if_diverged(self, block: Round, remedy: str) -> None:
        """A run stops once, so whoever goes on after that has chosen to."""
        if self.chain.diverged == block.round and not self.chain.sealed:
            raise Unproven(
                "diverged",
                f"training diverged in round {block.round}, so the run has stopped; the learning rate is "
                f"probably too high. Every round is recorded. {remedy}",
            )

    def _opening(self) -> Opening:
        self._writer.require_in_step()
        if self.chain.sealed or not self.chain.roster.active:
            raise InputError("no round can be opened: the run is sealed, or has no members left")
        return Opening.after(self.chain)

    def _receive(
        self, opening: Opening, submissions: Iterable[Submission]
    ) -> tuple[dict[str, Sent], list[Absence]]:
        """Of several replies from one member, the one that counts does not depend on which came first."""
        sent: dict[str, Sent] = {}
        refused: dict[str, Absence] = {}
        for name, data, signature, objections in submissions:
            if name not in opening.samples:
                raise InputError(f"{name} is not invited to round {opening.call.round}")
            if len(data) > largest_update(self.chain.layout):
                refused[name] = Absence(member=name, reason="too large")
                continue
            digest = keys.sha256(data)
            if not self.chain.would_take(name, digest, signature, objections):
                refused.setdefault(name, Absence(member=name, reason="bad signature"))
            elif name not in sent or (digest, signature) < (sent[name].digest, sent[name].signature):
                sent[name] = Sent(digest, signature, self._writer.put(digest, data), objections)
        silent = [name for name in opening.invited if name not in sent]
        return sent, [refused.get(name) or Absence(member=name, reason="no reply") for name in silent]

    def _catch_up(self) -> None:
        chain = self.chain
        if chain.accounts.due and not chain.sealed:
            self._writer.append(chain.next_settlement())
        if chain.rounds == chain.accounts.planned and not chain.sealed:
            self._writer.append(chain.next_seal())


@contextmanager
def start(
    folder: str | Path, charter: Charter, settings: Settings | None = None, *, memo: str | None = None
) -> Iterator[Coordinator]:
    """Write genesis into a new folder. `memo` is kept in `LEDGER_HOME` for whoever resumes the run."""
    settings, nonce = settings or Settings(), os.urandom(32)
    choose_device(settings.device)
    with ExitStack() as held:
        writer, cluster = Writer(Path(folder), settings.home, held), _connect(settings, held)
        commitment = statements.commitment(settings.secret(writer.signer, nonce, 1))
        writer.begin(*charter.genesis(writer.signer.public, nonce, commitment), memo)
        yield Coordinator(
            writer, settings, None if isinstance(charter.model, str) else charter.model, cluster
        )


@contextmanager
def resume(
    folder: str | Path, settings: Settings | None = None, model_file: ModelFile | None = None
) -> Iterator[Coordinator]:
    settings = settings or Settings()
    with ExitStack() as held:
        writer, cluster = Writer(Path(folder), settings.home, held), _connect(settings, held)
        writer.reopen()
        yield Coordinator(writer, settings, model_file, cluster)


def _connect(settings: Settings, held: ExitStack) -> "Cluster | None":
    """Before anything is written, so that a wrong address leaves no run folder."""
    if settings.cluster is None:
        return None
    from ledger.cluster.meter import Cluster

    return Cluster(settings.cluster, held)
