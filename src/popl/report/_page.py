"""Rendering a template as one file, whose Content-Security-Policy allows only what that file contains."""

import hashlib
from base64 import b64encode
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from popl.support import PathLike, atomic_output, escape_controls

_MAX_TEXT_LENGTH, _MAX_LABEL_LENGTH = 10_000, 120
_COLOUR_COUNT = 8  # for group numbers from 1; 0 is the whole crowd


def write_page(
    path: PathLike, template: str, *, script: str | None = None, has_media: bool = False, **context: Any
) -> None:
    style, code = _read_asset("style.css"), _read_asset(script) if script else None
    policy = ["default-src 'none'", "base-uri 'none'", "form-action 'none'", f"style-src {_compute_hash(style)}"]
    policy += [f"script-src {_compute_hash(code)}"] if code else []
    policy += ["img-src data:", "media-src data:"] if has_media else []
    context |= {"style": style, "script": code, "policy": "; ".join(policy)}
    page = _create_environment().get_template(template).render(context)
    with atomic_output(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")


def format_text(value: object) -> str:
    """A user's text, truncated, with control and bidirectional override characters escaped."""
    text = str(value).replace("\r\n", "\n")
    suffix = f"… [{len(text) - _MAX_TEXT_LENGTH:,} more characters]" if len(text) > _MAX_TEXT_LENGTH else ""
    return escape_controls(text[:_MAX_TEXT_LENGTH]) + suffix


def format_label(value: object) -> str:
    """A user's text as one short line, for a heading, a table cell or a control. Truncation keeps both ends."""
    text, tail_length = " ".join(escape_controls(value).split()), _MAX_LABEL_LENGTH // 4
    if len(text) <= _MAX_LABEL_LENGTH:
        return text
    return f"{text[: _MAX_LABEL_LENGTH - tail_length - 1]}…{text[-tail_length:]}"


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("popl.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "text": format_text,
        "label": format_label,
        "colour": lambda number: f"c{number and 1 + (number - 1) % _COLOUR_COUNT}",
        "percent": "{:.0%}".format,
        "precise_percent": "{:.1%}".format,
        "number": "{:,}".format,
    }
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    return environment


def _read_asset(name: str) -> Markup:
    return Markup((files("popl.report") / "templates" / name).read_text(encoding="utf-8"))


def _compute_hash(source: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
