"""Running the server."""

import logging
import secrets
import socket
from collections.abc import Callable, Sequence
from ipaddress import ip_address
from urllib.parse import urlencode

from popl.http import create_server, format_url
from popl.kernels import limit_blas_threads
from popl.study._refit import RefitScheduler
from popl.study.web._app import create_app
from popl.study.web._limits import Limits
from popl.study.web._respondents import PANEL_ID_PLACEHOLDER

_log = logging.getLogger(__name__)


def serve(
    scheduler: RefitScheduler,
    listener: socket.socket,
    *,
    names: Sequence[str] = (),
    url: str | None = None,
    announce: Callable[[str, str], object] = print,
) -> None:
    """Serve until Ctrl-C or a termination signal, which is raised again afterwards.

    `url` is a reverse proxy's address. `announce` is called with the respondents' link and the organiser's.
    """
    study, (host, port) = scheduler.study, listener.getsockname()[:2]
    public, limits, secret = not ip_address(host).is_loopback, Limits(), secrets.token_urlsafe(32)
    if public:
        _log.warning("Anyone who can reach this port can read the items and answer. The traffic is not encrypted.")
    link, query = (url or format_url(host, port, names if public else ())).rstrip("/") + "/", ""
    if parameter := study.settings.respondent_parameter:
        query = "?" + urlencode({parameter: PANEL_ID_PLACEHOLDER})
        _log.info(f"In the link, the panel must replace {PANEL_ID_PLACEHOLDER} with each respondent's id.")
    app = create_app(study, organiser=(scheduler, secret), names=names, public=public, url=url, limits=limits)
    study.warm_up()
    announce(link + query, f"{link}organiser#{secret}")  # a browser sends no fragment, so no proxy logs it
    with limit_blas_threads():  # requests run in parallel, on one core each
        create_server(app, limits.connections).run([listener])
