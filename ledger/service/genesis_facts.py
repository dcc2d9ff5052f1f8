"""The rules of a run, in plain words."""

from ledger.chain.blocks import Genesis
from ledger.payout.wording import counted

_METHODS = {
    "fedavg": "Updates are averaged in proportion to the members' agreed sample counts (FedAvg).",
    "attention": "Updates are combined by FedCM's attention.",
}
_SERVERS = {
    "plain": "",
    "fedavgm": " The model's step carries momentum from earlier rounds (FedAvgM).",
    "fedadam": " The model's step is then scaled by Adam (FedAdam).",
}
_JUDGED_RIGHT = {
    "classification": "its true class has the highest output",
    "next-word": "the true word has the highest output",
    "multi-label": "every label is right",
    "regression": "the prediction is close enough to the true value",
}
_PRUNING = {
    "unbiased": "The round's seed draws some of them to stay, and those weigh more, to make up for the rest.",
    "ee": "Some of them are drawn to stay, anew for each coalition. Those left out count as right.",
    "et": "Some of them are drawn to stay, once a round. Those left out count as right.",
}


def of_pruning(genesis: Genesis) -> str:
    pruning = genesis.rules.scoring.pruning
    if pruning.mode == "off":
        return "None is pruned."
    return (
        f"After {counted(pruning.warm_up, 'round')}, scoring saves time by pruning (DPVS): it leaves out "
        f"samples that were judged right the last {counted(pruning.judge_rows, 'time')}. "
        + _PRUNING[pruning.mode]
    )


def of_judge(genesis: Genesis) -> str:
    test = _JUDGED_RIGHT.get(genesis.task.kind, "the confidence is over a half")
    return f"Whether the model has the sample right, which it does if {test}."


def of_scoring(genesis: Genesis) -> str:
    if (every := genesis.rules.scoring.every) == 1:
        return "Every round is scored."
    return (
        f"One round in {every} is scored, from round {every} on. "
        "Updates in the others train the model, and add to nobody's score."
    )


def of_training(genesis: Genesis) -> list[tuple[str, str]]:
    rules = genesis.rules
    training, bound = rules.training, rules.aggregation.norm_bound
    who = "Every member" if training.fraction == 1 else f"A rotating {training.fraction:%} of the members"
    clipping = f" One that is over {bound} times the round's median length is scaled down." if bound else ""
    return [
        (
            "Training",
            f"{who} trains the model {genesis.model.name} for {counted(training.epochs, 'epoch')} a round, "
            f"for {counted(rules.rounds, 'round')}.",
        ),
        ("Aggregation", _METHODS[rules.aggregation.method] + clipping + _SERVERS[rules.aggregation.server]),
        (
            "Validation",
            f"{genesis.validation.samples:,} samples, fixed before round 1. {of_pruning(genesis)}",
        ),
        (
            "Changes",
            f"A join, an expulsion or a vote to end early needs the signatures of "
            f"{rules.quorum:%} of the members.",
        ),
    ]
