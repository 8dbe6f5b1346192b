"""The chance of each commit to be the culprit, from the clues that fit it."""

from collections.abc import Sequence
from typing import NamedTuple

from regbisect.stats.evidence import Floats

_UNMARKED = 0.25  # At least this share of the culprits fits no clue.
_FLOOR = 0.1  # This share of the belief ignores the clues, so that no commit is ruled out.
_BY_CHANCE = 0.5  # So many innocent commits are taken to fit a clue, beside those that do.


class Fit(NamedTuple):
    share: float  # This share of the culprits would fit the clue.
    strengths: Floats  # Each commit fits the clue so well, from 0 to 1.

    @property
    def odds(self) -> Floats:
        """A clue that fits many commits says little about each."""
        others = self.strengths.sum() - self.strengths
        odds: Floats = self.share * self.strengths / (others + _BY_CHANCE)
        return odds


def chances(weights: Floats, fits: Sequence[Fit]) -> Floats:
    """`weights` are those that the commits have without any clue."""
    plain = weights / weights.sum()
    unmarked = max(_UNMARKED, 1 - sum(fit.share for fit in fits))
    odds = unmarked * plain + sum(fit.odds for fit in fits)
    mixed: Floats = _FLOOR * plain + (1 - _FLOOR) * odds / odds.sum()
    return mixed
