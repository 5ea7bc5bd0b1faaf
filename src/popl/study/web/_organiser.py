"""The organiser's routes. Each needs the secret from their link, which only this process and that link hold."""

import secrets
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json

from popl.study._adaptive_study import AdaptiveStudy
from popl.study._listings import list_items, tabulate_respondents
from popl.study._refit import RefitScheduler
from popl.study.web._respondents import Credentials
from popl.support import escape_controls, has_extra

_PAGE_SIZE = 50
_MAX_WORDING_LENGTH = 10_000

_Offset = Annotated[int, Query(ge=0, lt=2**31)]


class _CloseRequest(BaseModel):
    closed: bool


class _DecideRequest(BaseModel):
    id: int
    approved: bool | None


class _RewordRequest(BaseModel):
    id: str
    text: str | None


class _MergeRequest(BaseModel):
    id: str
    into: str | None


class _WithdrawRequest(BaseModel):
    id: str
    withdrawn: bool


class _ExcludeRequest(BaseModel):
    name: str = Field(max_length=200)
    excluded: bool


def create_organiser_router(scheduler: RefitScheduler, secret: str) -> APIRouter:
    def check_secret(credentials: Credentials) -> None:
        if not secrets.compare_digest(credentials.credentials.encode(), secret.encode()):
            raise HTTPException(401, "This is not the organiser's link. popl prints a new one each time it starts.")

    router, study = APIRouter(prefix="/api/organiser", dependencies=[Depends(check_secret)]), scheduler.study
    can_draft = isinstance(study, AdaptiveStudy) and study.accepts_suggestions and has_extra("text")

    @router.get("/state")
    def get_state() -> Response:
        moderation = study.dataset.moderation
        answer_count, person_count = study.store.count_answers(moderation.excluded_names)
        state = {
            "title": study.settings.title or study.question,
            "kind": study.kind,
            "respondent_parameter": study.settings.respondent_parameter,
            "answers": answer_count,
            "people": person_count,
            "excluded_people": len(moderation.excluded_names),
            "items": int(study.items.offered.sum()) if isinstance(study, AdaptiveStudy) else None,
            "closed": study.store.is_closed,
            "revision": moderation.revision,
            "results": scheduler.results,
            "updating": scheduler.is_outdated and not scheduler.last_error,
            "fit_error": scheduler.last_error,
            "waiting": [row._asdict() for row in study.store.get_suggestions() if row.status == "waiting"],
            "can_draft": can_draft,
            "drafting": scheduler.is_drafting,
            "drafts_note": scheduler.drafts_note,
        }
        return _serialize_json(state)

    def finish_action() -> Response:
        study.export_tables()
        return get_state()

    @router.post("/close")
    def set_closed(body: _CloseRequest) -> Response:
        study.store.set_closed(body.closed)
        return finish_action()

    @router.get("/respondents")
    def list_respondents(
        order: Literal["started_at", "careless", "seconds_per_answer", "answers", "excluded"] = "started_at",
        query: str = "",
        offset: _Offset = 0,
    ) -> Response:
        table = tabulate_respondents(study, scheduler.careless_probabilities)
        table = table.filter(table["name"].str.to_lowercase().str.contains(query.strip().lower(), literal=True))
        table = table.sort(order, descending=order != "seconds_per_answer", nulls_last=True, maintain_order=True)
        return _serialize_page(table.slice(offset, _PAGE_SIZE).to_dicts(), len(table))

    @router.post("/exclude")
    def set_excluded(body: _ExcludeRequest) -> Response:
        study.set_excluded(body.name, body.excluded)
        return finish_action()

    @router.get("/download/{content}")
    def download_file(content: Literal["answers", "items", "report.html", "crowd.popl"]) -> Response:
        if content in ("answers", "items"):
            export = study.export_tables()
            path = export.answers_path if content == "answers" else export.items_path
            name, data = path.name, path.read_bytes()
        else:
            name, data = content, scheduler.create_file(content)
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return Response(data, media_type="application/octet-stream", headers=headers)

    if not isinstance(study, AdaptiveStudy):
        return router

    @router.get("/items")
    def search_items(query: str = "", changed: bool = False, offset: _Offset = 0) -> Response:
        return _serialize_page(*list_items(study, query, slice(offset, offset + _PAGE_SIZE), only_changed=changed))

    @router.get("/decided")
    def list_decided(offset: _Offset = 0) -> Response:
        rows = [row._asdict() for row in reversed(study.store.get_suggestions()) if row.status != "waiting"]
        return _serialize_page(rows[offset : offset + _PAGE_SIZE], len(rows))

    @router.post("/decide")
    def set_suggestion_status(body: _DecideRequest) -> Response:
        study.set_suggestion_status(
            body.id, "waiting" if body.approved is None else "approved" if body.approved else "declined"
        )
        return finish_action()

    @router.post("/reword", max_body_size=8 * _MAX_WORDING_LENGTH)
    def set_wording(body: _RewordRequest) -> Response:
        text = body.text and escape_controls(body.text.strip())
        if text is not None and not 0 < len(text) <= _MAX_WORDING_LENGTH:
            raise HTTPException(422, f"A wording has from 1 to {_MAX_WORDING_LENGTH:,} characters.")
        study.set_wording(body.id, text)
        return finish_action()

    @router.post("/merge")
    def set_merge_target(body: _MergeRequest) -> Response:
        study.set_merge_target(body.id, body.into)
        return finish_action()

    @router.post("/withdraw")
    def set_withdrawn(body: _WithdrawRequest) -> Response:
        study.set_withdrawn(body.id, body.withdrawn)
        return finish_action()

    @router.post("/draft")
    def start_drafts() -> Response:
        if not can_draft:
            raise HTTPException(403, "Drafts need the text extra, and a new study of names or texts.")
        scheduler.start_drafts(study.has_wording)
        return get_state()

    return router


def _serialize_page(rows: list[dict[str, Any]], total: int) -> Response:
    return _serialize_json({"rows": rows, "total": total, "page_size": _PAGE_SIZE})


def _serialize_json(value: Any) -> Response:
    return Response(to_json(value, inf_nan_mode="null"), media_type="application/json")
