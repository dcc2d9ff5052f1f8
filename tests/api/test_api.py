import pytest
import torch

import ledger
from contrib.scorer import Scorer
from fl_core.modules import capture
from fl_core.samples import Samples
from fl_core.tasks import Classification
from ledger.simulation.config import make_config
from tests.data.made_up import federation
from tests.running import python

X = torch.randn(300, 6, generator=torch.Generator().manual_seed(0))
Y = X[:, :3].argmax(1)
MEMBERS, HELD = {"ana": 100, "ben": 100}, (X[200:], Y[200:])
OWN = {"ana": (X[:100], Y[:100]), "ben": (X[100:200], Y[100:200])}


def step(model, x, y, loss=torch.nn.functional.cross_entropy):
    loss(model(x).squeeze(1), y).backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.05 * parameter.grad
    return model


def updates(run):
    return {name: step(run.model(), *OWN[name]) for name in run.invited}


def test_importing_and_checking_a_chain_need_no_torch(tmp_path):
    with ledger.start(tmp_path / "run", MEMBERS, HELD, rounds=1) as run:
        run.record(updates(run))
    check = f"ledger.payouts({str(tmp_path / 'run')!r}, level='chain', ledger_id={run.id!r})"
    result = python("-c", f"import sys, ledger; print(len({check}.payees), 'torch' in sys.modules)")
    assert result.out == "2 False\n", result.err


def test_a_run_resumes_and_pays_the_shares_that_it_gave(tmp_path):
    with ledger.start(
        folder := tmp_path / "run", MEMBERS, HELD, rounds=4, budget="10", currency="USD"
    ) as run:
        run.record(updates(run))
    assert ledger.verify(folder).verdict == "incomplete"
    with pytest.raises(ledger.Unproven, match="no seal"):
        ledger.payouts(folder)
    assert ledger.payouts(folder, provisional=True).provisional
    with ledger.resume(folder) as run:
        assert list(run.rounds) == [2, 3, 4]
        for _ in run.rounds:
            scores = run.record(updates(run))
    report = ledger.payouts(folder)
    assert {payee.id: payee.share for payee in report.payees} == {
        name: scores[name].share for name in MEMBERS
    }
    assert sum(payee.amount_minor for payee in report.payees) + report.unallocated_minor == 1000
    with pytest.raises(ledger.Invalid):
        ledger.payouts(folder, ledger_id="0" * 64)


def test_a_slip_is_not_recorded_but_a_bad_update_is(tmp_path):
    with ledger.start(tmp_path / "run", MEMBERS, HELD, rounds=2) as run:
        with pytest.raises(ledger.InputError, match="eve is not invited"):
            run.record({"eve": run.model()})
        with pytest.raises(ledger.InputError, match=r"ben lacks a tensor 1\.weight"):
            run.record(updates(run) | {"ben": torch.nn.Linear(6, 3)})
        assert len(run.rounds) == 2
        scores = run.record(updates(run) | {"ben": step(run.model(), X * torch.nan, Y)})
    assert (scores["ben"].rejected, scores["ben"].share) == ("not finite", 0)
    assert scores["ana"].shapley > 0


@pytest.mark.parametrize(
    ("held", "keys", "cause"),
    [
        (HELD, {"round": 3}, "did you mean rounds"),
        (HELD, {"model": torch.nn.Linear(6, 3)}, "an auditor must be able to build the model"),
        (HELD, {"classes": ["a", "b"]}, "from 0 to 1"),
        ((X, 1000 * X[:, 0]), {}, "standardise them"),
        ((X, (Y > 0).float()), {}, "could be classes or amounts"),
        ((X, X[:, 0].sigmoid()), {}, "could be classes or amounts"),
        (X, {}, "a path, or a pair"),
        ((X, [[1], [2, 3]]), {}, "inhomogeneous"),
        (HELD, {"seed": -1}, "seed"),
        (HELD, {"weights": 3}, "weights"),
        (HELD, {"device": "tpu"}, "tpu"),
        (HELD, {"fraction": 0.5, "score_every": 2}, "cannot be used together"),
        (HELD, {"fraction": 0.5, "rounds": 1}, "never invited"),
    ],
)
def test_a_mistake_at_the_start_writes_nothing(held, keys, cause, tmp_path):
    with pytest.raises(ledger.InputError, match=cause), ledger.start(tmp_path / "run", MEMBERS, held, **keys):
        pass
    assert not (tmp_path / "run").exists()


