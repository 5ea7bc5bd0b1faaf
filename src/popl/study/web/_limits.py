"""The server's limits."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Limits:
    body_bytes: int = 1024
    people: int = 10_000
    connections: int = 1000
    # A rate is (requests in a burst, requests each second after that).
    joins: tuple[int, float] = 500, 2
    requests_per_person: tuple[int, float] = 600, 20
    suggestions: tuple[int, float] = 100, 1
    suggestions_per_person: int = 5
    suggestion_characters: int = 240
    waiting_suggestions: int = 500
