"""Panel ids, moderation and drafts, over HTTP."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

PANEL = {"respondent_parameter": "pid", "completion_url": "https://panel.example/done?id={id}"}
DESIGN = {"attributes": {"brand": ["A", "B"], "price": [1, 2, 3]}, "tasks": 3, "alternatives": 2}


def join_panel(person, respondent_id):
    reply = person.send("/api/join", {"respondent_id": respondent_id})
    person.token = reply.body.get("token")
    return reply.status


@pytest.mark.parametrize(("items", "choice"), [(DESIGN, 2), (["tea", "coffee", "mate"], "left")])
def test_a_panel_respondent_resumes_elsewhere_and_gets_the_completion_link(start_server, create_client, items, choice):
    address, study = start_server(items, crowd=None, length=3, options=PANEL)
    phone, laptop = create_client(address), create_client(address)
    assert {join_panel(phone, value) for value in (None, "", "ID", "{{%PID%}}", "a b", "x" * 129)} == {422}
    assert join_panel(phone, "a+1") == 200
    state = phone.answer(phone.send("/api/state").body, choice).body
    assert (state["can_undo"], state["completion_url"]) == (True, None)
    assert join_panel(laptop, "a+1") == 200
    assert phone.answer(state, choice).status == 401
    assert laptop.send("/api/undo", {"ticket": state["ticket"]}).status == 409
    state = laptop.answer(laptop.answer(state, choice).body, choice).body
    assert (state["question"], state["completion_url"]) == (None, "https://panel.example/done?id=a%2B1")
    study.store.set_closed(True)
    assert laptop.send("/api/state").body["completion_url"] == state["completion_url"]
    assert study.export_tables().answers_path.read_text().splitlines()[1].startswith("a+1,")


def test_a_panel_id_cannot_take_over_another_respondent(start_server, create_client):
    address, study = start_server(DESIGN, options=PANEL)
    study.store.get_or_create_person("ann")
    assert join_panel(create_client(address), "ann") == 422


def test_a_declined_or_withdrawn_idea_cannot_be_suggested_again(start_server, create_client):
    address, _ = start_server(["tea", "coffee", "juice"], crowd=None, suggestions=True)
    person, organiser = create_client(address), create_client(address)
    person.join()
    organiser.token = "secret"
    assert [person.send("/api/suggest", {"text": "mate"}).status for _ in range(2)] == [200, 200]
    (suggestion,) = organiser.send("/api/organiser/state").body["waiting"]
    organiser.send("/api/organiser/decide", {"id": suggestion["id"], "approved": False})
    (item,) = organiser.send("/api/organiser/items?query=JUI").body["rows"]
    assert organiser.send("/api/organiser/withdraw", {"id": item["id"], "withdrawn": True}).body["items"] == 2
    for text in "Mate", "juice":
        assert "already considered" in person.send("/api/suggest", {"text": text}).body["detail"]
    assert organiser.send("/api/organiser/decided").body["rows"] == [suggestion | {"status": "declined"}]


def test_moderation_needs_the_secret_and_valid_input(start_server, create_client):
    address, study = start_server(["tea", "coffee", "juice"], crowd=None)
    person, organiser = create_client(address), create_client(address)
    person.answer(person.join())
    organiser.token = "secret"
    item_id = organiser.send("/api/organiser/items").body["rows"][0]["id"]
    for path in "items", "respondents", "decided":
        assert person.send(f"/api/organiser/{path}").status == 401
    for path, body in [
        ("reword", {"id": item_id, "text": " "}),
        ("reword", {"id": item_id, "text": "x" * 10_001}),
        ("merge", {"id": item_id, "into": item_id}),
        ("withdraw", {"id": "\ud800", "withdrawn": True}),
        ("exclude", {"name": "\ud800", "excluded": True}),
        ("decide", {"id": 2**70, "approved": True}),
    ]:
        assert person.send(f"/api/organiser/{path}", body).status == 401
        assert organiser.send(f"/api/organiser/{path}", body).status == 422, body
    assert not study.store.count_actions()
    assert organiser.send("/api/organiser/reword", {"id": item_id, "text": "é" * 5000}).status == 200
    for order in "started_at", "careless", "seconds_per_answer", "answers":
        assert organiser.send(f"/api/organiser/respondents?order={order}").body["total"] == 1


@pytest.mark.parametrize("status", [404, 503])
def test_a_failed_model_download_is_shown_to_the_organiser(start_server, create_client, monkeypatch, tmp_path, status):
    class FailingHub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), FailingHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        for name in "HF_HOME", "HF_HUB_CACHE", "POPL_CACHE_DIR":
            monkeypatch.setenv(name, str(tmp_path / name))
        address, _ = start_server(["Plant more trees.", "Open a pool."], crowd=None)
        person, organiser = create_client(address), create_client(address)
        person.answer(person.join())
        organiser.token = "secret"
        state = organiser.send("/api/organiser/draft", {}).body
        while state["drafting"]:
            time.sleep(0.2)
            state = organiser.send("/api/organiser/state").body
        hub.shutdown()
    assert state["drafts_note"].startswith("Drafting failed.")
    assert "all-MiniLM-L6-v2" in state["drafts_note"]
    assert "Traceback" not in state["drafts_note"]
