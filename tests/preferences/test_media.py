from pathlib import Path

import polars as pl
import pytest

import popl
from popl.preferences import read_items

PATHS = ["clips/a.PNG", "clips\\b.mp4", "c d.wav"]
LINES = "\n".join(PATHS)


@pytest.mark.parametrize("name", ["items.csv", "items.txt"])
@pytest.mark.parametrize("header", ["", "images\n", "Generated files\n", "item\n", "media\n"])
def test_list_of_paths_is_media_with_or_without_a_header(tmp_path, name, header):
    (tmp_path / name).write_text(header + LINES)
    items = read_items(tmp_path / name)
    assert items.ids.to_list() == items.media["path"].to_list() == PATHS
    assert items.media_directory == tmp_path


@pytest.mark.parametrize("source", [PATHS, list(map(Path, PATHS)), {"file": PATHS}])
def test_paths_in_memory_are_relative_to_the_working_directory(source):
    items = read_items(source)
    assert (items.media["path"].to_list(), items.media_directory) == (PATHS, Path.cwd())


@pytest.mark.parametrize("path_name", ["anything", "url", "text", "response", "name"])
def test_paths_and_alternative_texts_are_neither_features_nor_texts(path_name):
    table = pl.DataFrame({"Description": ["red", "red", None], path_name: PATHS, "price": [1, 2, 4]})
    items = read_items(table)
    assert items.media.select("path", "alt").rows() == list(zip(PATHS, ["red", "red", ""], strict=True))
    assert (items.attributes.columns, items.texts, items.cells.columns) == (["price"], None, ["price"])


def test_explicit_columns_are_used_and_other_paths_are_dropped():
    table = pl.DataFrame({"id": [1, 2, 3], "input": PATHS, "output": PATHS[::-1], "caption": ["x", "y", "z"]})
    items = read_items(table, columns={"media": "output", "alt": "caption"})
    assert items.media.select("path", "alt").rows() == list(zip(PATHS[::-1], "xyz", strict=True))
    assert items.cells is None
    assert read_items(table, columns={"media": None}).media is None


def test_column_named_media_without_paths_stays_an_attribute():
    items = read_items({"item": list("abcd"), "media": ["TV", "radio"] * 2, "alt": [1, 2, 3, 5]})
    assert (items.media, items.attributes.columns) == (None, ["media", "alt"])


def test_encoder_does_not_read_paths():
    prefs = popl.read_preferences(pl.DataFrame({"chosen": PATHS[:2], "rejected": PATHS[1:]}), PATHS)
    with pytest.raises(popl.InputError, match="has media but no text column"):
        popl.fit(prefs, encoder=lambda texts: [[len(text)] for text in texts])


def test_repeated_paths_are_a_category_unless_named_as_media():
    table = pl.DataFrame({"item": list("abcdef"), "logo": PATHS * 2, "price": range(6)})
    items = read_items(table)
    assert (items.media, items.attributes.columns) == (None, ["logo", "price"])
    assert read_items(table, columns={"media": "logo"}).media["path"].to_list() == PATHS * 2
