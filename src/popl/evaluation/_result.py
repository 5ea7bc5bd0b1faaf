"""The result of an evaluation: its tables and its summary."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from popl.evaluation._candidates import POOLED, REFIT
from popl.evaluation._metrics import BIN_COUNT, MIN_PEOPLE, Metrics, Scorer, compute_interval
from popl.evaluation._new_texts import LENGTH_BASELINE
from popl.evaluation._split import Unit
from popl.support import format_count

Outcome = Literal["better", "same", "worse", "undecided"]
Row = dict[str, Any]

_MIN_GAIN = 0.005  # in log loss; a smaller gain is neither better nor worse
_EQUIVALENCE_MARGIN = 0.02  # an interval that reaches this gain is undecided
_CHANCE_LOG_LOSS = float(np.log(2))
_TABLES = "table", "gains", "groups", "calibration"


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Metrics of `method` and the baselines, by number of answers. A metric's `_low` and `_high` are its 95% interval.

    `table` has accuracy, log loss, calibration error and the worst group. `gains` has the paired difference of `method`
    from each baseline; above 0 is better. `groups` has each group's metrics, and `calibration` the reliability curve.
    These tables hold out people, whose texts may be in the training data. `new_texts` holds out prompts instead,
    and `audit` is the table of `Population.audit_reward` for 40 of their answers.
    """

    method: str
    unit: Unit  # the unit of holding out, which the `people` columns count
    headline: int  # the number of answers at which the verdict is computed
    table: pl.DataFrame
    gains: pl.DataFrame
    groups: pl.DataFrame
    calibration: pl.DataFrame
    notes: tuple[str, ...]
    new_texts: pl.DataFrame | None = None
    audit: pl.DataFrame | None = None

    def __repr__(self) -> str:
        columns = "method", "answers", "people", "accuracy", "log_loss", "calibration_error", "worst_group_accuracy"
        with pl.Config(
            tbl_rows=-1,
            tbl_width_chars=120,
            float_precision=3,
            tbl_hide_column_data_types=True,
            tbl_hide_dataframe_shape=True,
        ):
            return "\n".join([str(self.table.select(columns)), self.summary, *self.notes])

    def row(self, method: str, answers: int | None = None) -> Row:
        """Look up one method's metrics.

        Args:
            method: The method's name.
            answers: The number of answers conditioned on. The default is the `headline`.

        Returns:
            That row of `table`.
        """
        answer_count = self.headline if answers is None else answers
        return self.table.row(
            by_predicate=(pl.col("method") == method) & (pl.col("answers") == answer_count), named=True
        )

    @property
    def verdict(self) -> Outcome:
        """`method` against one pooled reward, by log loss at the headline's number of answers."""
        outcome = "same" if self.method == POOLED else _classify_gain(self._get_gain_row(POOLED))
        # On noise, a model can beat the pooled reward merely by being less confident.
        return "same" if outcome == "better" and self._is_at_chance_level else outcome

    @property
    def summary(self) -> str:
        """The main results in prose. For texts, those on held-out prompts come first."""
        return " ".join(filter(None, [self.new_text_summary, self.audit_summary, self.of_new_people]))

    @property
    def new_text_summary(self) -> str:
        if self.new_texts is None:
            return ""
        rows = {row["method"]: row for row in self.new_texts.to_dicts()}
        if (row := rows[self.method])["accuracy"] is None:
            return ""
        interval = (
            f" (95% interval {row['accuracy_low']:.0%} to {row['accuracy_high']:.0%})" if row["accuracy_low"] else ""
        )
        return (
            f"On new {row['unit']}, {self.method} is right {row['accuracy']:.0%} of the time{interval}, and "
            f'"the longer answer wins" {rows[LENGTH_BASELINE]["accuracy"]:.0%}. '
            "Other figures include texts that the fit saw."
        )

    @property
    def audit_summary(self) -> str:
        if self.audit is None:
            return ""
        worst = self.audit.sort("win_rate", descending=True, maintain_order=True).row(0, named=True)
        if not worst["win_rate"]:
            return "No corrupted answer outscored the real one."
        name, rate = worst["corruption"], worst["win_rate"]
        return f"The corruption that most often outscores a real answer is {name}, {rate:.0%} of the time."

    @property
    def of_new_people(self) -> str:
        if self.method == POOLED:
            return "This model is one pooled reward, so there is nothing to compare it with."
        method_row, pooled_row, gain = self.row(self.method), self.row(POOLED), self._get_gain_row(POOLED)
        if gain["log_loss_gain_low"] is None:
            return (
                f"With {method_row['people']} held-out {self.unit}, the data cannot show whether {self.method} "
                f"beats one pooled reward. That takes at least {MIN_PEOPLE}."
            )
        answer_source = "their group" if self.unit == "stand-ins" else "each"
        answer_phrase = f"after {format_count(self.headline, 'answer')} from {answer_source}"
        test_description = f"held-out people {answer_phrase}" if self.headline else "held-out comparisons"
        conclusion = {
            "better": f"{self.method} predicts {test_description} better than one pooled reward",
            "same": f"One pooled reward is just as good as {self.method} for {test_description}",
            "worse": f"One pooled reward is just as good as {self.method}, and in fact better, for {test_description}",
            "undecided": (
                "As far as this data can tell, "
                f"one pooled reward is just as good as {self.method} for {test_description}"
            ),
        }[self.verdict]
        text = (
            f"{conclusion}: log loss {method_row['log_loss']:.3f} for {self.method} against "
            f"{pooled_row['log_loss']:.3f}, a gain of "
            f"{gain['log_loss_gain']:.3f} (95% interval {gain['log_loss_gain_low']:.3f} to "
            f"{gain['log_loss_gain_high']:.3f})."
        )
        if self._is_at_chance_level and pooled_row["log_loss"] >= _CHANCE_LOG_LOSS:
            return f"{text} Neither predicts better than guessing."
        if self.verdict == "undecided":
            return f"{text} More data could still show a difference."
        if (
            self.verdict == "better"
            and REFIT in self.gains["baseline"]
            and _classify_gain(self._get_gain_row(REFIT)) != "better"
        ):
            return f"{text} It is not shown to beat the pooled reward refitted to the same answers."
        return text

    def to_dict(self) -> dict[str, Any]:
        """Serialize the evaluation.

        Returns:
            The verdict, summary, notes and tables, as JSON-compatible values.
        """
        field_names = "method", "unit", "headline", "verdict", "summary", "notes"
        tables = {
            name: table.to_dicts()
            for name in (*_TABLES, "new_texts", "audit")
            if (table := getattr(self, name)) is not None
        }
        return {name: getattr(self, name) for name in field_names} | tables

    @property
    def _is_at_chance_level(self) -> bool:
        return self.row(self.method)["log_loss"] >= _CHANCE_LOG_LOSS

    def _get_gain_row(self, baseline: str) -> Row:
        return self.gains.filter(baseline=baseline, answers=self.headline).row(0, named=True)


