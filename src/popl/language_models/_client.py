"""An OpenAI client that sends each key only to its own server, and the conversion of its errors."""

import os
import re
from typing import Any
from urllib.parse import urlsplit

import openai

from popl.support import InputError, escape_controls

OPENAI_URL = "https://api.openai.com/v1"
_MAX_RETRIES = 5
_ALLOWED_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-type", "content-length", "user-agent"}


def normalize_url(url: str) -> str:
    if url.lower() == "openai":
        return OPENAI_URL
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError('A server is "openai" or an address such as http://127.0.0.1:8000/v1.')
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError("A server's address cannot hold a password or a query. Name its key with --key-variable.")
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/') or '/v1'}"


def read_api_key(url: str, variable: str | None) -> str | None:
    if url == OPENAI_URL:
        variable = variable or "OPENAI_API_KEY"
    elif variable is None:
        return None
    elif variable.upper() in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY"):
        raise InputError(f"{variable} goes only to OpenAI. Put this server's key in a variable of its own.")
    key = os.environ.get(variable, "").strip()
    if not key:
        # A value that is not a typical variable name may be the key itself, so the message omits it.
        display_name = variable if re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable) else "that --key-variable names"
        raise InputError(f"The environment variable {display_name} is not set. It must hold the server's key.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The key in {variable} has characters that are not printable ASCII. Copy it again.")
    return key


def create_client(url: str, key: str | None, timeout: float) -> openai.OpenAI:
    def filter_headers(request: Any) -> None:
        """The SDK adds an organisation, a project and any OPENAI_CUSTOM_HEADERS from the environment."""
        for name in set(request.headers) - _ALLOWED_HEADERS:
            del request.headers[name]
        if key:
            request.headers["authorization"] = f"Bearer {key}"

    hooks = {} if url == OPENAI_URL else {"request": [filter_headers]}
    http = openai.DefaultHttpxClient(follow_redirects=False, event_hooks=hooks)
    return openai.OpenAI(
        api_key=key or "none", base_url=url, timeout=timeout, max_retries=_MAX_RETRIES, http_client=http
    )


def sanitize_message(message: str, key: str | None) -> str:
    """Return a server's `message` on one line, without `key` or control characters."""
    return escape_controls(" ".join((message.replace(key, "***") if key else message).split()))[:300].rstrip(".")


def get_error_message(error: openai.APIStatusError) -> str:
    return str(error.body.get("message", error.body) if isinstance(error.body, dict) else error.body)


def convert_error(error: Exception, url: str, key: str | None) -> InputError:
    if isinstance(error, openai.APITimeoutError):
        problem = "keeps timing out. Raise --timeout or lower --concurrency"
    elif isinstance(error, openai.APIConnectionError):
        problem = "cannot be reached. Check its address, and that it is running"
    elif isinstance(error, openai.AuthenticationError):  # its message may quote a part of the key
        problem = "refused the key" if key else "requires a key. Name the variable that holds it with --key-variable"
    elif isinstance(error, openai.APIStatusError):
        problem = f"answered {error.status_code}: {sanitize_message(get_error_message(error), key)}"
    else:
        problem = "does not answer as an OpenAI-compatible server does. Its address usually ends in /v1"
    return InputError(f"{url} {problem}. Nothing is lost: run the command again to resume.")
