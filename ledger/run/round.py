"""One round, from signed updates to its block. Training and auditing both run exactly this.

Only the meter differs: the coordinator's measures, and the auditor's hands back what was recorded.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from contrib import fedcm
from contrib.meter import Meter
from contrib.rules import SCORE_UNIT
from contrib.shares import COLUMNS
from contrib.valuation import History, Valuation, Valuer
from fl_core import exact
from fl_core.admission import find_defect
from fl_core.aggregation import Aggregate, aggregate
from fl_core.exact import Ints
from fl_core.tensorfile import Bytes
from fl_core.weights import Weights
from ledger.chain.blocks import Absence, Metrics, Round, Scores, Update
from ledger.chain.keys import sha256
from ledger.chain.rules import Rules
from ledger.chain.state import round_seed
from ledger.run import snapshots
from ledger.run.measurements import Recorder
from ledger.run.opening import Opening


class Sent(NamedTuple):
    """An update whose signature is valid."""

    digest: bytes
    signature: bytes
    data: Bytes


@dataclass(frozen=True)
class Inputs:
    opening: Opening
    base: Weights
    history: History
    sent: Mapping[str, Sent]
    absent: Sequence[Absence]
    secret: bytes
    next_commitment: bytes


@dataclass(frozen=True)
class Outcome:
    block: Round
    blobs: dict[bytes, Bytes]
    aggregate: Aggregate
    valuation: Valuation
    measured: Recorder


def play_round(rules: Rules, valuer: Valuer, inputs: Inputs, meter: Meter) -> Outcome:
    opening, base, sent = inputs.opening, inputs.base, inputs.sent

    # Admit, in order of enrolment, so that the order of arrival cannot matter.
    updates = tuple(
        Update(
            member=name,
            digest=sent[name].digest,
            signature=sent[name].signature,
            rejected=find_defect(sent[name].data, base.layout),
        )
        for name in opening.invited
        if name in sent
    )
    admitted = [update for update in updates if update.rejected is None]
    names = [update.member for update in admitted]

    # Every draw of the round comes from this seed, which nobody could know before the updates were in.
    seed = round_seed(inputs.secret, admitted)

    weights = [Weights(base.layout, sent[name].data) for name in names]
    merged = aggregate(base, weights, [opening.samples[name] for name in names], rules.aggregation, seed)

    # Score. The recorder keeps each measurement, and everything else is an exact function of them.
    recorder = Recorder(meter)
    valuation = valuer.shapley(merged, inputs.history, seed, recorder)
    ratios = recorder.ratios(merged.mixture, merged.model) if names else np.zeros(merged.attention.shape, int)
    impacts = next_impacts(rules, opening, names, merged, ratios)
    kept = exact.fixed(merged.mixture.scales[:, 0], SCORE_UNIT)

    blobs = {
        "model": merged.model.data,
        "pruned": snapshots.encode_bits(valuation.pruned),
        "judge": snapshots.encode_bits(valuation.judge),
        "confidence": snapshots.encode_confidence(valuation.confidence),
        "measurements": recorder.encode(),
    }
    digests = {field: sha256(data) for field, data in blobs.items()}
    block = Round(
        height=opening.height,
        previous=opening.call.previous,
        round=opening.call.round,
        invited=opening.invited,
        absent=tuple(inputs.absent),
        updates=updates,
        secret=inputs.secret,
        seed=seed,
        commitment=inputs.next_commitment,
        scores=tuple(
            Scores(
                member=name,
                kept=int(kept[index]),
                fedcm=int(impacts[index]),
                **dict(zip(COLUMNS, valuation.scores[index].tolist(), strict=False)),
                shapley=valuation.shapley[index].tolist(),
                errors=valuation.errors[index].tolist(),
            )
            for index, name in enumerate(names)
        ),
        metrics=Metrics(
            loss=valuation.loss,
            correct=valuation.correct,
            pruned=int(valuation.pruned.sum()) // len(valuation.pruned),
            cells=recorder.cell_count,
        ),
        **digests,
    )
    return Outcome(
        block, {digests[field]: data for field, data in blobs.items()}, merged, valuation, recorder
    )


def next_impacts(
    rules: Rules, opening: Opening, names: Sequence[str], merged: Aggregate, ratios: Ints
) -> Ints:
    before = [opening.impacts[name] for name in names]
    if not rules.scoring.scores(opening.call.round):
        return np.array(before, np.int64)
    step, forgetting = float(rules.aggregation.step), float(rules.scoring.forgetting)
    return fedcm.impacts(before, merged.attention, ratios, step, forgetting)
