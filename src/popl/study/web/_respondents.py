"""The respondents' routes, which authenticate by token and enforce the limits."""

import re
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field, StrictInt
from pydantic_core import to_json

from popl.http import TokenBucket
from popl.study._adaptive_study import AdaptiveStudy
from popl.study._session import Session
from popl.study._store import Choice
from popl.study._study import Study
from popl.study.web._limits import Limits
from popl.support import escape_controls

PANEL_ID_PLACEHOLDER = "ID"  # in the link that popl prints
_PANEL_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@:+=-]{0,127}")  # not an unfilled placeholder such as {{%ID%}}

Credentials = Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]


class _JoinRequest(BaseModel):
    respondent_id: str | None = None


class _UndoRequest(BaseModel):
    ticket: str = Field(pattern="^[0-9a-f]+$")


class _AnswerRequest(_UndoRequest):
    choice: Choice | Literal["none"] | StrictInt
    worst: StrictInt | None = None


class _SuggestRequest(BaseModel):
    text: str = Field(min_length=1)


def create_respondent_router(study: Study, limits: Limits) -> APIRouter:
    router = APIRouter(prefix="/api")
    join_bucket, suggestion_bucket = TokenBucket(*limits.joins), TokenBucket(*limits.suggestions)
    request_buckets: dict[int, TokenBucket] = {}
    accepts_suggestions = study.settings.suggestions and isinstance(study, AdaptiveStudy) and study.accepts_suggestions

    def authenticate_person(credentials: HTTPAuthorizationCredentials) -> int:
        if (person := study.store.find_person(credentials.credentials)) is None:
            raise HTTPException(401, "This study does not know you. Reload the page.", {"WWW-Authenticate": "Bearer"})
        request_buckets.setdefault(person, TokenBucket(*limits.requests_per_person)).consume()
        return person

    def serialize_session(session: Session, *, is_accepted: bool = True) -> Response:
        state = {
            "name": session.respondent.name,
            "ticket": session.ticket,
            "answers": session.answer_count,
            "skips": session.response_count - session.answer_count,
            "number": session.answer_count + 1,
            "length": session.length,
            "can_undo": session.can_undo,
            "last_choice": session.last_reply[0],
            "last_worst": session.last_reply[1],
            "closed": session.is_closed,
            "suggestions": accepts_suggestions and not session.is_closed,
            "completion_url": session.completion_url,
            "question": session.question,
            **vars(session.summary),
        }
        return Response(to_json(state), 200 if is_accepted else 409, media_type="application/json")

    @router.post("/answer")
    def add_answer(credentials: Credentials, body: _AnswerRequest) -> Response:
        session = study.open_session(authenticate_person(credentials))
        return serialize_session(session, is_accepted=session.answer(body.ticket, body.choice, body.worst))

    @router.post("/undo")
    def undo_answer(credentials: Credentials, body: _UndoRequest) -> Response:
        session = study.open_session(authenticate_person(credentials))
        return serialize_session(session, is_accepted=session.undo(body.ticket))

    @router.get("/state")
    def get_state(credentials: Credentials) -> Response:
        return serialize_session(study.open_session(authenticate_person(credentials)))

    @router.post("/join")
    def create_token(body: _JoinRequest | None = None) -> Response:
        parameter = study.settings.respondent_parameter
        panel_id = body.respondent_id if body and parameter else None
        if parameter and not _PANEL_ID.fullmatch(panel_id or ""):
            raise HTTPException(422, f"This link has no valid respondent id in {parameter}. Use the link that you got.")
        if panel_id == PANEL_ID_PLACEHOLDER:  # otherwise everybody with an unfilled link would share one session
            raise HTTPException(
                422, f"In this link, {parameter}={panel_id} is a placeholder. Replace {panel_id} with your id."
            )
        join_bucket.consume()
        if token := study.store.create_token(max_people=limits.people, panel_id=panel_id):
            return JSONResponse({"token": token})
        if panel_id and study.store.has_person(panel_id):
            raise HTTPException(422, f"The id {panel_id} belongs to somebody who did not come from the panel.")
        raise HTTPException(403, f"This study is full: it takes {limits.people:,} people.")

    @router.post("/suggest")
    def add_suggestion(credentials: Credentials, body: _SuggestRequest) -> Response:
        if not (accepts_suggestions and isinstance(study, AdaptiveStudy)):
            raise HTTPException(403, "This study takes no suggestions.")
        person = authenticate_person(credentials)
        if not (text := escape_controls(" ".join(body.text.split()))) or len(text) > limits.suggestion_characters:
            raise HTTPException(422, f"An idea has from 1 to {limits.suggestion_characters} characters.")
        if study.store.is_closed:
            raise HTTPException(403, "This study is closed.")
        if len(study.items.find_wording(text)):
            raise HTTPException(422, "That idea is already in the study.")
        suggestion_bucket.consume()
        maximums = {"max_count": limits.suggestions_per_person, "max_waiting": limits.waiting_suggestions}
        status = "declined" if study.has_wording(text) else study.store.add_suggestion(person, text, **maximums)
        if status is None:
            raise HTTPException(429, "No more ideas can be taken from you now.")
        if status != "waiting":
            raise HTTPException(422, "The organiser has already considered that idea, so it was not sent again.")
        return JSONResponse({"waiting": True})

    return router
