import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException

import polars as pl
import pytest

from popl import InputError
from popl.http import create_listener, format_url


@pytest.mark.parametrize("files", [["crowd.popl", "items.csv"], ["items.csv"]])
def test_acknowledged_answers_survive_concurrency_and_sigkill(launch_command, create_client, tmp_path, files):
    address, _, process = launch_command(*files, "--answers", "crowd-answers")
    assert address.startswith("http://127.0.0.1:")
    people, acknowledged, count_reached = [create_client(address) for _ in range(50)], [], threading.Event()

    def submit_answer(person, state):
        reply = person.answer(state)
        assert reply.status == 200
        acknowledged.append((state["name"], state["question"]["left"], state["question"]["right"]))
        return reply.body

    def answer_until_killed(person, state):
        try:
            while True:
                state = submit_answer(person, state)
                if len(acknowledged) >= 150:
                    count_reached.set()
        except OSError, HTTPException:
            return state

    def resume_session(person, state):
        """The last answer may or may not have arrived; sending it again makes it count once."""
        reply = person.answer(state)
        acknowledged.append((state["name"], state["question"]["left"], state["question"]["right"]))
        assert reply.body["answers"] == state["answers"] + 1
        submit_answer(person, reply.body)

    with ThreadPoolExecutor(len(people)) as pool:
        running = pool.map(answer_until_killed, people, list(pool.map(create_client.join, people)))
        count_reached.wait(60)
        process.kill()
        states, logs = list(running), process.communicate()
        address, organiser_link, process = launch_command(*files, "--answers", "crowd-answers")
        for person in people:
            person.address = address
        list(pool.map(resume_session, people, states))
    process.send_signal(signal.SIGHUP)
    logs += process.communicate(timeout=60)
    assert process.returncode == 0
    exported = pl.read_csv(tmp_path / "crowd-answers/answers.csv")
    assert sorted(exported.select("annotator", "chosen", "rejected").rows()) == sorted(acknowledged)
    assert len(exported) >= 250
    assert exported["annotator"].n_unique() == 50
    contents = b"".join(path.read_bytes() for path in (tmp_path / "crowd-answers").iterdir()) + "".join(logs).encode()
    assert not any(person.token.encode() in contents for person in people)
    assert organiser_link.partition("#")[2].encode() not in contents


def test_an_answer_sent_many_times_at_once_counts_once(start_server, create_client):
    address, study = start_server()
    person = create_client(address)
    state = person.join()
    with ThreadPoolExecutor(8) as pool:
        statuses = [reply.status for reply in pool.map(person.answer, [state] * 8)]
    assert sorted(statuses) == [200] + [409] * 7
    assert len(study.store.read_answers()) == 1


def test_sessions_are_isolated_by_token(start_server, create_client):
    address, study = start_server()
    first, second, stranger = (create_client(address) for _ in range(3))
    state = first.answer(first.join()).body
    assert second.join()["answers"] == 0
    assert second.answer(state).status == second.send("/api/undo", {"ticket": state["ticket"]}).status == 409
    for stranger.token in None, state["name"]:
        assert stranger.send("/api/state").status == stranger.answer(state).status == 401
    assert len(study.store.read_answers()) == 1


