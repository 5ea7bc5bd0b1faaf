"""What every study has: settings, an answer store, a moderated dataset, and a session for each respondent."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from popl.population import Population
from popl.study._dataset import Dataset
from popl.study._export import Export
from popl.study._moderation import Moderation
from popl.study._predictor import OnlinePredictor
from popl.study._session import Session
from popl.study._settings import Settings, merge_settings
from popl.study._store import STORE_FILE, AnswerStore
from popl.support import InputError, PathLike


class Study(ABC):
    """A context manager, which any number of threads may share."""

    kind: Literal["pairs", "votes", "choice", "best_worst"]
    settings: Settings
    question: str
    crowd: Population | None = None  # a given model, which chooses the questions in place of the refits

    def __init__(self, source: Any, directory: PathLike, options: Mapping[str, Any]) -> None:
        self._lock, self._directory = threading.RLock(), directory
        self._is_new = not Path(directory, STORE_FILE).exists()
        try:
            self.settings = merge_settings({} if self._is_new else self.store.get_settings(), source, options)
            self._start(source, options)
        except InputError:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "store" in vars(self):
            self.store.close()

    @cached_property
    def store(self) -> AnswerStore:
        """Opened on first use, so that a new study with invalid input creates no directory."""
        return AnswerStore(self._directory)

    @abstractmethod
    def _start(self, source: Any, options: Mapping[str, Any]) -> None:
        """Read and validate `source`, and then create or resume `store`."""

    @property
    @abstractmethod
    def dataset(self) -> Dataset: ...

    @abstractmethod
    def open_session(self, person: int, *, has_length: bool = True) -> Session:
        """Without `has_length`, `settings.length` does not end an adaptive session."""

    @abstractmethod
    def reload(self) -> None:
        """Replace `dataset` with one that has the store's current moderation."""

    def set_predictor(self, dataset: Dataset, predictor: OnlinePredictor | None) -> None:  # noqa: B027
        """Receive a refit of `dataset`."""

    def warm_up(self) -> None:  # noqa: B027
        """Compile or load what a session needs, so that no respondent waits for it."""

    def export_tables(self, *, with_items: bool = True) -> Export:
        return self.dataset.export_tables(self.store, with_items=with_items)

    def set_excluded(self, name: str, is_excluded: bool) -> None:
        if not self.store.has_person(name):
            raise InputError(f"There is no respondent named {name!r}.")
        with self._lock:
            self.store.add_action("exclude", name, "true" if is_excluded else None)
            self.reload()

    def _load_moderation(self) -> Moderation:
        return Moderation.from_actions(self.store.get_actions())
