"""The routes and limits, over HTTP, with a fast encoder."""

import base64
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from popl.http import create_listener, create_server
from popl.integrations import BatchScorer, RewardSelector
from popl.server import ServerLimits, create_app

REPLIES = ["aaaaab", "abbbbb", "aaaabbbb"]
RERANK = {"query": "Q?", "documents": REPLIES}


@pytest.fixture
def start_server(two_camps):
    def start(model=two_camps.people, *, by="mean", api_key=None, max_queue_size=1e9, **limits):
        listener = stack.enter_context(create_listener("127.0.0.1", 0))
        scorer = stack.enter_context(closing(BatchScorer(max_queue_size=max_queue_size)))
        app = create_app(RewardSelector(model, by), scorer, ServerLimits(**limits), api_key=api_key)
        server = create_server(app, 1000)
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    with ExitStack() as stack:
        yield start


def test_each_name_selects_its_reward_in_both_protocols(start_server, send_request, two_camps):
    url, crowd = start_server(by="fair"), two_camps.crowd
    camp = crowd.camps()[1].population
    expected_scores = {
        "": crowd.score(REPLIES, "fair", prompts="Q?"),
        "mean": crowd.score(REPLIES, prompts="Q?"),
        "camp-2": camp.score(REPLIES, "fair", prompts="Q?"),
        "camp-2:mean": camp.score(REPLIES, prompts="Q?"),
        "user:user3": two_camps.people.score_each(REPLIES, ["user3"] * 3, prompts="Q?"),
    }
    for name, scores in expected_scores.items():
        body = send_request(f"{url}/v1/rerank", RERANK | {"model": name}).body
        assert body["model"] == (name or "fair")
        assert body["results"] == [
            {"index": index, "relevance_score": pytest.approx(scores[index]), "document": {"text": REPLIES[index]}}
            for index in (-scores).argsort()
        ]
        payload = {"query": [f"Q?{reply}</s>" for reply in REPLIES], "prompts": ["Q?"] * 3, "labels": [""] * 3}
        body = send_request(f"{url}/get_reward?model={name}", payload).body
        assert body["rewards"] == body["scores"] == pytest.approx(scores.tolist())


def test_rerank_applies_top_n_rank_fields_and_return_documents(start_server, send_request):
    url = f"{start_server()}/v1/rerank"
    results = send_request(url, RERANK | {"top_n": 0, "priority": 0}).body["results"]
    assert len(results) == 3
    assert send_request(url, RERANK | {"top_n": 1, "return_documents": False}).body["results"] == [
        {name: results[0][name] for name in ("index", "relevance_score")}
    ]
    documents = [{"title": reply[:2], "body": reply[2:], "text": "b"} for reply in REPLIES]
    query = [{"role": "user", "content": "Q?"}]
    body = send_request(url, {"query": query, "documents": documents, "rank_fields": ["title", "body"]}).body
    assert [result["document"] for result in body["results"]] == [documents[result["index"]] for result in results]
    assert send_request(url, RERANK | {"documents": []}).body["results"] == []


def test_labels_select_users_and_unknown_ids_are_reported(start_server, send_request, two_camps, caplog):
    url, users = start_server(), ["user0", "user1", 17]
    body = send_request(f"{url}/get_reward?model=user", {"query": REPLIES, "prompts": [""] * 3, "labels": users}).body
    assert body["rewards"] == pytest.approx(two_camps.people.score_each(REPLIES, users, prompts="").tolist())
    assert body["extra_logs"] == {"unknown_user": [0, 0, 1]}
    assert "unknown" in send_request(f"{url}/v1/rerank", RERANK | {"model": "user:nobody"}).body["meta"]["warnings"][0]
    health = send_request(f"{url}/health").body
    assert (health["text_count"], health["unknown_user_count"]) == (6, 4)
    assert "Unknown user ids, such as 17" in caplog.text


def test_a_crowd_file_refuses_per_user_rewards(start_server, send_request, two_camps):
    response = send_request(f"{start_server(two_camps.crowd)}/v1/rerank", RERANK | {"model": "user:user0"})
    assert (response.status, "people file" in response.body["message"]) == (404, True)


def test_concurrent_requests_get_their_own_results_despite_failing_ones(start_server, send_request, two_camps):
    url = start_server()
    replies = ["invalid" if index % 7 == 3 else "a" * index + "b" for index in range(96)]
    with ThreadPoolExecutor(32) as pool:
        responses = pool.map(lambda reply: send_request(f"{url}/v1/rerank", RERANK | {"documents": [reply]}), replies)
    for reply, response in zip(replies, responses, strict=True):
        if reply == "invalid":
            assert (response.status, "rejects" in response.body["message"]) == (400, True)
        else:
            expected = two_camps.crowd.score([reply], prompts="Q?")[0]
            assert response.body["results"][0]["relevance_score"] == pytest.approx(expected, abs=1e-3)


