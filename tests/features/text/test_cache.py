import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from popl import InputError
from popl.features.text import TextEncoder, _inference
from popl.features.text._cache import MISSING, DiskStore
from popl.preferences import Items

ITEMS = Items(texts=pl.Series([f"text number {number}" for number in range(20)]))
WRITER_SCRIPT = """
import os, sys, numpy as np
from pathlib import Path
from popl.features.text._cache import DiskStore

store = DiskStore(Path(sys.argv[1]), "model", 3)
print(flush=True)
sys.stdin.readline()
for step, numbers in enumerate(np.random.default_rng(int(sys.argv[2])).permutation(600).reshape(-1, 10)):
    if step == int(sys.argv[3]):
        os.fsync = lambda _: os._exit(9)  # exits with rows written and the index locked
    store.add_rows([b"%d" % number for number in numbers], np.tile(numbers[:, None], 3), numbers)
"""


def test_duplicates_are_encoded_once_and_a_second_run_hits_the_cache(
    tiny_model, chat_items, encode_items, encoded_texts
):
    expected = encode_items(tiny_model(), chat_items)
    assert len(encoded_texts) == len(chat_items) - 1
    np.testing.assert_array_equal(encode_items(tiny_model(), chat_items), expected)
    assert len(encoded_texts) == len(chat_items) - 1


def test_a_cached_fit_does_not_import_torch(tiny_model, encode_items):
    encode_items(tiny_model(labels=1), ITEMS)
    script = f"""
import sys, polars as pl, popl
pairs = pl.DataFrame({{"chosen": {ITEMS.texts[:10].to_list()}, "rejected": {ITEMS.texts[10:].to_list()}}})
popl.fit(popl.read_preferences(pairs), "bradley-terry", encoder={str(tiny_model(labels=1))!r})
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("options", [{"max_length": 16}, {"precision": "bfloat16"}])
def test_different_settings_use_separate_cache_entries(tiny_model, encode_items, encoded_texts, options):
    encode_items(tiny_model(), ITEMS)
    encode_items(tiny_model(), ITEMS, **options)
    assert len(encoded_texts) == 2 * len(ITEMS)


def test_the_cache_key_includes_the_prompt_boundary(tiny_model, encode_items):
    items = Items(texts=pl.Series(["bc", "c"]), prompts=pl.Series(["a", "ab"]))
    assert not np.allclose(*encode_items(tiny_model("bert", labels=1), items))


def test_a_disk_full_error_preserves_the_cached_rows(tiny_model, encode_items, encoded_texts, monkeypatch):
    expected, encoder = encode_items(tiny_model(), ITEMS, cache=False), TextEncoder(tiny_model()).prepare(ITEMS)
    monkeypatch.setitem(_inference._CHUNK_BYTES, "decoder", 400)
    encoded_texts.clear()

    def raise_disk_full(_):
        if len(encoded_texts) > 12:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        with pytest.raises(InputError, match=r"No space left.*remain cached"):
            encoder.encode(ITEMS.texts)
    encoded_texts.clear()
    np.testing.assert_allclose(encoder.encode(ITEMS.texts)[:], expected, atol=1e-5)
    assert len(encoded_texts) == 10


def test_concurrent_writers_leave_a_consistent_store_when_one_exits_mid_write(cache_directory):
    writers = [
        subprocess.Popen(
            [sys.executable, "-c", WRITER_SCRIPT, cache_directory, str(seed), str(exit_step)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for seed, exit_step in enumerate([-1, -1, 5])
    ]
    for writer in writers:
        writer.stdout.readline()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda writer: writer.communicate(b"\n"), writers))
    assert [writer.returncode for writer in writers] == [0, 0, 9]
    store = DiskStore(cache_directory, "model", 3)
    rows, fingerprints = store.find_rows([b"%d" % number for number in range(601)])
    assert rows[600] == MISSING
    assert store.read_vectors().shape == (600, 3)
    assert store.read_vectors()[rows[:600], 2].tolist() == fingerprints[:600].tolist() == list(range(600))


def test_cache_files_are_memory_mapped_private_and_contain_no_text(tiny_model, cache_directory):
    matrix = TextEncoder(tiny_model()).prepare(ITEMS).encode(ITEMS.texts)
    assert isinstance(matrix.matrix.base, np.memmap)
    for path in cache_directory.rglob("*"):
        assert not path.stat().st_mode & 0o077
        assert path.is_dir() or b"text number" not in path.read_bytes()


@pytest.mark.parametrize("name", ["rows.f32", "index.sqlite"])
def test_a_corrupted_cache_raises_an_error_with_its_path(tiny_model, encode_items, cache_directory, name):
    encode_items(tiny_model(), ITEMS)
    next(cache_directory.rglob(name)).write_bytes(b"corrupted bytes" * 10)
    with pytest.raises(InputError, match=r"damaged.*Delete"):
        encode_items(tiny_model(), ITEMS)


def test_a_version_1_cache_opens(request, cache_directory):
    shutil.copytree(request.path.parent / "cache-v1", cache_directory)
    store = DiskStore(cache_directory, "model", 2)
    rows, fingerprints = store.find_rows([b"second", b"first"])
    assert store.read_vectors()[rows].tolist() == [[3, 4], [1, 2]]
    assert fingerprints.tolist() == [-8, 7]
