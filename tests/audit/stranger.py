"""A verifier for level `chain`, written from docs/format.md alone. It raises if a ledger is wrong.

It reads the records' fields from that page, and leaves out the ranges of values.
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

import msgpack
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

PAGE = (Path(__file__).parents[2] / "docs" / "format.md").read_text()
RECORDS = {
    name: re.findall(r"(\w+):", body) for name, body in re.findall(r"^(\w+) = \{(.*?)\}", PAGE, re.M | re.S)
}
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


def decode(body):
    def record(pairs):
        assert [key for key, _ in pairs] in RECORDS.values()
        assert not any(isinstance(value, float) for _, value in pairs)
        return dict(pairs)

    block = msgpack.unpackb(body, object_pairs_hook=record)
    assert msgpack.packb(block) == body
    assert list(block) == RECORDS[block["type"].title()]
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


def by_shapley(accounts):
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
        self.genesis = genesis = decode(blocks[0][0])
        assert (genesis["type"], genesis["format"]) == ("genesis", 1)
        self.rules, self.model, self.commitment = genesis["rules"], genesis["weights"], genesis["commitment"]
        self.seed = sha(tag(b"seed", b"".join(sorted(member["key"] for member in genesis["members"]))))
        self.members, self.keys, self.accounts, self.paid, self.hashes = {}, set(), {}, {}, []
        self.played = self.settled = self.periods = 0
        self.totals = None
        self.claim(genesis["coordinator"])
        for member in genesis["members"]:
            self.enrol(member["name"], member["key"], member["samples"], 0)
        for height, (body, signature) in enumerate(blocks):
            check(genesis["coordinator"], signature, tag(b"block", sha(body)))
            if height:
                block, period = decode(body), self.rules["payout"]["period"]
                assert self.totals is None
                assert (block["height"], block["previous"]) == (height, self.hashes[-1])
                closes = self.played == self.rules["rounds"] or (period > 0 and self.played % period == 0)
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
        self.members[name] |= {"turns": turns, "active": True}

    def invite(self):
        active = self.active()
        places = max(
            math.floor(Fraction(self.rules["training"]["fraction"]) * len(active) + Fraction(1, 2)), 1
        )
        words = hashlib.shake_256(self.seed + b"invite").digest(8 * len(active))
        draws = [int.from_bytes(words[at : at + 8], "little") >> 11 for at in range(0, len(words), 8)]
        chosen = sorted(sorted(range(len(active)), key=lambda i: (active[i]["turns"], draws[i], i))[:places])
        for i in chosen:
            active[i]["turns"] += 1
        return [active[i]["name"] for i in chosen]

    def round(self, block):
        self.played += 1
        assert block["round"] == self.played <= self.rules["rounds"]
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
            check(member["key"], update["signature"], tag(b"update", msgpack.packb(words)))
        admitted = [update for update in block["updates"] if update["rejected"] is None]
        assert sha(tag(b"commitment", block["secret"])) == self.commitment
        assert block["seed"] == sha(
            tag(b"seed", block["secret"] + b"".join(each["digest"] for each in admitted))
        )
        pots = max(self.genesis["task"]["pots"]) + 1
        for update, scores in zip(admitted, block["scores"], strict=True):
            assert (scores["member"], len(scores["errors"])) == (update["member"], pots)
            old = self.accounts.get(update["member"], {"shapley": [0] * pots})
            summed = ("work", "par", "doubt", "lowered", "raised")
            new = {field: old.get(field, 0) + scores[field] for field in summed}
            new["shapley"] = [sum(pair) for pair in zip(old["shapley"], scores["shapley"], strict=True)]
            self.accounts[update["member"]] = new | {"fedcm": scores["fedcm"]}
        self.seed, self.model, self.commitment = block["seed"], block["model"], block["commitment"]

    def approvers(self, block, domain, *more):
        """The keys that signed, and whether they make a quorum."""
        message = tag(domain, msgpack.packb([self.hashes[0], self.hashes[-1], *more]))
        for approval in block["approvals"]:
            check(approval["key"], approval["signature"], message)
        keys, active = {approval["key"] for approval in block["approvals"]}, self.active()
        needed = max(math.ceil(Fraction(self.rules["quorum"]) * len(active)), 1)
        return keys, sum(member["key"] in keys for member in active) >= needed

    def membership(self, block):
        action, name, key, samples = block["change"].values()
        keys, quorum = self.approvers(block, b"membership", block["change"])
        assert (key is not None) == (action in ("join", "rekey", "recover"))
        assert (samples is not None) == (action in ("join", "recount"))
        assert self.members[name]["key"] in keys if action in ("leave", "rekey") else quorum
        assert key is None or key in keys
        if action == "join":
            self.enrol(name, key, samples, min(member["turns"] for member in self.active()))
            return
        assert self.members[name]["active"]
        self.members[name] |= (
            {"key": self.claim(key)} if key else {"samples": samples} if samples else {"active": False}
        )

    def pay_instalment(self):
        if not self.accounts:
            return {}
        payout = self.rules["payout"]
        parts, earned = (by_shapley if payout["basis"] == "shapley" else by_fedcm)(
            list(self.accounts.values())
        )
        fee, whole = Fraction(payout["base_fee"]), sum(map(Fraction, parts)) or 1
        released = Fraction(payout["budget_minor"] * self.played, self.rules["rounds"])
        targets = {
            name: released * (fee / len(parts) + (1 - fee) * Fraction(earned) * Fraction(part) / whole)
            for name, part in zip(self.accounts, parts, strict=True)
        }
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
        assert self.played == self.rules["rounds"] or quorum or not self.active()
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
        signed = base64.b64decode(note.removeprefix(f"{text}\n— {origin} ").removesuffix("\n"), validate=True)
        assert signed[:4] == sha(origin.encode() + b"\n\1" + key)[:4]
        check(key, signed[4:], text.encode())
