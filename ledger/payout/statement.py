"""Why a member gets its amount: the main reason, then steps that add up, then its record."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from contrib.payout_rule import Cause, Explanation, Step
from ledger.payout.glossary import MISHAPS
from ledger.payout.report import Payee, Report
from ledger.payout.wording import CHANGES, counted, rounds_of, state_of, sum_of

#: In minor units: how far rounding alone can put an amount from its share.
_ROUNDING = 2
#: An amount this near to an equal part, or to its share, needs no reason for the difference.
_NEAR = 0.03
_OBJECTS = (
    "It has objected to being listed as absent. Show this to the other members, who can ask the coordinator "
    "for its log and agree on a payment outside the ledger."
)


@dataclass(frozen=True)
class Statement:
    lead: str
    #: For a member that earned nothing.
    advice: str
    #: Each step's text, the share after it, and the money that it adds. The last is their total.
    steps: list[tuple[str, str, str]]
    #: The period, the amount, its state and, if this report pays it, its reference.
    payments: Sequence[tuple[str, str, str, str]]
    facts: list[tuple[str, str]]

    def lines(self) -> list[tuple[str, str]]:
        """All of it as labelled lines."""
        return [
            ("Why", self.lead),
            *([("What to do", self.advice)] if self.advice else []),
            *(
                (f"Step {number}", f"{change}{f' ({share})' if share else ''}: {text}")
                for number, (text, share, change) in enumerate(self.steps[:-1], 1)
            ),
            *((text, change) for text, _, change in self.steps[-1:]),
            *((f"Period {period}", ", ".join(filter(None, rest))) for period, *rest in self.payments),
            *self.facts,
        ]


def statement_of(report: Report, payee: Payee) -> Statement:
    explanation = _explanation(report, payee)
    paid_here = {line.period: line.reference for line in report.lines_by_id[payee.id]}
    payments = [
        (
            f"{period.number} ({'rounds' if len(period.rounds) > 1 else 'round'} {rounds_of(period)})",
            report.amount(period.amounts[payee.id]),
            state_of(period),
            paid_here.get(period.number, ""),
        )
        for period in report.periods
        if payee.id in period.amounts
    ]
    return Statement(
        _lead(report, payee, explanation.causes),
        explanation.advice,
        _steps(report, payee, explanation.steps) if payee.conduct.admitted else [],
        payments,
        _facts(report, payee),
    )


def _explanation(report: Report, payee: Payee) -> Explanation:
    """Of the share by whichever score is paid."""
    conduct, every = payee.conduct, report.genesis.rules.scoring.every
    if mishaps := not conduct.admitted and conduct.absences + conduct.rejections:
        ((reason, times),) = Counter(reason for _, reason in mishaps).most_common(1)
        clause = f"no update was admitted: in {counted(times, 'round')} {MISHAPS[reason].cause}"
        objects = any(one.member == payee.id for one in report.objections)
        return Explanation(
            {}, causes=[Cause(-1, clause)], advice=_OBJECTS if objects else MISHAPS[reason].advice
        )
    if not conduct.admitted:
        advice = "" if report.sealed else "Stay connected. It can earn from its first invitation on."
        return Explanation({}, causes=[Cause(-1, "it has not been invited to any round")], advice=advice)
    if report.money.basis == "fedcm" and payee.fedcm_share:
        clause = f"its impact gives it {payee.fedcm_share:.2%} under FedCM"
        step = Step(f"Its impact gives it {payee.fedcm_share:.2%} under FedCM.", payee.fedcm_share)
        return Explanation({}, [step], [Cause(step.share - 1 / report.contributors, clause)])
    if not conduct.scored:
        clause = f"it sent no update in a scored round, and only one round in {every} is scored"
        advice = "" if report.sealed else f"Take part in round {every * (report.rounds // every + 1)}."
        return Explanation({}, [Step("None of its updates was scored.", 0)], [Cause(-1, clause)], advice)
    if report.money.basis == "fedcm":
        return Explanation(
            {}, [Step("No update had any impact.", 0)], [Cause(-1, "no update had any impact")]
        )
    return payee.explanation


def _lead(report: Report, payee: Payee, causes: Sequence[Cause]) -> str:
    amount, released, money = payee.amount_minor, report.released_minor, report.money
    verb = "gets" if report.sealed else "has earned"
    start = f"It {verb} {sum_of(report, amount) if amount else 'nothing'}{'' if report.sealed else ' so far'}"
    by_score = payee.fedcm_share if money.basis == "fedcm" else payee.shapley_share
    gap = amount - round(payee.share * released)
    if abs(gap) > max(_ROUNDING, _NEAR * amount):
        fell = "" if by_score else f" Its share by score is now nothing, because {causes[0].clause}."
        return (
            f"{start}, {sum_of(report, abs(gap))} {'more' if gap > 0 else 'less'} than its share of "
            f"{payee.share:.2%} comes to, because {_earlier_periods(gap)}.{fell}"
        )
    if not by_score:
        fees = ", all of it from the fees. It has no share by score" if amount else ""
        return f"{start}{fees}, because {causes[0].clause}."
    if not amount:
        return f"{start}, because its share of {sum_of(report, released)} rounds to nothing."

    equal, by_fees = 1 / report.contributors, float(money.base_fee + money.size_fee)
    start += f", or {payee.share:.2%}"
    if common := next((cause for cause in causes if cause.common and -cause.effect > _NEAR * by_score), None):
        return f"{start}, and no more, because {common.clause}."
    if abs(beyond := payee.share - equal) < _NEAR * equal:
        return f"{start}, which is about an equal part among {counted(report.contributors, 'member')}."
    # Whatever the scores do not account for is the size fee's doing.
    weighed = [cause._replace(effect=cause.effect * (1 - by_fees)) for cause in causes]
    rest = beyond - sum(cause.effect for cause in weighed)
    weighed.append(Cause(rest, f"{money.size_fee:%} of the budget is split by sample count"))
    main = max(weighed, key=lambda cause: cause.effect * beyond)
    side = "more" if beyond > 0 else "less"
    return f"{start}, which is {side} than an equal part, mainly because {main.clause}."


def _earlier_periods(gap: int) -> str:
    whom = "it when its share was" if gap > 0 else "other members when their shares were"
    return f"earlier periods paid {whom} higher, and a closed period is never taken back"


def _steps(report: Report, payee: Payee, by_score: Sequence[Step]) -> list[tuple[str, str, str]]:
    money, released, members = report.money, report.released_minor, report.contributors
    whole = "the budget of " if released == money.budget_minor else "the money released so far, "
    first = f"An equal part of {whole}{sum_of(report, released)}, among the {counted(members, 'member')}"
    steps = [Step(f"{first} that took part.", 1 / members), *by_score]
    if fees := money.base_fee + money.size_fee:
        share = steps[-1].share * float(1 - fees)
        steps.append(Step(f"Only {1 - fees:%} of the budget is paid by score.", share))
        if money.base_fee:
            share += float(money.base_fee) / members
            steps.append(Step(f"Its equal part of the base fee, which is {money.base_fee:%}.", share))
        if money.size_fee:
            text = f"Its part of the size fee, which is {money.size_fee:%} and is split by sample count."
            steps.append(Step(text, payee.share))

    # Each change is a difference of rounded amounts, so that they add up to the minor unit.
    rows, before = list[tuple[str, str, str]](), 0
    for text, share in steps:
        after = round(share * released)
        rows.append((text, f"{share:.2%}", _signed(report, after - before) if rows else report.amount(after)))
        before = after
    if gap := payee.amount_minor - before:
        cause = _earlier_periods(gap) if abs(gap) > _ROUNDING else "rounding"
        rows.append((f"{cause.capitalize()}.", "", _signed(report, gap)))
    return [*rows, ("Total" if report.sealed else "Total so far", "", report.amount(payee.amount_minor))]


def _signed(report: Report, minor: int) -> str:
    return f"{'+' if minor > 0 else '−' if minor else ''}{report.amount(abs(minor))}"


def _facts(report: Report, payee: Payee) -> list[tuple[str, str]]:
    conduct = payee.conduct
    turnout = f"{conduct.admitted} of {counted(conduct.invited, 'invitation')}"
    if uninvited := report.rounds - conduct.invited:
        turnout += f"; it was not invited to {counted(uninvited, 'round')} of the {report.rounds}"
    unscored = conduct.admitted - conduct.scored
    changes = [
        f"{CHANGES[action]} {f'after round {number}' if number else 'before round 1'}"
        for number, action in conduct.changes
    ]
    objections = [
        f"it sent an update for round {one.round}, worth about {sum_of(report, one.amount_minor)}"
        for one in report.objections
        if one.member == payee.id
    ]
    by_score = report.money.basis == "shapley"
    facts = [
        ("Share", f"{payee.share:.2%}" + (f" ± {payee.margin:.2%}" if payee.margin else "")),
        *(payee.explanation.lines if by_score else ()),
        ("Sample count", f"{payee.samples:,} as enrolled; the median is {report.median_samples:,}"),
        ("Updates admitted", turnout),
        ("Not scored", f"{unscored} of those, in rounds that were scored for nobody" if unscored else ""),
        ("Absences", _by_reason(conduct.absences)),
        ("It objects that", "; ".join(objections)),
        ("Rejections", _by_reason(conduct.rejections)),
        ("Clipped updates", _in_part(conduct.clipped, "{} kept")),
        ("Rounds of little effect", _in_part(conduct.slight, "{} of a full effect") if by_score else ""),
        ("Membership", ", ".join(changes)),
        ("Key", payee.key),
    ]
    return [(label, text) for label, text in facts if text]


def _in_part(events: Sequence[tuple[int, float]], pattern: str) -> str:
    """Such as `rounds 2–4, 9 (40% to 75% kept)`."""
    parts = sorted(part for _, part in events)
    span = " to ".join(dict.fromkeys(f"{part:.0%}" for part in parts[:1] + parts[-1:]))
    return _by_reason([(number, pattern.format(span)) for number, _ in events])


def _by_reason(events: Sequence[tuple[int, str]]) -> str:
    """Such as `rounds 2–4, 9 (no reply); round 5 (too large)`."""
    spans = defaultdict[str, list[list[int]]](list)
    for number, reason in events:
        if (found := spans[reason]) and found[-1][-1] == number - 1:
            found[-1][1:] = [number]
        else:
            found.append([number])
    written = {
        reason: ", ".join("–".join(map(str, span)) for span in found) for reason, found in spans.items()
    }
    return "; ".join(
        f"round{'' if text.isdigit() else 's'} {text} ({reason})" for reason, text in written.items()
    )