def test_cross_origin_requests_are_refused(start_server, create_client):
    address, study = start_server(names=["Survey.example"])
    person = create_client(address)
    state = person.join()
    for headers in [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "localhost.other.example"},
        {"Host": "["},
    ]:
        replies = [person.send(path, body, **headers) for path, body in [("/api/state", None), ("/api/join", {})]]
        for reply in [*replies, person.answer(state, **headers), person.send("/", **headers)]:
            assert reply.status == 403, headers
            assert not any(name.lower().startswith("access-control") for name in reply.headers)
    assert study.store.read_answers().is_empty()
    page = person.send("/", Host="survey.example", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document")
    assert page.status == 200
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert person.answer(state, Origin=address).status == 200


def test_bad_requests_are_refused_and_change_nothing(start_server, create_client):
    address, study = start_server()
    person = create_client(address)
    state = person.join()
    for body, status in [
        ({"ticket": state["ticket"], "choice": "both"}, 422),
        (b"{", 422),
        (b"[" * 1000, 422),  # Limits.body_bytes keeps the nesting depth below the JSON parser's recursion limit
        (b"[" * 500 + b"]" * 500, 422),
        (b'{"ticket": "\xff"}', 400),  # invalid UTF-8
        (b'{"ticket": "\\ud800", "choice": "left"}', 422),
        (b'{"ticket": NaN, "choice": "left"}', 422),
        (b" " * 2000, 413),
        (iter([b" " * 2000]), 413),
    ]:
        assert person.send("/api/answer", body).status == status, body
    assert {person.send(path).status for path in ("/docs", "/openapi.json", "/answers.db")} == {404}
    assert study.store.read_answers().is_empty()


@pytest.mark.parametrize(("limit", "status"), [({"people": 2}, 403), ({"joins": (2, 0)}, 429)])
def test_joining_is_limited(start_server, create_client, limit, status):
    person = create_client(start_server(**limit)[0])
    assert [person.send("/api/join", {}).status for _ in range(3)] == [200, 200, status]


def test_one_persons_rate_limit_affects_nobody_else(start_server, create_client):
    address, _ = start_server(requests_per_person=(2, 0))
    limited, other = create_client(address), create_client(address)
    assert limited.answer(limited.answer(limited.join()).body).status == 429
    assert other.answer(other.join()).status == 200


def test_an_answer_that_cannot_be_saved_is_not_acknowledged(start_server, create_client):
    address, study = start_server()
    person = create_client(address)
    state = person.join()
    study.store._db.execute("PRAGMA query_only = ON")
    assert person.answer(state).status == 503
    study.store._db.execute("PRAGMA query_only = OFF")
    assert person.answer(state).body["answers"] == 1


def test_a_port_in_use_raises_an_input_error():
    with create_listener("127.0.0.1", 0) as listener, pytest.raises(InputError, match="another --port"):
        create_listener(*listener.getsockname())


def test_the_url_has_a_reachable_host():
    assert format_url("::1", 80, []) == "http://[::1]:80"
    assert format_url("0.0.0.0", 80, ["survey.example"]) == "http://survey.example:80"
    assert not any(part in format_url("0.0.0.0", 80, []) for part in ("0.0.0.0", "127."))


def test_a_persons_questions_end_at_the_length(start_server, create_client):
    person = create_client(start_server(length=2)[0])
    state = person.join()
    for choice, number in ("left", 2), ("skip", 2), ("tie", 3):
        assert state["question"]
        state = person.answer(state, choice).body
        assert (state["number"], state["length"]) == (number, 2)
    assert state["question"] is None
    assert person.answer(state).status == 409
    assert person.send("/api/undo", {"ticket": state["ticket"]}).body["question"]


def test_respondents_cannot_reach_the_organisers_routes(start_server, create_client):
    address, study = start_server(crowd=None)
    person = create_client(address)
    person.answer(person.join())
    for token in person.token, None, "sécret", "secre":
        person.token = token
        for path, body in [("state", None), ("download/answers", None), ("close", {"closed": True}), ("draft", {})]:
            assert person.send(f"/api/organiser/{path}", body).status == 401
        assert "secret" not in str(person.send("/").body) + person.send("/organiser").body
    assert not study.store.is_closed
    person.token = "secret"
    assert person.send("/api/organiser/state").body["answers"] == 1


def test_suggestions_are_limited_and_wait_for_approval(start_server, create_client):
    address, study = start_server(["tea", "coffee"], crowd=None, suggestions=True, suggestions_per_person=2)
    person, organiser = create_client(address), create_client(address)
    state, organiser.token = person.answer(person.join()).body, "secret"
    ideas = [(" ", 422), ("x" * 241, 422), ("TEA", 422), ("=1+1\n<b>", 200), ("mate", 200), ("cocoa", 429)]
    assert [person.send("/api/suggest", {"text": text}).status for text, _ in ideas] == [status for _, status in ideas]
    assert state["question"] is person.send("/api/state").body["question"] is None
    for idea, approved in zip(organiser.send("/api/organiser/state").body["waiting"], [True, False], strict=True):
        organiser.send("/api/organiser/decide", {"id": idea["id"], "approved": approved})
    assert "=1+1 <b>" in person.send("/api/state").body["question"].values()
    assert organiser.send("/api/organiser/download/items").body == "item\ntea\ncoffee\n'=1+1 <b>\n"
    assert [row.status for row in study.store.get_suggestions()] == ["approved", "declined"]


def test_a_study_takes_no_suggestions_unless_allowed(start_server, create_client):
    person = create_client(start_server(["tea", "coffee"], crowd=None)[0])
    person.join()
    assert person.send("/api/suggest", {"text": "mate"}).status == 403
