"""The natural order of a category's levels."""

import re
from collections.abc import Sequence

from popl.preferences._attributes import BLANK, OTHER_LEVEL

_NUMBER = r"(?:(?<![\w.-])-)?\d+(?:,\d{3}(?!\d))*(?:[.,]\d+)?(?:e[+-]\d\d)?"
_QUANTITY = re.compile(
    rf"(?P<below><|under|up to|less than|below)?(?:over|more than|above)?\W*?(?P<number>{_NUMBER})"
    rf"(?:\s*(?:-|to)\s*\W?{_NUMBER})?[\s+-]*(?P<unit>[a-z]*)"
)
_UNIT_SCALES: tuple[dict[str, float], ...] = (
    {"": 1, "k": 1e3, "m": 1e6},
    {"kb": 1, "mb": 1e3, "gb": 1e6, "tb": 1e9},
    {"kbps": 1, "mbps": 1e3, "gbps": 1e6},
    {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600, "d": 86400}
    | {"day": 86400, "week": 604800, "month": 2629800, "yr": 31557600, "year": 31557600},
    {"mg": 1, "g": 1e3, "kg": 1e6},
    {"mm": 1, "cm": 10, "m": 1e3, "km": 1e6},
    {"ml": 1, "cl": 10, "l": 1e3},
)
_ORDINAL_SCALES = (
    "none|very low|low|medium|moderate|high|very high",
    "extra small|xs|small|s|medium|m|large|l|extra large|xl|xxl",
    "never|rarely|sometimes|often|always",
    "very poor|poor|fair|average|good|very good|excellent",
    "short|slow|medium|fast|long",
    "hourly|daily|weekly|monthly|quarterly|yearly|annually",
)


def sort_levels(levels: Sequence[str]) -> list[str]:
    """Sort by a known ordinal scale, else by quantity if at least half are quantities, else with digits as numbers.

    Among quantities, "none" and "free" come first, and other words such as "unlimited" come last. The level of blank
    cells and that of merged rare levels follow all others.
    """
    special_levels = [level for level in (OTHER_LEVEL, BLANK) if level in levels]
    return _sort_named_levels([level for level in levels if level not in special_levels]) + special_levels


def _sort_named_levels(levels: list[str]) -> list[str]:
    texts = {level: level.strip().casefold() for level in levels}
    for scale in (words.split("|") for words in _ORDINAL_SCALES):
        if all(text in scale for text in texts.values()):
            return sorted(levels, key=lambda level: scale.index(texts[level]))
    quantities = {level: match for level, text in texts.items() if (match := _QUANTITY.match(text))}
    if 2 * len(quantities) < len(levels):
        return sorted(levels, key=lambda level: re.sub(r"\d+", lambda digits: digits[0].zfill(20), level))
    units = {match["unit"] for match in quantities.values()}
    scales = ({unit + "s": factor for unit, factor in scale.items() if unit} | scale for scale in _UNIT_SCALES)
    factors = next((scale for scale in scales if units <= scale.keys()), {})

    def compute_key(level: str) -> tuple:
        if not (match := quantities.get(level)):
            return -1 if re.match(r"(?:none|no|free)\b", texts[level]) else 1, level
        return 0, _parse_number(match["number"]) * factors.get(match["unit"], 1), not match["below"], level

    return sorted(levels, key=compute_key)


def parse_quantity(level: str) -> float | None:
    """The one number in a level such as "$10 a month" or "12k", or 0 for "free"."""
    if re.fullmatch(r"free|none|no (?:charge|cost|fee)", text := level.strip().casefold()):
        return 0.0
    matches = re.findall(rf"({_NUMBER})(k\b)?", text)
    return _parse_number(matches[0][0]) * (1e3 if matches[0][1] else 1) if len(matches) == 1 else None


def _parse_number(text: str) -> float:
    """A comma separates thousands if three digits follow it, and is otherwise a decimal mark."""
    return float(re.sub(r",(?=\d{3}(?!\d))", "", text).replace(",", "."))
