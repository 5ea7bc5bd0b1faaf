"""One respondent's progress, which the terminal and the web page both drive."""

from abc import ABC, abstractmethod
from urllib.parse import quote

from popl.population import Population
from popl.study._cards import Question, TaskQuestion
from popl.study._settings import Settings
from popl.study._store import AnswerStore, Respondent
from popl.study._summary import RespondentSummary

type Reply = str | int  # a `Choice`, "none", or an option's number from 1


class Session(ABC):
    """All state is in the store, so a session can be dropped and opened again at any time. It is not thread-safe.

    `answer` and `undo` take the `ticket` that was current when the question was shown. If it is stale, they change
    nothing and return False.
    """

    respondent: Respondent
    answer_count: int  # the responses that count towards `length`: a pass does, and a skipped pair does not
    response_count: int
    length: int | None
    last_reply: tuple[Reply | None, int | None]  # with the worst option

    def __init__(self, store: AnswerStore, settings: Settings, person: int) -> None:
        self._store, self._settings, self._person = store, settings, person
        self.refresh()

    @property
    def ticket(self) -> str:
        return self.respondent.ticket

    @property
    def is_closed(self) -> bool:
        return bool(self.respondent.is_closed)

    @property
    def can_undo(self) -> bool:
        return not self.is_closed and self.response_count > self.respondent.locked_count

    @property
    def completion_url(self) -> str | None:
        if not (self._settings.completion_url and self.is_complete):
            return None
        return self._settings.completion_url.replace("{id}", quote(self.respondent.name, safe=""))

    @property
    def summary(self) -> RespondentSummary:
        return RespondentSummary()

    @property
    @abstractmethod
    def is_complete(self) -> bool:
        """Whether the respondent has answered every question, be the study open or closed."""

    @property
    @abstractmethod
    def question(self) -> Question | TaskQuestion | None:
        """None if the session is complete or the study is closed."""

    @abstractmethod
    def refresh(self) -> None:
        """Read the store again."""

    @abstractmethod
    def create_personal_model(self, crowd: Population) -> Population:
        """What `popl personalize` makes of the respondent's answers."""

    def answer(self, ticket: str, choice: Reply, worst: int | None = None) -> bool:
        """The answer is on disk if this returns True. Raises InputError if the question does not offer it."""
        is_open = ticket == self.ticket and not (self.is_complete or self.is_closed)
        is_saved = bool(is_open and self._save_answer(choice, worst))
        self.refresh()
        return is_saved

    def undo(self, ticket: str) -> bool:
        """Delete the last response, and ask its question again."""
        is_deleted = bool(self._store.undo_answer(self._person, ticket))
        self.refresh()
        return is_deleted

    @abstractmethod
    def _save_answer(self, choice: Reply, worst: int | None) -> str | None:
        """The next ticket, or None if the current one has become stale."""
