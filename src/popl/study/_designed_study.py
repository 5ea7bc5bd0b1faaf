"""A conjoint or MaxDiff study, whose tasks are fixed in advance so that levels stay balanced."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import polars as pl

from popl.design import StudySpecification, generate_design, read_specification
from popl.methods import has_converged
from popl.population import Population
from popl.preferences import Preferences, read_preferences
from popl.study._cards import apply_labels
from popl.study._dataset import Analysis
from popl.study._export import Export, write_table
from popl.study._moderation import Moderation
from popl.study._questionnaire import DesignedSession, Questionnaire
from popl.study._store import AnswerStore
from popl.study._study import Study
from popl.support import InputError, PathLike

_WORDING_KEYS = "title", "question", "respondent_parameter", "completion_url"  # these may change between runs
_ADAPTIVE_OPTIONS = {
    "votes": "--votes or --pairs",
    "suggestions": "--suggestions",
    "encoder": "--encoder",
    "columns": "--column",
}


@dataclass(frozen=True, eq=False)
class DesignedDataset:
    questionnaire: Questionnaire
    moderation: Moderation

    def load_preferences(self, store: AnswerStore, *, has_texts: bool) -> Preferences | None:
        if (table := self._tabulate_answers(store)[0]).filter(holdout=0).is_empty():
            return None
        names = [profile.name for profile in self.questionnaire.specification.profile_questions]
        return read_preferences(table, columns={"profile": names} if names else None)

    def export_tables(self, store: AnswerStore, *, with_items: bool = True) -> Export:
        (table, moderated_count), directory = self._tabulate_answers(store), store.directory
        if with_items:
            write_table(self.questionnaire.design, directory / "design.csv")
        write_table(table, directory / "answers.csv")
        counts = len(table.filter(alternative=1)), table["annotator"].n_unique(), 0, moderated_count
        return Export(directory / "answers.csv", directory / "design.csv", False, *counts)

    def analyze_fit(self, crowd: Population, prefs: Preferences) -> Analysis:
        if self.questionnaire.specification.is_maxdiff:
            table = crowd.compute_maxdiff_scores(set_size=self.questionnaire.specification.alternative_count)
            caption = "Scores that sum to 100, on a ratio scale, with 95% intervals."
        else:
            table = crowd.effects().select("attribute", "level", "effect", "low", "high")
            caption = "Effects in logits, with 95% intervals: for one unit of a number, or against the first level."
        results = {"columns": table.columns, "rows": table.rows(), "caption": caption}
        answer_count = len(set(zip(prefs.annotator.tolist(), prefs.task.tolist(), strict=True)))
        return Analysis(None, results | {"answers": answer_count, "converged": has_converged(crowd.diagnostic_rows)})

    def _tabulate_answers(self, store: AnswerStore) -> tuple[pl.DataFrame, int]:
        """The answers that count, and the number of tasks that excluded people answered."""
        answers, excluded_names = store.get_design_answers(), self.moderation.excluded_names
        table = self.questionnaire.tabulate_answers([answer for answer in answers if answer.name not in excluded_names])
        task_count = sum(answer.question >= self.questionnaire.profile_count for answer in answers)
        return table, task_count - len(table.filter(alternative=1))


class DesignedStudy(Study):
    """`source` is whatever `read_specification` takes. `options` are fields of `Settings`, which override it.

    The design is stored with the answers, so it never changes once there is one.
    """

    def __init__(self, source: Any, directory: PathLike, **options: Any) -> None:
        super().__init__(source, directory, options)

    def _start(self, source: Any, options: Mapping[str, Any]) -> None:
        for name, option in _ADAPTIVE_OPTIONS.items():
            if options.get(name) is not None:
                raise InputError(f"{option} does not apply to a designed study.")
        settings = self.settings
        overrides = {key: getattr(settings, key) or None for key in _WORDING_KEYS}
        specification = read_specification(source, **overrides)
        if settings.length is not None:
            if settings.length <= (holdout_count := specification.holdout_count):
                raise InputError(f"-n must be greater than the number of holdout tasks, {holdout_count}.")
            specification = read_specification(specification, tasks=settings.length - holdout_count)
        self.settings = replace(settings, **specification.model_dump(include=set(_WORDING_KEYS), exclude_none=True))
        self.kind, self.question = "best_worst" if specification.is_maxdiff else "choice", specification.question
        labels = {name: name.replace("_", " ") for name in specification.attributes} | dict(settings.labels)
        attribute_labels = apply_labels(specification.attributes, labels)
        self.questionnaire = Questionnaire(specification, self._load_design(specification), attribute_labels)
        self.store.set_settings(asdict(settings))  # without the file's values, which would override its later edits
        self.reload()

    @property
    def dataset(self) -> DesignedDataset:
        return self._dataset

    def open_session(self, person: int, *, has_length: bool = True) -> DesignedSession:
        return DesignedSession(self.store, self.settings, person, self.questionnaire)

    def reload(self) -> None:
        with self._lock:
            self._dataset = DesignedDataset(self.questionnaire, self._load_moderation())

    def _load_design(self, specification: StudySpecification) -> pl.DataFrame:
        """The stored design if it is of this `specification`. Otherwise a new one, unless there are answers."""
        directory, stored = self.store.directory, self.store.get_settings()
        if (last_kind := self.store.get_last_kind()) in ("pairs", "votes"):
            raise InputError(f"{directory} holds answers to pairs or votes. Give --answers a new directory.")
        current = specification.model_dump(mode="json", exclude=set(_WORDING_KEYS))
        previous = stored.get("specification", {})
        changed_keys = [key for key, value in previous.items() if current[key] != value]
        if previous and not changed_keys:
            return pl.DataFrame(stored["design"])
        if last_kind:
            key = changed_keys[0]
            raise InputError(
                f"{directory} holds answers to another design: {key} was {previous[key]!r}, and is now "
                f"{current[key]!r}. Restore it, or give --answers a new directory."
            )
        design = generate_design(specification)
        self.store.replace_all_tickets()
        self.store.set_settings({"specification": current, "design": design.to_dict(as_series=False)})
        return design
