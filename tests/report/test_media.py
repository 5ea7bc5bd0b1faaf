from base64 import b64decode
from io import BytesIO
from itertools import combinations

import polars as pl
import pytest
from media_files import write_media_file
from PIL import Image

import popl
from popl.preferences import read_items
from popl.report import _cohort, write_report
from popl.report._media import MediaEmbedder

SVG = """<svg xmlns="http://www.w3.org/2000/svg" xmlns:editor="urn:editor" editor:file="/home/private.svg"
width="90" height="60"><!-- private --><metadata>private</metadata><script>console.log("executed")</script>
<rect width="90" height="60"/></svg>"""


def embed_file(path):
    (path.parent / "items.txt").write_text(path.name)
    return MediaEmbedder().embed_item(read_items(path.parent / "items.txt"), 0)


def test_report_embeds_each_kind_offline_within_its_budget(tmp_path, open_page, assert_accessible, monkeypatch):
    paths = [write_media_file(tmp_path / "private" / f"a.{suffix}") for suffix in ("png", "mp4", "wav")]
    paths += [tmp_path / "private/b.svg", tmp_path / "private/missing.png"]
    paths[3].write_text(SVG)
    (tmp_path / "items.txt").write_text("\n".join(map(str, paths)))
    rows = [(person, *map(str, pair)) for person in range(8) for pair in combinations(paths, 2)]
    pairs = pl.DataFrame(rows, ["annotator", "chosen", "rejected"], orient="row")
    prefs = popl.read_preferences(pairs, tmp_path / "items.txt")
    crowd = popl.fit(prefs, size=20, generations=3)
    write_report(crowd, prefs, path := tmp_path / "report.html", ids=True)
    assert "private" not in path.read_text()
    page = open_page(path, width=320)
    page.wait_for_function("() => document.querySelector('#leaderboard video').videoWidth === 64")
    images = page.locator("#leaderboard img")
    assert sorted(images.evaluate_all("(images) => images.map((image) => image.naturalWidth)")) == [90, 400]
    assert page.locator("#leaderboard audio").evaluate("(audio) => audio.play().then(() => audio.duration)") == 10
    assert page.locator("#leaderboard .omitted").all_text_contents() == ["media not shown: no usable file"]
    assert not page.locator("#media-budget").count()
    assert_accessible(page)

    monkeypatch.setattr(_cohort, "MediaEmbedder", lambda: MediaEmbedder(0.1))
    write_report(crowd, prefs, path, ids=True)
    page = open_page(path)
    assert 0 < page.locator(".media").evaluate_all("(all) => all.reduce((sum, { src }) => sum + src.length, 0)") < 10**5
    assert "0.1 MB" in page.locator("#media-budget").inner_text()


def test_thumbnail_is_upright_and_has_no_metadata(tmp_path):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x013B: "private"})  # the orientation and the artist
    Image.new("RGB", (1600, 800)).save(tmp_path / "a.jpg", exif=exif, comment="private")
    data = b64decode(embed_file(tmp_path / "a.jpg").url.partition(",")[2])
    assert Image.open(BytesIO(data)).size == (200, 400)
    assert b"private" not in data
    (tmp_path / "a.svg").write_text(SVG)
    assert b"private" not in b64decode(embed_file(tmp_path / "a.svg").url.partition(",")[2])


def test_16_bit_image_keeps_its_brightness(tmp_path):
    Image.new("I;16", (8, 8), 2**15).save(tmp_path / "a.png")
    data = b64decode(embed_file(tmp_path / "a.png").url.partition(",")[2])
    assert Image.open(BytesIO(data)).convert("L").getpixel((0, 0)) == pytest.approx(128, abs=3)


@pytest.mark.parametrize(
    ("name", "write_file", "expected"),
    [
        ("a.png", lambda path: Image.new("1", (8000, 8000)).save(path), "over 50 megapixels"),
        ("a.png", lambda path: Image.new("1", (10_000, 10_000)).save(path), "over 50 megapixels"),
        ("a.png", lambda path: path.write_text("<html>"), "the file cannot be decoded"),
        ("a.svg", lambda path: path.write_text("<svg"), "the file cannot be decoded"),
        ("a.mp4", lambda path: path.write_bytes(bytes(10**6 + 1)), "over 1 MB"),
    ],
)
def test_oversized_or_corrupt_file_is_omitted_with_the_reason(tmp_path, name, write_file, expected):
    write_file(tmp_path / name)
    media = embed_file(tmp_path / name)
    assert (media.url, media.omission_reason) == ("", expected)