def test_a_label_stays_its_output_s_index_when_the_validation_set_lacks_a_class(tmp_path):
    with ledger.start(tmp_path / "run", MEMBERS, (X[Y > 0], Y[Y > 0]), rounds=1) as run:
        scores = run.record({name: step(run.model(), X[Y > 0], Y[Y > 0]) for name in MEMBERS})
    assert scores["ana"].shapley > 0
    assert ledger.load_model(tmp_path / "run").card.task.classes == ("0", "1", "2")


def test_members_files_are_read_as_genesis_says(tmp_path):
    federation("patients", tmp_path)
    with ledger.start(tmp_path / "run", {"north": 200}, tmp_path / "validation.csv", label="cost") as run:
        x, y = run.read(tmp_path / "north.csv")
        assert y.std().item() == pytest.approx(1, abs=0.2)
        assert (
            run.record({"north": step(run.model(), x, y, torch.nn.functional.mse_loss)})["north"].shapley > 0
        )


@pytest.mark.parametrize("preset", ["default", "mr"])
def test_contrib_alone_gives_the_ledger_s_scores_where_nothing_is_drawn(preset, tmp_path):
    keys = {"preset": preset, "rounds": 12, "scoring": {"pruning": {"mode": "off"}}}
    rules, held = make_config(keys).rules, Samples(*(part.numpy() for part in HELD))
    with ledger.start(tmp_path / "run", MEMBERS, HELD, **keys) as run:
        scorer = Scorer(run.model(), Classification(3), held, 12, rules.scoring, rules.aggregation)
        for _ in run.rounds:
            scores = run.record(sent := updates(run))
            scorer.play(
                {name: capture(one.state_dict(), scorer.model.layout) for name, one in sent.items()}, MEMBERS
            )
    assert scorer.shares() == pytest.approx({name: score.share for name, score in scores.items()}, abs=1e-9)
    assert scorer.tally["ana"].impact / 2**32 == scores["ana"].fedcm


def test_state_dicts_of_one_reused_module_are_refused(tmp_path):
    with ledger.start(tmp_path / "run", MEMBERS, HELD, rounds=1) as run:
        model = run.model()
        with pytest.raises(ledger.InputError, match="very same tensors"):
            run.record({name: step(model, *OWN[name]).state_dict() for name in run.invited})


def test_one_seed_gives_one_result_in_any_home_and_across_a_resume(tmp_path, monkeypatch):
    def played(name, seed, pause):
        monkeypatch.setenv("LEDGER_HOME", str(tmp_path / f"home of {name}"))
        with ledger.start(tmp_path / name, MEMBERS, HELD, rounds=6, fraction=0.5, seed=seed) as run:
            history = [run.record(updates(run)) for _ in range(pause)]
        with ledger.resume(tmp_path / name) as run:
            return history + [run.record(updates(run)) for _ in run.rounds]

    assert played("first", 1, 6) == played("second", 1, 2) != played("third", 2, 6)


def test_only_the_documented_exceptions_are_raised(tmp_path):
    (file := tmp_path / "file").write_text("text")
    with pytest.raises(ZeroDivisionError), ledger.start(tmp_path / "run", MEMBERS, HELD) as run:
        _ = 1 / 0  # the caller's own error is left as it is
    for mistake, cause in (
        (lambda: ledger.start(file / "run", MEMBERS, HELD).__enter__(), "Not a directory"),
        (lambda: ledger.start(tmp_path / "new", ["ana"], HELD).__enter__(), "members"),
        (lambda: ledger.resume(tmp_path / "typo").__enter__(), "no run folder"),
        (lambda: ledger.resume(tmp_path / "run", model="cnn").__enter__(), "is mlp, not cnn"),
        (lambda: run.record([run.id]), "dictionary"),
        (lambda: ledger.verify(None), "NoneType"),
        (lambda: ledger.verify(tmp_path / "run", checkpoints=str(file)), "list of files"),
        (lambda: ledger.verify(tmp_path / "run", level="chain", device="cpu"), "replays nothing"),
        (lambda: ledger.load_model(tmp_path / "run").predict(3), "int"),
    ):
        with pytest.raises(ledger.InputError, match=cause):
            mistake()
