"""A study's media. Each file is copied into the answers directory under a hash of its content, which identifies it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from popl.preferences import Items, MediaFile, MediaKind, get_media_kind, get_media_suffix
from popl.support import InputError, atomic_output

MEDIA_DIRECTORY = "media"


@dataclass(frozen=True)
class Media:
    kind: MediaKind
    url: str  # relative to the page, and also the copy's path relative to the answers directory
    alt: str

    @classmethod
    def from_url(cls, url: str, alt: str) -> Media:
        return cls(kind := get_media_kind(url), url, alt or kind.title())


def hash_media_files(items: Items) -> tuple[list[str], dict[str, Path]]:
    """Check each item's file. Returns each item's URL, and the source file of each URL."""
    paths = [MediaFile.from_item(items, row).path for row in range(len(items))]
    urls = {path: _compute_url(path) for path in dict.fromkeys(paths)}
    return [urls[path] for path in paths], {url: path for path, url in urls.items()}


def copy_media_files(sources: Mapping[str, Path], answers_directory: Path) -> None:
    """Create the missing copies of `sources`, which are by URL."""
    for url, source in sources.items():
        if (target := answers_directory / url).is_file():
            continue
        target.parent.mkdir(mode=0o700, exist_ok=True)
        data = source.read_bytes()
        if _format_url(hashlib.sha256(data).hexdigest(), source) != url:
            raise InputError(f"{source} changed while the study was starting. Run the command again.")
        with atomic_output(target, private=True) as temporary_path:
            temporary_path.write_bytes(data)


def _compute_url(path: Path) -> str:
    with path.open("rb") as file:
        return _format_url(hashlib.file_digest(file, "sha256").hexdigest(), path)


def _format_url(digest: str, path: Path) -> str:
    return f"{MEDIA_DIRECTORY}/{digest[:32]}.{get_media_suffix(path)}"
