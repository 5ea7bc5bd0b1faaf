"""Errors, optional dependencies, atomic files and progress bars, for every layer. Imports no numpy."""

from popl.support._errors import InputError, has_extra, require_count, require_extra, require_http_url, require_version
from popl.support._files import (
    PathLike,
    atomic_directory,
    atomic_output,
    create_temporary_directory,
    get_cache_directory,
    validate_output_path,
)
from popl.support._terminal import escape_controls, format_count, show_progress, track_progress

__all__ = [
    "InputError",
    "PathLike",
    "atomic_directory",
    "atomic_output",
    "create_temporary_directory",
    "escape_controls",
    "format_count",
    "get_cache_directory",
    "has_extra",
    "require_count",
    "require_extra",
    "require_http_url",
    "require_version",
    "show_progress",
    "track_progress",
    "validate_output_path",
]
