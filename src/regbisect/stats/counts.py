"""What a launch counts. A count has no noise, so one launch of each side shows a change."""

from collections.abc import Callable
from typing import NamedTuple

from regbisect.domain.launch import Outcome


class Count(NamedTuple):
    read: Callable[[Outcome], float | None]
    harm: float  # A change this large, and of this sign, is trouble.

    def worsened(self, before: Outcome, after: Outcome) -> bool:
        old, new = self.read(before), self.read(after)
        return old is not None and new is not None and (new - old) / self.harm >= 1


def _reused_share(outcome: Outcome) -> float | None:
    """Some servers give the count only where it is not zero."""
    tokens, _ = outcome.tokens
    if not tokens or all(timing.cached_tokens is None for timing in outcome.timings):
        return None
    return sum(timing.cached_tokens or 0 for timing in outcome.timings) / tokens


def _accepted_share(outcome: Outcome) -> float | None:
    drafts = [timing.drafts for timing in outcome.timings if timing.drafts]
    drafted = sum(drafted for _, drafted in drafts)
    return sum(accepted for accepted, _ in drafts) / drafted if drafted else None


def _loads(outcome: Outcome) -> float | None:
    loads = outcome.facts.get("model loads", "")
    return int(loads) if loads.isdigit() else None


def _gpu_share(outcome: Outcome) -> float | None:
    size = outcome.gauges.get("claimed_mb")
    return round(outcome.gauges["claimed_vram_mb"] / size, 2) if size else None


COUNTS = {
    "reused_tokens": Count(_reused_share, -0.2),
    "accepted_drafts": Count(_accepted_share, -0.2),
    "model loads": Count(_loads, 1),
    "gpu_share": Count(_gpu_share, -0.02),
}
