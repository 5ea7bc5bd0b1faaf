"""Column roles, their default column names, and the user's options."""

import re
import shlex
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field

from popl.preferences.io.cells import normalize_name
from popl.support import InputError

ColumnRoles = Mapping[str, str | Iterable[str] | None]

_PEOPLE = "annotator worker performer judge rater labeler labeller evaluator respondent resp participant person voter"
_SYNONYMS = {  # normalized column names
    "chosen": "preferred preferredoutput chosenid chosenitem chosenresponse responsechosen chosentext",
    "rejected": "loser nonpreferredoutput rejectedid rejecteditem rejectedresponse responserejected rejectedtext "
    "loserid losers notchosen",
    "annotator": f"{_PEOPLE} {_PEOPLE.replace(' ', 'id ')}id userid subjectid completedby sysrespnum respnum",
    "system": "systemprompt",
    "tie": "istie tied winnertie",
    "weight": "weights sampleweight count",
    "survey_weight": "surveyweights samplingweight personweight respondentweight",
    "winner": "winnerid label choice chosen preference preferred selected better betterresponseid result outcome "
    "vote comparison pairwise",
    "left_won": "leftwins winnermodela",
    "right_won": "rightwins winnermodelb",
    "choice": "chosen selected picked",
    "best": "bestitem most mostpreferred",
    "worst": "worstitem least leastpreferred",
    "approved": "vote label agree agreed accepted liked thumbsup thumbs thumb feedback",
    "valid": "isvalid",
    "version": "block sysversion",
    "holdout": "isholdout holdouttask",
    "available": "avail av availability isavailable altavail altavailable offered shown",
    "alternative": "alt altid alternativeid option concept profile position",
    "rank": "ranking place",
    "ranking": "order ballot",
    "item": "itemid",
    "text": "commentbody thoughttext statement response completion",
} | dict.fromkeys(("prompt", "task", "group", "left", "right", "left_score", "right_score"), "")
# The name of the role has priority over its synonyms.
ROLE_NAMES = {role: tuple(dict.fromkeys([normalize_name(role), *names.split()])) for role, names in _SYNONYMS.items()}
ITEM_ID_NAMES = *ROLE_NAMES["item"], "commentid", "thoughtid", "id", "name"  # in an items table, by priority
VALUE_OPTIONS = "sheet", "code", "exclude", "decimal"  # these take a value instead of a column name
_DECIMAL_MARKS = {"point": ".", "comma": ","}
_FEATURE_ROLES = "number", "category", "ignore"
_REPEATABLE_ROLES = *_FEATURE_ROLES, "choice", "ranking", "code", "exclude", "profile"
_ROLES = *ROLE_NAMES, *_FEATURE_ROLES, *VALUE_OPTIONS, "profile", "media", "alt"
# Names that identify a header row. Those that also occur as cell values are excluded.
HEADER_NAMES = {name for names in ROLE_NAMES.values() for name in names} | {*ITEM_ID_NAMES}
HEADER_NAMES -= {"left", "right", "tie", "tied", "valid", *ROLE_NAMES["approved"][3:]}
HEADER_NAMES -= {name for role in ("holdout", "version", "best", "worst", "available") for name in ROLE_NAMES[role]}


@dataclass(frozen=True)
class Conventions:
    """How a study's files were read. A model stores this, so that later files are read in the same way."""

    columns: dict[str, list[str]] = field(default_factory=dict)  # the explicit roles
    layout: str | None = None  # the explicit layout
    layout_columns: list[str] = field(default_factory=list)  # `layout` applies to files with all of these
    decimal_mark: str | None = None


class Options:
    """The parsed `columns` argument, merged with stored `conventions`, and which of its entries have been applied."""

    def __init__(self, columns: ColumnRoles | None = None, conventions: Conventions | None = None) -> None:
        if not isinstance(columns, Mapping | None):
            raise InputError('columns must map roles to column names, as in {"annotator": "worker"}.')
        self.arguments = dict(_parse_option(role, value) for role, value in (columns or {}).items())
        self.applied: set[tuple[str, str]] = set()
        conventions = conventions or Conventions()
        overridden = {normalize_name(name) for names in self.arguments.values() for name in names}
        stored = conventions.columns.items()
        self.values = {role: names for role, names in stored if overridden.isdisjoint(map(normalize_name, names))}
        self.values |= self.arguments
        explicit_marks = map(_DECIMAL_MARKS.get, self.consume_values("decimal"))
        self.decimal_mark = next(explicit_marks, conventions.decimal_mark)

    def consume_values(self, option: str) -> list[str]:
        """Return the values of one of `VALUE_OPTIONS`, and mark them as applied."""
        self.applied |= {(option, value) for value in self.values.get(option, ())}
        return self.values.get(option, [])

    def list_columns(self) -> list[tuple[str, str]]:
        return [(role, name) for role, names in self.values.items() for name in names if role not in VALUE_OPTIONS]

    def is_disabled(self, role: str) -> bool:
        return self.values.get(role) == []

    def select_item_roles(self) -> Options:
        options, roles = copy(self), ("item", "text", "prompt", "media", "alt", "decimal", *_FEATURE_ROLES)
        options.values = {role: names for role, names in self.values.items() if role in roles}
        return options

    def list_unused_options(self) -> list[tuple[str, str]]:
        entries = ((role, name) for role, names in self.arguments.items() for name in names)
        return [entry for entry in entries if entry not in self.applied]


def format_options(**columns: str | list[str]) -> str:
    """Return the command-line options for these roles, quoted for a shell."""
    entries = ((role, [names] if isinstance(names, str) else names) for role, names in columns.items())
    return " ".join(f"--column {shlex.quote(f'{role}={name}')}" for role, names in entries for name in names)


def _parse_option(typed_role: object, value: str | Iterable[str] | None) -> tuple[str, list[str]]:
    if (role := str(typed_role).lower().replace("-", "_")) not in _ROLES:
        raise InputError(f"There is no column role {typed_role!r}. Write ROLE=NAME, with one of: {', '.join(_ROLES)}.")
    if role == "code" and isinstance(value, Mapping):
        value = [f"{code}:{meaning}" for code, meaning in value.items()]
    values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    names = [str(name) for name in values if name not in (None, "")]
    if len(names) > 1 and role not in _REPEATABLE_ROLES:
        raise InputError(f"The role {role} is assigned to {' and '.join(names)}. Assign it to one column.")
    if role == "code" and not all(re.fullmatch(r"(?s).*\S.*:.*[^\s:].*", name) for name in names):
        raise InputError("A code has the form VALUE:MEANING, as in --column code=1:train.")
    if role == "decimal" and not set(names) <= _DECIMAL_MARKS.keys():
        raise InputError(f"decimal must be point or comma, not {names[0]!r}.")
    return role, names
