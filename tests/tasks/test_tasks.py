"""Each task from files to a verified payout, with its metrics held against scikit-learn's."""

import csv
import io
import runpy
import shutil
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn import metrics
from torch.nn import functional

import ledger as api
from contrib.meter import Grid
from fl_core.aggregation import Mixture
from fl_core.models import ModelFile
from fl_core.readers.files import describe, read_samples
from fl_core.readers.options import Reading
from ledger.round.opening import read_model
from ledger.round.setup import Setup
from ledger.storage.locate import open_source
from ledger.storage.source import read_chain
from tests.running import OTHER_CPU, ROOT, ledger, python
from tests.tasks.made_up import MODELS, discs, federation, risks

#: The data, the flags, a figure of `ledger metrics`, and the range in which it must end.
CASES = {
    "one logit": ("risks", "--task binary --model M:one_logit --lr 0.2", "auc", 0.9, 1),
    "rare": ("rare", "--class-weights balanced", "average_precision", 0.5, 1),
    "columns": (
        "signs",
        "--task multi-label --label label --label fever --label rash --epochs 3",
        "macro_f1",
        0.8,
        1,
    ),
    "matrix": ("matrix", "--task multi-label --server fedadam --server-rate 0.05", "auc", 0.9, 1),
    "masks": ("discs", "--epochs 3 --batch-size 8 --augment flip --augment crop", "dice", 0.8, 1),
    "sequences": ("story", "--task language-model --length 8 --epochs 2", "perplexity", 1, 2),
    "ignored": ("counting", "--task language-model --model M:bigram --lr 3 --config V", "perplexity", 1, 2),
    "named": ("named", "--model M:two_inputs --server fedavgm --lr 0.2", "accuracy", 0.8, 1),
    "own loss": ("risks", "--model M:focal --lr 0.2", "auc", 0.9, 1),
}


def arguments(flags, folder):
    (folder / "models.py").write_text(MODELS)
    (folder / "more.toml").write_text("vocabulary_size = 9")
    return flags.replace("M:", f"{folder}/models.py:").replace(" V", f" {folder}/more.toml").split()


def table(result):
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    made = {}
    for case, (kind, flags, *_) in CASES.items():
        flags = arguments(flags, folder := tmp_path_factory.mktemp("task"))
        result = ledger("train", "--out", folder / "run", "--rounds", 3, *federation(kind, folder), *flags)
        assert result.status == 0, result.err
        made[case] = folder / "run", *(flags[flags.index("--model") :][:2] if "--model" in flags else ())
    return made


@pytest.mark.parametrize("case", CASES)
def test_it_learns_and_pays_both_members(case, runs):
    last, (*_, figure, low, high) = table(ledger("metrics", runs[case][0])).tail(2), CASES[case]
    assert low <= last[figure].iloc[-1] <= high
    assert last.share.tolist() == pytest.approx([0.5, 0.5], abs=0.15)


def test_a_few_masks_are_enough_to_show_that_the_model_has_learnt(tmp_path):
    flags = federation("discs", tmp_path)
    for path in sorted(tmp_path.glob("validation/*/[123]?.*")):
        path.unlink()
    assert (
        ledger(
            "train", "--out", tmp_path / "run", "--rounds", 3, "--epochs", 3, "--batch-size", 8, *flags
        ).status
        == 0
    )
    assert table(ledger("metrics", tmp_path / "run")).share.tail(2).sum() == pytest.approx(1)


def test_an_embedding_reaches_the_fast_evaluator(runs):
    run, _, model = runs["named"]
    with open_source(run) as source:
        setup = Setup.load(source, chain := read_chain(source), ModelFile.read(model), torch.device("cpu"))
        model = Mixture.only(read_model(source, chain.model, chain.layout))
        setup.evaluator.cells([Grid(model, np.zeros((1, 0)), np.arange(8), ("loss",))])
    assert setup.evaluator.is_rewritten


def test_masks_that_have_nothing_to_do_with_their_images_release_nothing(tmp_path):
    rng, flags = np.random.default_rng(0), ["--task", "segmentation", "--epochs", 5, "--rounds", 3]
    for name in ("validation", "a", "b"):
        np.savez(
            path := tmp_path / f"{name}.npz", x=rng.normal(size=(40, 1, 8, 8)), y=rng.random((40, 8, 8)) < 0.1
        )
        flags += ["--validation", path] if name == "validation" else ["--client", f"{name}={path}"]
    assert ledger("train", "--out", tmp_path / "run", *flags).status == 0
    rows = table(ledger("metrics", tmp_path / "run"))
    assert rows.loss.iloc[-1] < 0.6 * np.log(2)
    assert rows.share.tolist() == [0] * 6


def test_each_verifies_on_another_cpu(runs):
    commands = [["verify", *map(str, run)] for run in runs.values()]
    result = python(
        "-c", f"from cli.main import run; print([run(each) for each in {commands}])", env=OTHER_CPU
    )
    assert result.out.endswith(f"{[0] * len(runs)}\n"), result


