"""A verifier for level `chain`, written from docs/format.md and docs/format-1.md alone.

It raises if a ledger is wrong. It reads the records' fields from those pages, and leaves out the ranges of
values.
"""

import base64
import hashlib
import math
import re
import sqlite3
import zipfile
from contextlib import closing
from decimal import Context, Decimal
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import msgpack
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

DOCS = Path(__file__).parents[2] / "docs"
PAGE, OLDER_PAGE = ((DOCS / name).read_text() for name in ("format.md", "format-1.md"))
NEWEST = {
    name: re.findall(r"(\w+):", body) for name, body in re.findall(r"^(\w+) = \{(.*?)\}", PAGE, re.M | re.S)
}
#: The same, with the fields that may be left out.
WHOLE = {
    name: re.findall(r"(\w+)(~?):", body)
    for name, body in re.findall(r"^(\w+) = \{(.*?)\}", PAGE, re.M | re.S)
}
ADDED = re.findall(r"^\| `(\w+)` \| No `(\w+)`", OLDER_PAGE, re.M)
REORDERED = re.findall(r"^\| `(\w+)` \| In the order `(.*?)`", OLDER_PAGE, re.M)
RECORDS = {
    1: {
        name: [field for field in fields if (name, field) not in ADDED]
        for name, fields in NEWEST.items()
        if name
        not in (
            "TaskOutline",
            "EvidenceScoring",
            "EvidenceScores",
            "Objection",
            "Predecessor",
            "Named",
            "Tokens",
            "Pretrained",
            "Pixels",
        )
    }
    | {name: fields.split(", ") for name, fields in REORDERED},
    2: NEWEST,
}
GAMES = {1: ("loss", "accuracy"), 2: ("evidence", "accuracy")}
FINDINGS = NEWEST["EvidenceScores"][3:-1]
P = 2**255 - 19
EIGHTH = int(re.search(r"±(0x\w+)", PAGE)[1], 16)
F = 85899345


def sha(data):
    return hashlib.sha256(data).digest()


def tag(domain, message):
    return b"fl-ledger/1/" + domain + b"\0" + message


def check(key, signature, message):
    Ed25519PublicKey.from_public_bytes(key).verify(signature, message)


def read_blocks(path):
    if path.is_dir():
        with closing(sqlite3.connect(path / "ledger.db")) as database:
            return database.execute("SELECT body, signature FROM blocks ORDER BY height").fetchall()
    with zipfile.ZipFile(path) as bundle:
        data, blocks = bundle.read("blocks"), []
    while data:
        end = 68 + int.from_bytes(data[:4], "big")
        blocks.append((data[68:end], data[4:68]))
        data = data[end:]
    return blocks


def required(record):
    """A format-2 record's keys, less those that may be left out."""
    for fields in WHOLE.values():
        if [name for name, optional in fields if not optional or name in record] == list(record):
            return [name for name, optional in fields if not optional]
    return list(record)


def decode(body, version):
    def record(pairs):
        assert len(dict(pairs)) == len(pairs)
        assert (required if version == 2 else list)(dict(pairs)) in RECORDS[version].values()
        assert not any(isinstance(value, float) for _, value in pairs)
        return dict(pairs)

    block = msgpack.unpackb(body, object_pairs_hook=record)
    assert msgpack.packb(block) == body
    return block


def root(entries):
    if len(entries) == 1:
        return sha(b"\0" + entries[0])
    split = 2 ** ((len(entries) - 1).bit_length() - 1)
    return sha(b"\1" + root(entries[:split]) + root(entries[split:]))


def total(terms):
    terms = list(terms) or [0.0]
    terms += [0.0] * (2 ** (len(terms) - 1).bit_length() - len(terms))
    while half := len(terms) // 2:
        terms = [one + other for one, other in zip(terms[:half], terms[half:], strict=True)]
    return terms[0]


def normalise(values):
    return [value / (total(values) or 1) for value in values]


def ramp(x, a, b):
    return min(max((x - a) / (b - a), 0), 1)


def over(x, y):
    return x / y if y > 0 else 0


