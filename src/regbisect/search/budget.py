"""When a trial gives up. Default limits stretch for slow launches. Explicit limits do not."""

import math
from dataclasses import dataclass

from regbisect.domain.spec import MOST_ROUNDS, MOST_SECONDS
from regbisect.stats.bars import QUIET_ROUNDS


@dataclass(frozen=True)
class Budget:
    """A budget holds for each question of a phase."""

    rounds: int
    seconds: float
    fewest: int = QUIET_ROUNDS  # These rounds are played however long they take.
    stretch: int = 1  # Both counts grow by this factor while a slowdown seems to be showing.
    is_frugal: bool = False  # Launches are dear, so rare stalls are not ruled out.

    def limited(self, rounds: int | None, seconds: float | None) -> "Budget":
        """A limit that the user names replaces both defaults, so that neither stops it first."""
        if not (rounds or seconds):
            return self
        return Budget(rounds or MOST_ROUNDS, seconds or MOST_SECONDS, fewest=0)

    @property
    def is_explicit(self) -> bool:
        return not self.fewest

    def rounds_for(self, seconds_a_round: float, batch: int = 1, *, promising: bool = False) -> int:
        """`batch` rounds make one sample."""
        affordable = math.ceil(self.seconds / seconds_a_round) if seconds_a_round else MOST_ROUNDS
        if self.is_explicit:
            return min(self.rounds, affordable)
        factor = batch * self.stretch if promising else batch
        return min(factor * self.rounds, max(factor * self.fewest, affordable))

    def left(self, spent: float) -> float:
        """The seconds after which a round is cut short."""
        return self.seconds - spent if self.is_explicit else math.inf


COMPARING = Budget(rounds=30, seconds=20 * 60, stretch=4)
SEARCHING = Budget(rounds=120, seconds=60 * 60, stretch=2)
BRIEF = Budget(rounds=12, seconds=2 * 60, fewest=6)  # The user did not ask for this work.
# Where launches are dear, a frugal budget replaces the usual one. Builds are dearer still, so a
# search among commits keeps its budget.
FRUGAL = {
    COMPARING: Budget(rounds=30, seconds=2 * 60, fewest=6, stretch=3, is_frugal=True),
    BRIEF: Budget(rounds=4, seconds=60, fewest=4, stretch=2, is_frugal=True),
}
FRUGAL_SEARCH = Budget(rounds=30, seconds=2 * 60, fewest=8, stretch=3, is_frugal=True)