def _classify_gain(gain: Row) -> Outcome:
    value, low, high = (gain[f"log_loss_gain{suffix}"] for suffix in ("", "_low", "_high"))
    if low is None:
        return "undecided"
    if abs(value) >= _MIN_GAIN and low * high > 0:
        return "better" if value > 0 else "worse"
    return "same" if high < _EQUIVALENCE_MARGIN else "undecided"


def build_tables(
    results: dict[int, tuple[Scorer, dict[str, Metrics]]], method: str, group_names: list[str]
) -> dict[str, pl.DataFrame]:
    """Return the tables of an Evaluation. `results` has the scorer and each method's metrics, by answer count."""
    rows: dict[str, list[Row]] = {name: [] for name in _TABLES}
    for answer_count, (scorer, methods) in results.items():
        names, owner_count = [group_names[group] for group in scorer.groups], scorer.owner_count
        for name, metrics in methods.items():
            key = {"method": name, "answers": answer_count}
            rows["table"].append(
                key
                | {"people": owner_count}
                | compute_interval("accuracy", metrics.accuracy, owner_count, maximum=1)
                | compute_interval("log_loss", metrics.log_loss, owner_count)
                | compute_interval("calibration_error", metrics.calibration_error, owner_count, maximum=1)
                | _summarize_worst_group(metrics, names, scorer.group_sizes)
            )
            rows["groups"] += [
                key
                | {"group": group, "people": int(size)}
                | compute_interval("accuracy", metrics.group_accuracy[:, index], size, maximum=1)
                | compute_interval("log_loss", metrics.group_log_loss[:, index], size)
                for index, (group, size) in enumerate(zip(names, scorer.group_sizes, strict=True))
            ]
            rows["calibration"] += [
                key
                | {
                    part: float(getattr(metrics, f"bin_{part}")[0, index])
                    for part in ("share", "predicted", "observed")
                }
                for index in range(BIN_COUNT)
                if metrics.bin_share[0, index] > 0
            ]
            if name != method:
                rows["gains"].append(
                    {"baseline": name, "answers": answer_count}
                    | compute_interval(
                        "accuracy_gain", methods[method].accuracy - metrics.accuracy, owner_count, minimum=-1, maximum=1
                    )
                    | compute_interval(
                        "log_loss_gain", metrics.log_loss - methods[method].log_loss, owner_count, minimum=-np.inf
                    )
                )
    empty_schemas = {"groups": ["method", "answers", "group"], "gains": ["baseline", "answers"]}
    return {
        name: pl.DataFrame(table_rows, schema=None if table_rows else empty_schemas[name], infer_schema_length=None)
        for name, table_rows in rows.items()
    }


def _summarize_worst_group(metrics: Metrics, names: list[str], sizes: np.ndarray) -> Row:
    """The minimum over groups is taken in each draw, so the interval includes uncertainty about which is worst."""
    if np.isfinite(metrics.group_accuracy[0]).sum() < 2:
        return {"worst_group": None} | compute_interval("worst_group_accuracy", np.array([np.nan]), 0)
    worst, lowest = np.nanargmin(metrics.group_accuracy[0]), np.fmin.reduce(metrics.group_accuracy, axis=1)
    return {"worst_group": names[worst]} | compute_interval("worst_group_accuracy", lowest, sizes[worst], maximum=1)
