"""How often a launch replays its scenario."""

import math
from collections.abc import Sequence
from statistics import median

from regbisect.domain.launch import Outcome
from regbisect.domain.workload import Workload

_MOST = 8
_NOISE_SPLIT = 3  # a request's own variance ÷ that which a whole launch shares


def passes(workload: Workload, first_round: Sequence[Outcome]) -> int:
    """More than once where loading costs more than the requests, and a deciding metric gains."""
    finished = [outcome for outcome in first_round if outcome.timings and not outcome.failure]
    if not (workload.scenario and finished and workload.scenario.repeatable & {*workload.primary}):
        return 1
    loading = median(sum(one.values.get(name, 0) for name in ("ready", "load")) for one in finished)
    replaying = max(sum(one.values["latency"] for one in outcome.timings) for outcome in finished)
    if loading < max(1000, 2 * replaying):
        return 1
    return min(_MOST, round(math.sqrt(_NOISE_SPLIT * loading / replaying)))
