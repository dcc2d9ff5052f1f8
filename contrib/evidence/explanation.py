"""The rule and a member's share, in words."""

from collections.abc import Sequence

from contrib.evidence.findings import ramp
from contrib.evidence.shares import BEYOND_LUCK, LEEWAY, RESOLVED, Split
from contrib.payout_rule import Cause, Explanation, Range, Step

RULE = (
    "In each scored round, every update is tested on the validation set: how consistently does a short step "
    "in its direction lower the loss, beyond what anyone could copy from the earlier models? "
    "A member's rating is its Shapley value in that test against the average member's, and where the test "
    "is too weak to tell, a member whose updates look like honest training is rated as average. "
    "Its rating times its turns, the rounds in which its update had an effect and did not undo its own "
    "work, sets the range of its share. "
    "Within that range the share follows its sample count, with diminishing returns, and is lower if its "
    "updates did harm. "
    "The budget is paid only once the model has improved by more than chance."
)
_TERMS = (
    (
        "Evidence",
        "How consistently its updates lowered the model's errors on the validation set, beyond what anyone "
        "could copy from earlier models. It is a Shapley value: what it adds to the other members' updates.",
    ),
    (
        "Rating",
        "1 is an average member. It follows the evidence as far as the test was strong enough. For the rest "
        "it is 1 if the updates look like honest training, and 0 if not.",
    ),
    (
        "Turns",
        "Its scored rounds, if its updates had on average at least 70% of a full effect of their own. With "
        "less, its turns fall in proportion: 10 rounds at 35% are 5 turns.",
    ),
    (
        "Range",
        "The shares that its evidence allows: rating times turns, as a part of everyone's, give or take what "
        "chance puts between members who are alike.",
    ),
    (
        "Claim",
        "What its turns and its sample count would give it. A larger count adds less and less, and updates "
        "that do harm lower it. The share is the claim, held to the range.",
    ),
    (
        "±",
        "How far another validation set of this kind could move the share, 19 times in 20. No payment "
        "depends on it.",
    ),
)
_FIGURES = (
    "against_par",
    "resolved",
    "rating",
    "turns",
    "harm",
    "forfeit",
    "evidence",
    "low",
    "high",
    "claim",
)
_UNEARNED = (
    "This holds for every member. Ask the coordinator to check the learning rate, the labels and the size "
    "of the validation set."
)
#: Of the budget. A smaller gap does not show in two decimals of a percentage.
_UNSEEN = 0.00005


def resolution(labels: Sequence[int]) -> str:
    """With a strong signal, a round's strength is about this. Where one class is most, the others set it."""
    samples = sum(labels)
    strength = 0.8 * min(samples, 10 * (samples - max(labels)) if len(labels) > 1 else samples)
    if (resolved := float(ramp(strength, *RESOLVED))) < LEEWAY:
        return (
            f"{samples} validation samples like these are too few to rank members. Pay will follow the "
            "sample counts, a member without data may be paid, and a small improvement may release "
            "nothing. About 450 would do, with 45 outside the largest class"
        )
    return (
        f"{samples} validation samples like these show a member that is {LEEWAY / resolved:.0%} or more from "
        "the average. Closer members are paid by their sample counts. A weak signal makes this coarser"
    )


