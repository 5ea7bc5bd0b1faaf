"""The experiments' figures."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from popl.support import PathLike, atomic_output

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@contextmanager
def create_figure(path: PathLike, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of `width` by `height` inches, and save it to `path` when the block ends."""
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(figsize=(width, height), layout="constrained")
    yield figure
    with atomic_output(path) as temporary_path:
        figure.savefig(temporary_path, dpi=130, metadata={"Creator": "popl reproduce"})
