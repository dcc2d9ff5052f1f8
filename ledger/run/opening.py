"""A round's starting state. It is rebuilt from the chain and the blobs, without a forward pass."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from contrib.novelty import MEMORY
from contrib.valuation import History
from fl_core.weights import Layout, Weights
from ledger.chain.blocks import Genesis, Round
from ledger.chain.errors import Invalid
from ledger.chain.state import Chain
from ledger.chain.statements import Call
from ledger.run import snapshots
from ledger.sources.source import BlobRef, Source, read_blob


@dataclass(frozen=True)
class Opening:
    call: Call
    height: int
    invited: tuple[str, ...]
    #: Of the invited members: enrolled sample counts, and FedCM impacts so far.
    samples: dict[str, int]
    impacts: dict[str, int]
    earned: int
    recent: tuple[Round, ...]
    #: The digests of `History.earlier`.
    earlier: tuple[bytes, ...]
    genesis: Genesis
    layout: Layout

    @classmethod
    def after(cls, chain: Chain) -> Self:
        invited, scores = chain.roster.invitations(chain.seed), chain.accounts.scores
        samples = {name: chain.roster.seats[name].samples for name in invited}
        impacts = {name: scores[name].impact if name in scores else 0 for name in invited}
        initial = [chain.genesis.weights] if chain.rounds > MEMORY else []
        return cls(
            chain.call(),
            chain.size,
            invited,
            samples,
            impacts,
            chain.accounts.earned,
            tuple(chain.recent),
            (*chain.earlier_models, *initial),
            chain.genesis,
            chain.layout,
        )

    def history(self, source: Source) -> History:
        samples, rules = self.genesis.validation.samples, self.genesis.rules.scoring
        rows = rules.pruning.rows_needed
        empty = History.empty(samples)
        judge, confidence = empty.judge, empty.confidence
        for block in reversed(self.recent):
            if len(judge) < rows:
                snapshot = snapshots.read_snapshot(source, block, samples)
                judge = np.concatenate([snapshot.judge[-rows:], judge])
                confidence = np.concatenate([snapshot.confidence[-rows:], confidence])
        earlier = [read_model(source, digest, self.layout) for digest in self.earlier if rules.game == "loss"]
        return History(judge, confidence, self.call.round - 1, self.earned, earlier)


def read_model(source: Source, digest: bytes, layout: Layout) -> Weights:
    data = read_blob(source, BlobRef(digest, "a global model", layout.file_size))
    if not layout.fits(data):
        raise Invalid(
            "weights", f"the model in blob {digest.hex()} does not have the tensors that genesis lists"
        )
    return Weights(layout, data)
