"""The organiser's actions, and the items that result from them. No action changes a stored answer."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from popl.study._items import ItemTable, describe_item
from popl.study._store import Action, Suggestion


@dataclass(frozen=True)
class Moderation:
    """Each action's current value by subject: an item's description, a person's name or a suggestion's id."""

    values: Mapping[Action, Mapping[str, str]]
    revision: int

    @classmethod
    def from_actions(cls, actions: list[tuple[Action, str, str | None]]) -> Moderation:
        latest = {(action, subject): value for action, subject, value in actions}
        values: dict[Action, dict[str, str]] = {action: {} for action in get_args(Action)}
        for (action, subject), value in latest.items():
            if value is not None:
                values[action][subject] = value
        return cls(values, len(actions))

    @property
    def excluded_names(self) -> Collection[str]:
        return self.values["exclude"].keys()


def collect_items(
    listed: ItemTable,
    suggestions: Iterable[Suggestion],
    answered: Iterable[str],
    moderation: Moderation,
    *,
    ignored: Collection[str] = (),
) -> ItemTable:
    """Every item that the organiser can moderate, with its corrected wording.

    Those are the `listed` items, the approved `suggestions`, and `answered` items that are no longer listed. If the
    list itself now has an item's corrected wording, the original is an alias of that row.
    """
    column, corrections = listed.wording_column, moderation.values["reword"]
    corrected = {key: describe_item(json.loads(key) | {column: text}) for key, text in corrections.items()}
    aliases = {key: target for key, target in corrected.items() if target in listed.indices and target != key}
    items = replace(listed.filter_rows(~_match_rows(listed, aliases)), aliases=aliases, corrections=corrections)
    approved, unapproved = [], set[str]()
    wordings = set(listed.table[column].str.to_lowercase()) if column else set()
    for suggestion in suggestions:
        description = describe_item(row := listed.create_suggested_row(suggestion))
        if suggestion.status != "approved":
            unapproved.add(description)
        elif description not in items.indices and suggestion.text.lower() not in wordings:
            approved.append((row, suggestion.machine_written))
    items = items.add_rows([row for row, _ in approved], [mark for _, mark in approved], offered=True)
    return items.add_earlier_items([key for key in answered if key not in unapproved], ignored=ignored)


def resolve_merges(items: ItemTable, moderation: Moderation) -> dict[str, str]:
    """The final target of each merged item. A merge into an item that is not in `items` has no effect."""
    indices, targets = items.indices, dict[str, str]()
    for source, target in moderation.values["merge"].items():
        if source in indices and target in indices:
            source, target = (items.descriptions[indices[key]] for key in (source, target))
            if (target := targets.get(target, target)) != source and source not in targets:
                targets = {key: target if value == source else value for key, value in targets.items()}
                targets[source] = target
    return targets


def find_withdrawn(items: ItemTable, moderation: Moderation) -> set[str]:
    return {items.descriptions[items.indices[key]] for key in moderation.values["withdraw"] if key in items.indices}


def apply_moderation(items: ItemTable, moderation: Moderation) -> ItemTable:
    """`items` without the withdrawn and the merged ones. A merged item's answers go to its target."""
    withdrawn, targets = find_withdrawn(items, moderation), resolve_merges(items, moderation)
    merges = {source: target for source, target in targets.items() if source not in withdrawn}
    aliases = {alias: merges.get(target, target) for alias, target in items.aliases.items()} | merges
    return replace(items.filter_rows(~_match_rows(items, withdrawn | targets.keys())), aliases=aliases)


def _match_rows(items: ItemTable, descriptions: Collection[str]) -> np.ndarray:
    return np.array([description in descriptions for description in items.descriptions], bool)
