"""The formats. Genesis's version selects the records' fields and the payout rule here, and nowhere else."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from contrib.payout_rule import PayoutRule
from contrib.registry import rule_for
from ledger.chain.blocks import Genesis, TaskOutline, TaskSpec


class Format(NamedTuple):
    #: The games that a ledger may be scored by. The first is the default.
    games: tuple[str, ...]
    #: How genesis holds the task.
    task: type[TaskSpec | TaskOutline]
    #: The keys of each record in their order, under the key or the block type that holds the record. None
    #: for the newest format, which has every field. Whoever adds a field first lists that format's here.
    keys: Mapping[str, str] | None = None
    #: Whether a member can object to an absence.
    objections: bool = True
    #: Whether a round records the task's own metrics.
    measures: bool = True

    def select(self, fields: Any, holder: str) -> Any:
        """What this format has of a dumped record."""
        if self.keys is None or not isinstance(fields, dict | tuple):
            return fields
        if isinstance(fields, tuple):
            return [self.select(each, holder) for each in fields] if holder in self.keys else fields
        return {key: self.select(fields[key], key) for key in self.keys[holder].split() if key in fields}


_KEYS_OF_1 = {
    "genesis": "type format nonce coordinator simulated members model weights task validation "
    "rules commitment",
    "members": "name key samples",
    "model": "name code tensors frozen",
    "frozen": "digest tensors",
    "tensors": "name kind shape",
    "task": "kind classes label target inputs pots",
    "target": "scale within",
    "inputs": "kind columns column vocabulary spare length height width shape scales integers",
    "columns": "kind name scale gaps categories",
    **dict.fromkeys(("scale", "scales"), "mean spread"),
    "validation": "digest samples shape",
    "rules": "rounds quorum training aggregation scoring payout",
    "training": "fraction epochs batch_size learning_rate",
    "aggregation": "method norm_bound step noise",
    "scoring": "game estimator error shards effort pruning forgetting every",
    "pruning": "mode selection judge_rows confidence_rows warm_up keep decay",
    "payout": "budget_minor currency exponent period basis base_fee",
    "round": "type height previous round invited absent updates secret seed commitment model pruned judge "
    "confidence measurements scores metrics",
    "absent": "member reason",
    "updates": "member digest signature rejected",
    "scores": "member kept fedcm work par doubt lowered raised shapley errors",
    "metrics": "loss correct pruned cells",
    "membership": "type height previous change approvals",
    "change": "action member key samples",
    "approvals": "key signature",
    "settlement": "type height previous period last_round payments",
    "seal": "type height previous rounds model totals unallocated approvals",
    **dict.fromkeys(("payments", "totals"), "member amount"),
}

FORMATS = {
    1: Format(("loss", "accuracy"), TaskSpec, _KEYS_OF_1, objections=False, measures=False),
    2: Format(("evidence", "accuracy"), TaskOutline),
}
#: The version that new runs write.
FORMAT = max(FORMATS)


def rule_of(genesis: Genesis) -> PayoutRule:
    return rule_for(genesis.rules.scoring, genesis.task.pot_count)
