"""Each check of the verifier is expected by a test, and is in the auditor's guide.

A test that expects a check asserts that it is the first finding, so taking the check out fails that test.
Where several checks have one name, tests must tell them apart by what each `says`.
"""

import ast
import re
from collections import Counter, defaultdict

from tests.docs.pages import section
from tests.running import ROOT

#: The functions of these tests that take the name of the check which must be found.
EXPECTING = {"assert_finds", "assert_refuses", "edit", "blob", "order", "change"}


def calls(folders, functions):
    for path in (path for folder in folders for path in (ROOT / folder).rglob("*.py")):
        if path.is_relative_to(ROOT / "ledger" / "service"):  # it gives no verdict, and marks a run damaged
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) in functions:
                yield node


def checks():
    """The name and the exit status. A name that is not spelled out where it is raised fails here."""
    raised = calls(["ledger", "cli"], {"Invalid", "Unproven"})
    return [(ast.literal_eval(call.args[0]), "1" if call.func.id == "Invalid" else "3") for call in raised]


def expectations():
    """For each name that a test expects, the words that tests look for in its message."""
    expected = defaultdict(set)
    for call in calls(["tests"], EXPECTING):
        says = {ast.unparse(keyword.value) for keyword in call.keywords if keyword.arg == "says"}
        for argument in call.args[:2]:
            if isinstance(argument, ast.Constant):
                expected[argument.value] |= says
    return expected


def test_a_test_expects_each_check():
    places, expected = Counter(name for name, _ in checks()), expectations()
    assert len(places) > 40
    assert places.keys() - expected.keys() == set()
    assert [name for name, count in places.items() if count > max(len(expected[name]), 1)] == []


def test_the_guide_lists_each_check_with_its_exit_status():
    listed = {
        (name, status)
        for heading, status in (("Failed", "1"), ("Incomplete", "3"))
        for cell in re.findall(r"(?m)^\| (`.*?) \|", section("auditing.md", heading))
        for name in re.findall("`(.*?)`", cell)
    }
    assert listed == set(checks())