def rate(sums, most_rounds):
    """One account's rating, and its turns and harm."""
    rounds = max(sums.rounds, 0)
    h, g = over(sums.help, rounds), over(sums.rescaled_help, rounds)
    forfeit = ramp(over(sums.undoing, sums.progress + 0.002), 0.3, 0.55)
    against_par = max(over(sums.evidence, sums.par), 0)
    shown = ramp(against_par, 0.1, 0.28)
    trained = ramp(over(sums.effect, rounds), 0.45, 0.7) * ramp(min(h, (h + g) / 2), -1.5, -0.5)
    as_good = ramp(against_par, 0.4, 0.8) * ramp(min(h, g), 0, 1)
    throughout = ramp(over(rounds, most_rounds), 0.6, 0.9) * ramp(sums.strength, 3, 10)
    presumed = max(trained, as_good * throughout) * (1 - ramp(sums.strength, 30, 90) * (1 - shown))
    resolved = ramp(math.sqrt(max(sums.resolution, 0)), 50, 350)
    return SimpleNamespace(
        rating=resolved * against_par * shown + (1 - resolved) * presumed,
        turns=min(max(sums.turn / 0.7, 0), rounds) * (1 - forfeit),
        harm=ramp(-min(h, g), 0.7, 1.5),
    )


def fit(lines):
    """Each line's part: its claim times the factor that makes them add up to 1, held to its bounds."""

    def parts(factor):
        return [min(max(factor * line.claim, line.low), line.high) for line in lines]

    if not any(line.claim for line in lines):
        return [0] * len(lines)
    knots = sorted(over(bound, line.claim) for line in lines for bound in (line.low, line.high))
    at = next((at for at, knot in enumerate(knots) if total(parts(knot)) >= 1), len(knots) - 1)
    a, b = knots[max(at - 1, 0)], knots[at]
    rise = total(parts(b)) - total(parts(a))
    return parts(a + (b - a) * (1 - total(parts(a))) / rise if rise > 0 else b)


