"""Fake, mocked, local and served language models, for the tests of `language_models`, `qd` and rubrics."""

import json
import math
import random
import shutil
import socket
import subprocess
import threading
import time
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

import numpy as np
import pytest
from typer.testing import CliRunner

from popl import qd
from popl.cli import app
from popl.language_models import Reply

SAD_WORDS, GLAD_WORDS = ["grim", "sour", "dull", "cold"], ["warm", "kind", "fine", "glad"]


def generate_diary_entry(prompt, seed):
    """Return eight random tokens and four mood words, whose polarity is sampled from the prompt's mood words."""
    rng = random.Random(seed)
    moods = (
        [word for word in prompt.replace(".", " ").split() if word in SAD_WORDS + GLAD_WORDS]
        + SAD_WORDS[:1]
        + GLAD_WORDS[:1]
    )
    mood = [rng.choice(SAD_WORDS if rng.choice(moods) in SAD_WORDS else GLAD_WORDS) for _ in range(4)]
    return " ".join(f"w{rng.randrange(10**6)} {word} w{rng.randrange(10**6)}" for word in mood) + "."


def compute_label_scores(question, labels):
    """Log-probabilities that follow the text's mood words, with a strong bias to the label that comes first."""
    text, _, instruction = question.partition("\n\n")
    mood = sum((word in GLAD_WORDS) - (word in SAD_WORDS) for word in text.split())
    noise = zlib.crc32(text.encode()) / 2**32
    first = min(labels, key=lambda label: instruction.find(label) % 10**6)
    scores = [{"glad": mood + noise, "yes": 4 * noise - 1}.get(label, 0) for label in labels]
    scores = [
        score + 3 * (label == first and label in instruction) for score, label in zip(scores, labels, strict=True)
    ]
    total = math.log(sum(map(math.exp, scores)))
    return [score - total for score in scores]


class FakeModel:
    """A deterministic language model that records its requests, and raises KeyboardInterrupt at call `fail_at`."""

    name, is_local = "fake", True

    def __init__(self, fail_at=None):
        self.prompts, self.questions, self.calls, self.fail_at = [], [], 0, fail_at

    def gives_log_probs(self):
        return True

    def tells_apart(self, labels):
        return len({label[:2] for label in labels}) == len(labels)

    def _count_call(self):
        self.calls += 1
        if self.calls == self.fail_at:
            raise KeyboardInterrupt

    def write(self, prompts):
        self._count_call()
        self.prompts += prompts
        yield {
            index: Reply(generate_diary_entry(prompt.instruction, prompt.seed), prompt_tokens=30, new_tokens=12)
            for index, prompt in enumerate(prompts)
        }

    def weigh(self, questions):
        self._count_call()
        self.questions += questions
        yield {
            index: Reply(log_probs=compute_label_scores(question.text, question.labels), prompt_tokens=20, new_tokens=1)
            for index, question in enumerate(questions)
        }


