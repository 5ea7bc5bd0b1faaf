"""Terminal output: progress bars, pluralized counts and the escaping of control characters."""

import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

# Control characters except tab and newline, bidirectional overrides, and surrogates.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: object) -> str:
    """Replace the control characters in `text` with backslash escapes."""
    return _CONTROLS.sub(lambda match: ascii(match.group())[1:-1], str(text))


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


@cache
def _get_progress() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)


@contextmanager
def show_progress(description: str, total: float | None) -> Iterator[Callable[..., None]]:
    """Show a bar on standard error if it is a terminal. Yields `advance(steps=1, description=None)`."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda steps=1, description=None: None
        return
    bars = _get_progress()
    task = bars.add_task(description, total=total)
    bars.start()
    try:
        yield lambda steps=1, description=None: bars.update(task, advance=steps, description=description)
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            bars.stop()


def track_progress[Step](steps: Collection[Step], description: str) -> Iterator[Step]:
    """Iterate over `steps` with a progress bar."""
    with show_progress(description, len(steps)) as advance:
        for step in steps:
            yield step
            advance()
