"""A real Ray cluster, in a network namespace that has only loopback and a process namespace that ends with it.

The node declares a GPU, which Ray does not verify, so that workers are scheduled as on a GPU cluster.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest

from popl import InputError
from popl.features.text import TextEncoder

pytestmark = pytest.mark.skipif(
    sys.version_info >= (3, 15) and not find_spec("ray"), reason="Ray has no build for Python 3.15 or later"
)

UNSHARE_COMMAND = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
CLUSTER_SCRIPT = """
set -e
ip link set lo up
"$0" -m ray.scripts.scripts get-auth-token --generate > /dev/null  # for this cluster only: HOME is temporary
"$0" -m ray.scripts.scripts start --head --node-ip-address 127.0.0.1 --port 6390 --num-cpus 1 --temp-dir "$1" \
    --num-gpus 1 --object-store-memory 100000000 --include-dashboard false --disable-usage-stats
"$0" -c "$2" "$3" "$4"
"""
DRIVER_SCRIPT = """
import socket, sys, numpy as np, polars as pl, pytest, popl
from popl.features.text import TextEncoder, _inference
from popl.preferences import Items

assert [name for _, name in socket.if_nameindex()] == ["lo"]
model, directory = sys.argv[1:]
table = pl.read_parquet(f"{directory}/chat_items.parquet")
items = Items(texts=table["text"], prompts=table["prompt"])
with pytest.raises(popl.InputError, match="Cannot connect to a Ray cluster"):
    TextEncoder(model, ray="127.0.0.1:6391").prepare(items)
_inference._CHUNK_BYTES["decoder"] = 400
encoder = TextEncoder(model, ray="127.0.0.1:6390").prepare(items)
vectors = encoder.encode(items.texts, items.prompts)[:]
np.savez(f"{directory}/ray.npz", vectors, encoder.compute_fingerprints(items.texts, items.prompts))
moved_encoder = TextEncoder.from_settings(encoder.settings, encoder=f"{directory}/missing", ray="auto")
with pytest.raises(popl.InputError, match="missing or has changed"):
    moved_encoder.encode(items.texts, items.prompts)
assert "transformers" not in sys.modules
"""


def test_ray_computes_the_same_features_and_fills_the_cache(
    tiny_model, chat_items, encode_items, encoded_texts, tmp_path
):
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*UNSHARE_COMMAND, "true"]).returncode:
        pytest.skip("needs Linux namespaces, unshare and ip")
    pl.DataFrame({"text": chat_items.texts, "prompt": chat_items.prompts}).write_parquet(
        tmp_path / "chat_items.parquet"
    )
    with tempfile.TemporaryDirectory() as home_directory:  # Ray's socket paths have a length limit
        command = [
            *UNSHARE_COMMAND,
            "sh",
            "-c",
            CLUSTER_SCRIPT,
            sys.executable,
            home_directory,
            DRIVER_SCRIPT,
            tiny_model(),
            tmp_path,
        ]
        environment = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_worker_niceness": "0", "HOME": home_directory}
        subprocess.run(command, env=os.environ | environment, check=True, timeout=400)
    ray_vectors, fingerprints = np.load(tmp_path / "ray.npz").values()
    np.testing.assert_array_equal(encode_items(tiny_model(), chat_items), ray_vectors)
    assert not encoded_texts
    local_encoder = TextEncoder(tiny_model(), cache=False).prepare(chat_items)
    np.testing.assert_allclose(local_encoder.encode(chat_items.texts, chat_items.prompts)[:], ray_vectors, atol=1e-5)
    np.testing.assert_array_equal(
        local_encoder.compute_fingerprints(chat_items.texts, chat_items.prompts), fingerprints
    )


def test_an_invalid_ray_address_is_rejected(tiny_model, chat_items):
    with pytest.raises(InputError, match="HOST:PORT"):
        TextEncoder(tiny_model(), ray="not an address").prepare(chat_items)
