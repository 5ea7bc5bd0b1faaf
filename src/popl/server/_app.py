"""The reward server's routes, authentication and error responses."""

import asyncio
import base64
import secrets
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from popl.http import SecurityMiddleware, TokenBucket
from popl.integrations import BatchScorer, QueueFullError, RewardSelector, Sample, TextReward, UnknownRewardError
from popl.server._protocols import RemoteRewardRequest, RerankRequest, Scores, ScoringRequest, ServerLimits
from popl.support import InputError, escape_controls

_PROTOCOLS: dict[str, type[ScoringRequest]] = {
    "/get_reward": RemoteRewardRequest,
    "/v1/rerank": RerankRequest,
    "/v2/rerank": RerankRequest,
    "/rerank": RerankRequest,
}
_MAX_INLINE_PARSE_BYTES = 2**16  # a larger body is parsed on a thread, so that it does not block the event loop


def create_app(
    selector: RewardSelector,
    scorer: BatchScorer,
    limits: ServerLimits,
    *,
    api_key: str | None = None,
    allowed_hosts: Collection[str] = (),
) -> ASGIApp:
    """Without `api_key`, requests from other web sites, or for a Host not in `allowed_hosts` or local, are refused."""
    rate_limit = TokenBucket(limits.max_burst, limits.max_rate)

    def is_authorized(request: Request) -> bool:
        return api_key is None or secrets.compare_digest(_read_credential(request), api_key.encode())

    async def score_texts(protocol: type[ScoringRequest], request: Request) -> Response:
        if not is_authorized(request):
            raise HTTPException(401, "The API key is missing or wrong.", {"WWW-Authenticate": "Bearer"})
        rate_limit.consume()
        content = await _read_body(request, limits)
        parse = partial(_parse_request, protocol, content, request.query_params, selector, limits)
        job = parse() if len(content) <= _MAX_INLINE_PARSE_BYTES else await asyncio.to_thread(parse)
        values = await asyncio.wrap_future(scorer.submit(job.reward, job.samples, job.character_count))
        is_unknown_user = job.reward.find_unknown_users(job.samples) if job.reward.is_per_user else None
        result = job.body.format_response(Scores(job.reward_name, job.samples, values, is_unknown_user))
        return Response(to_json(result, inf_nan_mode="null"), media_type="application/json")

    async def get_health(request: Request) -> Response:
        if not is_authorized(request):
            return JSONResponse({"status": "ok"})
        rewards = set(selector.rewards.values())
        return JSONResponse(
            {
                "status": "ok",
                "default_reward": selector.default_name,
                "rewards": list(selector.rewards),
                "text_count": sum(reward.sample_count for reward in rewards),
                "batch_count": scorer.batch_count,
                "unknown_user_count": sum(reward.unknown_user_count for reward in rewards),
            }
        )

    routes = [Route(path, partial(score_texts, protocol), methods=["POST"]) for path, protocol in _PROTOCOLS.items()]
    errors = HTTPException, InputError, QueueFullError, ClientDisconnect, Exception
    app = Starlette(
        routes=[*routes, Route("/health", get_health)], exception_handlers=dict.fromkeys(errors, _format_error)
    )
    return app if api_key is not None else SecurityMiddleware(app, names=allowed_hosts, public=False, url=None)


class _ParsedRequest(NamedTuple):
    body: ScoringRequest
    reward_name: str
    reward: TextReward
    samples: list[Sample]
    character_count: int


def _parse_request(
    protocol: type[ScoringRequest],
    content: bytes,
    parameters: Mapping[str, str],
    selector: RewardSelector,
    limits: ServerLimits,
) -> _ParsedRequest:
    if unknown_names := parameters.keys() - {"model"}:  # a misspelt one would select the default reward unnoticed
        raise InputError(f"There is no query parameter {min(unknown_names)!r:.80}. Select a reward with ?model=NAME.")
    try:
        body = protocol.model_validate_json(content)
    except ValidationError as error:
        details = error.errors(include_input=False)[0]
        field = "".join(f"[{part}]" for part in details["loc"][1:] if isinstance(part, int))
        raise InputError(f"{(details['loc'] or ['The body'])[0]}{field}: {details['msg']}.") from None
    body.check_limits(limits)
    name = parameters.get("model") or body.model or selector.default_name
    reward, user = selector.select_reward(name)
    samples = body.create_samples()
    if reward.is_per_user:
        users = body.get_users() if user is None else [user] * len(samples)
        samples = [sample._replace(user=user) for sample, user in zip(samples, users, strict=True)]
    return _ParsedRequest(body, name, reward, samples, limits.measure_samples(samples))


def _read_credential(request: Request) -> bytes:
    """A bearer token, or the password of Basic authentication: OpenRLHF can send a key only as part of its URL."""
    scheme, _, credential = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credential).partition(b":")[2]
    return credential.strip().encode("latin-1") if scheme.lower() == "bearer" else b""


async def _read_body(request: Request, limits: ServerLimits) -> bytes:
    def check_size(byte_count: int) -> None:
        if byte_count > limits.max_body_bytes:
            raise HTTPException(413, f"The body exceeds --max-body-bytes, which is {limits.max_body_bytes:,}.")

    check_size(int(request.headers.get("content-length", 0)))
    content = bytearray()
    try:
        async with asyncio.timeout(limits.body_timeout):
            async for chunk in request.stream():
                content += chunk
                check_size(len(content))
    except TimeoutError:
        raise HTTPException(408, f"The body did not arrive within {limits.body_timeout:g} seconds.") from None
    return bytes(content)


async def _format_error(request: Request, error: Exception) -> Response:
    """Cohere's clients read `message`, and vLLM's read `error`."""
    headers: Mapping[str, str] | None = None
    match error:
        case HTTPException():
            status, message, headers = error.status_code, error.detail, error.headers
        case InputError():
            status, message = 404 if isinstance(error, UnknownRewardError) else 400, escape_controls(error)
        case QueueFullError():
            status, message, headers = 503, "The scoring queue is full. Retry later.", {"Retry-After": "1"}
        case ClientDisconnect():
            status, message = 400, "The client disconnected before the end of the body."
        case _:
            status, message = 500, "Scoring failed. The server's log has the cause."
    details = {"message": message, "type": HTTPStatus(status).phrase, "param": None}
    return JSONResponse({"message": message, "error": details | {"code": status}}, status, headers)
