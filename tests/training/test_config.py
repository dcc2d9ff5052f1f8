import re
import tomllib
from decimal import Decimal
from pathlib import Path

import pytest

from cli.train import train
from contrib.scoring_rules import CoalitionScoring, PruningRules
from fl_core.errors import InputError
from fl_core.readers.options import Reading
from fl_core.rules import AggregationRules
from ledger.chain.run_rules import PRESETS
from ledger.coordinator.config import RULE_KEYS, read_toml
from ledger.simulation.config import Config, make_config
from tests.running import ledger

KEYS = {*Config.model_fields, *RULE_KEYS, "out"} - {"rules"}
OWN = {"client": {"a": "a.csv"}, "validation": "v.csv"}


def test_a_key_changes_its_preset_and_nothing_else():
    rules = make_config(
        {"preset": "DPVS-ET", "scoring": {"pruning": {"selection": "random"}}, "epochs": 2}
    ).rules
    pruning = rules.scoring.pruning
    assert (pruning.mode, pruning.selection, pruning.keep) == ("et", "random", (Decimal("0.1"),))
    assert (rules.training.epochs, rules.aggregation.norm_bound) == (2, 0)


def test_the_presets_all_differ():
    assert len({make_config({"preset": preset}).rules for preset in PRESETS}) == len(PRESETS)


@pytest.mark.parametrize(
    ("budget", "currency", "minor"), [("10000.00", "usd", 10**6), (500, "JPY", 500), ("1.234", "KWD", 1234)]
)
def test_a_budget_is_whole_minor_units(budget, currency, minor):
    assert make_config({"budget": budget, "currency": currency}).rules.payout.budget_minor == minor


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"runds": 3}, "did you mean rounds"),
        ({"scoring": {"pruning": {"warmup": 1}}}, r"did you mean scoring\.pruning\.warm_up"),
        ({"rounds": 0}, "^rounds: "),
        ({"pay_by": "luck"}, "^pay_by: "),
        ({"rounds": 3, "score_every": 4}, "none of 3 rounds is scored"),
        ({"preset": "fedcm", "pay_by": "shapley"}, "estimator is none"),
        ({"scoring": {"game": "loss"}}, "must be evidence or accuracy"),
        ({"scoring": {"effort": 1}}, r"^scoring\.effort is for the papers' game"),
        ({"scoring": {"pruning": {"mode": "et"}}}, "needs the accuracy game"),
        ({"size_fee": 2}, "^size_fee: "),
        ({"size_fee": "0.6", "base_fee": "0.5"}, "more than the whole budget"),
        ({"budget": "1.000", "currency": "EUR"}, "more decimal places"),
        ({"budget": "1,000"}, "must be digits"),
        ({"currency": "DOGE"}, "ISO 4217"),
        ({"sizes": [1, 2]}, "sizes needs the partition sdds"),
        ({"validation": "v.csv"}, "needs both"),
        ({"label": "outcome"}, "label goes with own data"),
        (OWN | {"partition": "nlss"}, "partition goes with a built-in dataset"),
        (OWN | {"client": {"a": "a.csv", "rounds": 3}}, r"put it above \[client\]"),
        (OWN | {"client": {"a\x1b": "a.csv"}}, "printable"),
    ],
)
def test_a_mistake_is_named(keys, cause):
    with pytest.raises(InputError, match=cause):
        make_config(keys)


def test_paths_are_relative_to_the_file(tmp_path):
    (path := tmp_path / "run.toml").write_text(
        'validation = "v.csv"\nmodel = "net.py:make"\nlearning-rate = 0.1\n[client]\nst-annes = "/a.csv"'
    )
    config = make_config(read_toml(path))
    assert (config.validation, config.model) == (tmp_path / "v.csv", f"{tmp_path}/net.py:make")
    assert (config.client, config.rules.training.learning_rate) == (
        {"st-annes": Path("/a.csv")},
        Decimal("0.1"),
    )


def test_init_writes_a_file_that_works_and_never_replaces_one(tmp_path):
    path = tmp_path / "ledger.toml"
    assert ledger("init", path).status == 0
    assert make_config(read_toml(path)) == make_config({})
    shown = tomllib.loads(re.sub(r"(?m)^# (?=\w+ = |\[)", "", path.read_text()))
    assert shown.keys() == KEYS
    assert shown["aggregation"].keys() == AggregationRules.model_fields.keys() - KEYS
    assert {*shown["scoring"], "every"} == CoalitionScoring.model_fields.keys()
    assert {*shown["scoring"]["pruning"], "decay"} == PruningRules.model_fields.keys()
    built_in = {"dataset", "data_dir", "train_samples", "clients", "partition", "sizes", "skew", "alpha"}
    shown["dataset"] = "mnist"  # the default takes no data_dir
    for other in (built_in, {*OWN, *Reading.model_fields, "skew", "alpha"}):
        make_config({key: value for key, value in shown.items() if key not in {*other, "out"}})
    path.write_text("mine")
    assert (ledger("init", path).status, path.read_text()) == (2, "mine")


def test_each_flag_is_a_key():
    assert {option.name for option in train.params} - KEYS <= {"config", "resume", "seal", "verbose", "help"}
