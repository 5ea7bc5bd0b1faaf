"""Items that are image, video or audio files: the column of paths, and checked access to the files."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import polars as pl

from popl.preferences._items import Items
from popl.preferences.io.cells import clean_strings, format_list, quote
from popl.preferences.io.roles import format_options
from popl.preferences.io.table import Table
from popl.support import InputError

type MediaKind = Literal["image", "video", "audio"]

MEDIA_TYPES = {
    **{suffix: f"image/{suffix}" for suffix in ("png", "jpeg", "gif", "webp", "avif", "bmp")},
    **{"jpg": "image/jpeg", "svg": "image/svg+xml"},
    **{"mp4": "video/mp4", "m4v": "video/mp4", "mov": "video/quicktime", "webm": "video/webm"},
    **{suffix: f"audio/{suffix}" for suffix in ("wav", "ogg", "flac", "aac")},
    **{"mp3": "audio/mpeg", "m4a": "audio/mp4", "opus": "audio/ogg"},
}
MAX_MEDIA_MEGABYTES: dict[MediaKind, int] = {"image": 20, "video": 100, "audio": 100}
_UNSUPPORTED_SUFFIXES = "tiff?|hei[cf]|jxl|psd|avi|mkv|wmv|flv|ogv|mpe?g|aiff?|wma|midi?"
_PATH_PATTERN = rf"(?i)^[^\n]+\.(?:{'|'.join(MEDIA_TYPES)}|{_UNSUPPORTED_SUFFIXES})(?:\?\S+)?\s*$"
_URL_PATTERN = r"(?i)[a-z][a-z0-9+.-]+://|data:"
_ALT_NAMES = "alt", "alttext", "alternativetext", "description"  # by priority


@dataclass(frozen=True)
class MediaFile:
    """A regular file of a supported type, inside the items' directory and within the size limit."""

    path: Path  # with symbolic links resolved
    byte_count: int

    @classmethod
    def from_item(cls, items: Items, row: int) -> MediaFile:
        """Validate the media path of item `row`. Raises InputError with the row's location and the cause."""
        assert items.media is not None
        listed_path, location = items.media["path"][row], items.media["location"][row]
        try:
            return cls._from_path(items.media_directory.resolve(), listed_path)
        except (OSError, ValueError) as error:
            cause = f"cannot be read: {error.strerror}" if isinstance(error, OSError) else error
            raise InputError(f"{items.source}, {location}: the media path {quote(listed_path)} {cause}.") from None

    @classmethod
    def _from_path(cls, directory: Path, listed_path: str) -> MediaFile:
        if not listed_path or "\0" in listed_path:
            raise ValueError("is empty or invalid. Each item needs a file")
        if re.match(_URL_PATTERN, listed_path):
            raise ValueError(f"is a URL. Save the file in {directory}, or omit its column with --column ignore=NAME")
        if not (path := (directory / listed_path.replace("\\", "/")).resolve()).is_relative_to(directory):
            raise ValueError(f"leads outside {directory}. Copy the file into that directory")
        if get_media_suffix(path) not in MEDIA_TYPES:
            raise ValueError(f"has an unsupported type. Convert it to one of: {', '.join(MEDIA_TYPES)}")
        if not path.is_file():
            raise ValueError(f"is not a file in {directory}")
        with path.open("rb") as file:
            byte_count, kind = os.fstat(file.fileno()).st_size, get_media_kind(path)
        if not 0 < byte_count <= MAX_MEDIA_MEGABYTES[kind] * 10**6:
            limit = f"The limit for {kind} files is {MAX_MEDIA_MEGABYTES[kind]} MB"
            raise ValueError(f"has {byte_count:,} bytes. {limit}" if byte_count else "is an empty file")
        return cls(path, byte_count)


def get_media_suffix(path: str | Path) -> str:
    return Path(path).suffix[1:].lower()


def get_media_kind(path: str | Path) -> MediaKind:
    media_type = MEDIA_TYPES[get_media_suffix(path)]
    return next(kind for kind in MAX_MEDIA_MEGABYTES if media_type.startswith(kind))


def has_media_paths(cells: pl.Series) -> bool:
    """Return whether most of the filled `cells` end in the extension of an image, video or audio file."""
    if not isinstance(cells.dtype, pl.String | pl.Categorical | pl.Enum):
        return False
    sample = clean_strings(cells.drop_nulls().gather_every(len(cells) // 1000 + 1)).drop_nulls()
    return 2 * sample.str.contains(_PATH_PATTERN).sum() > len(sample)


def claim_media(table: Table, id_names: list[str]) -> tuple[str | None, str | None]:
    """Claim and return the columns of paths and of alternative texts. Further columns of paths are ignored.

    One of `id_names` is the column of paths only if there is no other, and is then not claimed.
    """
    if table.options.is_disabled("media"):
        return None, None
    names = [name for name in table.list_unused_columns(include_nested=False) if name not in id_names]
    names = [name for name in names if has_media_paths(table.get_series(name))]
    # Paths that many items share, such as three logos, are the levels of a category, whose effects a fit must learn.
    names = [name for name in names if name == "media" or 2 * len(table.factorize(name).levels) > len(table)]
    names.sort(key=lambda name: name != "media")
    table.roles |= dict.fromkeys(names, "ignore")
    if len(names) > 1 and not table.get_user_columns("media"):
        advice = f"Using {quote(names[0])}. To select another, add {format_options(media=names[1])}"
        table.warnings.append(f"{table.source} has several columns of paths: {format_list(names)}. {advice}.")
    path_name = table.claim_candidate("media", table.claim_user_columns("media") or names[:1])
    path_name = path_name or next((name for name in id_names if has_media_paths(table.get_series(name))), None)
    return path_name, path_name and table.claim_first_column("alt", _ALT_NAMES)


def add_media(items: Items, table: Table, path_name: str, alt_name: str | None = None) -> Items:
    """Return `items`, which are the rows of `table`, with the paths and alternative texts in these columns."""
    prefix, _, suffix = table.location_format.partition("{}")
    paths = table.get_series(path_name).cast(pl.String).str.strip_chars()  # not normalized: file names are not
    media = pl.DataFrame({"path": paths, "location": table.row_numbers})
    media = media.with_columns(
        alt=clean_strings(table.get_series(alt_name)) if alt_name else pl.lit(""),
        location=pl.concat_str(pl.lit(prefix), "location", pl.lit(suffix)),
    )
    return replace(items, media=media.fill_null(""))