def explain(split: Split, alike: Split, row: int | None) -> Explanation:
    """For that row of the split, or for a member that has none. In `alike`, all have one sample count."""
    if row is None:
        return Explanation(dict.fromkeys((*_FIGURES, "by_count"), 0.0), terms=_TERMS)
    figures = {name: float(getattr(split, name)[row]) for name in _FIGURES}
    part, members, all_turns = float(split.parts[row]), len(split.turns), float(split.turns.sum())
    figures["by_count"] = part - float(alike.parts[row])
    reach = Range(figures["low"], figures["high"], figures["evidence"], figures["claim"], part)
    by_turns = figures["turns"] / (all_turns or 1)
    turns = f"it has {figures['turns']:.1f} turns, and the average member {all_turns / members:.1f}"
    lost = (
        f" It lost {figures['forfeit']:.0%} of them for undoing its own work." if figures["forfeit"] else ""
    )
    steps = [Step(f"{turns.capitalize()}.{lost}", by_turns)]
    average = float(split.turns @ split.rating) / (all_turns or 1)
    if by_turns:
        steps.append(Step(_rating(figures, average), reach.evidence))
    if not part:
        clause, advice = _why_nothing(figures) if split.earned else (_why_unearned(split), _UNEARNED)
        return Explanation(figures, steps, [Cause(-1 / members, clause)], advice, reach, terms=_TERMS)

    steps.append(Step(f"{_place(reach, figures['harm'])} {_count(figures['by_count'])}", part))
    by_rating = part - figures["by_count"] - by_turns
    causes = [
        Cause(by_turns - 1 / members, turns),
        Cause(by_rating, _why_rated(figures, average, by_rating > 0)),
        Cause(figures["by_count"], f"its sample count is {'large' if figures['by_count'] > 0 else 'small'}"),
    ]
    if split.earned < 1:
        clause = _why_unearned(split)
        steps.append(Step(f"{clause[0].upper()}{clause[1:]}.", part * split.earned))
        unearned = Cause(part * (split.earned - 1), clause, common=True)
        if not split.earned:
            return Explanation(figures, steps, [unearned], _UNEARNED, reach, terms=_TERMS)
        causes.append(unearned)
    return Explanation(figures, steps, causes, range=reach, terms=_TERMS)


def _why_nothing(figures: dict[str, float]) -> tuple[str, str]:
    if figures["forfeit"] == 1:
        return (
            "its later updates undid the work of its first while the model was still learning",
            "Check that its labels mean what the validation set's do, and that its data did not change.",
        )
    if not figures["turns"]:
        return (
            "none of its updates added anything to what could be copied from earlier models",
            "Check that its training runs on its own data, and that it sends the model that it trained.",
        )
    if figures["against_par"] > BEYOND_LUCK[1]:  # then it was not the evidence's doing
        return (
            "the test was too weak to rank members, and its updates had too little effect of their own, or "
            "did too much harm, to be taken for honest training",
            "This can befall an honest member when the model has little left to learn. Ask the coordinator "
            "for a larger validation set, or for a base fee, in the next run.",
        )
    return (
        f"its evidence is {figures['against_par']:.2f} times the average member's, which does not show "
        "that it trained on useful data",
        "Check that its labels are right, and that its data is prepared as the validation set is. If its "
        "data is of a kind that the validation set lacks, take that up with the coordinator.",
    )


def _why_rated(figures: dict[str, float], average: float, gains: bool) -> str:
    if figures["harm"] and not gains and figures["claim"] >= figures["low"]:
        return "its updates did harm, as wrong labels do"
    if gains == (figures["rating"] > average):
        return f"the evidence rates it {figures['rating']:.2f}, and the average member {average:.2f}"
    return f"the evidence holds other members to {'less' if gains else 'more'}"


def _why_unearned(split: Split) -> str:
    paid = f"so {split.earned:.1%} of each share is paid" if split.earned else "so no share is paid"
    if split.diverged:
        return f"training diverged and the model never got far better, {paid}"
    if not split.parts.any():
        return f"no member's updates were shown to improve the model, {paid}"
    return f"the model {'barely improved' if split.earned else 'did not improve by more than chance'}, {paid}"


def _rating(figures: dict[str, float], average: float) -> str:
    weak = f" The test was strong enough for that to decide {figures['resolved']:.0%} of its rating."
    return (
        f"Its evidence is {figures['against_par']:.2f} times the average member's in the same rounds."
        f"{weak if figures['resolved'] < 0.995 else ''} "
        f"Its rating is {figures['rating']:.2f}, and the average is {average:.2f}."
    )


def _place(reach: Range, harm: float) -> str:
    lowered = ", after the harm that its updates did" if harm else ""
    start = f"Its range is {reach.low:.2%} to {reach.high:.2%}. Its claim is {reach.claim:.2%}{lowered}"
    if abs(reach.claim - reach.part) < _UNSEEN:
        return f"{start}, which is within the range."
    return f"{start}, so it gets the {'top' if reach.claim > reach.part else 'bottom'} of the range."


def _count(gap: float) -> str:
    if abs(gap) < _UNSEEN:
        return "None of that rests on the sample counts."
    side = "less" if gap > 0 else "more"
    return f"If all had the same sample count, it would get {100 * abs(gap):.2f} points {side}."
