import json
import math
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from popl import InputError, qd
from popl.language_models import Prompt
from popl.language_models._client import OPENAI_URL, normalize_url, read_api_key
from popl.language_models._server import compute_label_log_probs

EMPTY_RESPONSES = [(200, {"choices": []}), (200, {"choices": [{"message": {"content": None}}]})]


def create_error(status, message, **more):
    return status, {"error": {"message": message, **more}}


@pytest.fixture
def search_on_server(run_search, mock_server):
    def search_on_server(path=None, *, evaluations=16, **options):
        return run_search(path, model=qd.server_model("mock", mock_server.url, **options), evaluations=evaluations)

    return search_on_server


def test_spellings_are_summed_and_a_missing_label_is_bounded():
    ranked = [
        (token, math.log(probability))
        for token, probability in [("Hor", 0.4), (" horror", 0.2), ("The", 0.3), ("r", 0.01)]
    ]
    assert list(map(math.exp, compute_label_log_probs(ranked, ["horror", "romance"]))) == pytest.approx([0.6, 0.01])
    assert compute_label_log_probs(ranked, ["yes", "no"]) == []


def test_requests_are_concurrent(mock_server):
    model = qd.server_model(None, mock_server.url, concurrency=4)
    model.gives_log_probs()
    barrier = threading.Barrier(4, timeout=20)
    mock_server.override = lambda *_: barrier.wait() * 0
    assert sum(map(len, model.write([Prompt("Go", seed=seed) for seed in range(8)]))) == 8
    assert not barrier.broken


def test_status_429_and_503_are_retried(search_on_server, mock_server):
    expected, attempt_counts = search_on_server(), Counter()

    def override(index, path, body):
        attempt_counts[str(body)] += 1
        return {1: create_error(429, "slow down"), 2: create_error(503, "loading")}.get(attempt_counts[str(body)])

    mock_server.override = override
    assert search_on_server() == expected


def test_a_request_that_times_out_is_sent_again(search_on_server, mock_server):
    expected = search_on_server()
    stalled, release = len(mock_server.bodies) + 5, threading.Event()
    mock_server.override = lambda index, *_: index == stalled and release.wait(30) and None
    assert search_on_server(timeout=1.5) == expected
    release.set()


def test_a_failing_server_stops_the_run_and_no_completed_request_is_repeated(search_on_server, mock_server):
    expected, request_count = search_on_server(), len(mock_server.bodies)
    mock_server.override = lambda index, *_: create_error(500, "internal error") if index > request_count + 20 else None
    with pytest.raises(InputError, match=r"answered 500: internal error. Nothing is lost"):
        search_on_server("a.run")
    mock_server.override, before = lambda *_: None, len(mock_server.bodies)
    assert search_on_server("a.run") == expected
    probe_count = 2
    assert len(mock_server.bodies) - before == request_count - 20 + probe_count


def test_kill_9_loses_no_reply(run_popl, mock_server, task_file):
    arguments = [
        "explore",
        task_file,
        "--server",
        mock_server.url,
        "--evaluations",
        "24",
        "--concurrency",
        "1",
        "--json",
    ]
    expected, request_count = run_popl(*arguments, "-o", "uninterrupted.run"), len(mock_server.bodies)
    mock_server.override = lambda index, *_: index == request_count + 50 and child.kill()
    child = subprocess.Popen([sys.executable, "-m", "popl", *arguments])
    assert child.wait(120) == -9
    assert run_popl(*arguments) == expected
    repeats = Counter(json.dumps(body) for body in mock_server.bodies[request_count:] if "water" not in str(body))
    assert repeats.total() - len(repeats) == 1  # the request in flight


@pytest.mark.parametrize("empty", EMPTY_RESPONSES)
def test_empty_replies(search_on_server, mock_server, empty):
    mock_server.override = lambda index, path, body: empty if "seed" in body and body["seed"] // 2 % 3 == 0 else None
    run = search_on_server()
    assert {text.rejected for text in run.texts} >= {None, "empty"}
    mock_server.override = lambda index, path, body: empty if "seed" in body else None
    with pytest.raises(InputError, match="only empty replies"):
        search_on_server("a.run")
    assert qd.open_run("a.run").evaluations == 0


@pytest.mark.parametrize("refuses", [False, True])
def test_a_server_without_log_probabilities_gives_ratings_with_a_warning(
    search_on_server, mock_server, caplog, refuses
):
    mock_server.has_log_probs = False
    mock_server.override = lambda index, path, body: (
        refuses and body.get("logprobs") and create_error(400, "no logprobs")
    )
    run = search_on_server(evaluations=32)
    assert "asked for ratings" in caplog.text
    first, *_, last = run.elites
    moods = [sum(map(text.text.count, ["warm", "kind", "fine", "glad"])) for text in (first, last)]
    assert moods[0] < 2 < moods[1]


def test_a_base_model_with_five_log_probabilities_gets_plain_completions(search_on_server, mock_server, caplog):
    mock_server.override = lambda index, path, body: (
        ("chat" in path or body.get("logprobs", 0) > 5) and create_error(400, "no")
    )
    assert search_on_server().coverage > 0.5
    assert "ratings" not in caplog.text
    assert any(body.get("prompt", "").endswith("Another diary entry:\n") for body in mock_server.bodies)


