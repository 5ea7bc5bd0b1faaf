"""Start the reward server."""

import logging
import os
import re
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from ipaddress import ip_address

from popl.http import create_server, format_url
from popl.integrations import BatchScorer, RewardSelector
from popl.server._app import create_app
from popl.server._protocols import ServerLimits
from popl.support import InputError

_log = logging.getLogger(__name__)

_API_KEY_VARIABLE = "POPL_API_KEY"


def read_api_key(host: str) -> str | None:
    """The key in the environment. Raises InputError if `host` is not a loopback address and there is none."""
    if (api_key := os.environ.get(_API_KEY_VARIABLE)) is not None:
        if not re.fullmatch("[!-~]+", api_key):
            raise InputError(f"{_API_KEY_VARIABLE} must be one or more printable ASCII characters, without spaces.")
        return api_key
    if not _is_loopback(host):
        raise InputError(f"--host {host} is not a loopback address, so it needs an API key. Set {_API_KEY_VARIABLE}.")
    return None


def serve_rewards(
    selector: RewardSelector,
    listener: socket.socket,
    limits: ServerLimits,
    *,
    batch_size: int,
    allowed_hosts: Sequence[str] = (),
    announce: Callable[[str], object] = print,
) -> None:
    """Serve until SIGINT or SIGTERM, which is raised again afterwards. `announce` gets the URL."""
    host, port = listener.getsockname()[:2]
    api_key = read_api_key(host)
    if not _is_loopback(host):
        _log.warning("The traffic, including the API key, is not encrypted. Use a trusted network or a TLS proxy.")
    _raise_descriptor_limit(limits.max_connections)
    selector.rewards["fair"].warm_up()  # so that an encoder that cannot load stops the command
    with closing(BatchScorer(batch_size, limits.max_queue_characters)) as scorer:
        app = create_app(selector, scorer, limits, api_key=api_key, allowed_hosts=allowed_hosts)
        announce(format_url(host, port, ()))
        create_server(app, limits.max_connections).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _raise_descriptor_limit(connection_count: int, reserved_count: int = 256) -> None:
    """OpenRLHF opens one connection for each sample, and the default soft limit is 1,024 open files."""
    if sys.platform != "win32":
        import resource

        descriptor_count = connection_count + reserved_count
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        new_limit = descriptor_count if hard_limit == resource.RLIM_INFINITY else min(descriptor_count, hard_limit)
        if 0 <= soft_limit < new_limit:
            with suppress(ValueError, OSError):  # macOS has a lower maximum than the hard limit that it reports
                resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard_limit))
