"""Buffer rendered frames on disk, and encode them as an MP4 clip that browsers support."""

import math
from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import IO, Any

import av
import numpy as np

from popl.support import InputError

MIN_SIDE, MAX_SIDE = 320, 720  # pixels on a clip's longer side
MAX_FPS = 60
# FFmpeg converts RGB with the BT.601 matrix. Players assume BT.709 for some sizes unless the stream is tagged.
_ENCODER_OPTIONS = {"preset": "veryfast", "crf": "20", "profile": "main", "colorspace": "smpte170m", "threads": "1"}


class FrameBuffer:
    """One episode's frames by step, in `file`, so that memory does not grow with their number."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._offsets: dict[int, int] = {}

    def write(self, step: int, frame: Any) -> None:
        array = np.asarray(frame)
        if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or not array.size:
            actual = "None" if frame is None else f"{array.dtype} values of shape {array.shape}"
            raise InputError(f"env.render() must return a uint8 array of shape (height, width, 3), not {actual}.")
        self._offsets[step] = self._file.seek(0, 2)
        np.save(self._file, array)

    def read(self, step: int) -> np.ndarray:
        self._file.seek(self._offsets[step])
        return np.load(self._file)


def compute_default_fps(render_fps: float | None, step_count: int, min_seconds: float = 2) -> float:
    """Return `render_fps`, reduced so that `step_count` steps last `min_seconds`, but not below 1."""
    return min(render_fps or 30, MAX_FPS, max(step_count / min_seconds, 1))


def write_clip(path: Path, frames: Iterable[np.ndarray], fps: float, hold_seconds: float = 0.5) -> None:
    """Encode RGB `frames` as H.264 in yuv420p with faststart. The last frame is repeated for `hold_seconds`."""
    images = map(_enlarge_frame, frames)
    image = next(images)
    scale = min(MAX_SIDE / max(image.shape[:2]), 1)
    with av.open(path, "w", options={"movflags": "+faststart"}) as container:
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), _ENCODER_OPTIONS)
        stream.cctx.pix_fmt = "yuv420p"
        # yuv420p needs even sides. The encoder rescales each frame to this size.
        stream.cctx.height, stream.cctx.width = (2 * math.ceil(side * scale / 2) for side in image.shape[:2])

        def encode_image(image: np.ndarray) -> None:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))

        for image in chain([image], images):  # noqa: B020 (the last image is held below)
            encode_image(image)
        for _ in range(math.ceil(fps * hold_seconds)):
            encode_image(image)
        container.mux(stream.encode())


def _enlarge_frame(frame: np.ndarray) -> np.ndarray:
    """Repeat the pixels of a small frame, which a browser's interpolation would blur."""
    factor = math.ceil(MIN_SIDE / max(frame.shape[:2]))
    return frame.repeat(factor, axis=0).repeat(factor, axis=1)
