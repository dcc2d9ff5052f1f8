"""The pages' links, and what they quote from the source."""

import re

from contrib.registry import rule_for
from ledger.chain.run_rules import Rules
from tests.docs.pages import PAGES, anchors, prose
from tests.running import ROOT, ledger, python


def test_every_link_leads_to_a_file_and_a_heading():
    links = [
        (page, (page.parent / file).resolve() if file else page, anchor)
        for page, text in PAGES.items()
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([^)]*))?\)", prose(text))
    ]
    assert len(links) > 100
    assert [(page.name, file) for page, file, _ in links if not file.exists()] == []
    assert [(page.name, to) for page, file, to in links if to and to not in anchors(PAGES[file])] == []


def test_reports_and_docs_state_the_same_rule():
    quoted = " ".join(re.findall(r"^> (.*)", PAGES[ROOT / "docs" / "scoring.md"], re.MULTILINE))
    assert quoted == rule_for(Rules().scoring, pots=1).in_words()


def test_the_files_that_an_auditor_trusts_are_listed(tmp_path):
    assert ledger("train", "--rounds", "1", "--out", tmp_path / "run").status == 0
    code = "import sys, cli.main; cli.main.run(['verify', sys.argv[1], '--level', 'chain']); "
    code += "print(*(name for name, module in sys.modules.items() if not hasattr(module, '__path__')))"
    loaded = python("-c", code, tmp_path / "run").out.splitlines()[-1].split()
    rows = re.findall(
        r"^\| `([a-z_/]+)` \| ([a-z_, ]+) \|$", PAGES[ROOT / "docs" / "architecture.md"], re.MULTILINE
    )
    assert {name for name in loaded if name.split(".")[0] in ("cli", "ledger", "contrib", "fl_core")} == {
        f"{folder.replace('/', '.')}.{file}" for folder, files in rows for file in files.split(", ")
    }
