"""A whole study through the command, in a browser and behind a proxy."""

import os
import shutil
import socket
import subprocess
import time

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect
from study_pages import FIT_TIMEOUT_MS, click_button, expect_title, open_page, press_key, wait_until_idle

import popl

IDEAS = [f"Idea {letter}" for letter in "ABCDEFGHIJKL"]
# Two simulated camps want opposite things, and both like idea F.
UTILITIES = np.where(np.arange(12) == 5, 5, np.outer([1, -1], np.linspace(-6, 6, 12)))


@pytest.fixture(autouse=True)
def ideas_file(tmp_path):
    (tmp_path / "ideas.csv").write_text("\n".join(["Idea", *IDEAS]))


def answer_questions(page, question_count):
    for _ in range(question_count):
        press_key(page, "1")
    expect_title(page, "Thank you")
    wait_until_idle(page)


def simulate_respondents(create_client, address, respondent_count):
    rng = np.random.default_rng(0)
    for number in range(respondent_count):
        state = (person := create_client(address)).join()
        while question := state["question"]:
            left, right = (UTILITIES[number % 2, IDEAS.index(question[side])] for side in ("left", "right"))
            state = person.answer(state, "left" if left - right > rng.logistic() else "right").body


def test_a_study_of_ideas_runs_from_first_answer_to_export(
    launch_command, page, create_client, tmp_path, assert_accessible
):
    wording = "--title", "<i>Our</i> park", "--question", "Which comes first?"
    address, organiser_url, process = launch_command("ideas.csv", "-n", "6", "--suggestions", *wording)
    page.goto(address)
    expect(page.locator("#progress")).to_have_text("1 of 6")
    expect(page.locator("#overline")).to_have_text("<i>Our</i> park")
    expect(page.locator("h1")).to_have_text("Which comes first?")
    expect(page.locator("#favourites")).to_be_hidden()
    answer_questions(page, 6)
    expect(page.locator("#message")).to_contain_text("Your answers are saved")
    page.get_by_label("Is an idea missing?").fill("<img src=x> 1 bench, u2")
    page.keyboard.press("Enter")
    expect(page.locator("#idea-status")).to_contain_text("approves")

    organiser = open_page(page.context.new_page(), organiser_url)
    expect(organiser.locator("#pick")).to_have_text("Too early to say", timeout=FIT_TIMEOUT_MS)
    simulate_respondents(create_client, address, 80)
    expect(organiser.locator("#fit-note")).to_contain_text("486 answers", timeout=FIT_TIMEOUT_MS)
    expect(organiser.locator("#pick")).to_have_text("Idea F")
    expect(organiser.locator("#pick-note")).to_contain_text("no other item is clearly fairer")
    favourites = {card.locator("li span").first.text_content() for card in organiser.locator("#groups .card").all()}
    assert len(favourites) == 2
    assert_accessible(organiser)
    click_button(organiser, "Suggestions")
    expect(organiser.locator("#waiting")).to_contain_text("<img src=x> 1 bench, u2")
    click_button(organiser, "Approve")
    expect(organiser.locator("#answer-count")).to_contain_text("13 items")
    assert "<img src=x> 1 bench, u2" in create_client(address).join()["question"].values()
    for button_name, prefix in ("Answers", b"annotator,chosen"), ("Report", b"<!doctype html>"):
        with organiser.expect_download(timeout=FIT_TIMEOUT_MS) as download:
            click_button(organiser, button_name, exact=True)
        assert download.value.path().read_bytes().startswith(prefix)

    click_button(organiser, "Close the study")
    expect(organiser.locator("#answer-count")).to_contain_text("Closed")
    click_button(page, "Undo")
    expect(page.locator("h1")).to_have_text("This study is closed")
    assert create_client(address).join()["question"] is None
    process.terminate()
    assert process.wait(120) == 0
    assert len(pl.read_csv(tmp_path / "ideas-answers/answers.csv")) == 486
    assert len(popl.load(tmp_path / "ideas-answers/crowd.popl").score(tmp_path / "ideas-answers/items.csv")) == 13


def test_drafts_wait_for_approval_and_are_marked(launch_command, page, create_client, tmp_path):
    ideas = [
        "Plant more trees along the river.",
        "Build a playground for small children.",
        "Keep the paths lit at night.",
    ]
    ideas += ["Open a small cafe by the pond.", "Add more benches in the shade.", "Let dogs run in a fenced field."]
    (tmp_path / "ideas.txt").write_text("\n".join(ideas))
    models = "--writer", "HuggingFaceTB/SmolLM2-135M-Instruct", "--judge", "google/flan-t5-small"
    address, organiser_url, _ = launch_command("ideas.txt", "-n", "8", "--title", "How to improve the park", *models)
    state = (person := create_client(address)).join()
    while question := state["question"]:
        state = person.answer(state, "left" if question["left"] < question["right"] else "right").body
    page.goto(organiser_url)
    click_button(page, "Suggestions")
    click_button(page, "Draft common ground")
    expect(page.locator("#drafts-note")).to_contain_text("Wrote", timeout=4 * FIT_TIMEOUT_MS)
    draft = page.locator("#waiting li").first
    text = draft.locator("p").first.text_content()
    expect(draft).to_contain_text("Machine-written")
    assert text not in create_client(address).join()["question"].values()
    click_button(page, f"Approve: {text}")
    expect(page.locator("#answer-count")).to_contain_text("7 items")
    page.goto(address)
    expect(page.locator(".card", has=page.locator(".machine-written:visible")).locator(".content")).to_have_text(text)
    assert pl.read_csv(tmp_path / "ideas-answers/items.csv").filter(machine_written=1)["item"].to_list() == [text]


@pytest.mark.skipif(not shutil.which("nginx"), reason="needs nginx")
@pytest.mark.parametrize("host", ["", "proxy_set_header Host $http_host;"])
def test_pages_work_behind_a_proxy_with_a_path_prefix(launch_command, page, tmp_path, host):
    with (
        socket.create_server(("127.0.0.1", 0)) as proxy_socket,
        socket.create_server(("127.0.0.1", 0)) as server_socket,
    ):
        proxy_port, server_port = proxy_socket.getsockname()[1], server_socket.getsockname()[1]
    temporary_paths = "".join(
        f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    user = "user root root;" * (os.geteuid() == 0)  # its default group is not on every system
    (tmp_path / "nginx.conf").write_text(
        f"{user} daemon off; master_process off; pid pid; events {{}} http {{ access_log access.log; {temporary_paths}"
        f"server {{ listen 127.0.0.1:{proxy_port}; "
        f"location /park/ {{ proxy_pass http://127.0.0.1:{server_port}/; {host} }} }} }}"
    )
    with subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
        try:
            url = f"http://127.0.0.1:{proxy_port}/park"
            address, organiser_url, _ = launch_command("ideas.csv", "-n", "2", "--url", url, port=server_port)
            assert address == url + "/"
            while not (tmp_path / "pid").exists() and proxy.poll() is None:
                time.sleep(0.01)
            page.goto(address)
            answer_questions(page, 2)
            page.goto(organiser_url)
            expect(page.locator("#answer-count")).to_contain_text("2 answers from 1 person")
            expect(page.locator("#respondent-link")).to_have_text(address)
        finally:
            proxy.terminate()
    assert organiser_url.partition("#")[2] not in (tmp_path / "access.log").read_text()