@pytest.fixture
def isolated_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("POPL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fake_model_class():
    return FakeModel


@pytest.fixture
def task_file(tmp_path):
    path = tmp_path / "moods.toml"
    path.write_text(
        'write = "a diary entry"\nquality = "Is it a diary entry?"\ninitial = 8\nmax_tokens = 24\n'
        'seeds = ["A grim and sour Monday.", "Such a warm and kind evening!", "It was cold but fine outside."]\n'
        '[[axes]]\nname = "mood"\nquestion = "What is the mood?"\nlabels = ["sad", "glad"]\nbins = 6\n'
    )
    return path


@pytest.fixture
def task(task_file):
    return qd.read_task(task_file)


@pytest.fixture
def run_search(task):
    def run_search(path=None, *, model=None, changes=None, **options):
        model = model or FakeModel()
        options = {"evaluations": 40, "batch": 8} | options
        return qd.explore(qd.Task(**dict(task) | (changes or {})), path, writer=model, judge=model, **options)

    return run_search


@pytest.fixture
def run_popl():
    def invoke(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return invoke


def load_local_model(name):
    """Loads the weights at once. Otherwise a download error would fail whichever test used the model first."""
    model = qd.local_model(name)
    assert model._loaded
    return model


@pytest.fixture(scope="session")
def small_writer():
    return load_local_model("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def small_judge():
    return load_local_model("google/flan-t5-small")


class MockHandler(BaseHTTPRequestHandler):
    """Answers as OpenAI's API reference describes. `server.override(index, path, body)` may replace a response."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.headers.append(self.headers)
        self.send_json(200, {"object": "list", "data": [{"id": "mock", "object": "model"}]})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        with server.lock:
            server.bodies.append(body)
            server.headers.append(self.headers)
            index = len(server.bodies)
        self.send_json(*(server.override(index, self.path, body) or (200, self.create_completion(body))))

    def create_completion(self, body):
        chat = "messages" in body
        prompt = body["messages"][0]["content"] if chat else body["prompt"]
        labels = ("sad", "glad") if "mood?" in prompt else ("no", "yes")
        ranked = dict(zip(labels, compute_label_scores(prompt, labels), strict=True))
        text = generate_diary_entry(prompt, body.get("seed", 0))
        if "from 1 (" in prompt:
            high = 1 + round(9 * math.exp(compute_label_scores(prompt.partition("\n\n")[0], labels)[1]))
            text = f"On a scale of 1 to 10, {11 - high if 'from 1 (glad)' in prompt else high}/10."
        choice = {"index": 0, "finish_reason": "stop"} | ({"message": {"content": text}} if chat else {"text": text})
        if body.get("logprobs") and self.server.has_log_probs:
            top_tokens = [{"token": token.title(), "logprob": value} for token, value in ranked.items()]
            choice["logprobs"] = (
                {"content": [top_tokens[0] | {"top_logprobs": top_tokens}]} if chat else {"top_logprobs": [ranked]}
            )
        return {"choices": [choice], "usage": {"prompt_tokens": 30, "completion_tokens": 10}}

    def send_json(self, status, content):
        data = json.dumps(content).encode()
        self.send_response(status)
        for name, value in [("content-type", "application/json"), ("content-length", len(data)), ("retry-after-ms", 1)]:
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)


class MockServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MockHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.lock, self.bodies, self.headers = threading.Lock(), [], []
        self.has_log_probs, self.override = True, lambda index, path, body: None

    def handle_error(self, *_):
        """Clients that time out or are killed leave broken pipes."""


@pytest.fixture
def mock_server():
    with MockServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def save_as_gguf(name, path):
    """As the qwen2 architecture, which is Llama with biases and takes transformers' rotary layout as it is."""
    import gguf
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32),
        AutoTokenizer.from_pretrained(name),
    )
    config, file = model.config, gguf.GGUFWriter(path, "qwen2")
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    control, normal = gguf.TokenType.CONTROL, gguf.TokenType.NORMAL
    metadata = {
        "qwen2.block_count": config.num_hidden_layers,
        "qwen2.context_length": 2048,
        "qwen2.embedding_length": config.hidden_size,
        "qwen2.feed_forward_length": config.intermediate_size,
        "qwen2.attention.head_count": config.num_attention_heads,
        "qwen2.attention.head_count_kv": config.num_key_value_heads,
        "qwen2.attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "qwen2.rope.freq_base": float(config.rope_parameters["rope_theta"]),
        "tokenizer.chat_template": tokenizer.chat_template,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [
            int(control if token in tokenizer.added_tokens_encoder else normal) for token in tokens
        ],
        "tokenizer.ggml.merges": list(map(" ".join, merges)),
        "tokenizer.ggml.eos_token_id": tokenizer.eos_token_id,
    }
    adders = {int: file.add_uint32, float: file.add_float32, str: file.add_string, list: file.add_array}
    for key, value in metadata.items():
        adders[type(value)](key, value)
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.QWEN2, config.num_hidden_layers)
    for key, weight in model.named_parameters():
        stem = names.get_name(key.removesuffix(".weight"))
        kind = gguf.GGMLQuantizationType["Q8_0" if weight.ndim == 2 else "F32"]  # 8 bits run several times as fast
        file.add_tensor(f"{stem}.weight", gguf.quantize(weight.detach().numpy(), kind), raw_dtype=kind)
        if stem.endswith(("attn_q", "attn_k", "attn_v")):
            file.add_tensor(f"{stem}.bias", np.zeros(len(weight), "f4"))
    for step in (file.write_header_to_file, file.write_kv_data_to_file, file.write_tensors_to_file, file.close):
        step()


@pytest.fixture(scope="module")
def llama_server_url(tmp_path_factory, small_writer):
    if not shutil.which("llama-server"):
        pytest.skip("needs llama-server on PATH")
    weights = tmp_path_factory.mktemp("llama") / "small.gguf"
    save_as_gguf(small_writer.name, weights)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -c 4096 -np 4 -t 1 -tb 1 --offline --no-webui".split()
    with subprocess.Popen(["llama-server", "-m", weights, *options]) as server:
        try:
            for _ in range(1200):
                assert server.poll() is None
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
    weights.unlink()
