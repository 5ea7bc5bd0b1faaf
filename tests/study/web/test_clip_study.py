"""From recorded clips, through `popl ask` in a browser, to a personal policy."""

import runpy
from pathlib import Path

import numpy as np
from simulated_studies import simulate_respondents
from study_pages import PHONE_VIEWPORT, assert_fits_viewport, expect_title, open_page, press_key, wait_until_idle

from popl.policies import SegmentPreferences, clone, fit_policies
from popl.study import AdaptiveStudy

EXAMPLE = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "clip_study.py"))
QUESTION_COUNT = 16

# The cell of the darkest pixel in each video's first and last frame, as the browser decodes them.
READ_ROBOT_CELLS = """videos => Promise.all(videos.map(async (video) => {
    video.pause();
    const context = new OffscreenCanvas(13, 5).getContext("2d"), cells = [];
    for (const time of [0.01, video.duration - 0.01]) {
        await new Promise((resolve) => Object.assign(video, { onseeked: resolve, currentTime: time }));
        context.drawImage(video, 0, 0, 13, 5);
        const greens = context.getImageData(0, 2, 13, 1).data.filter((_, index) => index % 4 === 1);
        cells.push(greens.indexOf(Math.min(...greens)));
    }
    return cells;
}))"""
ARE_VIDEOS_PLAYING = (
    """() => [...document.querySelectorAll("video")].filter(video => video.currentTime > 0).length === 2"""
)


def answer_by_video(page):
    """Prefer the robot that moves further right. Returns the displacements of the chosen and the rejected clip."""
    wait_until_idle(page)
    page.wait_for_function(ARE_VIDEOS_PLAYING)
    left, right = (last - first for first, last in page.locator("video").evaluate_all(READ_ROBOT_CELLS))
    press_key(page, "t" if left == right else "1" if left > right else "2")
    return max(left, right), min(left, right)


def get_displacement(segment):
    first, last = np.round(5 * segment.observations[[0, -1], 0])
    return np.clip(last + segment.actions[-1] - 1, -5, 5) - first


def answer_over_http(create_client, address, segments):
    """Two in three prefer moves to the left. They read the clips' alternative texts."""
    rng = np.random.default_rng(0)
    displacements = {EXAMPLE["describe_segment"](segment): get_displacement(segment) for segment in segments}
    for index in range(30):
        respondent = create_client(address)
        respondent.token = respondent.send("/api/join", {"respondent_id": f"simulated-{index}"}).body["token"]
        state, direction = respondent.send("/api/state").body, -1 if index % 3 else 1
        while question := state["question"]:
            left, right = (direction * displacements[question["media"][side]["alt"]] for side in ("left", "right"))
            state = respondent.answer(state, "left" if left - right > rng.logistic() else "right").body


def test_answers_about_clips_give_a_personal_policy(launch_command, page, create_client, tmp_path):
    env = EXAMPLE["create_env"]()
    recording = EXAMPLE["record_clips"](env, tmp_path / "recording")
    options = f"--answers answers --respondent-parameter name -n {QUESTION_COUNT}"
    address, _, process = launch_command(recording.items_path, *options.split())
    address = address.partition("?")[0]
    page.set_viewport_size(PHONE_VIEWPORT)
    open_page(page, f"{address}?name=me")
    assert_fits_viewport(page)
    displayed_displacements = [answer_by_video(page) for _ in range(QUESTION_COUNT)]
    expect_title(page, "Thank you")
    answer_over_http(create_client, address, recording.segments)
    process.terminate()
    process.communicate()

    my_answers = SegmentPreferences.from_answers(tmp_path / "answers", tmp_path / "recording", annotator="me")
    stored_displacements = np.reshape(list(map(get_displacement, my_answers.segments)), (2, -1)).T
    assert np.array_equal(stored_displacements, displayed_displacements)
    assert my_answers.pairs.tie.tolist() == [chosen == rejected for chosen, rejected in displayed_displacements]

    preferences = SegmentPreferences.from_answers(tmp_path / "answers", recording)
    assert (len(preferences), preferences.pairs.people) == (31 * QUESTION_COUNT, 31)
    crowd = fit_policies(preferences, clone(recording.episodes, env.action_space, iterations=200), generations=20)
    majority_answers = SegmentPreferences.from_answers(tmp_path / "answers", recording, annotator="simulated-1")
    my_position, majority_position = (
        EXAMPLE["compute_final_position"](env, crowd.personalize(answers).policy())
        for answers in (my_answers, majority_answers)
    )
    assert my_position > 0.6
    assert majority_position < -0.4


def test_preferences_follow_moderation(tmp_path, caplog):
    recording = EXAMPLE["record_clips"](EXAMPLE["create_env"](), tmp_path / "recording", clip_count=50)
    with AdaptiveStudy(None, recording.items_path, tmp_path / "answers") as study:
        simulate_respondents(study, np.zeros((2, 50)), answer_count=25)
        study.export_tables()
        original = SegmentPreferences.from_answers(tmp_path / "answers", recording, annotator="person 0")
        withdrawn_id, reworded_id = (segment.id for segment in original.segments[:2])
        digests = dict(zip(study.items.ids, study.items.digests, strict=True))
        study.set_excluded("person 1", True)
        study.set_withdrawn(digests[withdrawn_id], True)
        study.set_wording(digests[reworded_id], "Another description")
        study.export_tables()
    moderated = SegmentPreferences.from_answers(tmp_path / "answers", recording)
    id_pairs = np.reshape([segment.id for segment in original.segments], (2, -1))
    expected_ids = id_pairs[:, (id_pairs != withdrawn_id).all(axis=0)].ravel().tolist()
    assert [segment.id for segment in moderated.segments] == expected_ids
    assert not caplog.messages  # ids that rarely repeat are not mistaken for texts
