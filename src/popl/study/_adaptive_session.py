"""A session in which each pair or vote is selected from the answers so far."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, cast, get_args

import numpy as np

from popl.population import Population
from popl.preferences import OUTSIDE
from popl.study._cards import Cards, Question
from popl.study._dataset import AdaptiveDataset
from popl.study._items import ItemTable
from popl.study._predictor import OnlinePredictor, RespondentPosterior
from popl.study._responses import Response, create_preferences, select_answers
from popl.study._selection import QuestionSelector
from popl.study._session import Reply, Session
from popl.study._settings import Settings
from popl.study._store import AnswerStore, Choice
from popl.study._summary import RespondentSummary
from popl.support import InputError

MAX_RESPONSE_COUNT = 2000  # for each person, skips included


class Snapshot(NamedTuple):
    """Parts that index the same rows, and are therefore replaced together."""

    all_items: ItemTable  # with the withdrawn and the merged ones, which `dataset` lacks
    dataset: AdaptiveDataset
    cards: Cards
    selector: QuestionSelector
    predictor: OnlinePredictor | None


class AdaptiveSession(Session):
    responses: list[Response]
    pair: tuple[int, int] | None  # the rows of the open question's left and right item

    def __init__(
        self, store: AnswerStore, settings: Settings, person: int, get_snapshot: Callable[[], Snapshot]
    ) -> None:
        self._get_snapshot = get_snapshot
        super().__init__(store, settings, person)

    @property
    def is_complete(self) -> bool:
        return self._remaining_count <= 0 or not (self.pair or self.is_closed)

    @property
    def question(self) -> Question | None:
        return self.pair and self._snapshot.cards.create_question(*self.pair)

    @property
    def summary(self) -> RespondentSummary:
        """Empty for a panel's respondent, whose session anybody with their id can resume."""
        predictor, items = self._snapshot.predictor, self._snapshot.dataset.items
        if predictor is None or self._posterior is None or self.respondent.is_panel:
            return RespondentSummary()
        return RespondentSummary.from_posterior(
            self._posterior, predictor, self._snapshot.cards, has_several_prompts=bool(items.contexts.any())
        )

    def create_personal_model(self, crowd: Population) -> Population:
        """A `crowd` that is itself a personal model does not learn a pair twice."""
        items, predictor = self._snapshot.dataset.items, self._snapshot.predictor
        answers = select_answers(self._store.read_answers(self._person), items)
        if self._snapshot.dataset.has_given_model:
            prefs = create_preferences(answers, items.original_items)
        else:
            prefs = create_preferences(answers, items.create_fit_items(has_texts=bool(crowd.recipe.encoder)))
        prefs = prefs if crowd.recipe.outside else prefs.take(~prefs.with_outside)
        if len(crowd.answered) and predictor:
            pairs = predictor.fingerprints[prefs.chosen] + predictor.fingerprints[prefs.rejected]
            prefs = prefs.take(~np.isin(pairs, crowd.answered))
        return crowd.personalize(prefs)

    def refresh(self) -> None:
        """Read the store and the study's current items and model, and open a question if none is open."""
        while True:
            self._snapshot, self.pair = self._get_snapshot(), None
            self._load_responses()
            if self.is_closed or self._remaining_count <= 0:
                return
            items, selector = self._snapshot.dataset.items, self._snapshot.selector
            left, right = items.get_row(self.respondent.left), items.get_row(self.respondent.right)
            if selector.is_open(left, right, self.responses):
                self.pair = left, right
                return
            if (pair := selector.select(self.responses, self._snapshot.predictor, self._posterior)) is None:
                return
            if ticket := self._store.open_question(self._person, self.ticket, *map(items.get_description, pair)):
                self.respondent, self.pair = self.respondent._replace(ticket=ticket), pair
                return

    def _load_responses(self) -> None:
        self.__dict__.pop("_posterior", None)
        self.respondent = self._store.get_respondent(self._person)
        get_row, stored = self._snapshot.dataset.items.get_row, self._store.get_responses(self._person)
        self.responses = [Response(get_row(left), get_row(right), choice) for left, right, choice in stored]
        self.response_count = len(self.responses)
        self.answer_count = sum(choice != "skip" or right == OUTSIDE for _, right, choice in self.responses)
        self.last_reply = self.responses[-1].choice if self.responses else None, None
        self._remaining_count = MAX_RESPONSE_COUNT - self.response_count
        self.length = self._settings.length
        if self.length is not None:
            open_count = self._snapshot.selector.count_open_questions(self.responses)
            self._remaining_count = max(0, min(self._remaining_count, self.length - self.answer_count, open_count))
            self.length = self.answer_count + self._remaining_count

    def _save_answer(self, choice: Reply, worst: int | None) -> str | None:
        if choice not in get_args(Choice) or worst is not None:
            raise InputError("choice must be left, right, tie or skip, with no worst.")
        is_pass = self._snapshot.dataset.votes and choice == "tie"
        return self._store.add_answer(self._person, self.ticket, "skip" if is_pass else cast(Choice, choice))

    @cached_property
    def _posterior(self) -> RespondentPosterior | None:
        predictor = self._snapshot.predictor
        return predictor.infer_posterior(self.responses) if predictor else None
