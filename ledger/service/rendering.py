"""Turning a template into a page, and a refusal into the page that says what to do about it."""

import shlex
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse

from contrib.scoring_rules import SCORE_UNIT
from ledger.audit.verdict import SIMULATED
from ledger.chain import keys
from ledger.payout.formats.html import environment
from ledger.service import attendance, genesis_facts, heatmaps, quality, score_columns
from ledger.service.access import Visit, gate_of, tokens_of

TEMPLATES = environment("ledger.service")
TEMPLATES.globals.update(
    genesis_facts=genesis_facts,
    attendance=attendance,
    quality=quality,
    columns_of=score_columns.columns_of,
    SIMULATED=SIMULATED,
    MOST_COLUMNS=heatmaps.MOST_COLUMNS,
)
TEMPLATES.filters.update(
    hex=bytes.hex,
    fingerprint=keys.fingerprint,
    score=lambda value: value / SCORE_UNIT,
    grouped=lambda value: f"{value:,}",
    shell=shlex.quote,
    by_member=lambda entries: {entry.member: entry for entry in entries},
)
for _name in TEMPLATES.list_templates():  # compiled now, so that no first visitor waits
    TEMPLATES.get_template(_name)


def render(request: Request, name: str, status: int = 200, **values: Any) -> HTMLResponse:
    opened = [gate_of(request).roles(token) for token in tokens_of(request)]
    defaults = {
        "request": request,
        "here": request.url.path + (f"?{request.url.query}" if request.url.query else ""),
        "signed_in_to": sorted({run for runs in opened for run in runs}),
        "revoked": not all(opened),
        "monitor": None,
        "report": None,
    }
    return HTMLResponse(TEMPLATES.get_template(f"{name}.html").render(defaults | values), status)


def about(request: Request, visit: Visit) -> dict[str, Any]:
    """What every page of a run is given."""
    home = f"/runs/{visit.monitor.name}"
    url = str(request.base_url).rstrip("/") + home
    return {"monitor": visit.monitor, "role": visit.role, "home": home, "api": f"/api{home}", "url": url}


def refusal(request: Request, status: int, message: str) -> HTMLResponse:
    visit = gate_of(request).visits(tokens_of(request)).get(request.path_params.get("run", ""))
    if status == 401 and not visit:
        return render(request, "sign-in", 401)
    if status == 409 and visit:
        return render(request, "damaged", 409, **about(request, visit))
    return render(request, "problem", status, message=message)
