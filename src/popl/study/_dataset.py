"""What the fit and the export of a study read. A dataset is immutable, and is pickled for the worker process."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import polars as pl

from popl.population import Population
from popl.preferences import Preferences
from popl.study._export import Export, get_table_path, has_inline_texts, tabulate_answers, tabulate_items, write_table
from popl.study._items import ItemTable
from popl.study._moderation import Moderation
from popl.study._predictor import OnlinePredictor
from popl.study._responses import create_preferences, select_answers
from popl.study._results import analyze_fit
from popl.study._store import NO_ITEM, AnswerStore


class Analysis(NamedTuple):
    predictor: OnlinePredictor | None
    results: dict[str, Any]  # for the organiser's page


class Dataset(Protocol):
    @property
    def moderation(self) -> Moderation: ...

    def load_preferences(self, store: AnswerStore, *, has_texts: bool) -> Preferences | None:
        """The answers that count, or None if there is nothing to fit."""

    def export_tables(self, store: AnswerStore, *, with_items: bool = True) -> Export:
        """Write the answers that count into the store's directory."""

    def analyze_fit(self, crowd: Population, prefs: Preferences) -> Analysis: ...


@dataclass(frozen=True, eq=False)
class AdaptiveDataset:
    """Pairs and votes on `items`, to which `moderation` has been applied."""

    items: ItemTable
    moderation: Moderation
    labels: Mapping[str, str]
    votes: bool
    has_given_model: bool  # which selects the questions, so that a refit returns no predictor

    def load_preferences(self, store: AnswerStore, *, has_texts: bool) -> Preferences | None:
        answers = select_answers(store.read_answers(), self.items, self.moderation.excluded_names)
        items = replace(self.items.create_fit_items(has_texts=has_texts), media_directory=store.directory)
        prefs = create_preferences(answers, items)
        return prefs if len(prefs) else None

    def export_tables(self, store: AnswerStore, *, with_items: bool = True) -> Export:
        answers = store.read_answers()
        selected = select_answers(answers, self.items, self.moderation.excluded_names)
        table = tabulate_answers(selected, self.items, votes=self.votes)
        answers_path = get_table_path(store.directory, "answers", table)
        items_path = get_table_path(store.directory, "items", self.items.table)
        if with_items:
            write_table(tabulate_items(self.items), items_path)
        write_table(table, answers_path)
        skipped_count = len(answers.filter(pl.col("right") != NO_ITEM, choice="skip"))
        counts = len(table), table["annotator"].n_unique(), skipped_count, len(answers) - skipped_count - len(table)
        return Export(answers_path, items_path, not has_inline_texts(self.items), *counts)

    def analyze_fit(self, crowd: Population, prefs: Preferences) -> Analysis:
        predictor, results = analyze_fit(crowd, prefs, self.items, self.labels)
        return Analysis(None if self.has_given_model else predictor, results)
