"""Each format's stored ledgers, and what its release made of them. Its `make.py` says how they came about."""

import json
import tarfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest

from tests.flower.parties import Parties
from tests.running import ledger, seeded_subset


@dataclass(frozen=True)
class Archives:
    format: int

    @property
    def folder(self):
        return Path(__file__).with_name(f"format{self.format}")

    @cached_property
    def expected(self):
        return json.loads((self.folder / "expected.json").read_text())

    def names(self, having):
        return [name for name, expected in self.expected.items() if having in expected]

    def unpack(self, folder, group="*"):
        """The group's ledgers by name."""
        names = set()
        for path in self.folder.glob(f"{group}.tar.xz"):
            with tarfile.open(path) as archive:
                archive.extractall(folder, filter="data")
                names.update(name.partition("/")[0] for name in archive.getnames())
        return {name: Golden(self, folder / name, self.expected[name]) for name in sorted(names)}

    def cases(self, names, count):
        """Parameters (archives, name), of which `count` always run. Pretrained models are slow to import."""
        slow = [name for name in names if self.expected[name.partition("/")[0]].get("pretrained")]
        chosen = seeded_subset([name for name in names if name not in slow], count) + seeded_subset(slow, 0)
        return [
            pytest.param(self, *case.values, marks=case.marks, id=f"{self.format}-{case.values[0]}")
            for case in chosen
        ]


FORMAT_1, FORMAT_2 = RELEASED = Archives(1), Archives(2)
each_format = pytest.mark.parametrize("archives", RELEASED, ids=lambda archives: archives.format)


@dataclass(frozen=True, eq=False)
class Golden:
    """One unpacked ledger."""

    archives: Archives
    folder: Path
    expected: dict

    @property
    def run(self):
        return self.folder / "run"

    @property
    def bundle(self):
        return self.folder / "ledger.zip"

    @property
    def model(self):
        factory = self.expected.get("model")
        return ("--model", f"{self.archives.folder / 'models.py'}:{factory}") if factory else ()

    @property
    def anchors(self):
        pin = () if "refused" in self.expected else ("--checkpoint", self.folder / "last.checkpoint")
        return "--key", self.folder / "coordinator.pub", *pin

    def audit(self, source, *options, level=None):
        level, previous = level or self.expected["level"], self.folder / "previous.zip"
        options += () if level == "chain" else self.model
        options += ("--previous", previous) if previous.exists() else ()
        result = ledger("verify", source, *self.anchors, "--level", level, *options, "--json")
        assert result.status in (0, 1, 3), result
        return result.json

    def findings(self, source, *options, level=None):
        """The checks that an audit does not pass."""
        return checks(self.audit(source, *options, level=level))

    @property
    def usual_findings(self):
        return self.expected.get("findings", [] if self.expected["sealed"] else ["unsealed"])

    def payout(self, source):
        options = "--level", "chain", "--format", "json", "--period", "all"
        result = ledger("payout", source, *self.anchors, *options)
        assert result.status in (0, 3), result
        return result.json

    def check(self):
        """Assert that it is judged, and pays, as it did."""
        expected = self.expected
        audit = self.audit(self.run if "refused" in expected else self.bundle)
        assert audit == audit | expected.get("audit", {})
        if "refused" in expected:
            assert checks(audit)[:1] == [expected["refused"]]
            assert audit["findings"][0] == audit["findings"][0] | expected.get("place", {})
            return
        assert checks(audit) == self.usual_findings
        report = self.payout(self.bundle)
        assert amounts(report) == expected["amounts"]
        assert report["unallocated_minor"] == expected["unallocated"]
        if "reports" in expected:  # the members' margins and parts, which no block holds
            given = "--report", self.folder / "report.json"
            assert self.findings(self.bundle, *given, level="chain") == self.usual_findings

    def predictions(self, source, file):
        result = ledger("predict", self.folder / source, self.folder / file, *self.model, "--json")
        assert result.status == 0, result
        return [row | {"sample": Path(row["sample"]).name} for row in result.json]


def parties_of(archives, folder, group, name):
    """A stored federation's people and ledger. The stored data replaces what `Parties` deals out."""
    (folder / name).mkdir()
    return Parties(folder / name), archives.unpack(folder, group)[name]


def checks(audit):
    return [finding["check"] for finding in audit["findings"]]


def amounts(report):
    return {payee["id"]: payee["total_minor"] for payee in report["payees"]}
