import re
from decimal import Decimal

import numpy as np
import pytest

from ledger.audit.verdict import Scope
from ledger.payout.pay import payout
from ledger.payout.statement import statement_of
from tests.audit.forging import in_format_1
from tests.payout.ledgers import NAMES, made_up
from tests.running import ledger


def statements(run):
    """Each member's, once its steps are seen to add up to the ledger's own total."""
    audit, report = payout(run, scope=Scope("chain"))
    owed = {payment.member: payment.amount for payment in audit.chain.accounts.closing()[0]}
    said = {payee.id: statement_of(report, payee) for payee in report.payees}
    for name, its in said.items():
        sums = [100 * Decimal(change.replace(",", "").replace("−", "-")) for *_, change in its.steps] or [0]
        assert sum(sums[:-1]) == sums[-1] == owed.get(name, 0)
        for text, _, change in its.steps:
            assert text != "Rounding." or change[1:] in ("0.01", "0.02")
            assert not text.startswith("Earlier periods") or len(report.periods) > 1
    return said


def printed(run, member):
    return " ".join(ledger("statement", run, member, "--level", "chain").out.split())


def trained(folder, config):
    (folder / "run.toml").write_text(config)
    assert ledger("train", "--config", folder / "run.toml", "--out", folder / "run").status == 0
    return folder / "run"


def test_it_lists_what_went_wrong_and_defines_it(eventful):
    said = statements(eventful)
    facts = dict(said["=cmd()"].facts)
    assert facts["Absences"] == "rounds 1–3, 5 (no reply)"
    assert facts["Rejections"] == "round 4 (not finite)"
    assert facts["Updates admitted"] == "1 of 6 invitations"
    assert ("Its equal part of the base fee, which is 12.5%.", "+208.33") in [
        (text, change.replace("208.34", "208.33")) for text, _, change in said["=cmd()"].steps
    ]
    assert dict(said[NAMES[0]].facts)["Clipped updates"] == "round 4 (50% kept)"
    assert dict(said["late"].facts)["Membership"] == "joined after round 3"
    assert "not invited to 3 rounds of the 6" in dict(said["late"].facts)["Updates admitted"]
    assert "Not finite Its update held NaN" in printed(eventful, "=cmd()")
    assert "NaN" not in printed(eventful, "late")
    assert ledger("statement", eventful, "nobody", "--level", "chain").status == 2


def test_a_members_own_statement_has_the_reference_of_each_period(eventful):
    assert re.findall(r"FL-\w+-(\d)-1", printed(eventful, NAMES[0])) == ["1", "2"]


@pytest.mark.parametrize("version", [1, 2])
def test_it_leads_with_earlier_periods_where_they_set_the_amount(tmp_path, version):
    with made_up(run := tmp_path / "run", ["a", "b"], rounds=2, period=1, version=version) as writer:
        writer.play(worth={"a": 1})
        writer.play(worth={"b": 9})
    gap, said = 5000 - 10_000 * float(writer.chain.accounts.shares()["a"]), statements(run)
    assert said["a"].lead.startswith(f"It gets 5,000.00 USD, {gap:,.2f} USD more than its share")
    assert "earlier periods paid it " in said["a"].lead
    assert said["b"].lead.startswith(f"It gets 5,000.00 USD, {gap:,.2f} USD less than its share")


@pytest.mark.parametrize(("version", "worth", "paid"), [(1, 0.00032, "3.2%"), (2, 0.25, "25.0%")])
def test_it_leads_with_a_model_that_barely_improved(tmp_path, version, worth, paid):
    with made_up(run := tmp_path / "run", ["a", "b"], (), rounds=1, version=version) as writer:
        writer.play(worth={"a": worth, "b": worth})
    assert f"because the model barely improved, so {paid} of each share" in statements(run)["a"].lead


def test_a_run_that_paid_nobody_is_not_blamed_on_the_member(tmp_path):
    said = statements(trained(tmp_path, "rounds = 1\nclients = 3\nlearning_rate = 50\n"))
    assert all("so no share is paid" in its.lead and "every member" in its.advice for its in said.values())


def test_a_run_that_ran_out_of_patience_shares_the_whole_budget(tmp_path):
    run = trained(
        tmp_path, 'dataset = "iris"\nclients = 2\nrounds = 500\npatience = 1\nlearning_rate = 0.3\n'
    )
    assert statements(run)["client-1"].steps[0][2] == "50.00"
    assert "of 500, sealed once the model had stopped improving" in printed(run, "client-1")