@pytest.mark.parametrize(
    ("refused_fields", "response", "expected_fields"),
    [
        ({"top_p"}, create_error(400, "unsupported", param="top_p"), {"temperature", "seed"}),
        ({"seed"}, (422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "seed"]}]}), {"temperature", "top_p"}),
        ({"seed"}, (422, {"detail": "Invalid request"}), {"temperature", "top_p"}),
        ({"temperature", "top_p"}, create_error(400, "Use only one sampling option"), {"temperature", "seed"}),
    ],
)
def test_only_the_refused_sampling_fields_are_omitted(
    search_on_server, mock_server, refused_fields, response, expected_fields
):
    mock_server.override = lambda index, path, body: refused_fields <= body.keys() and response
    run = search_on_server()
    assert (run.evaluations, run.rejections["refused"]) == (16, 0)
    last_body = [body for body in mock_server.bodies if "fenced" in str(body)][-1]
    assert last_body.keys() & {"temperature", "top_p", "seed"} == expected_fields


FILTERED_CHOICE = {"message": {"content": "A partial"}, "finish_reason": "content_filter"}


@pytest.mark.parametrize("role", ["writer", "judge"])
@pytest.mark.parametrize(
    "response",
    [
        create_error(400, "The content filter refused the seed text.", code="content_filter", param="prompt"),
        create_error(403, "The content filter flagged the input."),
        (200, {"choices": [FILTERED_CHOICE]}),
    ],
)
def test_a_filtered_request_rejects_one_text(search_on_server, mock_server, role, response):
    def is_filtered(body):
        content = body["messages"][0]["content"]
        if role == "writer":
            return "fenced" in content and body["seed"] % 3 == 0
        return "logprobs" in body and "dull w1" in content

    mock_server.override = lambda index, path, body: is_filtered(body) and response
    run = search_on_server("a.run", evaluations=32)
    refused_texts = [text for text in run.texts if text.rejected == "refused"]
    assert 0 < len(refused_texts) < 20
    assert all("content filter" in text.feedback and text.text != "A partial" for text in refused_texts)
    assert search_on_server("a.run", evaluations=40).evaluations == 40
    assert "seed" in [body for body in mock_server.bodies if "fenced" in str(body)][-1]


def test_a_400_for_every_request_stops_the_run_without_rejecting_texts(search_on_server, mock_server):
    expected, request_count = search_on_server(), len(mock_server.bodies)
    mock_server.override = lambda index, *_: index > request_count + 20 and create_error(400, "Your credit is used up")
    with pytest.raises(InputError, match="answered 400: Your credit is used up"):
        search_on_server("a.run")
    mock_server.override = lambda *_: None
    assert search_on_server("a.run") == expected


def test_a_response_of_the_wrong_type_gives_a_clear_error(search_on_server, mock_server):
    mock_server.override = lambda *_: (200, ["hello"])
    with pytest.raises(InputError, match="usually ends in /v1"):
        search_on_server()


def test_openai_secrets_reach_no_other_server(search_on_server, mock_server, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "made-up-secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: made-up-secret\nX-Mine: made-up-secret")
    search_on_server(evaluations=2)
    assert not any("secret" in str(headers) or "authorization" in headers for headers in mock_server.headers)
    with pytest.raises(InputError, match="goes only to OpenAI"):
        search_on_server(key_variable="OPENAI_API_KEY")
    assert (
        read_api_key(normalize_url("openai"), None)
        == read_api_key(normalize_url(f"{OPENAI_URL}/"), None)
        == "made-up-secret"
    )
    assert read_api_key(normalize_url("http://api.openai.com/v1"), None) is None


def test_a_named_key_goes_to_its_server_and_nowhere_else(search_on_server, mock_server, monkeypatch):
    monkeypatch.setenv("MY_KEY", "made-up-key")
    search_on_server("a.run", evaluations=2, key_variable="MY_KEY")
    assert {headers["authorization"] for headers in mock_server.headers} == {"Bearer made-up-key"}
    assert not any(secret in Path("a.run").read_bytes() for secret in (b"made-up-key", b"MY_KEY", b"127.0.0.1"))
    mock_server.override = lambda *_: create_error(400, "what is made-up-key?")
    with pytest.raises(InputError, match=r"what is \*\*\*"):
        search_on_server(key_variable="MY_KEY")
    with pytest.raises(InputError, match="variable that --key-variable names"):
        search_on_server(key_variable="sk-made-up")


def test_the_writers_key_does_not_go_to_the_judges_server(run_popl, mock_server, task_file, monkeypatch):
    monkeypatch.setenv("MY_KEY", "made-up-key")
    servers = "--server", mock_server.url, "--key-variable", "MY_KEY", "--judge-server", f"{mock_server.url}/other"
    run_popl("explore", task_file, *servers, "--writer", "writer", "--judge", "judge", "--evaluations", 2)
    sent = {
        (body["model"], headers["authorization"])
        for body, headers in zip(mock_server.bodies, mock_server.headers, strict=True)
    }
    assert sent == {("writer", "Bearer made-up-key"), ("judge", None)}


@pytest.mark.parametrize(
    "url", ["localhost:8000", "ftp://127.0.0.1", "http://me:made-up@127.0.0.1", "http://127.0.0.1:x"]
)
def test_invalid_urls_are_refused(url):
    with pytest.raises(InputError, match="server"):
        normalize_url(url)
