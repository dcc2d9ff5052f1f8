"""The HTTP API. A client that must be sure needs only the checkpoint, the blocks and the blobs."""

import json
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Path, Query, Request, Response
from fastapi.responses import FileResponse, PlainTextResponse

from ledger.audit.receipts import Receipt
from ledger.chain import merkle
from ledger.chain.blocks import Round
from ledger.chain.notes import to_base64
from ledger.payout.formats import html
from ledger.service.access import Admitted, AllAdmitted, Visit
from ledger.service.parameters import Height, Number, Size, Start, found, payee_of
from ledger.service.schemas import (
    BlockPage,
    Closing,
    Member,
    Objection,
    Problem,
    Proof,
    RoundScores,
    Run,
    ScorePage,
    StoredBlock,
    Witnesses,
)
from ledger.service.view import View
from ledger.storage.remote import PAGE_BLOCKS, PAGE_BYTES

_SCORE_BLOCKS, _SCORE_BYTES = 100, 2**19
_BYTES = "application/octet-stream"
_MEDIA = {
    "json": "application/json",
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "html": "text/html",
}


_REFUSALS = {
    401: "A token is needed, or is not valid.",
    403: "The token is not an auditor's, or the request did not come the way that the server requires.",
    404: "There is no such thing.",
    409: "The ledger is damaged.",
    429: "Too many requests.",
    503: "The server has too many connections, or has stopped checking the ledger.",
}
router = APIRouter(
    prefix="/api/runs",
    responses={status: {"model": Problem, "description": text} for status, text in _REFUSALS.items()},
)


@router.get("")
async def runs(visits: AllAdmitted) -> list[Run]:
    """The runs that the caller may see."""
    return [_run(visit) for visit in visits.values()]


@router.get("/{run}")
async def run(visit: Admitted) -> Run:
    return _run(visit)


@router.get("/{run}/checkpoint", responses={200: {"content": {"text/plain": {}}}})
async def checkpoint(visit: Admitted) -> Response:
    """The coordinator's newest checkpoint, as a C2SP signed note."""
    if (note := visit.evidence.note) is None:
        raise HTTPException(404, "The run folder holds no valid checkpoint of its last block.")
    return PlainTextResponse(note)


@router.get("/{run}/blocks")
def blocks(
    visit: Admitted, start: Start = 0, limit: Annotated[int, Query(ge=1, le=PAGE_BLOCKS)] = 100
) -> BlockPage:
    """Blocks as they are stored. A page holds at most 4 MiB of them, so it may be shorter than `limit`."""
    view = visit.evidence
    heights, following = _page(view, start, limit, PAGE_BYTES)
    stored = [
        StoredBlock(height=height, body=to_base64(signed.body), signature=to_base64(signed.signature))
        for height, signed in zip(heights, map(view.log.signed, heights), strict=True)
    ]
    return BlockPage(blocks=stored, next=following)


@router.get("/{run}/blocks/{height}", response_model=dict[str, Any])
def block(visit: Admitted, height: Height) -> Response:
    """One block, decoded, with bytes in hexadecimal."""
    view = visit.evidence
    found(height < view.size, "block")
    fields = {"hash": view.log.hashes[height]} | view.log.block(height).model_dump()
    return Response(json.dumps(fields, default=bytes.hex), media_type=_MEDIA["json"])


@router.get("/{run}/proofs/inclusion/{height}")
def inclusion_proof(visit: Admitted, height: Height, size: Size = None) -> Proof:
    """That the block at `height` is in the tree of `size` blocks."""
    hashes = _tree(visit.evidence, height + 1, size)
    return Proof(size=len(hashes), hashes=list(map(to_base64, merkle.prove_inclusion(hashes, height))))


@router.get("/{run}/proofs/consistency/{old}")
def consistency_proof(visit: Admitted, old: Annotated[int, Path(ge=1)], size: Size = None) -> Proof:
    """That the tree of `size` blocks extends the tree of `old` blocks."""
    hashes = _tree(visit.evidence, old, size)
    return Proof(size=len(hashes), hashes=list(map(to_base64, merkle.prove_consistency(hashes, old))))


@router.get("/{run}/scores")
def scores(
    visit: Admitted, start: Start = 0, limit: Annotated[int, Query(ge=1, le=_SCORE_BLOCKS)] = 20
) -> ScorePage:
    """The recorded scores of the rounds among `limit` blocks."""
    view = visit.view
    heights, following = _page(view, start, limit, _SCORE_BYTES)
    rounds = [
        RoundScores(
            height=each.height, round=each.round, scores=list(each.scores), metrics=_metrics(view, each)
        )
        for each in map(view.log.block, heights)
        if isinstance(each, Round)
    ]
    return ScorePage(rounds=rounds, next=following)


