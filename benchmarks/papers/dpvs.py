"""DPVS-Shapley's experiments: its figures 2 to 9 and tables 2 to 6."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from benchmarks.papers.setting import IMAGES, Result, Setting, bars, panels, rules_of
from contrib import dpvs
from contrib.merit.estimators.enumeration import every_coalition
from contrib.meter import Grid, Meter
from contrib.scorer import Scorer
from contrib.scoring_rules import PruningRules
from fl_core.aggregation import Mixture
from fl_core.datasets import Dataset
from fl_core.exact import Ints
from fl_core.partitions import Partition, partition
from fl_core.weights import Weights
from ledger.round.measurements import Recorder

#: The paper's n: a sample is easy if it was right this many times running.
_RUNNING = 30
_CLIENTS = 5
_SETTINGS: tuple[Partition, ...] = ("sdss", "ddss", "sdds", "nfss", "nlss")


def easy_samples(setting: Setting) -> Result:
    """Figure 2."""
    rows = []
    for name in ["iris", *(name for name in (*reversed(IMAGES), "imdb") if name in setting.paths)]:
        data = setting.dataset(name, 2000 if name == "imdb" else 800, 400)
        model = {"iris": "mlp", "imdb": "lstm"}.get(name, setting.image_model)
        everything = np.arange(len(data.validation))
        epochs = _epochs(setting, data, model, setting.pick(45, 100))
        right = np.array([_judge(meter, weights, everything)[0] > 0 for meter, weights in epochs])
        easy, accuracy = 100 * right[-_RUNNING:].all(axis=0).mean(), 100 * right[-1].mean()
        rows.append({"dataset": name, "model": model, "accuracy %": accuracy, "easy %": easy})
    figure, (axes,) = panels(1)
    bars(
        axes,
        {"": [row["easy %"] for row in rows]},
        [row["dataset"] for row in rows],
        ylabel="easy samples, %",
    )
    return Result(f"Samples that were right in each of the last {_RUNNING} epochs", rows, figure)


def time_by_strategy(setting: Setting) -> Result:
    """Figure 3. Each time includes choosing the samples and updating the matrices."""
    data = setting.dataset(name := setting.given(IMAGES)[0], 1000, 2000)
    count, shared = (
        len(data.validation),
        {"judge_rows": _RUNNING, "confidence_rows": _RUNNING, "keep": ["0.1"]},
    )
    choices = {"full": {"mode": "off"}} | {
        way: {"mode": "et", "selection": way} for way in ("ignore", "random", "weighted")
    }
    empty = np.zeros((0, count), bool), np.zeros((0, count), np.int64)
    matrices = {way: dpvs.Matrices(PruningRules(**shared, **keys), *empty) for way, keys in choices.items()}
    readings: dict[str, list[tuple[float, int, float]]] = {way: [] for way in matrices}
    epochs = _epochs(setting, data, setting.image_model, setting.pick(60, 100))
    for number, (meter, weights) in enumerate(epochs, 1):
        seed = hashlib.sha256(f"{setting.seed} {number}".encode()).digest()
        for way, own in matrices.items():
            began = setting.clock()
            samples = np.flatnonzero(dpvs.draw(own.chances(number), seed, way))
            fitted = own.add_row(samples, *_judge(meter, weights, samples)).mean()
            readings[way].append((1000 * (setting.clock() - began), len(samples), 100 * fitted))
    figure, (axes,) = panels(1)
    rows = []
    for way, history in readings.items():
        axes.plot(range(2, len(history) + 1), [reading[0] for reading in history[1:]], label=way)
        milliseconds, samples, accuracy = np.mean(history[-10:], axis=0)
        rows.append(
            {"strategy": way, "ms": milliseconds, "samples": round(samples), "fitted accuracy %": accuracy}
        )
    axes.set(xlabel="epoch", ylabel="validation time, ms", ylim=0)
    axes.legend()
    return Result(f"One validation on {name}, as the mean of the last ten epochs", rows, figure)


def accuracy_gap(setting: Setting) -> Result:
    """Figure 4."""
    data = setting.dataset(name := setting.given(IMAGES)[0], 3000, 1000)
    methods = {
        "true": {"keep": ["1"]},
        "RS": {"selection": "random", "keep": ["0.05"]},
        "WS": {"keep": ["0.05"]},
        "CNDSR": {"keep": ["0.5", "0.4", "0.3", "0.2", "0.1"]},
    }
    keys = {
        method: {"preset": "dpvs-ee", "scoring": {"pruning": pruning}} for method, pruning in methods.items()
    }
    _, _, judged = _side_by_side(setting, data, "sdss", keys)
    pruning = slice(PruningRules().warm_up, None)
    true, sizes = np.array(judged.pop("true"))[pruning], every_coalition(_CLIENTS).sum(axis=1)
    lengths = range(1, _CLIENTS + 1)
    gaps = {
        method: [100 * np.abs(np.array(fitted)[pruning] - true)[:, sizes == size].mean() for size in lengths]
        for method, fitted in judged.items()
    }
    figure, (axes,) = panels(1)
    bars(axes, gaps, lengths, xlabel="clients in the coalition", ylabel="gap in accuracy, points")
    rows = [
        {"method": method} | dict(zip(map(str, lengths), gap, strict=True)) for method, gap in gaps.items()
    ]
    return Result(
        f"Mean gap between fitted and true accuracy on {name} by coalition size, in points", rows, figure
    )


def tables(setting: Setting) -> Result:
    """Tables 2 to 6 and figures 5 to 9. Distances are between shares in percent, as in the paper."""
    data = setting.dataset(name := setting.given(IMAGES)[0], 3000, 300)
    keys: dict[str, dict[str, Any]] = {"MR": {"preset": "mr", "scoring": {"estimator": "exact"}}}
    for timing in ("EE", "ET"):
        for short, selection in (("RD", "random"), ("WR", "weighted")):
            keys[f"{short}+{timing}"] = {
                "preset": f"dpvs-{timing}",
                "scoring": {"pruning": {"selection": selection}},
            }
    figure, plots = panels(len(_SETTINGS))
    rows = []
    for scheme, axes in zip(_SETTINGS, plots, strict=True):
        scorers, costs, _ = _side_by_side(setting, data, scheme, keys)
        values = {
            method: np.array([account.totals[-1] for account in own.tally.values()])
            for method, own in scorers.items()
        }
        shares = {method: 100 * own / own.sum() for method, own in values.items()}
        bars(axes, shares, range(1, _CLIENTS + 1), title=scheme, xlabel="client", ylabel="share, %")
        true = shares.pop("MR")
        for method, own in shares.items():
            seconds, cells = 100 * (1 - costs[method] / costs["MR"])
            rows.append(
                {"setting": scheme, "method": method, "time saved %": seconds, "cells saved %": cells}
                | {"cosine": max(1 - own @ true / np.linalg.norm(own) / np.linalg.norm(true), 0.0)}
                | {"Euclidean": np.linalg.norm(own - true), "maximum": np.abs(own - true).max()}
            )
    return Result(f"DPVS against exact MR on {name}", rows, figure)


def _epochs(setting: Setting, data: Dataset, model: str, count: int) -> Iterator[tuple[Meter, Weights]]:
    """Training on one machine."""
    rules = rules_of(rounds=count, learning_rate="0.5" if model == "lstm" else "0.05")
    module = setting.module(model, data)
    scorer = setting.scorer(module, data, rules)
    for updates, _ in setting.rounds(module, data, [data.train], rules, lambda: scorer.model):
        (scorer.model,) = updates.values()
        yield scorer.meter, scorer.model


def _judge(meter: Meter, weights: Weights, samples: Ints) -> Ints:
    """The judge bits and the confidences."""
    return meter.cells([Grid(Mixture.only(weights), np.zeros((1, 0)), samples, ("judge", "confidence"))])[0][
        :, 0
    ]


def _side_by_side(
    setting: Setting, data: Dataset, scheme: Partition, methods: Mapping[str, Mapping[str, Any]]
) -> tuple[dict[str, Scorer], dict[str, Any], dict[str, list[Any]]]:
    """Score the same updates by each method: its scorer, its seconds and cells, and its accuracies."""
    rules = {method: rules_of(rounds=setting.pick(10, 50), **keys) for method, keys in methods.items()}
    module = setting.module(setting.image_model, data)
    scorers = {method: setting.scorer(module, data, own) for method, own in rules.items()}
    costs, judged = {method: np.zeros(2) for method in methods}, {method: [] for method in methods}
    shards, first = partition(data.train, scheme, _CLIENTS, seed=setting.seed), next(iter(methods))
    for scorer in scorers.values():  # the evaluator prepares itself on first use, which is not to be timed
        _judge(scorer.meter, scorer.model, np.arange(2))
    for updates, counts in setting.rounds(module, data, shards, rules[first], lambda: scorers[first].model):
        for method, scorer in scorers.items():
            meter, began = scorer.meter, setting.clock()
            scorer.meter = recorder = Recorder(meter)
            scored = scorer.play(updates, counts)
            costs[method] += setting.clock() - began, recorder.cell_count
            scorer.meter = meter
            judged[method].append(scored.judge.mean(axis=1))
    return scorers, costs, judged