def weigh(accounts):
    """The lines of the accounts under `evidence`, and `earned`."""
    sums = [SimpleNamespace(**{name: float(each[name]) / 2**32 for name in FINDINGS}) for each in accounts]

    def highest(name):
        return max(0, *(getattr(each, name) for each in sums))

    lines = [rate(each, highest("rounds")) for each in sums]
    rated = total(line.turns * line.rating for line in lines)
    middle = sorted(each["count"] for each in accounts)[len(accounts) // 2]
    for line, account in zip(lines, accounts, strict=True):
        standing = min(line.rating / 0.7, 1)
        above = 0.27 * standing
        below = above * (1 - 0.75 * ramp(line.rating, 1.2, 1.6))
        line.low = over(line.turns * (line.rating - below), rated)
        line.high = over(line.turns * (line.rating + above), rated)
        size = 1.2 * over(account["count"], middle)
        line.claim = size / math.sqrt(1 + size * size) * line.turns * standing * (1 - 0.4 * line.harm)
    for line, part in zip(lines, fit(lines), strict=True):
        line.part = part
    earned = min(1, highest("real_step"), highest("much_improved" if highest("diverged") else "improved"))
    return lines, earned if any(line.part for line in lines) else 0


def by_evidence(accounts):
    lines, earned = weigh(accounts)
    return [line.part for line in lines], earned


def by_coalitions(accounts):
    gain, harm = (
        [[max(sign * float(v), 0) for v in each["shapley"]] for each in accounts] for sign in (1, -1)
    )
    size = [max(total(pot), F) for pot in zip(*gain, strict=True)]
    harms = [max(total(pot), size[c]) for c, pot in enumerate(zip(*harm, strict=True))]
    net = [
        total(gain[m][c] / size[c] - 0.5 * (harm[m][c] / harms[c]) for c in range(len(size)))
        for m in range(len(accounts))
    ]
    drawn, parts = total(max(each, 0) for each in net), [max(each, 0) for each in net]
    w, p = (normalise([max(float(each[field]), 0) for each in accounts]) for field in ("work", "par"))
    for m, account in enumerate(accounts if drawn and any(w) else ()):
        par = max(p[m], w[m] / 32)
        g, d = net[m] / drawn - par, 2 * float(account["doubt"]) / (total(size) / len(size)) / drawn
        merit = max(par + g * (g * g / (g * g + d * d) if g * g + d * d else 0), 0)
        due = min(merit * (w[m] / par), w[m] + max(merit - par, 0)) if par else 0
        lowered = max(float(account["lowered"]), w[m] * F)
        excess = float(account["raised"]) / lowered if lowered else 0
        parts[m] = min((w[m] + due) / 2, 2 * due) * min(max((2 - excess) / 0.75, 0), 1)
    return normalise(parts), min(total(map(total, gain)) / F, 4 * drawn, 1) if any(parts) else 0


def by_fedcm(accounts):
    impacts = [each["fedcm"] for each in accounts]
    x = [(impact - min(impacts)) / max(max(impacts) - min(impacts), 1) for impact in impacts]
    e = [float(Context(prec=40).exp(Decimal(value - max(x)))) for value in x]
    return [round(value * 2**32) for value in normalise(e)], int(any(impacts))


def payments(amounts):
    return [{"member": name, "amount": amount} for name, amount in sorted(amounts.items()) if amount]


class Verifier:
    def __init__(self, path):
        blocks = read_blocks(path)
        self.format = msgpack.unpackb(blocks[0][0])["format"]
        self.genesis = genesis = decode(blocks[0][0], self.format)
        assert (genesis["type"], required(genesis)) == ("genesis", RECORDS[self.format]["Genesis"])
        self.rules, self.model, self.commitment = genesis["rules"], genesis["weights"], genesis["commitment"]
        self.game, task = self.rules["scoring"]["game"], genesis["task"]
        assert self.game in GAMES[self.format]
        assert required(task) == NEWEST["TaskSpec" if self.format == 1 else "TaskOutline"]
        self.pots = max(task["pots"]) + 1 if self.format == 1 else task["pot_count"]
        self.fees = [Fraction(self.rules["payout"].get(fee, 0)) for fee in ("base_fee", "size_fee")]
        assert sum(self.fees) <= 1
        self.seed = sha(tag(b"seed", b"".join(sorted(member["key"] for member in genesis["members"]))))
        self.members, self.keys, self.accounts, self.paid, self.hashes = {}, set(), {}, {}, []
        self.played = self.settled = self.periods = self.stalled = 0
        self.planned, self.best = self.rules["rounds"], None
        self.totals, self.objections = None, []
        self.claim(genesis["coordinator"])
        for member in genesis["members"]:
            self.enrol(member["name"], member["key"], member["samples"], 0)
        for height, (body, signature) in enumerate(blocks):
            check(genesis["coordinator"], signature, tag(b"block", sha(body)))
            if height:
                block, period = decode(body, self.format), self.rules["payout"]["period"]
                assert required(block) == RECORDS[self.format][block["type"].title()]
                assert self.totals is None
                assert (block["height"], block["previous"]) == (height, self.hashes[-1])
                closes = self.played == self.planned or (period > 0 and self.played % period == 0)
                assert (block["type"] == "settlement") == (closes and self.played > self.settled)
                getattr(self, block["type"])(block)
            self.hashes.append(sha(body))

    def active(self):
        return [member for member in self.members.values() if member["active"]]

    def claim(self, key):
        y = int.from_bytes(key, "little") % 2**255
        assert y < P
        assert y not in (0, 1, P - 1, EIGHTH, P - EIGHTH)
        assert key not in self.keys
        self.keys.add(key)
        return key

    def enrol(self, name, key, samples, turns):
        assert name.casefold() not in map(str.casefold, self.members)
        self.members[name] = {"name": name, "key": self.claim(key), "samples": samples}
        self.members[name] |= {"turns": turns, "active": True, "absent": []}
        enumerates = self.rules["scoring"].get("estimator") in ("exact", "screened")
        assert self.places() <= (16 if enumerates else 1000)

    def places(self):
        fraction = Fraction(self.rules["training"]["fraction"])
        return max(math.floor(fraction * len(self.active()) + Fraction(1, 2)), 1)

    def invite(self):
        active, places = self.active(), self.places()
        words = hashlib.shake_256(self.seed + b"invite").digest(8 * len(active))
        draws = [int.from_bytes(words[at : at + 8], "little") >> 11 for at in range(0, len(words), 8)]
        chosen = sorted(sorted(range(len(active)), key=lambda i: (active[i]["turns"], draws[i], i))[:places])
        for i in chosen:
            active[i]["turns"] += 1
        return [active[i]["name"] for i in chosen]

    def round(self, block):
        self.played += 1
        assert block["round"] == self.played <= self.planned
        assert block["invited"] == self.invite() != []
        sent, absent = ([entry["member"] for entry in block[field]] for field in ("updates", "absent"))
        assert sent == [name for name in block["invited"] if name not in absent]
        assert absent == [name for name in block["invited"] if name not in sent]
        for update in block["updates"]:
            member = self.members[update["member"]]
            words = [
                self.hashes[0],
                self.played,
                self.hashes[-1],
                self.model,
                update["digest"],
                member["samples"],
            ]
            self.check_signed(member["key"], update, tag(b"update", msgpack.packb(words)))
        for name in absent:
            self.members[name]["absent"].append(self.played)
        assert (block.get("notes") is not None) == (self.game == "evidence")
        admitted = [update for update in block["updates"] if update["rejected"] is None]
        assert sha(tag(b"commitment", block["secret"])) == self.commitment
        assert block["seed"] == sha(
            tag(b"seed", block["secret"] + b"".join(each["digest"] for each in admitted))
        )
        for update, scores in zip(admitted, block["scores"], strict=True):
            assert scores["member"] == update["member"]
            self.credit(scores)
        self.seed, self.model, self.commitment = block["seed"], block["model"], block["commitment"]
        if self.best is None or 1000 * block["metrics"]["loss"] < 999 * self.best:
            self.best, self.stalled = block["metrics"]["loss"], 0
        elif admitted:
            self.stalled += 1
        if (
            0 < self.rules.get("patience", 0) <= self.stalled
            and self.played % self.rules["scoring"]["every"] == 0
        ):
            self.planned = self.played

    def check_signed(self, key, signed, statement):
        """A member's signature, and the objections that it carries."""
        objections = [list(objection.values()) for objection in signed.get("objections", ())]
        check(key, signed["signature"], statement + b"".join(map(msgpack.packb, objections)))
        assert objections == sorted(objections)
        for number, digest in objections:
            owners = [member for member in self.members.values() if member["key"] == key]
            assert [number in owner["absent"] for owner in owners] == [True]
            owners[0]["absent"].remove(number)
            self.objections.append((owners[0]["name"], number, digest))

    def credit(self, scores):
        account = self.accounts.setdefault(scores["member"], {})
        if self.game == "evidence":
            assert list(scores) == NEWEST["EvidenceScores"]
            assert [len(view) for view in scores["without_folds"]] == [16] * 8
            summed = FINDINGS
        else:
            assert list(scores) == NEWEST["CoalitionScores"]
            assert len(scores["shapley"]) == len(scores["errors"]) == self.pots
            old = account.get("shapley", [0] * self.pots)
            account["shapley"] = [sum(pair) for pair in zip(old, scores["shapley"], strict=True)]
            summed = ("work", "par", "doubt", "lowered", "raised")
        account |= {field: account.get(field, 0) + scores[field] for field in summed}
        account |= {"fedcm": scores["fedcm"], "count": self.members[scores["member"]]["samples"]}

    def approvers(self, block, domain, *more):
        """The keys that signed, and whether they make a quorum."""
        message = tag(domain, msgpack.packb([self.hashes[0], self.hashes[-1], *more]))
        for approval in block["approvals"]:
            self.check_signed(approval["key"], approval, message)
        keys, active = {approval["key"] for approval in block["approvals"]}, self.active()
        needed = max(math.ceil(Fraction(self.rules["quorum"]) * len(active)), 1)
        return keys, sum(member["key"] in keys for member in active) >= needed

    def membership(self, block):
        action, name, key, samples = block["change"].values()
        keys, quorum = self.approvers(block, b"membership", block["change"])
        assert (key is not None) == (action in ("join", "rekey", "recover"))
        assert (samples is not None) == (action in ("join", "recount"))
        assert action == "join" or (name in self.members and self.members[name]["active"])
        assert self.members[name]["key"] in keys if action in ("leave", "rekey") else quorum
        assert key is None or key in keys
        if action == "join":
            self.enrol(name, key, samples, min(member["turns"] for member in self.active()))
            return
        self.members[name] |= (
            {"key": self.claim(key)} if key else {"samples": samples} if samples else {"active": False}
        )

    def shares(self):
        by_shapley = by_evidence if self.game == "evidence" else by_coalitions
        accounts = list(self.accounts.values())
        parts, earned = (by_shapley if self.rules["payout"]["basis"] == "shapley" else by_fedcm)(accounts)
        (f, s), whole = self.fees, sum(map(Fraction, parts)) or 1
        counts = sum(account["count"] for account in accounts)
        return {
            name: f / len(parts)
            + s * account["count"] / counts
            + (1 - f - s) * Fraction(earned) * Fraction(part) / whole
            for (name, account), part in zip(self.accounts.items(), parts, strict=True)
        }

    def pay_instalment(self):
        if not self.accounts:
            return {}
        released = Fraction(self.rules["payout"]["budget_minor"] * self.played, self.planned)
        targets = {name: released * share for name, share in self.shares().items()}
        amount = max(math.floor(sum(targets.values())) - sum(self.paid.values()), 0)
        gaps = {name: gap for name, target in targets.items() if (gap := target - self.paid.get(name, 0)) > 0}
        quotas = {name: amount * gap / sum(gaps.values()) for name, gap in gaps.items()}
        left = amount - sum(map(math.floor, quotas.values()))
        lucky = sorted(quotas, key=lambda name: (-(quotas[name] % 1), name))[:left]
        amounts = {name: math.floor(quota) + (name in lucky) for name, quota in quotas.items()}
        self.paid |= {name: self.paid.get(name, 0) + amount for name, amount in amounts.items()}
        return amounts

    def settlement(self, block):
        self.periods, self.settled = self.periods + 1, self.played
        assert (block["period"], block["last_round"]) == (self.periods, self.played)
        assert block["payments"] == payments(self.pay_instalment())

    def seal(self, block):
        _, quorum = self.approvers(block, b"seal")
        assert self.played == self.planned or quorum or not self.active()
        if self.played > self.settled:
            self.pay_instalment()
        assert (block["rounds"], block["model"], block["totals"]) == (
            self.played,
            self.model,
            payments(self.paid),
        )
        assert block["unallocated"] == self.rules["payout"]["budget_minor"] - sum(self.paid.values())
        self.totals = {payment["member"]: payment["amount"] for payment in block["totals"]}

    def check_checkpoint(self, note):
        origin, key = f"fl-ledger/{self.hashes[0].hex()}", self.genesis["coordinator"]
        text = f"{origin}\n{len(self.hashes)}\n{base64.b64encode(root(self.hashes)).decode()}\n"
        assert note.startswith(f"{text}\n")
        lines = {
            name: base64.b64decode(data, validate=True) for name, data in re.findall(r"— (\S+) (\S+)\n", note)
        }
        assert lines[origin][:4] == sha(origin.encode() + b"\n\1" + key)[:4]
        check(key, lines[origin][4:], text.encode())
        for key in [member["key"] for member in self.members.values()]:
            if data := lines.get(name := f"fl-ledger/objection/{sha(key)[:16].hex()}"):
                assert data[:4] == sha(name.encode() + b"\n\xff" + key)[:4]
                objections = [
                    {"round": int.from_bytes(data[at : at + 4], "big"), "digest": data[at + 4 : at + 36]}
                    for at in range(68, len(data), 36)
                ]
                signed = {"signature": data[4:68], "objections": objections}
                self.check_signed(key, signed, tag(b"objection", msgpack.packb(text)))

    def witnessed(self, note):
        """The time of a checkpoint of these blocks, or of the first so many, if it has one."""
        text, times = note[: note.index("\n\n") + 1], {}
        assert base64.b64decode(text.split()[2]) == root(self.hashes[: int(text.split()[1])])
        for kind, name, *words in map(str.split, self.genesis["witnesses"].splitlines()):
            if kind == "witness":
                key_name, key_id, key = words[0].split("+", 2)
                for data in map(base64.b64decode, re.findall(rf"— {re.escape(key_name)} (\S+)", note)):
                    if data[:4].hex() == key_id:
                        seconds = times.setdefault(name, int.from_bytes(data[4:12], "big"))
                        check(
                            base64.b64decode(key)[1:],
                            data[12:],
                            f"cosignature/v1\ntime {seconds}\n{text}".encode(),
                        )
            elif kind == "group":
                known = sorted(times[member] for member in words[1:] if member in times)
                times |= {name: known[int(words[0]) - 1]} if len(known) >= int(words[0]) else {}
        return times.get(name)