@router.get("/{run}/members")
def members(visit: Admitted) -> list[Member]:
    view = visit.view
    return [
        Member(
            number=number,
            id=payee.id,
            key=payee.key,
            samples=view.seats[payee.id].samples,
            active=view.seats[payee.id].active,
            share=payee.share,
            amount_minor=payee.amount_minor,
        )
        for number, payee in enumerate(view.report.payees, 1)
    ]


@router.get("/{run}/members/{number}/statement", responses={200: {"content": {_MEDIA["html"]: {}}}})
def statement(visit: Admitted, number: Number) -> Response:
    """The member's statement, as a page to keep. It is PROVISIONAL, since no one else has audited it."""
    view = visit.view
    return _attachment(html.render(view.report, payee_of(view, number)), f"statement-{number}.html")


@router.get("/{run}/members/{number}/receipts/{height}", response_model=Receipt)
def receipt(visit: Admitted, number: Number, height: Height) -> Response:
    """The proof of the member's update in that block, for `ledger check-receipt`."""
    view = visit.evidence
    member = payee_of(view, number).id
    if height >= view.size or (made := view.receipt(member, height)) is None:
        raise HTTPException(404, "There is no such update.")
    return _attachment(made.model_dump_json(indent=2).encode(), f"receipt-{number}-block-{height}.json")


@router.get("/{run}/objections")
def objections(visit: Admitted) -> list[Objection]:
    """The members' signed objections to their absences, by round."""
    return [
        Objection(**each._asdict() | {"digest": each.digest.hex()}) for each in visit.view.report.objections
    ]


@router.get("/{run}/witnesses")
def witnesses(visit: Admitted) -> Witnesses:
    """The witnesses that genesis names, and what they have cosigned."""
    if (seen := visit.evidence.witnessing) is None:
        return Witnesses(policy=None, cosigned={}, closings=[])
    closings = [Closing(**each._asdict()) for each in seen.closings]
    return Witnesses(policy=str(seen.policy), cosigned=seen.cosigned, closings=closings)


@router.get("/{run}/payouts", responses={200: {"content": {media: {} for media in _MEDIA.values()}}})
def payouts(
    visit: Admitted, form: Annotated[Literal["json", "csv", "xlsx", "html"], Query(alias="format")] = "json"
) -> Response:
    """The report of `ledger payout --level chain`. It is PROVISIONAL, since no one else has audited it."""
    view = visit.view
    return _attachment(view.download(form), f"payout-{view.report.ledger[:16]}-{view.size}.{form}")


@router.get(
    "/{run}/blobs/{digest}",
    responses={
        200: {"content": {_BYTES: {}}},
        206: {"description": "The part that `Range` asks for."},
        304: {"description": "`If-None-Match` names this blob."},
        400: {"description": "`Range` is malformed."},
        416: {"description": "`Range` lies outside the blob."},
    },
)
def blob(
    visit: Admitted, request: Request, digest: Annotated[str, Path(pattern="^[0-9a-f]{64}$")]
) -> Response:
    """An update, a model, the validation set or measurements, by SHA-256. It needs an auditor's token.

    It is held against its digest before each reply, and one that does not match is refused with status 409.
    """
    visit.require_auditor(request)
    with visit.reading_blobs() as blobs:
        path = blobs.path(wanted := bytes.fromhex(digest))
        found(not path.is_symlink() and blobs.check(wanted), "blob")
    # A cache must ask each time, so that a revoked token gets nothing from it.
    headers = {"ETag": f'"{digest}"', "Cache-Control": "private, no-cache"}
    if headers["ETag"] in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return FileResponse(path, headers=headers, media_type=_BYTES, filename=digest)


def _run(visit: Visit) -> Run:
    monitor = visit.monitor
    report = monitor.view.report if monitor.view else None
    return Run(
        name=monitor.name,
        ledger=monitor.ledger,
        checkpoint=report.checkpoint if report else None,
        signatures=monitor.view.signatures if monitor.view else 0,
        rounds=report.rounds if report else 0,
        sealed=bool(report and report.sealed),
        stored_at=monitor.view.stored_at if monitor.view else None,
        role=visit.role,
        damage=str(monitor.damage) if monitor.damage else None,
        fault=monitor.fault,
    )


def _metrics(view: View, block: Round) -> dict[str, float]:
    figures = view.log.outlines[block.height]
    return {name: figures[name] for name in ("loss", "accuracy")} | block.metrics.measures


def _page(view: View, start: int, limit: int, most_bytes: int) -> tuple[range, int | None]:
    heights = view.log.page(range(view.size)[start : start + limit], most_bytes)
    return heights, heights.stop if heights.stop < view.size else None


def _tree(view: View, least: int, size: int | None) -> list[bytes]:
    found(least <= (size or view.size) <= view.size, "tree")
    return view.hashes[:size]


def _attachment(content: bytes, name: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type=_MEDIA[name.rpartition(".")[2]])
