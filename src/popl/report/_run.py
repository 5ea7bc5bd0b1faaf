"""The report on an explore run."""

import re
from collections import defaultdict
from typing import Any

import numpy as np

from popl.population import Z_95
from popl.qd import Run, crowd_picks
from popl.report._page import format_label, format_text, write_page
from popl.support import PathLike

_MAX_POINT_COUNT, _BEST_TEXT_COUNT = 400, 5
# English function words of four letters or more. Descendants inherit their parents' phrasing, so these can correlate
# with a camp's reward although they say nothing about it.
_STOP_WORDS = frozenset(
    """
    about above across after again against along already also although always among another anyone anything around
    because been before behind being below between both cannot could does doing done down during each either else
    enough even ever every everyone everything from further gets give going have having here however instead into
    itself just like made make makes many maybe might more most much must need needs neither never often once ones
    only onto other others ought ours over perhaps please quite rather really same shall should since some someone
    something still such take than that their theirs them then there therefore these they thing things think this
    those though through thus toward towards under unless until upon very want well were what whatever when where
    whether which while whom whose will with within without would your yours aren couldn didn doesn hasn haven shouldn
    wasn weren wouldn
    """.split()  # noqa: SIM905
)


def write_run_report(run: Run, path: PathLike, *, title: str | None = None) -> None:
    """Write one HTML page with a run's map, each cell's texts and their ancestry, and its progress.

    Args:
        run: From `explore` or `open_run`.
        path: The file to write.
        title: The page's heading.
    """
    qualities = [elite.quality or 0 for elite in run.elites]
    metrics = "coverage", "qd_score"
    write_page(
        path,
        "run.html",
        script="run.js",
        title=title,
        run=run,
        best_texts=sorted(run.elites, key=lambda elite: -(elite.quality or 0))[:_BEST_TEXT_COUNT],
        picks=crowd_picks(run),
        keywords=_find_keywords(run),
        quality_range=(min(qualities, default=0), max(qualities, default=1)),
        is_code=run.is_code,
        rejections=run.rejections.most_common(),
        curves={name: _build_polyline([getattr(point, name) for point in run.curve]) for name in metrics},
        data=_serialize_run(run),
    )


def _find_keywords(run: Run, max_word_count: int = 6, min_text_count: int = 3) -> dict[str, list[str]]:
    """For each camp that is an axis, the words of the texts that it scores higher than the other camps do.

    A word qualifies if `r * sqrt(n)` exceeds Z_95, where r is its correlation with that difference over n texts.
    """
    picks = crowd_picks(run)
    camp_names = {index: axis.name for index, axis in enumerate(run.axes) if axis.name in picks}
    if len(camp_names) < 2:
        return {}
    texts, rows_by_word = [text for text in run.texts if text.cell is not None], defaultdict(list)
    residuals = np.array([[text.measures[index] for index in camp_names] for text in texts], float)
    residuals -= residuals.mean(axis=1, keepdims=True)
    residuals = (residuals - residuals.mean(axis=0)) / residuals.std(axis=0).clip(1e-9)
    for row, text in enumerate(texts):
        for word in sorted(set(re.findall(r"\w{4,}", text.text.lower())) - _STOP_WORDS):
            rows_by_word[word].append(row)
    z_scores = {
        word: residuals[rows].sum(axis=0) / np.sqrt(len(rows) * (1 - len(rows) / len(texts)))
        for word, rows in rows_by_word.items()
        if min_text_count <= len(rows) < len(texts)
    }
    keywords = {}
    for column, name in enumerate(camp_names.values()):
        words = sorted(z_scores, key=lambda word: -z_scores[word][column])[:max_word_count]
        keywords[name] = [word for word in words if z_scores[word][column] > Z_95]
    return keywords


def _build_polyline(values: list[float]) -> dict[str, Any]:
    """SVG points in the unit square, and the range of `values`."""
    values = [0, *values]
    low, high, last_step = min(values), max(values), max(len(values) - 1, 1)
    steps = [*range(0, len(values) - 1, len(values) // _MAX_POINT_COUNT + 1), len(values) - 1]
    points = " ".join(f"{step / last_step:.4f},{1 - (values[step] - low) / (high - low or 1):.4f}" for step in steps)
    return {"points": points, "low": low, "high": high}


def _serialize_run(run: Run) -> dict[str, Any]:
    """The data of run.js: the texts that have a cell, and their ancestors."""
    included_ids = {text.id for text in run.texts if text.cell is not None}
    for text in reversed(run.texts):
        if text.id in included_ids:
            included_ids.update(text.parents)
    elite_ids = {elite.id for elite in run.elites}
    return {
        "axes": [
            {
                "name": format_label(axis.name),
                "bins": [format_label(axis.describe(index)) for index in range(axis.count)],
                "ends": None if axis.categorical else list(map(format_label, axis.labels)),
            }
            for axis in run.axes
        ],
        "seeds": list(map(format_text, run.task["seeds"])),
        "texts": {
            text.id: {
                "id": text.id,
                "text": format_text(text.text),
                "parents": text.parents,
                "quality": None if text.quality is None else round(text.quality, 5),
                "cell": text.cell,
                "feedback": format_text(text.feedback),
                "isElite": text.id in elite_ids,
            }
            for text in run.texts
            if text.id in included_ids
        },
    }
