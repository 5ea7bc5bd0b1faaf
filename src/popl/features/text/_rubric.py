"""Rubrics: a language model's answers to yes/no questions about each text, as named features."""

import copy
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import batched
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict, ValidationError

from popl.features._prompts import flatten_prompts
from popl.features.text import _cache
from popl.features.text._rubric_judge import JudgeSettings, PinnedJudge, parse_judge
from popl.language_models import Judge, LanguageModel, Query, format_exchange
from popl.support import InputError, PathLike, require_count, show_progress

_log = logging.getLogger(__name__)

MAX_QUESTION_COUNT, MAX_QUESTION_LENGTH = 64, 1000
MAX_LOG_ODDS = 8.0
_MAX_RATING_LOG_ODDS = 3.0  # ratings of 1 and 10 are probabilities 0 and 1; this is about half a step inside
_NAME_PATTERN = re.compile(r"\w(?:[\w -]{0,38}\w)?")
# A local model returns a whole batch at once, so this bounds the work that an interruption loses.
_LOCAL_BATCH_SIZE, _SERVER_BATCH_SIZE = 64, 1024


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    version: Literal[1]  # of these fields and of the requests' wording
    # Lists keep the column order in a JSON object whose keys are sorted.
    names: list[str]
    questions: list[str]
    max_length: int
    judge: JudgeSettings


class _Request(NamedTuple):
    key: bytes
    text: str
    prompt: str
    question: str


