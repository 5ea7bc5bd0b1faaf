"""Record episodes of a Gymnasium environment, and a uniform sample of their segments as clips."""

import heapq
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from filelock import FileLock

from popl.policies._recording import (
    CLIP_DIRECTORY,
    DATA_FILE,
    Recording,
    Span,
    append_items,
    load_recording,
    read_item_table,
    write_recording_data,
)
from popl.policies._segments import Segment, require_shape, run_episode
from popl.policies._video import MAX_FPS, FrameBuffer, compute_default_fps, write_clip
from popl.support import (
    InputError,
    PathLike,
    atomic_directory,
    create_temporary_directory,
    require_count,
    track_progress,
)

type ActionFunction = Callable[[Any], Any]


def record_segments(
    env: Any,
    policies: ActionFunction | Iterable[ActionFunction],
    output_directory: PathLike,
    *,
    episodes: int = 200,
    length: int = 16,
    count: int = 100,
    fps: float | None = None,
    describe: Callable[[Segment], str] | None = None,
    seed: int = 0,
) -> Recording:
    """Run policies, and write segments of their episodes as clips, with an items table for `popl ask`.

    Args:
        env: A Gymnasium environment with `render_mode="rgb_array"`, whose episodes end or have a time limit.
        policies: A function from an observation to an action, or several, which share the episodes equally.
        output_directory: A new or empty directory, or an existing recording to add to.
        episodes: The total number of episodes.
        length: The number of steps in each segment. A shorter episode is taken whole.
        count: The number of clips. Equal segments share one clip, so there are fewer if few segments are distinct.
        fps: Steps per second of video. The default is the environment's `render_fps`, reduced if a clip would last
            under two seconds.
        describe: A function from a segment to its clip's alternative text. The default names the steps and episode.
        seed: The seed of the resets and of the sample of segments.

    Returns:
        The `Recording`, including any episodes and segments that the directory already had.
    """
    for name, value in {"episodes": episodes, "length": length, "count": count}.items():
        require_count(name, value)
    require_count("seed", seed, minimum=0)
    _validate_env(env)
    functions = [policies] if callable(policies) or not isinstance(policies, Iterable) else list(policies)
    if not functions or not all(map(callable, functions)):
        raise InputError("policies must be a function from an observation to an action, or a list of such functions.")
    if episodes < len(functions):
        raise InputError(f"episodes is {episodes:,}, which is fewer than the {len(functions):,} policies.")
    if fps is not None and not (isinstance(fps, Real) and 0.1 <= fps <= MAX_FPS):
        raise InputError(f"fps must be a number from 0.1 to {MAX_FPS}, not {fps!r}.")
    frame_rate = float(fps or compute_default_fps(env.metadata.get("render_fps"), length))

    rng = np.random.default_rng(seed)
    new_episodes: list[Segment] = []
    spans: dict[str, Span] = {}
    descriptions: dict[str, str] = {}
    with _open_output(Path(output_directory)) as directory, create_temporary_directory(directory) as staging_directory:
        existing_episodes = _load_or_create_recording(directory).episodes[:1]
        read_item_table(directory)  # fail before the episodes are run
        for index in track_progress(range(episodes), "Recording"):
            # Clips are spread evenly over the episodes. The next episode replaces any duplicates.
            sample_size = math.ceil((index + 1) * count / episodes) - len(spans)
            policy, name = functions[index * len(functions) // episodes], f"Episode {index}"
            with tempfile.TemporaryFile(dir=staging_directory) as file:
                sampler = _SegmentSampler(env, FrameBuffer(file), length, sample_size, rng.spawn(1)[0])
                new_episodes.append(episode := run_episode(sampler, policy, int(rng.integers(2**31)), name))
                _require_same_shapes(episode, (existing_episodes or new_episodes)[0], name)
                for start in sampler.get_starts():
                    segment = episode[start : start + length]
                    if segment.id in spans:
                        continue
                    spans[segment.id] = index, start, (stop := start + len(segment))
                    frames = map(sampler.frames.read, range(start, stop + 1))
                    write_clip(staging_directory / f"{segment.id}.mp4", frames, frame_rate)
                    if describe:
                        descriptions[segment.id] = str(describe(segment))
        recording = _commit_recording(directory, staging_directory, new_episodes, spans, descriptions)
    return replace(recording, directory=Path(output_directory))


class _SegmentSampler(gymnasium.Wrapper):
    """Samples `sample_size` segments of one episode without replacement, and renders only the frames they may need.

    The episode's length is unknown until it ends, and it may not be reproducible. So this is reservoir sampling: each
    start gets a random key, and the sample is the complete segments with the largest keys. A start can be among them
    only if its key is among the largest so far, which holds for O(sample_size * log(steps)) starts.
    """

    def __init__(self, env: Any, frames: FrameBuffer, length: int, sample_size: int, rng: np.random.Generator) -> None:
        super().__init__(env)
        self.frames, self._length, self._sample_size, self._rng = frames, length, sample_size, rng
        self._step, self._last_rendered_step = 0, -1
        self._largest_keys = [-math.inf] * sample_size  # a min-heap
        self._candidate_keys: dict[int, float] = {}  # by start

    def reset(self, **options: Any) -> Any:
        env_output = self.env.reset(**options)
        self._render_if_needed()
        return env_output

    def step(self, action: Any) -> Any:
        env_output = self.env.step(action)
        self._step += 1
        self._render_if_needed()
        return env_output

    def get_starts(self) -> list[int]:
        """Return the first step of each sampled segment. Valid only after the episode has ended."""
        starts = [start for start in self._candidate_keys if start <= max(self._step - self._length, 0)]
        return heapq.nlargest(self._sample_size, starts, key=self._candidate_keys.__getitem__)

    def _render_if_needed(self) -> None:
        key = self._rng.random()
        if heapq.heappushpop(self._largest_keys, key) != key:
            self._candidate_keys[self._step] = key
            self._last_rendered_step = self._step + self._length  # the frame after the last action
        if self._step <= self._last_rendered_step:
            self.frames.write(self._step, self.env.render())


def _validate_env(env: Any) -> None:
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"env must be a single Gymnasium environment, not {type(env).__name__}.")
    if env.render_mode != "rgb_array":
        raise InputError(
            f"env has render_mode={env.render_mode!r}, so render() returns no frame. "
            'Create it with render_mode="rgb_array".'
        )


