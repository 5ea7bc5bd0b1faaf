"""Small, real image, video and audio files. Each `index` gives different content."""

import wave

import numpy as np
from PIL import Image


def write_media_file(path, index=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".wav":
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes((np.sin(np.arange(80_000) * (index + 2) / 20) * 999).astype("<i2").tobytes())
    elif path.suffix.lower() in (".mp4", ".webm"):
        import av

        with av.open(path, "w") as container:
            stream = container.add_stream("libvpx-vp9", rate=2, width=64, height=48)
            for frame_index in range(4):
                image = Image.new("RGB", (64, 48), (20 * index, 60 * frame_index, 99))
                container.mux(stream.encode(av.VideoFrame.from_image(image)))
            container.mux(stream.encode())
    else:
        Image.new("RGB", (900, 600), (20 * index, 120, 200 - 10 * index)).save(path)
    return path


def write_media_items(directory, suffix="png", count=4, **columns):
    """Write `count` files and their items.csv. `columns` have a format string for the index."""
    columns = {"item": "seg-{}", "media": "clips/secret-model-{}." + suffix, "alt": "Steps from {}"} | columns
    columns = {name: pattern for name, pattern in columns.items() if pattern}
    for index in range(count):
        write_media_file(directory / f"clips/secret-model-{index}.{suffix}", index)
    rows = [[pattern.format(index) for pattern in columns.values()] for index in range(count)]
    (path := directory / "items.csv").write_text("".join(",".join(row) + "\n" for row in [columns, *rows]))
    return path