class Rubric:
    """Yes/no questions that a language model answers about each text, as `fit`'s `rubric`.

    Args:
        questions: Each feature's name and its question, such as {"formal": "Is the answer formal?"}.
        judge: A Hub name or directory, which runs in float32; a server's URL; or a model from `qd.local_model`,
            `qd.server_model` or your own `qd.LanguageModel`. The default is flan-t5-base.
        max_length: The maximum tokens of a prompt and its text. A local judge's context length also limits it.
        trust_remote_code: Allow code from the judge's repository, and weights that are not safetensors.
        cache: A directory, True for the user's cache directory, or False.
    """

    def __init__(
        self,
        questions: Mapping[str, str],
        judge: LanguageModel | PathLike | None = None,
        *,
        max_length: int = 1024,
        trust_remote_code: bool = False,
        cache: PathLike | bool = True,
    ) -> None:
        _validate_questions(questions)
        require_count("max_length", max_length, minimum=16, maximum=1 << 20)
        self.questions, self._max_length = dict(questions), int(max_length)
        self._judge_option, self._trust_remote_code, self._cache = parse_judge(judge), trust_remote_code, cache
        self._pinned_judge: PinnedJudge | None = None

    def __repr__(self) -> str:
        return f"Rubric({self.questions!r})"

    @classmethod
    def from_option(cls, value: Rubric | Mapping[str, str]) -> Rubric:
        """Convert `fit`'s `rubric` option. A mapping gets the default judge."""
        return value if isinstance(value, Rubric) else cls(value)

    @property
    def names(self) -> list[str]:
        """The feature names, in column order."""
        return list(self.questions)

    def prepare(self) -> Rubric:
        """Return a rubric with the judge's revision fixed, and whether it answers by ratings."""
        if self._pinned_judge is not None:
            return self
        judge = PinnedJudge.from_option(self._judge_option, trust_remote_code=self._trust_remote_code)
        if judge.settings.kind != "local":
            capabilities = _cache.get_or_compute(
                _cache.resolve_root(self._cache),
                judge.cache_identity,
                lambda: {"by_ratings": not judge.model.gives_log_probs()},
            )
            judge = replace(judge, settings=judge.settings.model_copy(update=capabilities))
        if judge.settings.by_ratings:
            _log.warning(f"{judge.settings.name} gives no log-probabilities, so it is asked for ratings from 1 to 10.")
        prepared = copy.copy(self)
        prepared._pinned_judge = judge
        return prepared

    def without_cache(self) -> Rubric:
        """Return a rubric with the same features that neither reads nor writes the feature cache."""
        uncached = copy.copy(self)
        uncached._cache = False
        return uncached

    def serialize(self) -> dict[str, Any]:
        """Return JSON-compatible settings, which contain no address, key or permission."""
        return _Settings(
            version=1,
            names=self.names,
            questions=list(self.questions.values()),
            max_length=self._max_length,
            judge=self._get_judge().settings,
        ).model_dump()

    @classmethod
    def deserialize(
        cls,
        settings: Mapping[str, Any],
        judge: LanguageModel | PathLike | None = None,
        *,
        trust_remote_code: bool = False,
        cache: PathLike | bool = True,
    ) -> Rubric:
        """Restore the result of `serialize`. `judge` is the same judge: its server, object or moved directory.

        If the judge is not local and is not given, `encode` raises. A model's tables do not need it.
        """
        error_message = (
            "This model's rubric settings are damaged or come from a newer popl. Upgrade popl, or fit again."
        )
        try:
            stored = _Settings.model_validate(settings)
        except ValidationError as error:
            raise InputError(error_message) from error
        if not len(stored.names) == len(set(stored.names)) == len(stored.questions):
            raise InputError(error_message)
        rubric = cls(dict(zip(stored.names, stored.questions, strict=True)), max_length=stored.max_length, cache=cache)
        rubric._pinned_judge = PinnedJudge.from_settings(stored.judge, judge, trust_remote_code=trust_remote_code)
        return rubric

    def encode(self, texts: pl.Series, prompts: pl.Series | None = None) -> np.ndarray:
        """Return the judge's clipped log-odds of yes, as float32 of shape (texts, questions)."""
        if prompts is not None and len(prompts) != len(texts):
            raise InputError(f"There are {len(texts):,} texts but {len(prompts):,} prompts. Give one for each text.")
        plain_prompts = [""] * len(texts) if prompts is None else flatten_prompts(prompts).to_list()
        pairs = list(zip(texts.fill_null("").to_list(), plain_prompts, strict=True))
        keys = [_cache.compute_key(text, prompt) for text, prompt in pairs]
        stores = {question: self._open_store(question) for question in self.questions.values()}
        self._fill_stores(dict(zip(keys, pairs, strict=True)), stores)
        columns = {question: store.read_vectors()[store.find_rows(keys)[0], 0] for question, store in stores.items()}
        log_odds = np.column_stack([columns[question] for question in self.questions.values()])
        if unanswered_count := int(np.isnan(log_odds).sum()):
            _log.warning(
                f"{self._get_judge().settings.name} answered neither yes nor no to {unanswered_count:,} of "
                f"{log_odds.size:,} rubric questions. Their log-odds are set to 0."
            )
        return np.nan_to_num(log_odds)

    def _get_judge(self) -> PinnedJudge:
        if self._pinned_judge is None:
            raise InputError("This rubric is not prepared. Pass it to popl.fit, or use the result of prepare().")
        return self._pinned_judge

    def _open_store(self, question: str) -> _cache.Store:
        identity = {"rubric": 1, "question": question, "max_length": self._max_length}
        return _cache.open_store(_cache.resolve_root(self._cache), identity | self._get_judge().cache_identity, width=1)

    def _fill_stores(self, pairs: Mapping[bytes, tuple[str, str]], stores: Mapping[str, _cache.Store]) -> None:
        """Judge the (text, prompt) `pairs` that each question's store lacks, and store the answers as they arrive."""
        keys = sorted(pairs, key=lambda key: pairs[key][::-1])  # a causal judge processes a shared prompt once
        missing_count = sum(len(_cache.find_missing_keys(store, keys)) for store in stores.values())
        if not missing_count:
            return
        judge = Judge(self._get_judge().model, self._get_judge().settings.by_ratings)
        if not (judge.by_ratings or judge.model.gives_log_probs()):
            raise InputError(
                f"The rubric uses the log-probabilities of {judge.model.name}, which no longer gives them. "
                "Enable them on its server, or fit again with an empty feature cache."
            )
        with show_progress("Judging texts", missing_count) as advance:
            for batch in batched(keys, _LOCAL_BATCH_SIZE if judge.model.is_local else _SERVER_BATCH_SIZE, strict=False):
                requests = [
                    _Request(key, *pairs[key], question)
                    for question, store in stores.items()
                    for key in _cache.find_missing_keys(store, batch)
                ]
                for answers in self._generate_answers(judge, requests) if requests else ():
                    for question, store in stores.items():
                        if rows := {request.key: [value] for request, value in answers if request.question == question}:
                            store.add_rows(
                                list(rows), np.array(list(rows.values()), np.float32), np.zeros(len(rows), int)
                            )
                    advance(len(answers))

    def _generate_answers(self, judge: Judge, requests: list[_Request]) -> Iterator[list[tuple[_Request, float]]]:
        """Yield groups of requests with their clipped log-odds, which are NaN where the judge gave no answer."""
        model_requests = []
        for _, text, prompt, question in requests:
            exchange = format_exchange(judge.model, text, prompt, question, self._max_length)
            model_requests += judge.create_requests(Query(question), exchange)
        limit = _MAX_RATING_LOG_ODDS if judge.by_ratings else MAX_LOG_ODDS
        for replies in judge.send_requests(model_requests):
            probabilities = np.array(
                [judge.parse_answer(Query(requests[index].question), [reply]) for index, reply in replies.items()]
            )
            with np.errstate(divide="ignore"):
                log_odds = np.clip(np.log(probabilities) - np.log1p(-probabilities), -limit, limit)
            yield [(requests[index], value) for index, value in zip(replies, log_odds, strict=True)]


def _validate_questions(questions: Any) -> None:
    if not isinstance(questions, Mapping) or not questions:
        raise InputError(
            f'A rubric maps names to questions, as in {{"formal": "Is the answer formal?"}}, but got {questions!r:.80}.'
        )
    if len(questions) > MAX_QUESTION_COUNT:
        raise InputError(f"A rubric has at most {MAX_QUESTION_COUNT} questions, not {len(questions):,}.")
    for name, question in questions.items():
        if not (isinstance(name, str) and _NAME_PATTERN.fullmatch(name)):
            raise InputError(
                f"The rubric name {name!r:.60} must be 1 to 40 letters, digits or underscores, with spaces and hyphens "
                "only between them."
            )
        if not (isinstance(question, str) and question.strip() and len(question) <= MAX_QUESTION_LENGTH):
            raise InputError(
                f"The rubric question {name!r} must be a non-empty string of at most {MAX_QUESTION_LENGTH:,} "
                f"characters, not {question!r:.60}."
            )
