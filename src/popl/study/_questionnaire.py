"""A designed study's questions, the table of its answers, and the session that asks them."""

from dataclasses import dataclass

import polars as pl

from popl.design import StudySpecification, create_answer_table
from popl.population import Population
from popl.preferences import read_preferences
from popl.study._cards import AttributeRow, TaskQuestion, format_value
from popl.study._session import Reply, Session
from popl.study._settings import Settings
from popl.study._store import AnswerStore, DesignAnswer
from popl.support import InputError

_ANSWER_SCHEMA = pl.Schema(
    {"person": pl.Int64, "annotator": pl.String, "question": pl.Int64, "best": pl.Int64, "worst": pl.Int64}
)


@dataclass(frozen=True, eq=False)
class Questionnaire:
    """Each person is asked the profile questions, and then the tasks of one version of `design`."""

    specification: StudySpecification
    design: pl.DataFrame  # from `generate_design`
    attribute_labels: list[str]

    @property
    def task_count(self) -> int:
        return self.specification.task_count + self.specification.holdout_count

    @property
    def profile_count(self) -> int:
        return len(self.specification.profile_questions)

    def compute_version[T: (int, pl.Expr)](self, person: T) -> T:
        """Versions rotate in the order in which people join."""
        return (person - 1) % self.specification.version_count + 1

    def create_question(self, person: int, index: int) -> TaskQuestion:
        specification = self.specification
        if index < self.profile_count:
            profile = specification.profile_questions[index]
            return TaskQuestion("profile", profile.question, list(profile.options))
        task_index = (self.compute_version(person) - 1) * self.task_count + index - self.profile_count
        rows = self.design.slice(task_index * specification.alternative_count, specification.alternative_count)
        if specification.is_maxdiff:
            return TaskQuestion("best_worst", specification.question, rows["item"].to_list())
        attributes = [
            AttributeRow(label, list(map(format_value, rows[name])))
            for name, label in zip(specification.attributes, self.attribute_labels, strict=True)
        ]
        return TaskQuestion("choice", specification.question, [""] * len(rows), attributes, specification.none_label)

    def tabulate_answers(self, answers: list[DesignAnswer]) -> pl.DataFrame:
        """The long layout of `create_answer_table`, with a column for each profile question."""
        table = pl.DataFrame(answers, _ANSWER_SCHEMA, orient="row")
        responses = table.filter(pl.col("question") >= self.profile_count).select(
            "annotator",
            "best",
            "worst",
            version=self.compute_version(pl.col("person")),
            task=pl.col("question") - self.profile_count + 1,
        )
        for index, profile in enumerate(self.specification.profile_questions):
            option = pl.col("best").replace_strict(dict(enumerate(profile.options, 1)), default=None)
            values = table.filter(question=index).select("annotator", option.cast(pl.String).alias(profile.name))
            responses = responses.join(values, "annotator", "left", maintain_order="left")
        return create_answer_table(self.specification, self.design, responses)


class DesignedSession(Session):
    length: int

    def __init__(self, store: AnswerStore, settings: Settings, person: int, questionnaire: Questionnaire) -> None:
        self._questionnaire = questionnaire
        self.length = questionnaire.profile_count + questionnaire.task_count
        super().__init__(store, settings, person)

    @property
    def is_complete(self) -> bool:
        return self.response_count >= self.length

    @property
    def question(self) -> TaskQuestion | None:
        if self.is_complete or self.is_closed:
            return None
        return self._questionnaire.create_question(self._person, self.response_count)

    def refresh(self) -> None:
        # The ticket is read first: if another request intervenes, it is stale, and cannot answer the wrong question.
        self.respondent = self._store.get_respondent(self._person)
        self._answers = self._store.get_design_answers(self._person)
        self.answer_count = self.response_count = len(self._answers)
        self.last_reply = None, None
        for answer in self._answers[-1:]:
            is_profile = answer.question < self._questionnaire.profile_count
            self.last_reply = answer.best or ("skip" if is_profile else "none"), answer.worst

    def create_personal_model(self, crowd: Population) -> Population:
        table = self._questionnaire.tabulate_answers(self._answers)
        return crowd.personalize(read_preferences(table)) if len(table) else crowd

    def _save_answer(self, choice: Reply, worst: int | None) -> str | None:
        question = self._questionnaire.create_question(self._person, self.response_count)
        numbers, is_profile = range(1, len(question.options) + 1), question.kind == "profile"
        words = ["skip"] if is_profile else ["none"] * bool(question.none_label)
        if choice not in (*numbers, *words):
            raise InputError(f"choice must be {' or '.join([f'a number from 1 to {len(numbers)}', *words])}.")
        if question.kind != "best_worst" and worst is not None:
            raise InputError("This question takes no worst.")
        if question.kind == "best_worst" and (worst not in numbers or worst == choice):
            raise InputError(f"worst must be a number from 1 to {len(numbers)} other than choice.")
        best = choice if isinstance(choice, int) else 0
        return self._store.add_design_answer(self._person, self.ticket, best, worst, is_profile=is_profile)
