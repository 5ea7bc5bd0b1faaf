"""Resolving and loading a model, and the limits on untrusted models and settings."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from popl import InputError
from popl.features.text import TextEncoder
from popl.features.text._models import get_cached_model

PREPARE_SCRIPT = """
import polars as pl, popl
from popl.features.text import TextEncoder
from popl.preferences import Items
try:
    TextEncoder("nobody/nothing").prepare(Items(texts=pl.Series(["a"])))
except popl.InputError as error:
    print(error)
"""
REMOTE_CODE = """
import pathlib, transformers
pathlib.Path({marker!r}).touch()
class CustomConfig(transformers.LlamaConfig):
    model_type = "custom"
class CustomForCausalLM(transformers.LlamaForCausalLM):
    config_class = CustomConfig
"""


class NotFoundHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()

    do_GET = do_HEAD


@pytest.fixture
def model_directory(tiny_model, tmp_path):
    return shutil.copytree(tiny_model(), tmp_path / "model")


def run_prepare_script(server, hub_home):
    environment = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(hub_home)}
    return subprocess.run(
        [sys.executable, "-c", PREPARE_SCRIPT], env=environment, capture_output=True, text=True, check=True
    )


def test_an_unknown_model_raises_an_error_with_its_name(tmp_path):
    with HTTPServer(("127.0.0.1", 0), NotFoundHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        result = run_prepare_script(server, tmp_path)
        server.shutdown()
    assert "There is no model 'nobody/nothing'" in result.stdout


def test_a_connection_failure_raises_one_error_and_logs_nothing(tmp_path):
    with HTTPServer(("127.0.0.1", 0), NotFoundHandler, bind_and_activate=False) as closed_server:
        closed_server.server_bind()
        result = run_prepare_script(closed_server, tmp_path)
    assert "cannot be reached" in result.stdout
    assert not result.stderr


def test_a_directory_without_a_model_is_rejected(tmp_path, chat_items):
    with pytest.raises(InputError, match="holds no model"):
        TextEncoder(tmp_path).prepare(chat_items)
    with pytest.raises(InputError, match="There is no model"):
        TextEncoder(tmp_path / "missing").prepare(chat_items)


def test_remote_code_runs_only_with_trust_remote_code(model_directory, chat_items, encode_items, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    marker, expected = tmp_path / "ran", encode_items(model_directory, chat_items)
    (model_directory / "custom.py").write_text(REMOTE_CODE.format(marker=str(marker)))
    classes = {"AutoConfig": "custom.CustomConfig", "AutoModelForCausalLM": "custom.CustomForCausalLM"}
    config = json.loads((model_directory / "config.json").read_text()) | {"model_type": "custom", "auto_map": classes}
    (model_directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="--trust-remote-code"):
        encode_items(model_directory, chat_items)
    assert not marker.exists()

    trusted = TextEncoder(model_directory, trust_remote_code=True).prepare(chat_items)
    np.testing.assert_allclose(trusted.encode(chat_items.texts, chat_items.prompts)[:], expected, atol=1e-4)
    assert marker.exists()
    with pytest.raises(InputError, match="--trust-remote-code"):
        TextEncoder.from_settings(trusted.settings, cache=False).encode(chat_items.texts, chat_items.prompts)


def test_pickled_weights_are_refused(model_directory, chat_items):
    torch.save(load_file(model_directory / "model.safetensors"), model_directory / "pytorch_model.bin")
    (model_directory / "model.safetensors").unlink()
    with pytest.raises(InputError, match="safetensors"):
        TextEncoder(model_directory).prepare(chat_items)


def test_missing_weights_are_not_replaced_by_random_ones(model_directory, chat_items):
    weights = load_file(model_directory / "model.safetensors")
    del weights["model.layers.0.mlp.up_proj.weight"]
    save_file(weights, model_directory / "other.safetensors")
    (model_directory / "other.safetensors").replace(model_directory / "model.safetensors")
    with pytest.raises(InputError, match="are missing weights"):
        TextEncoder(model_directory).prepare(chat_items)


@pytest.mark.parametrize(
    "overrides", [{"trust_remote_code": True}, {"ray": "auto"}, {"revision": "../main"}, {"version": 2}, {"width": 7}]
)
def test_tampered_settings_are_refused(tiny_model, chat_items, overrides):
    settings = TextEncoder(tiny_model()).prepare(chat_items).settings | overrides
    with pytest.raises(InputError, match="settings"):
        TextEncoder.from_settings(settings).encode(chat_items.texts, chat_items.prompts)


def test_a_model_directory_may_be_moved_but_not_modified(model_directory, chat_items, tmp_path):
    encoder = TextEncoder(model_directory, cache=False).prepare(chat_items)
    settings, expected = (
        json.loads(json.dumps(encoder.settings)),
        encoder.encode(chat_items.texts, chat_items.prompts)[:],
    )
    moved = TextEncoder.from_settings(settings, encoder=model_directory.rename(tmp_path / "moved"), cache=False)
    np.testing.assert_array_equal(moved.encode(chat_items.texts, chat_items.prompts)[:], expected)
    (tmp_path / "moved" / "chat_template.jinja").write_text("{{ messages }}")
    get_cached_model.cache_clear()
    with pytest.raises(InputError, match="has changed since the fit"):
        moved.encode(chat_items.texts, chat_items.prompts)


@pytest.mark.parametrize("options", [{"precision": "int4"}, {"max_length": 0}, {"batch_tokens": -1}])
def test_an_invalid_option_raises_an_error_with_its_name(options):
    with pytest.raises(InputError, match=next(iter(options))):
        TextEncoder(**options)
