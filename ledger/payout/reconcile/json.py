"""A JSON report, in any layout and order of keys."""

import json
from typing import Any

from ledger.payout.formats import json as json_format
from ledger.payout.reconcile import first_release
from ledger.payout.reconcile.report_file import HEADING, ReportFile, read_times
from ledger.payout.report import Report


def read_json(text: str) -> ReportFile:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields := dict(pairs)) < len(pairs):
            raise ValueError("a key is repeated")
        return fields

    found = json.loads(text, object_pairs_hook=unique)

    def difference(report: Report) -> str | None:
        is_first = "periods" not in found and first_release.could_read(report)
        due = first_release.json_content(report) if is_first else json_format.content(report)
        return _difference(found, json.loads(json.dumps(due)), "")

    if missing := [key for key in HEADING if key not in found]:
        raise ValueError(f"it has no key {missing[0]}")
    status, level, ledger, checkpoint = (str(found[key]) for key in HEADING)
    objectors = frozenset(map(int, found.get("final_objectors", ())))
    times = read_times(
        (each["period"], each["witnessed"]) for each in found.get("periods", ()) if each["witnessed"]
    )
    return ReportFile(
        status, level, ledger, checkpoint, found.get("period"), difference, objectors=objectors, times=times
    )


def _difference(said: Any, due: Any, path: str) -> str | None:
    if said == due:
        return None
    if isinstance(said, list) and isinstance(due, list):
        said, due = dict(enumerate(said)), dict(enumerate(due))
    if not isinstance(said, dict) or not isinstance(due, dict):
        return f"it gives {path} as {str(said)[:80]}, and the ledger gives {str(due)[:80]}"
    if odd := [key for key in due | said if key not in due or key not in said]:
        return f"{path}/{str(odd[0])[:80]} is {'missing' if odd[0] in due else 'not in the ledger'}"
    return next(filter(None, (_difference(said[key], due[key], f"{path}/{key}") for key in due)), None)
