"""The game `evidence`, written from docs/replay.md alone: from what a round recorded to its scores and notes.

It runs no model. Names are those of that page.
"""

import hashlib
import json
import math
from decimal import Context, Decimal
from typing import NamedTuple

import msgpack
import numpy as np

FINDINGS = (
    *("rounds", "shapley", "evidence", "par", "strength", "resolution", "effect", "turn", "help"),
    *("rescaled_help", "progress", "undoing", "real_step", "improved", "much_improved", "diverged"),
)
RUN = 16384
DIGITS = Context(prec=40)


def total(terms):
    """Σ, along the last axis."""
    terms = np.asarray(terms, float)
    padding = 2 ** max(terms.shape[-1] - 1, 0).bit_length() - terms.shape[-1]
    terms = np.concatenate([terms, np.zeros((*terms.shape[:-1], padding))], -1)
    while half := terms.shape[-1] // 2:
        terms = terms[..., :half] + terms[..., half:]
    return terms[..., 0]


def squared(layer):
    return total([total(layer[at : at + RUN] * layer[at : at + RUN]) for at in range(0, len(layer), RUN)])


def softmax(values):
    powers = np.array([float(DIGITS.exp(Decimal(value - max(values)))) for value in values])
    return powers / total(powers)


def median(values):
    positive = sorted(value for value in values if value > 0)
    return positive[(len(positive) - 1) // 2] if positive else 0


def fix(x, unit):
    return np.rint(np.asarray(x, float) * unit).astype(np.int64)


def stream(seed, label, size):
    return hashlib.shake_256(seed + label.encode()).digest(size)


def uniform(seed, label, count):
    return (np.frombuffer(stream(seed, label, 8 * count), "<u8") >> np.uint64(11)) / 2**53


def permutation(seed, label, count):
    return np.argsort(uniform(seed, label, count), kind="stable").tolist()


def normal(seed, label, count):
    return (np.frombuffer(stream(seed, label, 12 * count), "u1").reshape(count, 12).sum(1, int) - 1530) / 256


def ramp(x, a, b):
    return np.clip((x - a) / (b - a), 0, 1)


def over(x, y):
    return x / y if y > 0 else np.zeros_like(x)


def good(x):
    return np.sort(x)[3 * len(x) // 4]


def peers(x):
    return x - min(np.sort(x)[len(x) // 2], 0)


def relative(x):
    return np.clip(peers(x) / max(good(peers(x)), 3), -1, 1)


class Round(NamedTuple):
    """What a round starts from. A model is a list of layers, each a flat array of float64."""

    number: int
    seed: bytes
    rules: dict  # as in genesis
    pots: np.ndarray  # each sample's
    chance: np.ndarray  # each sample's
    models: list  # the initial one first, and the base last
    updates: dict  # the admitted ones by member, in order of enrolment
    counts: dict
    notes: bytes | None
    impacts: dict  # FedCM's, for each account in order
    blind: float = 0
    k: float = 1
    shifts: int = 2


class Measurements:
    def __init__(self, blob):
        self.rest = blob

    def take(self, *shape, kind="<i4"):
        values = np.frombuffer(self.rest, kind, math.prod(shape))
        self.rest = self.rest[values.nbytes :]
        return values.astype(np.int64).reshape(shape)


class Moments:
    def __init__(self, products, samples):
        self.products, self.samples, self.parts = products, samples, []
        self.mean, self.square = products[0], products.diagonal()

    def row(self, i):
        row = self.products[i]
        for part in self.parts:
            row = row - part[i] * part
        return row

    def take_out(self, columns):
        """Gives z afterwards."""
        for i in columns:
            self.parts.append(part := self.row(i) / math.sqrt(max(self.square[i], 0) + 0.0001))
            self.mean, self.square = self.mean - part * part[0], self.square - part * part
        self.left = max(self.mean[0], 0.001)
        spread = np.sqrt((np.maximum(self.square, 0) + 0.01) * self.left)
        return math.sqrt(self.samples) * (self.mean / spread)


def orders_of(seed, n):
    orders, r = [], min(n, 16)
    while len(orders) < 32:
        drawn = permutation(seed, f"order {len(orders)}", n)
        rotated = [drawn[j * n // r :] + drawn[: j * n // r] for j in range(r)]
        orders += rotated + [order[::-1] for order in rotated]
    return orders


def worths(moments, order):
    """At each place of the order, what each player would be worth."""
    n, fee, left, parts = len(order), 1 / moments.samples, moments.left, []
    m, s = moments.mean[-n:], np.maximum(moments.square[-n:], 0) + 0.01
    for place, j in enumerate(order[:8]):
        gain = np.minimum(np.square(np.maximum(m, 0)) / (s * left), 0.99)
        gain[order[:place]] = 0
        x = np.maximum(gain - fee, 0)
        yield x * (6 - 3 * x) / (6 - 6 * x + x * x)
        c, row = math.sqrt(x[j] / max(gain[j], fee) / s[j]), moments.row(j - n)[-n:]
        for part in parts:
            row = row - part * part[j]
        parts.append(q := row * c)
        m, s, left = m - q * (m[j] * c), np.maximum(s - q * q, 0.01), left * (1 - x[j])


def shapley(moments, orders):
    n = len(orders[0])
    worth, value = np.array([list(worths(moments, order)) for order in orders]), np.zeros(n)
    for place in range(min(n, 8)):
        waiting = [sum(k not in order[:place] for order in orders) for k in range(n)]
        value = value + total(worth[:, place].T) / waiting
    return value / n


def together(moments, blend):
    n = len(blend)
    spread = total(total(moments.products[-n:, -n:] * blend) * blend)
    for part in moments.parts:
        spread = spread - np.square(total(part[-n:] * blend))
    return total(moments.mean[-n:] * blend) / math.sqrt((max(spread, 0) + 0.01) * moments.left)


class Replay:
    """One round: its `scores` by member, as a block has them, and its new `notes`."""

    def __init__(self, start, blob, metrics=0):
        self.start, self.names, self.samples = start, list(start.updates), len(start.pots)
        self.by_pot = np.argsort(start.pots, kind="stable")
        self.drawn = uniform(start.seed, "prune 0", self.samples) < start.chance
        scored, measured = start.number % start.rules["scoring"]["every"] == 0, Measurements(blob)
        self.loss = int((losses := measured.take(self.samples)).sum())
        self.judge, self.confidence = measured.take(self.samples, kind="u1"), measured.take(self.samples)
        measured.take(int(metrics), self.samples)
        self.skill = self.skill_of(measured.take(self.samples) - losses) if start.blind else 0
        self.read_notes(measured)
        self.bound_updates()
        self.players = [k for k, length in enumerate(self.length) if scored and length > 2**-60]
        findings = np.zeros((len(self.names), 9, len(FINDINGS)))
        findings[..., 0] = scored
        if self.players:
            self.read_probes(measured)
            self.welcome()
            for view, included in enumerate(self.views()):
                own, shared = self.find(included)
                for name, values in own.items():
                    findings[self.players, view, FINDINGS.index(name)] = values
                for name, value in shared.items():
                    findings[:, view, FINDINGS.index(name)] = value
        ratio, impacts = (
            measured.take(*self.squares.shape),
            [start.impacts.get(name, 0) for name in self.names],
        )
        assert not measured.rest
        if scored and self.names:
            impacts = self.fedcm(ratio / 2**20, np.array(impacts) / 2**32)
        self.scores = [
            {"member": name, "kept": int(fix(s, 2**32)), "fedcm": impact}
            | dict(zip(FINDINGS, whole, strict=True))
            | {"without_folds": others}
            for name, s, impact, (whole, *others) in zip(
                self.names, self.s, impacts, fix(findings, 2**32).tolist(), strict=True
            )
        ]
        self.notes = b"".join(loss.to_bytes(8, "little") for loss in (self.first, min(self.best, self.loss)))
        self.notes += b"".join(gains.astype("i1").tobytes() for gains in self.first_gains.values())

    def spread(self, size):
        count = min(size, self.samples)
        return self.by_pot[np.arange(count) * self.samples // count]

    def views(self):
        fold = np.argsort(self.by_pot) % 8
        return [fold != left_out for left_out in (None, *range(8))]

    def skill_of(self, worse):
        half, g = self.samples // 2, 2.0 * worse
        for i, j in zip(self.by_pot[:half], self.by_pot[self.samples - half :], strict=True):
            g[i] = g[j] = worse[i] + worse[j]
        return g.sum() / math.sqrt(2 * total(g * g) + 4096 * self.samples)

    def read_notes(self, measured):
        width, self.first_gains = len(self.spread(2048)), {}
        if self.start.number == 1:
            self.first = self.best = int(measured.take(self.samples).sum())
        else:
            notes = Measurements(self.start.notes)
            self.first, self.best = notes.take(2, kind="<i8").tolist()
            self.first_gains = {name: notes.take(width, kind="i1") for name in self.start.impacts}
        for name in self.names:
            self.first_gains.setdefault(name, np.zeros(width, int))

    def bound_updates(self):
        base, counts = self.start.models[-1], np.array([self.start.counts[name] for name in self.names])
        self.squares = np.array(
            [
                [squared(new - old) for new, old in zip(update, base, strict=True)]
                for update in self.start.updates.values()
            ]
        ).reshape(len(self.names), len(base))
        self.length, self.p = np.sqrt(total(self.squares)), counts / max(counts.sum(), 1)
        by_size = self.length / np.sqrt(self.p)
        limit = float(self.start.rules["aggregation"]["norm_bound"]) * median(by_size)
        self.s = limit / np.maximum(by_size, limit) if limit else np.ones(len(self.names))

    def read_probes(self, measured):
        *earlier, base = map(np.concatenate, self.start.models)
        public = [*earlier[::-1][:3], *(earlier[:1] if self.start.number >= 5 else ()), np.zeros_like(base)]
        self.publics = sum(squared(model - base) > 2**-120 for model in public)
        self.shifts, n = self.start.shifts, len(self.players)
        moves = measured.take(self.publics + n, len(self.spread(32))) / 2**20
        factor = 1 / 8 / np.maximum(np.sqrt(total(moves * moves) / moves.shape[1]), 1 / 2048)
        usual = median(self.length[self.players])
        self.reach = usual / max(math.sqrt(squared(base)), 3)
        columns = measured.take(self.shifts + 1 + self.publics + n, self.drawn.sum())
        self.gains, self.w = columns[-n:].astype(float), np.sqrt(1 / self.start.chance[self.drawn])
        size = np.sqrt(total(np.square(columns * self.w)) / self.samples + 4096)
        self.scaled = columns * self.w / size[:, None]
        self.per_length = size[-n:] / (usual / 16 * factor[-n:])

    def on_the_spread(self, values):
        """Rows over the drawn samples, as rows over the spread of 2,048."""
        everywhere = np.zeros((len(values), self.samples), values.dtype)
        everywhere[:, self.drawn] = values
        return everywhere[:, self.spread(2048)]

    def welcome(self):
        names = [self.names[k] for k in self.players]
        self.newcomer = np.array([not self.first_gains[name].any() for name in names])
        size = np.sqrt(total(self.gains * self.gains) / max(self.drawn.sum(), 1) + 4096)
        rows = self.on_the_spread(np.clip(fix(self.gains / size[:, None], 16), -127, 127))
        self.first_gains |= {name: rows[k] for k, name in enumerate(names) if self.newcomer[k]}

    def own(self, included):
        first_gains = np.array([self.first_gains[self.names[k]] for k in self.players])
        terms = self.on_the_spread(self.scaled[-len(self.players) :] / self.w) * first_gains / 16
        included = included[self.spread(2048)]
        return total(np.where(included, terms, 0)) / max(included.sum(), 1) * math.sqrt(len(included))

    def find(self, included):
        """In one view: the findings that each player has for itself, and those that all updates share."""
        n, samples, first, loss = len(self.players), self.samples, self.first, self.loss
        columns = fix(np.vstack([self.w, self.scaled]), 4096)[:, included[self.drawn]]
        moments = Moments(columns @ columns.T / (4096**2 * max(int(included.sum()), 1)), samples)
        helped = moments.take_out(range(1, self.shifts + 1))[-n:]
        rescaled = moments.take_out([self.shifts + 1])[-n:]
        novel = moments.take_out(range(self.shifts + 2, self.shifts + 2 + self.publics))[-n:]
        value = shapley(moments, orders_of(self.start.seed, n))

        diverged = (
            loss > 2 * first + 0.1 * 2**20 * samples
            or (self.reach > 1 and loss > 0.95 * first)
            or (self.reach > 3 and loss > 0.8 * first)
        )
        fall = (first - loss) / max(first, 1)
        counted = value * ramp(helped, -3, -1)
        strength = 0 if diverged else max(np.square(max(good(novel), 0)) - 4, 0)
        e = self.per_length * np.sqrt(np.maximum(moments.square[-n:], 0))
        effect = np.minimum(over(e, good(e)), 1.5)
        undone = -np.maximum(relative(rescaled), relative(self.own(included)))
        progress = np.where(self.newcomer, 0, max(self.best - loss, 0) / max(first, 1))
        u = (self.p * self.s * self.length)[self.players] * self.per_length
        surprise = samples * np.square(max(together(moments, over(u, total(u))), 0))
        blind, sees, skilled = self.start.blind * 2**20 * samples, 1, 0
        if blind:
            sees = ramp(self.skill + 2.5 * ramp((blind - loss) / blind, -0.05, 0), 2.5, 3.5)
            skilled = min(ramp(first / blind, 0.98, 1), ramp(self.skill, 5, 7))
        least = min(first, blind)
        seeing = min(
            ramp((least - loss) / max(least, 1), 0.2, 0.25),
            ramp((least - loss) / 2**20 * self.start.k, 7, 10),
        )
        return {
            "shapley": value,
            "evidence": (strength + 0.1) * counted,
            "effect": effect,
            "turn": ramp(effect, 0.15, 0.5) * (1 - ramp(undone, 0.5, 0.8)),
            "help": np.clip(peers(helped), -3, 3),
            "rescaled_help": np.clip(peers(rescaled), -3, 3),
            "progress": progress,
            "undoing": progress * undone,
        }, {
            "par": (strength + 0.1) * total(counted) / n,
            "strength": strength,
            "resolution": np.square(strength * min(1000 / samples, 1)),
            "real_step": max(
                ramp(surprise - 4 * float(DIGITS.ln(max(self.start.number - 1, 1))), 6, 9), seeing
            ),
            "improved": max(min(ramp(fall, 0, 0.002), sees), skilled),
            "much_improved": min(ramp(fall, 0.2, 0.25), sees),
            "diverged": diverged,
        }

    def fedcm(self, ratio, last):
        rules = self.start.rules
        alpha = np.array([softmax(np.sqrt(layer) * self.s) for layer in self.squares.T]).T
        now = float(rules["aggregation"]["step"]) * (total(alpha * ratio) / ratio.shape[1])
        return fix(now + float(rules["scoring"]["forgetting"]) * last, 2**32).tolist()


def chances(pruning, number, samples, judges, confidences):
    chance, keep = np.ones(samples), float(pruning["keep"][0])
    if pruning["mode"] == "off" or number <= pruning["warm_up"] or len(judges) < pruning["judge_rows"]:
        return chance
    easy = np.all(judges[-pruning["judge_rows"] :], 0)
    if pruning["selection"] == "random" or keep == 1:
        chance[easy] = keep
    elif easy.any():
        doubt = (2**20 + 2**10 - np.array(confidences[-pruning["confidence_rows"] :])).sum(0)[easy]
        chance[easy] = np.minimum(keep * np.maximum(doubt * easy.sum() / doubt.sum(), 1 / 4), 1)
    return chance


def tensors(blob):
    end = 8 + int.from_bytes(blob[:8], "little")
    return {
        name: np.frombuffer(blob[end:][slice(*at["data_offsets"])], {"F32": "<f4", "I64": "<i8"}[at["dtype"]])
        for name, at in json.loads(blob[8:end]).items()
    }


def replay(blocks, blob):
    """Each round's block and its replay, from a ledger's decoded blocks and a function that gives a blob."""
    genesis = blocks[0]
    layers = [tensor["name"] for tensor in genesis["model"]["tensors"] if tensor["kind"] == "parameter"]

    def model(digest):
        stored = tensors(blob(digest))
        return [stored[name].astype(float) for name in layers]

    task = msgpack.unpackb(blob(genesis["task"]["digest"]))["task"]
    labels = tensors(blob(genesis["validation"]["digest"]))["y"]
    pots = np.array(task["pots"])[labels if task["kind"] == "classification" else np.zeros_like(labels)]
    blind, k = 0, 1
    if task["kind"] == "regression":
        y, n = labels / 2**16, len(labels)
        tried = [total(y) / n, *(sorted(y)[i * n // 32] for i in range(32))]
        blind, k = min(total(np.minimum((y - c) ** 2, 16)) for c in tried) / n, 0.5
    if task["kind"] == "classification":
        q, cap = np.unique(labels, return_counts=True)[1], max(5, 2 * float(DIGITS.ln(len(task["classes"]))))
        blind = total(
            [each * min(float(DIGITS.ln(Decimal(len(labels) / each))), cap - 1) for each in q.tolist()]
        ) / len(labels)
    rules, counts = genesis["rules"], {member["name"]: member["samples"] for member in genesis["members"]}
    models, notes, impacts, judges, confidences = [model(genesis["weights"])], None, {}, [], []
    for block in blocks:
        if block["type"] == "membership" and block["change"]["samples"]:
            counts = counts | {block["change"]["member"]: block["change"]["samples"]}
        if block["type"] != "round":
            continue
        number, seed = block["round"], block["seed"]
        chance = chances(rules["scoring"]["pruning"], number, len(pots), judges, confidences)
        updates = {each["member"]: model(each["digest"]) for each in block["updates"] if not each["rejected"]}
        start = Round(
            number,
            seed,
            rules,
            pots,
            chance,
            models,
            updates,
            counts,
            notes,
            impacts,
            blind,
            k,
            len(task["classes"]),
        )
        yield block, (done := Replay(start, blob(block["measurements"]), task["kind"] == "classification"))
        models, notes = [*models, model(block["model"])], done.notes
        impacts = impacts | {scores["member"]: scores["fedcm"] for scores in done.scores}
        judges.append(done.judge)
        confidences.append(done.confidence)
