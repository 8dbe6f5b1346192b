"""Where a large slowdown seems to begin, by one launch of each release. It decides nothing."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from regbisect.domain.launch import Outcome
from regbisect.domain.metrics import LOST
from regbisect.search.survey import WIDEST, harm
from regbisect.stats.assess import Assessment
from regbisect.stats.belief import Gap
from regbisect.stats.contrast import Contrast
from regbisect.stats.counts import COUNTS, Count

_MOST = 3 / 4  # Cheaper work serves as well if it has this share of the largest slowdown.
_EARLY = 1 / 3  # A release with this share of the slowdown is slow, so two steps yield the first.


@dataclass(frozen=True)
class Hint:
    """The ends differ in their first round, and perhaps in a count too."""

    contrast: Contrast
    count: Count | None

    def shows_in(self, outcome: Outcome) -> bool | None:
        """Returns None if the launch cannot tell."""
        scale, good = self.contrast.scale, self.contrast.before[0].outcome
        least = _EARLY * self.contrast.estimate
        if self.count and self.count.read(outcome) is not None:
            if self.count.worsened(good, outcome):
                return True
            least = max(least, WIDEST * scale.margin)
        rise = scale.level(outcome) - scale.level(good)
        return None if math.isnan(rise) else rise > least


def hint(groups: Sequence[Assessment]) -> Hint | None:
    """Timings alone must differ by far more than noise. Beside a count, the margin will do."""
    hints = []
    for contrast in (contrast for group in groups for contrast in group.overall):
        if contrast.scale.metric.name == LOST or contrast.scale.is_rough or contrast.scale.is_void:
            continue
        before, after = contrast.before[0].outcome, contrast.after[0].outcome
        count = next((count for count in COUNTS.values() if count.worsened(before, after)), None)
        if harm(contrast) > (1 if count else WIDEST):
            hints.append(Hint(contrast, count))
    # The cheaper work comes first.
    largest = max((harm(found.contrast) for found in hints), default=0)
    return next((found for found in hints if harm(found.contrast) >= _MOST * largest), None)


def narrowing(length: int, is_slow: Callable[[int], bool | None]) -> Iterator[Gap]:
    """Halves the range with each launch. A position that cannot tell stays inside the gap."""
    good, slow = 0, length - 1
    untried = list(range(1, slow))
    yield good, slow
    while untried:
        position = untried.pop(len(untried) // 2)
        match is_slow(position):
            case True:
                slow = position
            case False:
                good = position
        untried = [other for other in untried if good < other < slow]
        yield good, slow
