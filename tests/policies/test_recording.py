import json
import shutil
from collections import Counter
from pathlib import Path

import av
import gymnasium
import numpy as np
import polars as pl
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scipy.stats import chisquare

import popl
from popl import InputError
from popl.policies import Segment, SegmentPreferences, load_recording, record_segments
from popl.support.model_file import StoredModel, write_model


class CountingEnv(gymnasium.Env):
    """The observation is the reset count, which no seed controls, and the step. A frame's grey level is 10 * step."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (2,), float)
    action_space = gymnasium.spaces.Discrete(3)
    render_mode = "rgb_array"

    def __init__(self, step_count=12, frame_size=(1, 9)):
        self.step_count, self.frame_size = step_count, frame_size
        self.reset_count = self.render_count = 0

    def reset(self, *, seed=None, options=None):
        self.step_index, self.reset_count = 0, self.reset_count + 1
        return np.array([self.reset_count, 0.0]), {}

    def step(self, action):
        self.step_index += 1
        return np.array([self.reset_count, self.step_index], float), 1.0, self.step_index == self.step_count, False, {}

    def render(self):
        self.render_count += 1
        return np.full((*self.frame_size, 3), 10 * self.step_index % 256, np.uint8)


def record_clips(directory, env=None, policies=lambda observation: 0, **options):
    return record_segments(
        env or CountingEnv(), policies, directory, **{"episodes": 2, "length": 4, "count": 4} | options
    )


def get_ids(segments):
    return [segment.id for segment in segments]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return record_clips(tmp_path_factory.mktemp("recording"))


def test_id_depends_on_values_and_shapes_but_not_on_dtypes_or_rewards():
    segment = Segment(np.float32([[0.5, 1], [2, 3]]), np.int8([1, 0]))
    assert segment.id == "seg-963d603a87b5"
    assert Segment(segment.observations.astype(float), np.array([1, 0]), np.ones(2)).id == segment.id
    assert Segment(segment.observations, np.array([0, 1])).id != segment.id
    assert Segment(segment.observations[..., None], segment.actions).id != segment.id


@pytest.mark.parametrize(
    ("frame_size", "clip_size"), [((3, 9), (108, 324)), ((33, 321), (34, 322)), ((101, 1441), (52, 720))]
)
def test_clip_contains_segment_frames_as_h264_with_faststart(tmp_path, frame_size, clip_size):
    recording = record_clips(tmp_path, CountingEnv(frame_size=frame_size), episodes=1, count=3)
    rows = pl.read_csv(recording.items_path).rows()
    for segment, (item, media, alt) in zip(recording.segments, rows, strict=True):
        start = int(segment.observations[0, 1])
        assert (item, alt) == (segment.id, f"Steps {start} to {start + 3} of episode 0")
        with av.open(tmp_path / media) as container:
            stream = container.streams.video[0]
            assert (stream.cctx.name, stream.cctx.pix_fmt, stream.average_rate) == ("h264", "yuv420p", 2)
            assert (stream.cctx.height, stream.cctx.width) == clip_size
            steps = [round(frame.to_ndarray(format="rgb24").mean() / 10) for frame in container.decode()]
        assert steps == [*range(start, start + 5), start + 4]
        content = (tmp_path / media).read_bytes()
        assert content.index(b"moov") < content.index(b"mdat")


def test_starts_are_uniform_and_policies_share_the_clips(tmp_path, monkeypatch):
    monkeypatch.setattr("popl.policies._recorder.write_clip", lambda path, frames, fps: path.touch() or list(frames))
    policies = [lambda observation: 0, lambda observation: 1]
    segments = record_clips(tmp_path, CountingEnv(9), policies, episodes=300, count=600).segments
    start_counts = Counter(segment.observations[0, 1] for segment in segments)
    assert sorted(start_counts) == list(range(6))
    assert chisquare(list(start_counts.values())).pvalue > 0.01
    assert Counter(segment.actions[0] for segment in segments) == {0: 300, 1: 300}


def test_only_candidate_frames_are_rendered(tmp_path):
    recording = record_clips(tmp_path, env := CountingEnv(1000), episodes=6, count=2)
    assert (len(recording.episodes), len(recording.segments)) == (6, 2)
    assert env.render_count < 150


def test_short_episode_is_one_clip(tmp_path):
    recording = record_clips(tmp_path, CountingEnv(2), describe=lambda segment: f"{len(segment)} steps")
    assert get_ids(recording.segments) == get_ids(recording.episodes)
    assert pl.read_csv(recording.items_path)["alt"].to_list() == ["2 steps"] * 2


def test_appending_preserves_ids_clips_and_user_edits(tmp_path):
    first_recording = record_clips(tmp_path)
    edited_table = pl.read_csv(first_recording.items_path).with_columns(alt=pl.lit("'=edited"), note=pl.lit("007"))
    edited_table.write_csv(first_recording.items_path)
    files = read_files(tmp_path / "clips")
    assert record_clips(tmp_path).spans == first_recording.spans
    record_clips(tmp_path, policies=lambda observation: 1)
    loaded, table = load_recording(tmp_path), pl.read_csv(first_recording.items_path, infer_schema=False)
    assert len(loaded.episodes) == 4
    assert get_ids(loaded.segments)[:4] == get_ids(first_recording.segments)
    assert get_ids(loaded.segments) == table["item"].to_list()
    assert table["note"].to_list() == ["007"] * 4 + [None] * 4
    assert table["alt"].str.contains("^'=edited|episode [23]").all()
    assert files.items() < read_files(tmp_path / "clips").items()


def test_failed_recording_leaves_directory_unchanged(tmp_path):
    def interrupt_second_episode(observation):
        if observation[0] == 2:
            raise KeyboardInterrupt
        return 2

    record_clips(tmp_path / "existing")
    files = read_files(tmp_path)
    for name in ("new", "existing"):
        with pytest.raises(KeyboardInterrupt):
            record_clips(tmp_path / name, policies=interrupt_second_episode)
    with pytest.raises(InputError, match=r"Episode 0 has actions of shape \(2,\)"):
        record_clips(tmp_path / "existing", policies=lambda observation: [0, 1])
    with pytest.raises(InputError, match="is not an empty directory"):
        record_clips(tmp_path)
    assert read_files(tmp_path) == files
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": gymnasium.make("CartPole-v1")}, 'render_mode=None.*render_mode="rgb_array"'),
        ({"env": CountingEnv(frame_size=(4,))}, r"render\(\) must return.*not uint8 values of shape \(4, 3\)"),
        ({"env": "CartPole-v1"}, "single Gymnasium environment, not str"),
        ({"policies": []}, "policies must be a function"),
        ({"policies": [int] * 3}, "episodes is 2, which is fewer than the 3 policies"),
        ({"fps": 0}, "fps must be"),
        ({"length": 0}, "length must be"),
    ],
)
def test_invalid_argument_is_named(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        record_clips(tmp_path, **options)
    assert not any(tmp_path.iterdir())


def test_version_1_recording_opens_with_its_ids():
    recording = load_recording(Path(__file__).parent / "version_1_recording")
    assert get_ids(recording.segments) == pl.read_csv(recording.items_path)["item"].to_list()
    assert [episode.observations[:, 1].tolist() for episode in recording.episodes] == [list(range(12))] * 2


def test_missing_newer_and_damaged_files_are_refused(recording, tmp_path):
    with pytest.raises(InputError, match="is not a recording"):
        load_recording(tmp_path)
    path = Path(shutil.copy(recording.directory / "recording.safetensors", tmp_path))
    content, arrays = path.read_bytes(), load_file(path)
    with safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["popl"])
    save_file(arrays, path, {"popl": json.dumps(header | {"version": 2})})
    with pytest.raises(InputError, match=r"format version 2, newer than this popl reads \(1\)"):
        record_clips(tmp_path)
    for damaged_content in (content[:-9], content[:-1] + b"\x01", b""):
        path.write_bytes(damaged_content)
        with pytest.raises(InputError, match="damaged or not a popl recording"):
            load_recording(tmp_path)
    for changes in ({"spans": arrays["spans"] + 9}, {"spans": arrays["spans"] / 1}, {"episode_lengths": np.array([5])}):
        write_model(path, StoredModel("recording", {}, arrays | changes, 1))
        with pytest.raises(InputError, match="damaged or not a popl recording"):
            load_recording(tmp_path)


@pytest.fixture
def answers(recording):
    ids = get_ids(recording.segments)
    rows = [("007", ids[2], ids[0], 0), ("b", ids[1], ids[2], 1), ("007", ids[3], ids[1], 0)]
    return pl.DataFrame(rows, schema=["annotator", "chosen", "rejected", "tie"], orient="row")


def test_answers_become_comparisons_of_their_segments(recording, answers, tmp_path):
    answers.write_csv(tmp_path / "answers.csv")
    for source in (tmp_path, str(tmp_path / "answers.csv"), answers):
        preferences = SegmentPreferences.from_answers(source, recording.directory)
        assert get_ids(preferences.segments) == [*answers["chosen"], *answers["rejected"]]
        assert preferences.pairs.tie.tolist() == [False, True, False]
        assert preferences.pairs.annotator_ids[preferences.pairs.annotator].to_list() == ["007", "b", "007"]
        selected = SegmentPreferences.from_answers(source, recording, annotator="007")
        assert get_ids(selected.segments) == [*answers["chosen"][::2], *answers["rejected"][::2]]
    assert isinstance(selected.for_rewards(), popl.Preferences)


def test_invalid_answers_raise_input_error(recording, answers, tmp_path):
    with pytest.raises(InputError, match=r"no answers\.csv.*--export"):
        SegmentPreferences.from_answers(tmp_path, recording)
    with pytest.raises(InputError, match=r"no answers by annotator 'c'.*007"):
        SegmentPreferences.from_answers(answers, recording, annotator="c")
    with pytest.raises(InputError, match=r"not segments of the recording.*seg-other"):
        SegmentPreferences.from_answers(answers.with_columns(rejected=pl.lit("seg-other")), recording)
    votes = answers.select("annotator", item="chosen", approved="tie")
    for table in (votes, pl.concat([answers, votes], how="diagonal")):
        with pytest.raises(InputError, match="votes on single clips"):
            SegmentPreferences.from_answers(table, recording)
