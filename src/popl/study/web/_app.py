"""The web application: its pages, routes and error responses."""

import logging
from collections.abc import Collection
from importlib.resources import files

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from markupsafe import Markup
from starlette.types import ASGIApp

from popl.http import SecurityMiddleware
from popl.study._adaptive_study import AdaptiveStudy
from popl.study._refit import RefitScheduler
from popl.study._store import StoreError
from popl.study._study import Study
from popl.study.web._limits import Limits
from popl.study.web._media import create_media_router
from popl.study.web._organiser import create_organiser_router
from popl.study.web._respondents import create_respondent_router
from popl.support import InputError

_log = logging.getLogger(__name__)

_MEDIA_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}


def create_app(
    study: Study,
    *,
    organiser: tuple[RefitScheduler, str] | None = None,
    names: Collection[str] = (),
    public: bool = False,
    url: str | None = None,
    limits: Limits | None = None,
) -> ASGIApp:
    """Serves localhost, loopback addresses, the host `names` and a proxy's `url`; if `public`, any other address too.

    `organiser` is the study's scheduler and the secret of the organiser's page.
    """
    limits, settings = limits or Limits(), study.settings
    app = FastAPI(openapi_url=None, max_body_size=limits.body_bytes, telemetry={"exclude": lambda scope: True})
    assets = {path.name: path.read_text("utf-8") for path in (files("popl.study.web") / "static").iterdir()}
    index_page = Markup(assets["index.html"]).format(
        study=study.store.id.encode().hex(),
        title=settings.title,
        question=study.question,
        document_title=settings.title or study.question,
        max_idea_length=limits.suggestion_characters,
        respondent_parameter=settings.respondent_parameter,
    )
    app.include_router(create_respondent_router(study, limits))
    if isinstance(study, AdaptiveStudy):
        app.include_router(create_media_router(study))
    if organiser:
        app.include_router(create_organiser_router(*organiser))

    @app.get("/")
    async def get_index_page() -> Response:
        return HTMLResponse(index_page)

    @app.get("/organiser")
    async def get_organiser_page() -> Response:
        """It holds no data. Its script requests that with the secret."""
        return HTMLResponse(assets["organiser.html"])

    @app.get("/{name}")
    async def get_asset(name: str) -> Response:
        if name not in assets or not (media_type := _MEDIA_TYPES.get(name.rpartition(".")[2])):
            raise HTTPException(404)
        return Response(assets[name], media_type=media_type)

    @app.exception_handler(RequestValidationError)
    async def handle_invalid_request(request: Request, error: RequestValidationError) -> Response:
        location = error.errors()[0]["loc"]
        field = location[1] if len(location) > 1 and isinstance(location[1], str) else "the JSON body"
        return JSONResponse({"detail": f"In this request, {field} is missing or invalid."}, 422)

    @app.exception_handler(InputError)
    async def handle_input_error(request: Request, error: InputError) -> Response:
        return JSONResponse({"detail": str(error)}, 422)

    @app.exception_handler(StoreError)
    async def handle_store_error(request: Request, error: StoreError) -> Response:
        _log.warning(error)
        return JSONResponse({"detail": "The server could not save. Try again, or tell whoever runs it."}, 503)

    return SecurityMiddleware(app, names=names, public=public, url=url)