def _require_same_shapes(episode: Segment, reference: Segment, name: str) -> None:
    require_shape(episode, reference.observations.shape[1:], name)
    if (shape := episode.actions.shape[1:]) != (expected := reference.actions.shape[1:]):
        raise InputError(f"{name} has actions of shape {shape}, but the recording's have shape {expected}.")


@contextmanager
def _open_output(directory: Path) -> Iterator[Path]:
    """Yield an existing recording's directory, or a temporary one that becomes `directory` if the block succeeds."""
    if not (directory / DATA_FILE).exists():
        with atomic_directory(directory) as temporary_directory:
            yield temporary_directory
        return
    try:
        yield directory
    except OSError as error:
        raise InputError(f"Cannot write {directory}: {error.strerror or error}.") from error


def _load_or_create_recording(directory: Path) -> Recording:
    return load_recording(directory) if (directory / DATA_FILE).exists() else Recording(directory, [], [])


def _commit_recording(
    directory: Path,
    staging_directory: Path,
    new_episodes: list[Segment],
    new_spans: dict[str, Span],
    descriptions: dict[str, str],
) -> Recording:
    """Append the new episodes and clips. The items table is written last, so it lists only clips with stored data."""
    with FileLock(directory / ".lock"):
        existing = _load_or_create_recording(directory)
        episodes, spans = list(existing.episodes), list(existing.spans)
        existing_indices = {episode.id: index for index, episode in enumerate(episodes)}
        episode_indices = []
        for episode in new_episodes:
            episode_indices.append(existing_indices.get(episode.id, len(episodes)))
            if episode_indices[-1] == len(episodes):
                episodes.append(episode)
        existing_ids, alt_texts = {segment.id for segment in existing.segments}, {}
        (directory / CLIP_DIRECTORY).mkdir(exist_ok=True)
        for segment_id, (new_index, start, stop) in new_spans.items():
            index = episode_indices[new_index]
            alt_texts[segment_id] = descriptions.get(segment_id) or f"Steps {start} to {stop - 1} of episode {index}"
            if segment_id not in existing_ids:
                spans.append((index, start, stop))
            if not (clip_path := directory / CLIP_DIRECTORY / f"{segment_id}.mp4").exists():
                (staging_directory / clip_path.name).rename(clip_path)
        write_recording_data(recording := Recording(directory, episodes, spans))
        append_items(directory, alt_texts)
    return recording
