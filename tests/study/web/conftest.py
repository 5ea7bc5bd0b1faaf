import json
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import polars as pl
import pytest
import uvicorn

import popl
from popl.http import create_listener
from popl.study import AdaptiveStudy, DesignedStudy, RefitScheduler
from popl.study.web import Limits, create_app


class Client:
    """One respondent's HTTP client."""

    def __init__(self, address):
        self.address, self.token = address, None

    def send(self, path, body=None, **headers):
        """A POST if there is a body, which is sent as JSON if it is a dict."""
        default_headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {self.token}"} if self.token else {}
        )
        headers = default_headers | {name.replace("_", "-"): value for name, value in headers.items()}
        with closing(HTTPConnection(urlsplit(self.address).netloc, timeout=60)) as connection:
            content = json.dumps(body) if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, content, headers)
            response = connection.getresponse()
            text = response.read().decode()
        is_json = response.headers.get_content_type() == "application/json"
        return SimpleNamespace(
            status=response.status, headers=response.headers, body=json.loads(text) if is_json else text
        )

    def join(self):
        self.token = self.send("/api/join", {}).body["token"]
        return self.send("/api/state").body

    def answer(self, state, choice="left", **headers):
        return self.send("/api/answer", {"ticket": state["ticket"], "choice": choice}, **headers)


@pytest.fixture(scope="session")
def create_client():
    return Client


@pytest.fixture(scope="session")
def teas():
    rng = np.random.default_rng(0)
    names = [f"tea {number}" for number in range(30)]
    return pl.DataFrame({"item": names, "strength": rng.permutation(30), "smoked": rng.integers(0, 2, 30)})


@pytest.fixture(scope="session")
def tea_crowd(teas):
    """Simulated people: two in three like strong tea, and the rest weak."""
    rng = np.random.default_rng(1)
    rows = []
    for person in range(90):
        utilities = teas["strength"].to_numpy() / (-3 if person % 3 == 0 else 3)
        for pair in rng.permutation(30).reshape(15, 2):
            rows.append((person, *teas["item"][pair[np.argsort(-utilities[pair] - rng.gumbel(size=2))]]))
    pairs = pl.DataFrame(rows, schema=["annotator", "chosen", "rejected"], orient="row")
    return popl.fit(popl.read_preferences(pairs, items=teas), size=90, generations=10)


@pytest.fixture(scope="session")
def ideas():
    return pl.DataFrame({"item": [f"Idea {letter}" for letter in "ABCDEFGHIJKL"]})


@pytest.fixture
def schedulers():
    """The `RefitScheduler` of each study that `start_server` has started. It refits only when a test calls `refit`."""
    return {}


@pytest.fixture
def start_server(tea_crowd, teas, schedulers, tmp_path):
    """Starts a server in a thread, and returns its address and study."""

    def create_server(items=teas, *, crowd=tea_crowd, names=(), length=None, suggestions=None, options=None, **limits):
        """`items` can be a design's specification, as a dict. `options` are further settings of the study."""
        options = {"length": length, "suggestions": suggestions} | (options or {})
        if isinstance(items, dict):
            study = stack.enter_context(DesignedStudy(items, tmp_path / "answers", **options))
        else:
            study = stack.enter_context(AdaptiveStudy(crowd, items, tmp_path / "answers", **options))
        schedulers[study] = stack.enter_context(RefitScheduler(study))
        listener = stack.enter_context(create_listener("127.0.0.1", 0))
        app = create_app(study, organiser=(schedulers[study], "secret"), names=names, limits=Limits(**limits))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        return f"http://127.0.0.1:{listener.getsockname()[1]}", study

    with ExitStack() as stack:
        yield create_server


@pytest.fixture
def launch_command(tea_crowd, teas, tmp_path):
    """Starts `popl ask --web`, and returns its two links and its process."""
    tea_crowd.save(tmp_path / "crowd.popl")
    teas.write_csv(tmp_path / "items.csv")

    def create_process(*arguments, port=0):
        command = [sys.executable, "-m", "popl", "ask", *arguments, "--web", "--port", str(port)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, **pipes))
        stack.callback(process.kill)
        return process.stdout.readline().split()[1], process.stdout.readline().split()[-1], process

    with ExitStack() as stack:
        yield create_process


@pytest.fixture
def page(browser):
    """Accepts confirmations. A script error, a CSP violation or any other dialog in any tab fails the test."""
    errors = []

    def watch_page(page):
        page.on("pageerror", errors.append)
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else errors.append(dialog))
        page.on("console", lambda message: "Policy" in message.text and errors.append(message.text))

    with browser.new_context(has_touch=True) as context:
        context.on("page", watch_page)
        yield context.new_page()
    assert not errors
