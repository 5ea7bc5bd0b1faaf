"""A study of pairs or votes on a list of items, which the organiser can moderate."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import polars as pl

from popl.features import convert_names_to_texts, find_unknown_names
from popl.population import Population
from popl.preferences import Items, read_items
from popl.study._adaptive_session import AdaptiveSession, Snapshot
from popl.study._cards import Cards
from popl.study._dataset import AdaptiveDataset, Dataset
from popl.study._items import ItemTable
from popl.study._media import copy_media_files
from popl.study._moderation import Moderation, apply_moderation, collect_items, resolve_merges
from popl.study._predictor import OnlinePredictor, warm_up_personalization
from popl.study._responses import count_occurrences, index_answers, list_answered_items
from popl.study._selection import QuestionSelector
from popl.study._store import Action, Status, Suggestion, create_answer_frame
from popl.study._study import Study
from popl.support import InputError, PathLike, format_count

_log = logging.getLogger(__name__)


class AdaptiveStudy(Study):
    """`items` is whatever `read_items` takes, except an array. `options` are fields of `Settings`.

    Without a `crowd`, the study is new, and a `RefitScheduler` gives it a model as answers arrive.
    """

    snapshot: Snapshot

    def __init__(self, crowd: Population | None, items: Any, directory: PathLike, **options: Any) -> None:
        self.crowd = crowd
        super().__init__(items, directory, options)

    def _start(self, source: Any, options: Mapping[str, Any]) -> None:
        crowd, settings = self.crowd, self.settings
        self._ignored = list(settings.columns.get("ignore", ()))
        columns = dict(settings.columns) | ({} if settings.shows_media else {"media": [""]})
        if crowd is None:
            items = read_items(source, columns=columns)
        else:
            self.crowd, items = _adapt_model(crowd, crowd.recipe.read_items(source, columns=columns or None))
            self._ignored += crowd.recipe.conventions.columns.get("ignore", ())
        self._listed = ItemTable.from_items(items, ignored=self._ignored)
        if settings.encoder and items.media is not None and items.texts is None:
            raise InputError(f"--encoder reads texts, and {items.source} has media but no text column.")
        self.accepts_suggestions = crowd is None and self._listed.accepts_suggestions
        if options.get("suggestions") and not self.accepts_suggestions:
            raise InputError(
                "--suggestions needs a new study, with no model, of names or texts with no numbers or media."
            )
        if duplicate_count := int((~self._listed.offered).sum()):
            _log.warning(
                f"{items.source} repeats {format_count(duplicate_count, 'row')}. Each item is asked about as one."
            )
        self._set_kind()
        if self._is_new:
            self.snapshot = self._create_snapshot(
                Moderation.from_actions([]), [], create_answer_frame([[]] * 4, {}, {})
            )
        else:
            answers = self.store.read_answers()
            self.snapshot = self._create_snapshot(self._load_moderation(), self.store.get_suggestions(), answers)
            self._check_earlier_items(list_answered_items(answers))
        copy_media_files(self._listed.media_sources, self.store.directory)
        self.store.set_settings(asdict(self.settings))

    @property
    def dataset(self) -> AdaptiveDataset:
        return self.snapshot.dataset

    @property
    def items(self) -> ItemTable:
        return self.snapshot.dataset.items

    def open_session(self, person: int, *, has_length: bool = True) -> AdaptiveSession:
        settings = self.settings if has_length else replace(self.settings, length=None)
        return AdaptiveSession(self.store, settings, person, lambda: self.snapshot)

    def warm_up(self) -> None:
        warm_up_personalization()

    def set_predictor(self, dataset: Dataset, predictor: OnlinePredictor | None) -> None:
        with self._lock:
            if self.crowd is None and dataset is self.dataset:
                self.snapshot = self.snapshot._replace(predictor=predictor)

    def reload(self) -> None:
        with self._lock:
            moderation, suggestions = self._load_moderation(), self.store.get_suggestions()
            self.snapshot = self._create_snapshot(moderation, suggestions, self.store.read_answers())

    def has_wording(self, text: str) -> bool:
        """Whether an item, withdrawn or not, has or had this wording."""
        return bool(len(self.snapshot.all_items.find_wording(text)))

    def set_wording(self, digest: str, text: str | None) -> None:
        """Correct an item's wording, or with None restore it."""
        with self._lock:
            items, row = self.snapshot.all_items, self._find_row(digest)
            if not (column := items.wording_column):
                raise InputError("These items are rows of attributes, which have no wording to correct.")
            if text is not None:
                matches = [other for other in items.find_wording(text) if items.digests[other] != digest]
                if any(items.contexts[other] == items.contexts[row] for other in matches):
                    raise InputError(f"Another item has or had the wording {text!r}. Merge the two instead.")
            self._apply_action("reword", items.descriptions[row], None if text == items.table[column][row] else text)

    def set_merge_target(self, digest: str, target_digest: str | None) -> None:
        """Merge an item into another, or with None separate it again."""
        with self._lock:
            items, row, target = self.snapshot.all_items, self._find_row(digest), None
            if target_digest is not None:
                target = items.descriptions[target_row := self._find_row(target_digest)]
                target = resolve_merges(items, self.dataset.moderation).get(target, target)
                if target == items.descriptions[row]:
                    raise InputError("An item cannot be merged into itself, or into an item that is merged into it.")
                if items.contexts[row] != items.contexts[target_row]:
                    raise InputError("These two items have different prompts, so they cannot be merged.")
                if not (target in self.items.indices and self.items.offered[self.items.indices[target]]):
                    raise InputError("The target of a merge must be an item that is still asked about.")
            self._apply_action("merge", items.descriptions[row], target)

    def set_withdrawn(self, digest: str, is_withdrawn: bool) -> None:
        with self._lock:
            description = self.snapshot.all_items.descriptions[self._find_row(digest)]
            self._apply_action("withdraw", description, "true" if is_withdrawn else None)

    def set_suggestion_status(self, suggestion_id: int, status: Status) -> None:
        with self._lock:
            suggestions = {suggestion.id: suggestion for suggestion in self.store.get_suggestions()}
            if suggestion_id not in suggestions:
                raise InputError(f"There is no suggestion with id {suggestion_id}.")
            suggestions[suggestion_id] = suggestions[suggestion_id]._replace(status=status)
            self._apply_action("decide", str(suggestion_id), status, list(suggestions.values()))

    def _apply_action(
        self, action: Action, subject: str, value: str | None, suggestions: list[Suggestion] | None = None
    ) -> None:
        """An action that would leave nothing to ask is refused, and is not stored."""
        moderation = Moderation.from_actions([*self.store.get_actions(), (action, subject, value)])
        snapshot = self._create_snapshot(
            moderation, suggestions or self.store.get_suggestions(), self.store.read_answers()
        )
        self.store.add_action(action, subject, value)
        self.snapshot = snapshot

    def _find_row(self, digest: str) -> int:
        if digest not in (digests := self.snapshot.all_items.digests):
            raise InputError(f"There is no item with id {digest!r}.")
        return digests.index(digest)

    def _set_kind(self) -> None:
        """From the first that is known of the setting, the last stored response and the given model."""
        last_kind = None if self._is_new else self.store.get_last_kind()
        if last_kind == "designed":
            raise InputError(f"{self._directory} holds answers to a designed study. Give --answers a new directory.")
        if (votes := self.settings.votes) is None:
            votes = last_kind == "votes" if last_kind else bool(self.crowd and self.crowd.recipe.only_votes)
        if votes and self.crowd:
            self.crowd.recipe.require_outside("A yes/no question")
        self.settings, self.kind = replace(self.settings, votes=votes), "votes" if votes else "pairs"
        self.question = self.settings.question or ("Yes or no?" if votes else "Which do you prefer?")

    def _check_earlier_items(self, answered: list[str]) -> None:
        """Warn of `answered` items that are no longer listed, and refuse a list that is mostly another one."""
        directory, source, items = self._directory, self._listed.source, self.snapshot.all_items
        listed_rows = set(map(items.get_row, self._listed.descriptions))
        earlier_rows = {items.get_row(items.descriptions[row]) for row in np.flatnonzero(~items.offered)} - listed_rows
        earlier_count, common_count = len(earlier_rows), len(listed_rows & set(map(items.get_row, answered)))
        # A given model learns one person from any number of lists, but a new study is about one list.
        if self.crowd is None and common_count < min(earlier_count, len(listed_rows) - common_count):
            raise InputError(
                f"{directory} holds answers about another list: {common_count:,} of its "
                f"{common_count + earlier_count:,} answered items are in {source}. Give --answers a new directory."
            )
        if earlier_count:
            _log.warning(
                f"{directory} also holds answers about {format_count(earlier_count, 'item')} that {source} lacks. "
                "They still count, for those items as they were shown."
            )

    def _create_snapshot(
        self, moderation: Moderation, suggestions: list[Suggestion], answers: pl.DataFrame
    ) -> Snapshot:
        suggestions, answered = suggestions * self._listed.accepts_suggestions, list_answered_items(answers)
        try:
            all_items = collect_items(self._listed, suggestions, answered, moderation, ignored=self._ignored)
        except InputError as error:
            raise InputError(
                f"{self._directory} holds answers about other items than {self._listed.source}. {error} "
                "To start a new study, give --answers a new directory."
            ) from error
        if self.crowd and self.crowd.recipe.reads_only_names and len(all_items) > len(self._listed):
            self.crowd = self.crowd.with_names(find_unknown_names(self.crowd.recipe, all_items.original_items))
        items, votes, predictor = apply_moderation(all_items, moderation), self.kind == "votes", None
        fingerprints = np.random.PCG64(0).random_raw(len(items) + 1)
        if self.crowd is not None and len(items):
            predictor = OnlinePredictor(self.crowd, self.crowd.recipe.encode(items.original_items), items)
            fingerprints[: len(predictor.fingerprints)] = predictor.fingerprints
        show_counts = count_occurrences(index_answers(answers, items, moderation.excluded_names), len(items))
        selector = QuestionSelector(items, fingerprints, show_counts, votes=votes)
        if not selector.count_open_questions([]):
            condition = " with the same prompt" if "prompt" in items.table else ""
            raise InputError(
                "That would leave no question to ask."
                if len(items) < len(all_items)
                else f"{items.source} has no two items{condition} that can be told apart. Give more items."
            )
        dataset = AdaptiveDataset(items, moderation, self.settings.labels, votes, self.crowd is not None)
        return Snapshot(all_items, dataset, Cards(items, dataset.labels), selector, predictor)


def _adapt_model(crowd: Population, items: Items) -> tuple[Population, Items]:
    """`crowd` extended to the names in `items` that it lacks, and the items as it reads them."""
    if crowd.method == "bradley-terry":
        _log.warning("A bradley-terry model does not adapt to a person. Its questions only collect answers.")
    if not (new_names := find_unknown_names(crowd.recipe, items)):
        return crowd, items
    if crowd.recipe.encoder and items.are_bare_names:
        return crowd, convert_names_to_texts(items)
    if crowd.recipe.reads_only_names and len(new_names) < len(items):
        _log.warning(
            f"{items.source} has {format_count(len(new_names), 'name')} that the model does not know, such as "
            f"{new_names[0]!r}. Each starts with the prior."
        )
        return crowd.with_names(new_names), items
    return crowd, items
