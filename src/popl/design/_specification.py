"""The validated description of a study."""

from collections.abc import Iterable, Sequence
from math import comb, isfinite
from typing import Self

import polars as pl
from pydantic import BaseModel, ConfigDict, model_validator

from popl.design._products import Level, ProductSpace, format_level
from popl.preferences import format_list, is_reserved_name, normalize_name, read_levels
from popl.support import InputError, require_count, require_http_url

_MAX_LEVEL_COUNT = 200  # of all attributes together, or items
_MAX_ROW_COUNT = 100_000


class ProfileQuestion(BaseModel):
    """A single-choice question about the respondent. `name` is its column in the answers."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    question: str
    options: tuple[str, ...]


class StudySpecification(BaseModel):
    """A conjoint study, which has `attributes`, or a MaxDiff study, which has `items`. See `read_specification`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    title: str
    question: str
    attributes: dict[str, tuple[Level, ...]] = {}
    items: tuple[str, ...] = ()
    none_label: str | None = None
    task_count: int  # in each version, without the holdout tasks
    alternative_count: int  # without "none"
    version_count: int = 20
    holdout_count: int = 0
    seed: int = 0
    prohibitions: tuple[dict[str, tuple[Level, ...]], ...] = ()  # each excludes the products that match all its keys
    profile_questions: tuple[ProfileQuestion, ...] = ()
    respondent_parameter: str | None = None
    completion_url: str | None = None

    @property
    def is_maxdiff(self) -> bool:
        return not self.attributes

    @property
    def levels(self) -> dict[str, tuple[Level, ...]]:
        """The levels of each column of the design. A MaxDiff study has the one column `item`."""
        return self.attributes or {"item": self.items}

    def create_product_space(self) -> ProductSpace:
        return ProductSpace.from_levels(self.levels, self.prohibitions)

    @model_validator(mode="after")
    def _validate_study(self) -> Self:
        _validate_levels(self)
        _validate_names(self)
        _validate_counts(self)
        if self.completion_url is not None:
            require_http_url("completion_url", self.completion_url)
        return self


def create_level_series(name: str, levels: Sequence[Level]) -> pl.Series:
    """Return `levels` with one type. Integers among floats become floats, and any other mixture becomes strings."""
    if (types := set(map(type, levels))) == {int, float}:
        return pl.Series(name, levels, pl.Float64)
    return pl.Series(name, levels if len(types) == 1 else list(map(format_level, levels)))


def _validate_levels(study: StudySpecification) -> None:
    if bool(study.attributes) == bool(study.items):
        problem = "both attributes and items" if study.items else "no attributes and no items"
        raise InputError(f"The study has {problem}. Give [attributes] for conjoint, or items = [...] for MaxDiff.")
    if (level_count := sum(map(len, study.levels.values()))) > _MAX_LEVEL_COUNT:
        subject = f"items has {level_count:,} entries" if study.items else f"attributes has {level_count:,} levels"
        raise InputError(f"{subject}, and the limit is {_MAX_LEVEL_COUNT}.")
    lists: dict[str, Sequence[Level]] = {f"attributes.{name}": levels for name, levels in study.attributes.items()}
    lists |= {f"profile.{question.name}": question.options for question in study.profile_questions}
    for key, levels in (lists | ({"items": study.items} if study.items else {})).items():
        if len(levels) < (minimum := 4 if key == "items" else 2):
            raise InputError(f"{key} is {list(levels)!r}. It needs at least {minimum} entries.")
        for level in levels:
            if not (level.strip() if isinstance(level, str) else abs(level) < 2**63 and isfinite(level)):
                raise InputError(f"{key} has the entry {level!r}. Use a non-empty string or a finite number.")
        values = read_levels(create_level_series(key, levels), as_category=not key.startswith("attributes"))
        if index := values.is_first_distinct().arg_min():
            first = levels[values.index_of(values[index]) or 0]
            repeat = (
                "twice"
                if repr(first) == repr(levels[index])
                else f"and {levels[index]!r}, which parse to the same level"
            )
            raise InputError(f"{key} has {first!r} {repeat}. List each entry once.")


def _validate_names(study: StudySpecification) -> None:
    entries: Iterable[tuple[str, str]] = [
        *(("attributes", name) for name in study.attributes),
        *(("profile", question.name) for question in study.profile_questions),
    ]
    keys: dict[str, str] = {}
    for table, name in entries:
        key = f"{table}.{name}"
        if not name.strip() or is_reserved_name(name, is_profile=table == "profile"):
            raise InputError(f"{key}: the name {name!r} has another meaning in a table of answers. Rename it.")
        if (other_key := keys.get(normalize_name(name))) is not None:
            raise InputError(f"{other_key} and {key} would be the same column of the answers. Rename one.")
        keys[normalize_name(name)] = key


def _validate_counts(study: StudySpecification) -> None:
    task_count, alternative_count = study.task_count, study.alternative_count
    minimum, maximum = (3, 7) if study.is_maxdiff else (2, 5)
    require_count("alternatives (alternative_count)", alternative_count, minimum=minimum, maximum=maximum)
    require_count("tasks (task_count)", task_count, maximum=200)
    require_count("versions (version_count)", study.version_count, maximum=1000)
    require_count("holdouts (holdout_count)", study.holdout_count, minimum=0, maximum=20)
    require_count("seed", study.seed, minimum=0)
    if study.is_maxdiff and study.none_label is not None:
        raise InputError(f"none is {study.none_label!r}, but a MaxDiff study has no such option. Remove it.")
    screen_count = task_count + study.holdout_count
    counts = f"tasks = {task_count}, alternatives = {alternative_count} and versions = {study.version_count}"
    if (row_count := screen_count * alternative_count * study.version_count) > _MAX_ROW_COUNT:
        raise InputError(f"{counts} give {row_count:,} rows, and the limit is {_MAX_ROW_COUNT:,}. Use fewer versions.")
    product_count = study.create_product_space().count_products()
    if (distinct_count := comb(product_count, alternative_count)) < screen_count:
        products = "items" if study.is_maxdiff else "products" + " that prohibited allows" * bool(study.prohibitions)
        raise InputError(
            f"tasks = {task_count} and holdouts = {study.holdout_count} need {screen_count} distinct tasks, but the "
            f"{product_count} {products} give {distinct_count} with alternatives = {alternative_count}. Use fewer "
            f"tasks or alternatives, or add {'items' if study.is_maxdiff else 'levels'}."
        )
    effect_count = sum(len(levels) - 1 for levels in study.levels.values())
    if task_count < (min_task_count := -(-effect_count // ((alternative_count - 1) * study.version_count))):
        raise InputError(
            f"{counts} cannot identify the {effect_count} effects of {format_list(study.levels)}. Use at least "
            f"{min_task_count} tasks, or more versions."
        )