def test_a_member_that_got_nothing_is_told_the_cause_and_what_to_do(tmp_path):
    with made_up(run := tmp_path / "run", ["fine", "away", "broken", "idle"], rounds=3) as writer:
        writer.play(2, absent=["away"], rejected=["broken"], worth={"fine": 1})
        writer.join("new")
    said = statements(run)
    for name, cause, advice in [
        ("away", "in 2 rounds the coordinator recorded no update", "ledger member join"),
        ("broken", "NaN", "lower learning rate"),
        ("idle", "none of its updates added anything", "its own data"),
        ("new", "not been invited", "Stay connected"),
    ]:
        assert said[name].lead.startswith("It has earned nothing so far, because")
        assert (cause in said[name].lead, advice in said[name].advice) == (True, True)
    assert not said["fine"].advice
    assert "What to do: Look for missing" in printed(run, "broken")


def test_rounds_that_are_not_scored_are_not_called_worthless(tmp_path):
    with made_up(run := tmp_path / "run", ["a", "b"], rounds=6, every=3) as writer:
        writer.play(2)
        assert "since no update has been scored" in printed(run, "a")
        writer.play(absent=["b"])
    said = statements(run)
    assert "it sent no update in a scored round" in said["b"].lead
    assert said["b"].advice == "Take part in round 6."
    assert dict(said["a"].facts)["Not scored"].startswith("2 of those")
    assert "Only one round in 3 is scored" in printed(run, "a")


@pytest.mark.parametrize(("preset", "true"), [("fedcm", "under FedCM"), ("dpvs-et", "counts them as right")])
def test_a_preset_is_not_described_as_the_default_rule(tmp_path, preset, true):
    run = trained(tmp_path, f'rounds = 2\nclients = 3\npreset = "{preset}"\n')
    statements(run)
    page = ledger("payout", run, "--level", "chain", "--format", "html").out.partition("<body>")[2]
    for text in (page, printed(run, "client-1")):
        assert true in text
        assert not re.search("(?i)turns|rating|evidence|norm bound|clipped|copied", text)
        assert ("Shapley" in text) == (preset != "fedcm")


CHEATS = """rounds = 6
clients = 7
epochs = 3
misbehave = {client-1 = "echo", client-2 = "sabotage"}
joins = {client-3 = 3}
"""


def words(statement):
    return " ".join(text for text, *_ in statement.steps)


def test_a_member_can_work_its_share_out(tmp_path):
    said = statements(run := trained(tmp_path, CHEATS))
    for cheat in (said.pop("client-1"), said.pop("client-2")):
        assert cheat.lead.startswith("It gets nothing, because")
        assert cheat.advice.startswith("Check that")

    def figure(pattern):
        return np.array([float(re.search(pattern, words(each))[1]) for each in said.values()])

    def share_after(step):
        return np.array([float(each.steps[step][1][:-1]) for each in said.values()])

    rating, turns = figure(r"rating is (\d\.\d+)"), figure(r"It has ([\d.]+) turns")
    low, high = figure(r"range is ([\d.]+)%"), figure(r"range is [\d.]+% to ([\d.]+)%")
    assert share_after(1) == pytest.approx(100 * turns / 7 / figure(r"average member (\d+\.\d)"), rel=0.03)
    assert share_after(2) == pytest.approx(100 * rating * turns / (rating @ turns), rel=0.02)
    assert share_after(3) == pytest.approx(figure(r"claim is ([\d.]+)%").clip(low, high), abs=0.011)
    for term in ("Evidence", "Rating", "Turns", "Range", "Claim"):
        assert f"\n{term}  " in ledger("statement", run, "client-4", "--level", "chain").out


def test_a_member_of_format_1_can_work_its_share_out(tmp_path):
    with in_format_1():
        said = statements(trained(tmp_path, CHEATS))
    assert "none of its updates added anything" in said["client-1"].lead
    assert re.search(r"raised losses [\d.]+ times as much", said["client-2"].lead)
    for name in ("client-3", "client-4"):
        _, work, credit, average, due, factor = map(float, re.findall(r"\d+\.\d+", words(said[name])))
        part, share = (float(step[1][:-1]) for step in said[name].steps[2:4])
        assert due == pytest.approx(min(credit * work / average, work + max(credit - average, 0)), rel=0.01)
        assert (part, share) == pytest.approx(((work + due) / 2, part * factor), abs=0.02)


def test_it_lists_the_rounds_that_counted_in_part(tmp_path):
    run = trained(tmp_path, 'rounds = 3\n[misbehave]\nclient-1 = "quit"\n')
    assert "rounds 2–3 (0% of a full effect)" in printed(run, "client-1")
    assert "Rounds of little effect" not in printed(run, "client-2")
    assert re.search(r"less than an equal part, mainly because it has 1\.4 turns", printed(run, "client-1"))
