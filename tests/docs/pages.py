"""Reading the docs, and typing their commands."""

import re
import runpy
import shlex
import textwrap
from pathlib import Path

from tests.running import ROOT, ledger

PAGES = {path: path.read_text() for path in sorted([*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")])}
_FENCE = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")
_HEADING = re.compile(r"(?m)^(#+) (.*)")


def prose(text):
    """The text with its fenced blocks blanked out."""
    return _FENCE.sub(lambda fence: " " * len(fence[0]), text)


def anchors(text):
    """As GitHub makes them."""
    return {
        re.sub(r"[^\w -]", "", name.lower()).replace(" ", "-") for _, name in _HEADING.findall(prose(text))
    }


def section(page, heading=None):
    """From that heading, or from the top, to the next one."""
    text = PAGES[ROOT / "docs" / page]
    headings = list(_HEADING.finditer(prose(text)))
    ends = [one.start() for one in headings[1:]] + [len(text)]
    found = {one[2]: text[one.end() : end] for one, end in zip(headings, ends, strict=True)}
    return found[heading or headings[0][2]]


def blocks(text, *languages):
    return [textwrap.dedent(body) for language, body in _FENCE.findall(text) if language in languages]


def commands(script):
    """The words of each simple command in a shell script, those in a loop included."""
    found = []
    for line in script.replace("\\\n", "").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|")
        lexer.whitespace_split = True
        found.append([])
        for word in lexer:
            if word in (";", "&", "&&", "|", "||", "do"):
                found.append([])
            else:
                found[-1].append(word)
    return [words for words in found if words]


def redirected(words):
    """The command, and the file that its output goes to."""
    return (words[:-2], Path(words[-1])) if words[-2:-1] == [">"] else (words, None)


def type_in(*scripts, statuses=None):
    """In this process and folder. Returns the results of `ledger`, whose statuses are 0 unless given."""
    results = []
    for words, output in map(redirected, commands("".join(scripts))):
        if words[0] == "python":
            runpy.run_path(*words[1:], run_name="__main__")
            continue
        assert words[0] == "ledger"
        results.append(ledger(*words[1:]))
        if output:
            output.write_text(results[-1].out)
    assert results
    assert [result.status for result in results] == (statuses or [0] * len(results)), results
    return results
