"""The option groups that name a command's model file, answers and items, and their loaders."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

import popl
from popl.cli._options import ColumnRoles, ItemsPath, LayoutName, TrustRemoteCode
from popl.support import InputError, format_count, validate_output_path

if TYPE_CHECKING:
    import polars as pl

    from popl.features import Recipe
    from popl.population import Camps, Population
    from popl.preferences import Items, Preferences

_log = logging.getLogger(__name__)
_DATA_HELP = "Files of comparisons or votes, or the directory of a Polis export."


@dataclass
class ModelInput:
    path: Annotated[Path, Argument(metavar="MODEL", help="A model file from `popl fit` or `popl personalize`.")]
    trust_remote_code: TrustRemoteCode = False

    def load_reward_model(self, *, allow_people: bool = False, **options: Any) -> Any:
        """Load a population or a DPL model, or `People` if `allow_people` is set. `options` are as for `popl.load`."""
        from popl._load import deserialize_model
        from popl.support.model_file import read_model

        stored = read_model(self.path)
        if stored.kind == "policies" or (stored.kind == "people" and not allow_people):
            raise InputError(f"{self.path} holds {stored.kind}, not a reward model. Open it in Python with popl.load.")
        return deserialize_model(stored, self.path, trust_remote_code=self.trust_remote_code, **options)

    def load_population(self) -> Population:
        if not isinstance(model := self.load_reward_model(), popl.Population):
            raise InputError(f"{self.path} is a DPL model, which has no members. Fit with another --method.")
        return model


@dataclass
class ItemInput:
    items_path: Annotated[
        Path | None, Argument(metavar="[ITEMS]", help="A table of items. Default: the items stored in the model.")
    ] = None
    columns: ColumnRoles = None

    def read_items(self, recipe: Recipe) -> Items:
        if self.items_path is None:
            return recipe.get_training_items()
        return recipe.read_items(self.items_path, columns=parse_column_roles(self.columns))


@dataclass
class AnswerInput:
    data_paths: Annotated[list[Path] | None, Argument(metavar="DATA...", help=_DATA_HELP)]
    items_path: ItemsPath = None
    columns: ColumnRoles = None
    layout: LayoutName = None

    def list_paths(self) -> list[Path | None]:
        return [*(self.data_paths or ()), self.items_path]

    def add_profile_columns(self, names: Iterable[str]) -> None:
        """Add `--column profile=NAME` for each of `names` except `group`, which is a separate role."""
        known_names = {name.casefold() for name in ("group", *parse_column_roles(self.columns).get("profile", ()))}
        self.columns = (self.columns or []) + [
            f"profile={name}" for name in names if name.casefold() not in known_names
        ]

    def read_profiles(self, path: Path | None) -> pl.DataFrame | None:
        """Read the --people table, if any. The role `profile` then applies to it, and no longer to the answers."""
        from popl.preferences import read_people

        if path is None:
            return None
        names = parse_column_roles(self.columns).get("profile")
        self.columns = [argument for argument in self.columns or () if "profile" not in parse_column_roles([argument])]
        return read_people(path, columns={"profile": names})

    def read_preferences(self, recipe: Recipe | None = None, output_path: Path | None = None) -> Preferences:
        """Read comparisons or votes, and log a summary. With `recipe`, use the conventions of its training data.

        Raises an `InputError` if `output_path` is a file that was read, including one inside an input directory.
        """
        from popl.preferences import describe_items, format_list

        reader, paths = (recipe or popl).read_preferences, self.data_paths or []
        prefs = reader(paths, self.items_path, columns=parse_column_roles(self.columns), layout=self.layout)
        reading = prefs.reading
        validate_output_path(output_path, *paths, reading.source, prefs.items.source)
        people = format_count(prefs.people, "person", "people") if prefs.people else "unnamed people"
        answers = format_count(len(prefs), "vote" if prefs.are_votes.all() else "comparison")
        _log.info(
            f"Read {' and '.join(map(str, paths))} as {reading.layout}: {answers} by {people}, "
            f"of {format_count(len(prefs.items), 'item')} ({describe_items(prefs.items)})."
        )
        left_out = "; ".join(f"{reason} ({count:,})" for reason, count in reading.left_out.items())
        notes = [f"Left out: {left_out}."] if left_out else []
        notes += [f"Columns not used: {format_list(reading.unused, 8)}."] if reading.unused else []
        if notes or reading.notes:
            _log.info(" ".join([*notes, *reading.notes]))
        return prefs


@dataclass
class OptionalAnswerInput(AnswerInput):
    data_paths: Annotated[list[Path] | None, Argument(metavar="[DATA]...", help=_DATA_HELP)] = None


def get_camps(crowd: Population, camp_count: int | None) -> Camps:
    """Return `camp_count` clusters or, by default, the detected camps or the two sides of a spread."""
    return crowd.camps(camp_count) if camp_count else crowd.camps().sides()


def parse_column_roles(arguments: list[str] | None) -> dict[str, list[str]]:
    """Convert --column arguments to the readers' `columns`."""
    roles: dict[str, list[str]] = {}
    for argument in arguments or ():
        role, separator, name = argument.partition("=")
        if not separator:
            raise InputError(f"--column {argument} is not of the form ROLE=NAME, as in --column annotator=worker.")
        roles.setdefault(role.strip().lower(), []).append(name)
    return roles
