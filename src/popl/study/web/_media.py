"""The route of the items' media. It needs no token, which a media element cannot send: its ids cannot be guessed."""

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse

from popl.preferences import MEDIA_TYPES, get_media_suffix
from popl.study._adaptive_study import AdaptiveStudy
from popl.study._media import MEDIA_DIRECTORY

_HEADERS = {
    # An SVG that is opened as a document gets an opaque origin, runs no script and fetches nothing.
    "Content-Security-Policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "frame-ancestors 'none'",
    "Cache-Control": "private, max-age=31536000, immutable",
}


def create_media_router(study: AdaptiveStudy) -> APIRouter:
    router, directory = APIRouter(prefix=f"/{MEDIA_DIRECTORY}"), study.store.directory.resolve()

    @router.api_route("/{name}", methods=["GET", "HEAD"])
    def get_media(name: str) -> Response:
        path = directory / (url := f"{MEDIA_DIRECTORY}/{name}")
        if url not in study.items.offered_media_urls or path.resolve() != path or not path.is_file():
            raise HTTPException(404)
        return FileResponse(path, media_type=MEDIA_TYPES[get_media_suffix(name)], headers=_HEADERS)

    return router
