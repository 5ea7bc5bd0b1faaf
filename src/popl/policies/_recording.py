"""A recording's directory: the clips, their items table, and the episodes' observations and actions."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from popl.policies._segments import Segment, validate_segment
from popl.preferences import write_csv
from popl.preferences.io.delimited import unescape_formulas
from popl.support import InputError, PathLike
from popl.support.model_file import StoredModel, read_model, write_model

FORMAT_VERSION = 1
DATA_FILE, ITEMS_FILE, CLIP_DIRECTORY = "recording.safetensors", "items.csv", "clips"
_STEP_ARRAYS = "observations", "actions", "rewards"

type Span = tuple[int, int, int]  # a segment's episode index, first step and exclusive last step


@dataclass(frozen=True, eq=False)
class Recording:
    """Complete `episodes`, and their segments that have clips. Created by `record_segments` and `load_recording`."""

    directory: Path
    episodes: list[Segment]
    spans: list[Span]

    def __repr__(self) -> str:
        return f"Recording({len(self.spans):,} segments of {len(self.episodes):,} episodes, in {self.directory})"

    @property
    def segments(self) -> list[Segment]:
        """The segments that have clips. Each one's `id` is its `item` in the items table."""
        return [self.episodes[index][start:stop] for index, start, stop in self.spans]

    @property
    def items_path(self) -> Path:
        """The items table, for `popl ask`."""
        return self.directory / ITEMS_FILE


def load_recording(directory: PathLike) -> Recording:
    """Load a recording. No stored code is executed.

    Args:
        directory: The `output_directory` of `record_segments`.

    Returns:
        The `Recording`.
    """
    if not (path := Path(directory, DATA_FILE)).is_file():
        raise InputError(f"{directory} is not a recording: it has no {DATA_FILE}. record_segments writes one.")
    stored = read_model(path, max_version=FORMAT_VERSION, noun="recording", writer="record_segments")
    try:
        if stored.kind != "recording":
            raise ValueError(f"its kind is {stored.kind!r}")
        steps = validate_segment([stored.arrays[name] for name in _STEP_ARRAYS], "its data")
        lengths, spans = stored.arrays["episode_lengths"], stored.arrays["spans"]
        indices, starts, stops = spans.T
        if lengths.min() < 1 or lengths.sum() != len(steps):
            raise ValueError("episode_lengths does not match the number of steps")
        if not ((indices >= 0) & (starts >= 0) & (starts < stops) & (stops <= lengths[indices])).all():
            raise ValueError("a segment lies outside its episode")
        episodes = [steps[stop - length : stop] for length, stop in zip(lengths, lengths.cumsum(), strict=True)]
        return Recording(Path(directory), episodes, list(map(tuple, spans.astype(int, casting="safe").tolist())))
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged or not a popl recording ({error}). Copy it again.") from error


def write_recording_data(recording: Recording) -> None:
    arrays = {name: np.concatenate([getattr(episode, name) for episode in recording.episodes]) for name in _STEP_ARRAYS}
    arrays["episode_lengths"] = np.array(list(map(len, recording.episodes)), np.int64)
    arrays["spans"] = np.array(recording.spans, np.int64)
    write_model(recording.directory / DATA_FILE, StoredModel("recording", {}, arrays, FORMAT_VERSION))


def read_item_table(directory: Path) -> pl.DataFrame:
    """Read the items table as strings, including the user's edits. It is empty if the file does not exist."""
    if not (path := directory / ITEMS_FILE).exists():
        return pl.DataFrame(schema={"item": pl.String})
    try:
        table = pl.read_csv(path, infer_schema=False, glob=False)
        table.get_column("item")
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"Cannot add rows to {path}: it must be comma-separated UTF-8 with a column item.") from error
    return pl.DataFrame([unescape_formulas(column) for column in table])


def append_items(directory: Path, alt_texts: dict[str, str]) -> None:
    """Add a row for each id in `alt_texts` that the table lacks. Existing rows and columns are kept."""
    table = read_item_table(directory)
    existing_ids = set(table["item"])
    rows = [
        {"item": segment_id, "media": f"{CLIP_DIRECTORY}/{segment_id}.mp4", "alt": alt_text}
        for segment_id, alt_text in alt_texts.items()
        if segment_id not in existing_ids
    ]
    if rows:
        write_csv(pl.concat([table, pl.DataFrame(rows)], how="diagonal"), directory / ITEMS_FILE)
