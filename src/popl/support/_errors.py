"""`InputError`, and the argument checks that raise it."""

import sys
from importlib.util import find_spec
from numbers import Integral
from urllib.parse import urlsplit

_EXTRAS = {
    "text": ("torch", "transformers", "sentence_transformers", "openai"),
    "rl": ("torch", "gymnasium", "minigrid", "stable_baselines3", "av"),
    "web": ("fastapi", "uvicorn", "psutil"),
    "cluster": ("ray",),
}


class InputError(ValueError):
    """Invalid input. The message names the argument, file or row, and the fix."""


def has_extra(extra: str) -> bool:
    return all(find_spec(module) for module in _EXTRAS[extra])


def require_extra(extra: str, purpose: str) -> None:
    """Raise an `InputError` with the install command unless the packages of `extra` are installed."""
    if has_extra(extra):
        return
    # The environment marker in pyproject.toml makes the cluster extra empty on these versions.
    if extra == "cluster" and sys.version_info >= (3, 15):
        raise InputError(
            f"{purpose} needs the cluster extra, and Ray has no build for Python 3.15 or later. "
            'In a Python 3.14 environment, run: pip install ".[cluster]"'
        )
    raise InputError(f'{purpose} needs the {extra} extra. In the source directory, run: pip install ".[{extra}]"')


def require_count(name: str, value: object, *, minimum: int = 1, maximum: int | None = None) -> None:
    """Raise an `InputError` unless the argument `name` is an integer from `minimum` to `maximum`."""
    if not isinstance(value, Integral) or int(value) < minimum or (maximum is not None and int(value) > maximum):
        bounds = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum:,}"
        raise InputError(f"{name} must be an integer {bounds}, not {value!r}.")


def require_http_url(name: str, url: str) -> None:
    """Raise an `InputError` unless the argument `name` is an absolute HTTP or HTTPS URL."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # such as a port that is not a number
        is_valid = False
    if not (is_valid and url.isprintable()) or " " in url:
        raise InputError(f"{name} is {url!r}. It must be an http:// or https:// URL with no spaces.")


def require_version(path: object, version: int, max_version: int) -> None:
    """Raise an `InputError` if a stored file's format `version` is above `max_version`."""
    if version > max_version:
        raise InputError(
            f"{path} has format version {version}, newer than this popl reads ({max_version}). Upgrade popl."
        )