def test_invalid_requests_get_a_status_and_a_message(start_server, send_request):
    url = start_server(max_texts=20, max_body_bytes=100_000, max_text_characters=50_000)
    nested = json.dumps(RERANK)[:-1] + ', "extra": ' + "[" * 201 + "]" * 201 + "}"
    cases = [
        ("/v1/rerank", b"{", 400, "Invalid JSON"),
        ("/v1/rerank", b"[]", 400, "should be an object"),
        ("/v1/rerank", b'{"query": "\\ud800", "documents": []}', 400, "Invalid JSON"),
        ("/v1/rerank", nested, 400, "recursion limit"),
        ("/v1/rerank", {"documents": REPLIES}, 400, "query: Field required"),
        ("/v1/rerank", RERANK | {"documents": ["a", 1]}, 400, "documents[1]"),
        ("/v1/rerank", RERANK | {"documents": [{"title": "a"}]}, 400, "without a string field 'text'"),
        ("/v1/rerank", RERANK | {"query": [{"content": "Q?"}]}, 400, "not a message"),
        ("/v1/rerank", RERANK | {"top_n": -1}, 400, "top_n"),
        ("/v1/rerank", RERANK | {"model": "camp-9"}, 404, "Use one of: mean, fair, camp-1"),
        ("/v1/rerank", RERANK | {"model": "user"}, 400, "user:ann"),
        ("/v1/rerank?by=fair", RERANK, 400, "?model=NAME"),
        ("/v1/rerank", RERANK | {"documents": ["a"] * 21}, 413, "--max-texts is 20"),
        ("/v1/rerank", RERANK | {"documents": ["a" * 70_000]}, 413, "exceed 50,000 characters"),
        ("/v1/rerank", {"query": "a" * 40_000, "documents": ["a"] * 20}, 413, "400,000 characters in all"),
        ("/v1/rerank", b" " * 100_001, 413, "--max-body-bytes"),
        ("/v1/rerank", iter([b" " * 60_000] * 2), 413, "--max-body-bytes"),
        ("/v1/rerank", None, 405, "Method Not Allowed"),
        ("/get_reward", {"query": ["a" * 70_000]}, 413, "exceed 50,000 characters"),
        ("/get_reward", {"query": "ab"}, 400, "query"),
        ("/get_reward", {"query": ["ab"], "prompts": []}, 400, "prompts has 0"),
        ("/get_reward", {"query": ["ab"], "prompts": ["Q?"]}, 400, "does not start with its prompt"),
        ("/get_reward?model=user", {"query": ["ab"], "labels": [""]}, 400, "label_key"),
        ("/v1/embeddings", RERANK, 404, "Not Found"),
    ]
    for path, body, status, message in cases:
        response = send_request(url + path, body)
        assert message in response.body["message"]
        assert response.status == response.body["error"]["code"] == status
        assert response.body["error"]["message"] == response.body["message"]
    assert send_request(f"{url}/health").body["text_count"] == 0


def test_rate_queue_and_body_timeout_limits(start_server, send_request):
    url = start_server(max_rate=0.2)
    responses = [send_request(f"{url}/v1/rerank", RERANK | {"top_n": -1}) for _ in range(3)]
    assert [response.status for response in responses] == [400, 400, 429]
    assert responses[-1].headers["Retry-After"] == "1"
    assert send_request(f"{url}/health").status == 200
    assert send_request(f"{start_server(max_queue_size=10)}/v1/rerank", RERANK).status == 503
    assert send_request(f"{start_server(body_timeout=0.05)}/v1/rerank", b"{", Content_Length="10").status == 408


def test_the_api_key_is_a_bearer_token_or_a_basic_password(start_server, send_request):
    url = start_server(api_key="se:cret")
    accepted = ["Bearer se:cret", f"Basic {base64.b64encode(b'popl:se:cret').decode()}"]
    for header in [*accepted, "", "Bearer", "Bearer se", "se:cret", "Basic se:cret", "Basic \xe9", "Bearer \xe9"]:
        response = send_request(f"{url}/v1/rerank", RERANK, Authorization=header, Host="trainer-node")
        assert response.status == (200 if header in accepted else 401)
    assert send_request(f"{url}/health").body == {"status": "ok"}
    assert "user" in send_request(f"{url}/health", Authorization=accepted[0]).body["rewards"]


def test_without_a_key_other_sites_are_refused(start_server, send_request):
    url = f"{start_server()}/v1/rerank"
    assert send_request(url, RERANK, Origin="https://example.org").status == 403
    assert send_request(url, RERANK, Host="example.org").status == 403