def test_binary_metrics_are_scikit_learns(runs):
    run = runs["rare"][0]
    truth = pd.read_csv(run.parent / "validation.csv").label
    found, last = (
        table(ledger("predict", run, run.parent / "validation.csv")),
        table(ledger("metrics", run)).iloc[-1],
    )
    assert metrics.recall_score(truth, found.prediction) > 0.7
    assert (found["p(0)"] + found["p(1)"]).to_numpy() == pytest.approx(1, abs=2e-4)
    assert last.auc == pytest.approx(metrics.roc_auc_score(truth, found["p(1)"]), abs=1e-3)
    assert last.average_precision == pytest.approx(
        metrics.average_precision_score(truth, found["p(1)"]), abs=1e-3
    )
    assert last.macro_f1 == pytest.approx(
        metrics.f1_score(truth, found.prediction, average="macro"), abs=1e-5
    )
    weights = np.where(truth, 0.5 / 0.04, 0.5 / 0.96)
    assert last.loss == pytest.approx(metrics.log_loss(truth, found["p(1)"], sample_weight=weights), abs=2e-3)


def test_multi_label_metrics_are_scikit_learns(runs):
    run = runs["matrix"][0]
    truth, last = np.load(run.parent / "validation.npz")["y"], table(ledger("metrics", run)).iloc[-1]
    chances = table(ledger("predict", run, run.parent / "validation.npz")).filter(like="p(").to_numpy()
    assert last.auc == pytest.approx(metrics.roc_auc_score(truth, chances), abs=1e-3)
    assert last.macro_f1 == pytest.approx(metrics.f1_score(truth, chances > 0.5, average="macro"), abs=1e-3)
    assert last.accuracy == pytest.approx(metrics.accuracy_score(truth, chances > 0.5))


def test_macro_f1_of_many_classes_is_scikit_learns(tmp_path):
    x, y = torch.randn(300, 4, generator=torch.Generator().manual_seed(0)), torch.arange(300) % 5
    with api.start(tmp_path / "run", {"a": 9}, (x, y), rounds=1) as run:
        run.record({"a": run.model()})
        expected = metrics.f1_score(y, run.model()(x).argmax(1), average="macro")
    assert table(ledger("metrics", tmp_path / "run")).macro_f1[0] == pytest.approx(expected, abs=1e-6)


def test_dice_is_that_of_the_predicted_masks(runs, tmp_path):
    run = runs["masks"][0]
    assert ledger("predict", run, run.parent / "validation/images", "--masks", tmp_path / "out").status == 0
    scores = [
        metrics.f1_score(*(np.asarray(Image.open(path)).ravel() == 255 for path in pair))
        for pair in (
            (each, tmp_path / "out" / f"{each.stem}.jpg.png")
            for each in (run.parent / "validation/masks").iterdir()
        )
    ]
    assert table(ledger("metrics", run)).dice.iloc[-1] == pytest.approx(np.mean(scores), abs=1e-5)


def test_ignored_positions_do_not_count(runs):
    run, _, model = runs["ignored"]
    x, y = (torch.tensor(np.load(run.parent / "validation.npz")[name]) for name in "xy")
    outputs = api.load_model(run).module(model)(x)
    each = [functional.cross_entropy(*pair).nan_to_num().item() for pair in zip(outputs, y, strict=True)]
    assert table(ledger("metrics", run)).loss.iloc[-1] == pytest.approx(np.mean(each), abs=1e-5)


