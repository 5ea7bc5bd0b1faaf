"""The socket, uvicorn server, rate limit and origin checks of `popl ask` and `popl serve`. Needs the web extra."""

import socket
import threading
import time
from collections.abc import Collection, Sequence
from ipaddress import ip_address
from urllib.parse import urlsplit

import psutil
import uvicorn
from fastapi import HTTPException
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from popl.support import InputError

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "media-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class SecurityMiddleware:
    """Add security headers, and reject cross-site requests and DNS rebinding.

    The Host header must be one of `names`, the host of `url`, or an IP address: loopback, or any if `public` is set.
    """

    def __init__(self, app: ASGIApp, *, names: Collection[str], public: bool, url: str | None) -> None:
        self._app, self._public, proxy = app, public, urlsplit((url or "").lower())
        self._origin = url and f"{proxy.scheme}://{proxy.netloc}"
        self._names = {"localhost", proxy.hostname, *(name.lower() for name in names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update({name: value for name, value in _SECURITY_HEADERS.items() if name not in headers})
            await send(message)

        reason = self._get_rejection_reason(scope) if scope["type"] == "http" else None
        await (JSONResponse({"detail": reason}, 403) if reason else self._app)(scope, receive, send_with_headers)

    def _get_rejection_reason(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not self._is_allowed_host(host):
            return "This host name is not served. Use the address that popl printed, or start it with --allow-host."
        site, origin = headers.get("sec-fetch-site"), headers.get("origin")
        # A proxy may have replaced Host. Sec-Fetch-Site then decides, or the proxy's configured `url`.
        is_same_origin = origin in (None, f"http://{host}", f"https://{host}", self._origin) or site == "same-origin"
        is_navigation = scope["path"] in ("/", "/organiser") and headers.get("sec-fetch-dest") == "document"
        if not is_same_origin or (site in ("cross-site", "same-site") and not is_navigation):
            return "Requests from other sites are refused."
        return None

    def _is_allowed_host(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or ip_address(name).is_loopback or self._public
        except ValueError:
            return False


class TokenBucket:
    """A rate limit: `capacity` requests in a burst, and then `refill_rate` each second."""

    def __init__(self, capacity: int, refill_rate: float) -> None:
        self._capacity, self._refill_rate = capacity, refill_rate
        self._token_count, self._refill_time = float(capacity), time.monotonic()
        self._lock = threading.Lock()

    def consume(self) -> None:
        with self._lock:
            now = time.monotonic()
            self._token_count = min(self._capacity, self._token_count + (now - self._refill_time) * self._refill_rate)
            self._refill_time = now
            if self._token_count < 1:
                raise HTTPException(429, "Too many requests. Wait a moment.", {"Retry-After": "1"})
            self._token_count -= 1


def create_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror or error}. Use another --port or --host."
        ) from error
    # asyncio sets this only on sockets that it creates. Without it, each response waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def create_server(app: ASGIApp, max_connections: int) -> uvicorn.Server:
    """An HTTP server that logs no requests and trusts no proxy headers."""
    config = uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=max_connections,
        timeout_graceful_shutdown=10,
    )
    return uvicorn.Server(config)


def format_url(host: str, port: int, names: Sequence[str]) -> str:
    """The URL for clients: by the first of `names`, or else by `host`, where a wildcard is this machine's address."""
    if names:
        host = names[0]
    elif ip_address(host).is_unspecified:
        family, interface_stats = socket.AF_INET6 if ":" in host else socket.AF_INET, psutil.net_if_stats()
        interfaces = (
            entries
            for name, entries in psutil.net_if_addrs().items()
            if name in interface_stats and interface_stats[name].isup
        )
        addresses = (ip_address(entry.address) for entries in interfaces for entry in entries if entry.family == family)
        host = next((str(ip) for ip in addresses if not (ip.is_loopback or ip.is_link_local)), "localhost")
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
