"""Updates that no training would give, which put the default rule on each of its thresholds."""

import numpy as np
import safetensors.numpy

import ledger as api
from tests.golden.format2.keeping import SITES, USUAL, folder, keep, named, points, scratch

#: Each sample is the unit vector of its class.
PLAIN = np.eye(3, 4)[np.arange(24) % 3], np.arange(24) % 3


def linear(weight, bias=0.0):
    return {"weight": np.float32(weight * np.ones((3, 4))), "bias": np.full(3, bias, np.float32)}


def losing(loss, idle=0.0):
    """A model with this loss on `PLAIN`, whose biases have the length `idle` and change no loss."""
    return linear(-np.log(np.expm1(loss) / 2) * np.eye(3, 4), idle / np.sqrt(3))


def played(name, validation, rounds, factory="linear", first=None, **keys):
    """From the weights `first`, or from zero. Each round is a list of the members' weights."""
    members = dict.fromkeys(SITES[: len(rounds[0])], 10)
    with folder(name):
        start = scratch() / "start.safetensors"
        safetensors.numpy.save_file(first or {key: 0 * value for key, value in rounds[0][0].items()}, start)
        keys |= named(factory) | {"weights": start, "rounds": len(rounds), "budget": USUAL["budget"]}
        with api.start("run", members, validation, device="cpu", **keys) as run:
            for updates in rounds:
                run.record(dict(zip(members, updates, strict=True)))
        keep(factory)


def crafted():
    rng, signal, first = np.random.default_rng(0), np.eye(3, 4), np.log(3)
    for name, sizes, keys in (
        ("opposed", [0.5, -0.4999], {}),
        ("twins", [0.25, 0.25, 0.25, -0.5], {}),
        ("least-change", [2.0**-61, 0.65 * 2.0**-60, 0.5], {}),
        ("overflow", [3e38, 1e20, 0.5], {}),
        ("overflow-fedavgm", [3e38], {"server": "fedavgm", "server_rate": 16}),
    ):
        played(name, points(rng, 24), [[linear(size * signal) for size in sizes]] * 2, **keys)
    x, y = points(rng, 24)
    faint = linear(np.outer([1, 0, -1], [0, 0, 0, 1]))
    played("faint-input", (x * [1, 1, 1, 2.0**-11], y), [[linear(signal), faint]])
    played("beyond-a-blind-model", PLAIN, [[losing(loss)] for loss in (1, 0.8, 0.75, 0.7, 0.6)])
    brinks = losing(first, 3.5), losing(0.87 * first, 10.5), losing(2 * first + 0.11)
    played("brinks-of-divergence", PLAIN, [[model] for brink in brinks for model in (brink, linear(0))])
    tokens, following = np.arange(19)[None] % 9, np.roll(np.eye(9, dtype=np.float32), 1, 1)
    rounds = [[{"weight": size * following}] for size in (0.55, 0.6, 0.65, 0.7)]
    keys = {"task": "language-model", "vocabulary_size": 9}
    played("one-sequence", (tokens[:, :-1], tokens[:, 1:]), rounds, "bigram", **keys)
    # Ever more skill, with a loss that is above the first model's or near a blind model's.
    noisy, wrong = points(rng, 300, 1.0), np.outer([1, 0, -1], [0, 0, 0, 1])
    ladder = [signal * part + wrong for part in np.geomspace(0.1, 1.5, 14)]
    played(
        "skill-alone",
        noisy,
        [[linear(0.1 * each, [2, 0, 0])] for each in ladder],
        first=linear(0.016 * signal),
    )
    played("near-blind", noisy, [[linear(0.3 * each)] for each in ladder], first=linear(0, [2, 0, 0]))
    x, y = points(rng, 24)
    keys = {"task": "multi-label"}
    played("absent-label", (x, np.eye(3)[y] * [1, 0, 1]), [[linear(signal), linear(0, [0, -1, 0])]], **keys)
