"""Items' media as data URLs, within one budget for the page."""

import logging
import warnings
from base64 import b64encode
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path
from xml.etree import ElementTree

from PIL import Image, ImageOps

from popl.preferences import MEDIA_TYPES, Items, MediaFile, get_media_kind, get_media_suffix
from popl.support import InputError

_log = logging.getLogger(__name__)

_MAX_FILE_MEGABYTES = 1
_MAX_MEGAPIXELS, _THUMBNAIL_SIZE = 50, (400, 400)
_RASTER_FORMATS = "PNG", "JPEG", "GIF", "WEBP", "AVIF", "BMP"
_SVG_NAMESPACE = "{http://www.w3.org/2000/svg}"
_SVG_ATTRIBUTE_NAMESPACES = "{http://www.w3.org/1999/xlink}", "{http://www.w3.org/XML/1998/namespace}"


@dataclass(frozen=True)
class EmbeddedMedia:
    kind: str = ""
    url: str = ""
    alt: str = ""
    omission_reason: str = ""  # why there is no `url`


@dataclass
class MediaEmbedder:
    """An item costs its size each time that it is embedded, so the top of the page has priority."""

    budget_megabytes: float = 20
    is_exhausted: bool = False
    _byte_count: int = 0
    _cache: dict[str, EmbeddedMedia] = field(default_factory=dict)  # by listed path

    def embed_item(self, items: Items, row: int) -> EmbeddedMedia:
        assert items.media is not None
        if not self.is_exhausted:
            if (path := items.media["path"][row]) not in self._cache:
                self._cache[path] = self._load_item(items, row)
            media = self._cache[path]
            self._byte_count += len(media.url)
            self.is_exhausted = self._byte_count > self.budget_megabytes * 10**6
            if not self.is_exhausted:
                return replace(media, alt=items.media["alt"][row] or media.kind.title())
        return EmbeddedMedia(omission_reason="over the page's budget")

    def _load_item(self, items: Items, row: int) -> EmbeddedMedia:
        try:
            return _encode_file(MediaFile.from_item(items, row))
        except InputError as error:
            if not any(media.omission_reason == "no usable file" for media in self._cache.values()):
                _log.warning(f"{error} The report marks each item whose file it cannot use.")
            return EmbeddedMedia(omission_reason="no usable file")
        except OSError, ValueError, SyntaxError, RecursionError, Image.DecompressionBombError:
            return EmbeddedMedia(omission_reason="the file cannot be decoded")


def _encode_file(file: MediaFile) -> EmbeddedMedia:
    kind, suffix = get_media_kind(file.path), get_media_suffix(file.path)
    if kind == "image" and suffix != "svg":
        with (
            warnings.catch_warnings(action="ignore"),  # of corrupt EXIF data, and of sizes that are refused below
            Image.open(file.path, formats=_RASTER_FORMATS) as image,
        ):
            if image.width * image.height > _MAX_MEGAPIXELS * 10**6:
                return EmbeddedMedia(omission_reason=f"over {_MAX_MEGAPIXELS} megapixels")
            data, suffix = _create_thumbnail(image), "webp"
    elif file.byte_count > _MAX_FILE_MEGABYTES * 10**6:
        return EmbeddedMedia(omission_reason=f"over {_MAX_FILE_MEGABYTES} MB")
    else:
        data = _strip_svg_metadata(file.path) if suffix == "svg" else file.path.read_bytes()
    return EmbeddedMedia(kind, f"data:{MEDIA_TYPES[suffix]};base64,{b64encode(data).decode()}")


def _create_thumbnail(image: Image.Image) -> bytes:
    """The first frame as WebP, upright and without metadata."""
    image.draft(None, _THUMBNAIL_SIZE)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "I;16":  # `convert` would clip at 255
        image = image.point(lambda value: value / 257)
    thumbnail, buffer = image.convert("RGBA"), BytesIO()
    thumbnail.thumbnail(_THUMBNAIL_SIZE)
    thumbnail.info.clear()
    thumbnail.save(buffer, "WEBP")
    return buffer.getvalue()


def _strip_svg_metadata(path: Path) -> bytes:
    """Editors store local paths in comments, in `metadata` and in their own namespaces."""
    root = ElementTree.parse(path).getroot()
    for element in root.iter():
        for child in list(element):
            if not child.tag.startswith(_SVG_NAMESPACE) or child.tag == f"{_SVG_NAMESPACE}metadata":
                element.remove(child)
        element.attrib = {
            name: value
            for name, value in element.attrib.items()
            if (not name.startswith("{") or name.startswith(_SVG_ATTRIBUTE_NAMESPACES))
            and (not name.endswith("href") or value.startswith(("#", "data:")))
        }
    return ElementTree.tostring(root)
