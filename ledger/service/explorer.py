"""The explorer's pages."""

from contextlib import ExitStack
from functools import cache
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from ledger.chain.blocks import Round
from ledger.chain.errors import Unproven
from ledger.service import attendance, heatmaps
from ledger.service.access import Admitted, AllAdmitted, Visit
from ledger.service.listing import Listing
from ledger.service.parameters import Height, Number, found, payee_of
from ledger.service.rendering import TEMPLATES, about, render
from ledger.storage.folder import Folder

_ROUNDS_A_PAGE = 15
_STATIC = {"report.css": "text/css", "explorer.css": "text/css", "explorer.js": "text/javascript"}

router = APIRouter(include_in_schema=False)
Asked = Annotated[Listing, Depends()]
Sought = Annotated[int | None, Query(alias="round", ge=1)]


def _run_page(request: Request, visit: Visit, name: str, **values: Any) -> HTMLResponse:
    common, view = about(request, visit), visit.view
    pages = {member: f"{common['home']}/members/{number}" for number, member in enumerate(view.seats, 1)}
    return render(request, name, **common, view=view, report=view.report, link=pages.get, **values)


@router.get("/")
def index(request: Request, visits: AllAdmitted) -> Response:
    if len(visits) == 1:
        return RedirectResponse(f"/runs/{next(iter(visits))}", 303)
    return render(request, "index", monitors=[visit.monitor for visit in visits.values()])


@router.get("/runs/{run}")
def run(request: Request, visit: Admitted) -> Response:
    return _run_page(request, visit, "run")


@router.get("/runs/{run}/blocks")
def blocks(
    request: Request,
    visit: Admitted,
    listing: Asked,
    height: Annotated[int | None, Query(ge=0)] = None,
    sought: Sought = None,
) -> Response:
    if sought:
        found(sought <= visit.view.report.rounds, "round")
        height = visit.view.log.heights[sought]
    if height is not None:
        return RedirectResponse(f"/runs/{visit.monitor.name}/blocks/{height}", 303)
    return _run_page(request, visit, "blocks", listing=listing)


@router.get("/runs/{run}/blocks/{height}")
def block(request: Request, visit: Admitted, listing: Asked, height: Height) -> Response:
    view = visit.view
    found(height < view.size, "block")
    shown, maps, trouble = view.log.block(height), None, None
    if isinstance(shown, Round) and visit.role == "auditor":  # the matrices are per-sample measurements
        try:
            with visit.reading_blobs(), ExitStack() as held:
                maps = heatmaps.draw(Folder(visit.monitor.path, held), view, shown.round)
        except Unproven as finding:
            trouble = finding
    return _run_page(
        request, visit, "block", listing=listing, height=height, block=shown, maps=maps, trouble=trouble
    )


@router.get("/runs/{run}/members")
def members(request: Request, visit: Admitted, listing: Asked) -> Response:
    return _run_page(request, visit, "members", listing=listing)


@router.get("/runs/{run}/members/{number}")
def member(
    request: Request, visit: Admitted, listing: Asked, number: Number, sought: Sought = None
) -> Response:
    payee = payee_of(visit.view, number)
    rows = attendance.stretches(visit.view, payee)
    if sought:
        found(sought in attendance.tenure(visit.view, payee), "round of this member's")
        listing = Listing(sum(row.first > sought for row in rows) // _ROUNDS_A_PAGE + 1)
    page = listing.cut(rows, _ROUNDS_A_PAGE)
    return _run_page(request, visit, "member", member=payee.id, number=number, page=page, sought=sought or 0)


@router.get("/runs/{run}/payouts")
def payouts(request: Request, visit: Admitted, listing: Asked) -> Response:
    return _run_page(request, visit, "payouts", listing=listing)


@router.get("/runs/{run}/objections")
def objections(request: Request, visit: Admitted, listing: Asked) -> Response:
    return _run_page(request, visit, "objections", listing=listing)


@router.get("/static/{name}")
async def static(name: Literal["report.css", "explorer.css", "explorer.js"]) -> Response:
    return Response(_text(name), headers={"Cache-Control": "max-age=600"}, media_type=_STATIC[name])


@cache
def _text(name: str) -> str:
    return TEMPLATES.get_template(name).render()
