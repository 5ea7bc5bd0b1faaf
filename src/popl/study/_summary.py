"""What a respondent is shown about themselves: their predicted favourites and their probability of each camp."""

from dataclasses import dataclass, field

from popl.study._cards import Cards
from popl.study._media import Media
from popl.study._predictor import OnlinePredictor, RespondentPosterior

_MAX_FAVOURITE_COUNT = 5
_NOTES_BY_VERDICT = {
    "camps": "The chance that you are in each.",
    "spread": "Tastes differ in this crowd, but the answers show no separate camps.",
    "one": "This crowd is one camp: its tastes differ little.",
    "unconfirmed": "The answers so far neither confirm nor rule out camps in this crowd.",
}


@dataclass(frozen=True)
class Favourite:
    row: int
    label: str
    detail: str
    crowd_rank: int | None  # None until there is evidence of what the crowd thinks of the item
    media: Media | None


@dataclass(frozen=True)
class CampMembership:
    name: str
    chance: float  # that the person is in this camp
    crowd_share: float
    favourite: str  # empty until there is evidence of one


@dataclass(frozen=True)
class RespondentSummary:
    ranking: list[Favourite] = field(default_factory=list)
    ranking_note: str = ""
    camps: list[CampMembership] = field(default_factory=list)  # empty where the crowd has none
    camps_note: str = ""

    @classmethod
    def from_posterior(
        cls, posterior: RespondentPosterior, predictor: OnlinePredictor, cards: Cards, *, has_several_prompts: bool
    ) -> RespondentSummary:
        ranking = [
            Favourite(row, *cards.get_label(row), int(predictor.crowd_ranks[row]) or None, cards.get_thumbnail(row))
            for row in predictor.find_favourites(posterior, _MAX_FAVOURITE_COUNT)
        ]
        probabilities = (posterior.weights @ predictor.responsibilities).tolist()
        camps = [
            CampMembership(name, probability, share, "".join(map(cards.get_marked_label, favourite_rows)))
            for (name, share, favourite_rows), probability in zip(predictor.camps, probabilities, strict=True)
        ]
        note = "Each text is ranked by its lead over the others with its prompt." * has_several_prompts
        return cls(ranking, note, camps if len(camps) > 1 else [], _NOTES_BY_VERDICT[predictor.verdict])