def test_tensorboard_reads_the_same_figures(runs, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    run = runs["rare"][0]
    assert ledger("metrics", run, "--tensorboard", tmp_path / "events").status == 0
    events, north = (
        EventAccumulator(str(tmp_path / "events")).Reload(),
        table(ledger("metrics", run)).iloc[::2],
    )
    for tag, column in (("validation/auc", north.auc), ("share/north", north.share)):
        found = {each.step: float(make_ndarray(each.tensor_proto)) for each in events.Tensors(tag)}
        assert found == pytest.approx(dict(enumerate(column, 1)))
    assert "exists" in ledger("metrics", run, "--tensorboard", tmp_path / "events").err


def test_the_survival_example_pays_its_clinics_and_no_free_rider(tmp_path):
    with chdir(shutil.copytree(ROOT / "examples/survival", tmp_path / "survival")):
        runpy.run_path("make_data.py")
        with open("ledger.toml", "a") as file:  # noqa: PTH123
            file.write('[misbehave]\neast = "random-labels"')
        assert ledger("train", "--config", "ledger.toml", "--out", "run").status == 0
        report = ledger("payout", "run", "--model", "model.py:make", "--format", "json").json
        hazards = csv.DictReader(
            io.StringIO(ledger("predict", "run", "north.csv", "--model", "model.py:make").out)
        )
    paid = {each["id"]: each["total_minor"] for each in report["payees"]}
    assert paid == pytest.approx({"north": 5000, "south": 5000, "east": 0}, abs=700)
    assert paid["east"] <= 200
    assert hazards.fieldnames[-1] == "output 4"


@pytest.mark.parametrize(
    ("kind", "flags", "cause"),
    [
        ("signs", "--label fever --label rash", "say --task multi-label"),
        ("signs", "--task multi-label --label a --label rash", "is neither 1 nor 0"),
        ("signs", "--task multi-label --label rash", "2 to 1000 different labels"),
        ("matrix", "", "say --task multi-label"),
        ("risks", "--task custom", "sample_loss"),
        ("risks", "--model M:mean_loss", "one loss for each sample"),
        ("risks", "--model M:sigmoid", "Sigmoid"),
        ("risks", "--model M:focal --class-weights balanced", "weigh them in it"),
        ("risks", "--class-weights 1,2,3", "for each of the 2 classes"),
        ("risks", "--augment flip", "needs images"),
        ("risks", "--optimiser adamw --momentum 0.9", "needs the optimiser sgd"),
        ("risks", "--server-rate 2", "needs the server"),
        ("risks", "--lora 8", "needs a pretrained model"),
        ("counting", "--task language-model --model M:bigram", "vocabulary_size"),
        ("discs", "--model cnn", "the task needs (2, 16, 16)"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(kind, flags, cause, tmp_path):
    result = ledger(
        "train", "--out", tmp_path / "run", *federation(kind, tmp_path), *arguments(flags, tmp_path)
    )
    assert (result.status, cause in result.err) == (2, True), result.err
    assert not (tmp_path / "run").exists()


def test_masks_may_be_colours_and_a_stray_or_missing_one_is_named(tmp_path):
    discs(grey := tmp_path / "grey", 6, 0)
    discs(colour := tmp_path / "colour", 6, 0, values=((0, 0, 0), (200, 0, 0)))
    specs = [describe(Reading(), folder) for folder in (grey, colour)]
    assert [spec.classes for spec in specs] == [("0", "255"), ("0", "#c80000")]
    assert np.array_equal(read_samples(specs[0], grey).y, read_samples(specs[1], colour).y)
    with pytest.raises(api.InputError, match="has the value #c80000"):
        read_samples(specs[0], colour)
    (grey / "masks/3.png").unlink()
    with pytest.raises(api.InputError, match=r"3\.jpg has no mask"):
        read_samples(specs[0], grey)


def test_a_mask_of_0_and_255_is_not_taken_for_one_of_0_and_1_with_nothing_in_it(tmp_path):
    discs(tmp_path / "ones", 4, 0, values=(0, 1))
    discs(tmp_path / "white", 4, 1)
    with pytest.raises(api.InputError, match="has the value 255"):
        read_samples(describe(Reading(), tmp_path / "ones"), tmp_path / "white")


def test_one_mask_may_have_only_background_and_pixels_that_do_not_count(tmp_path):
    discs(tmp_path, 4, 0, values=(0, 1))
    Image.fromarray(np.eye(16, dtype="u1") * 255).save(tmp_path / "masks/0.png")
    y = read_samples(describe(Reading(), tmp_path), tmp_path).y
    assert np.array_equal(y[0], np.eye(16) * -100)


def test_a_language_model_is_prompted_as_it_was_trained(runs, tmp_path):
    """No sequence that it learnt from began with padding."""
    (prompt := tmp_path / "prompt.txt").write_text("The dog took a")
    trained = api.load_model(runs["sequences"][0])
    words = trained.card.task.inputs.vocabulary
    ids = torch.tensor([[2 + words.index(word) for word in ("the", "dog", "took", "a")]])
    chances, (found,) = trained.module()(ids)[0, -1].softmax(0)[2:], trained.predict(prompt)
    assert found.prediction == words[chances.argmax()]
    assert found.confidence == pytest.approx(chances.max().item(), abs=1e-4)


def test_an_own_loop_with_one_logit_and_float_labels(tmp_path):
    (tmp_path / "models.py").write_text(MODELS)
    parts = [torch.tensor(risks(300, seed).iloc[:, :5].to_numpy()).float() for seed in range(3)]
    held, model = (parts[0][:, :4], parts[0][:, 4]), f"{tmp_path}/models.py:one_logit"
    with api.start(tmp_path / "run", {"a": 300, "b": 300}, held, model=model, task="binary", rounds=3) as run:
        for _ in run.rounds:
            updates = {name: run.model() for name in "ab"}
            for own, part in zip(updates.values(), parts[1:], strict=True):
                optimiser = torch.optim.SGD(own.parameters(), 0.3)
                for batch in part.split(30):
                    optimiser.zero_grad()
                    functional.binary_cross_entropy_with_logits(own(batch[:, :4]), batch[:, 4]).backward()
                    optimiser.step()
            scores = run.record(updates)
    assert [score.share for score in scores.values()] == pytest.approx([0.5, 0.5], abs=0.1)
    assert api.verify(tmp_path / "run", model=model).verdict == "verified"
