"""Picks the comparison and the launches that a report's pictures and logs show."""

from regbisect.domain.journal import Journal
from regbisect.domain.launch import Launch, Outcome
from regbisect.domain.metrics import LOST
from regbisect.domain.result import Comparison, Result


def typical_sides(result: Result, journal: Journal) -> list[Launch]:
    """Picks each side's median launch, or its worst if the change shows only at times."""
    row = subject(result)
    if not row:
        return []
    sides = []
    for side in row.sides:
        launches = journal.launches_of(side)
        if not launches:
            continue
        finished = [launch for launch in launches if not launch.outcome.failure]
        ranked = sorted(finished or launches, key=lambda launch: value_of(launch.outcome, row) or 0)
        if row.intermittent:
            sides.append(ranked[0] if row.higher_is_better else ranked[-1])
        else:
            sides.append(ranked[len(ranked) // 2])
    return sides


def subject(result: Result) -> Comparison | None:
    timed = [row for row in result.comparisons if row.primary and not row.answers]
    return result.conclusion.comparison or (timed[-1] if timed else None)


def value_of(outcome: Outcome, row: Comparison) -> float | None:
    if row.metric == LOST:
        return outcome.lost
    if row.request:
        return outcome.by_request.get(row.metric, {}).get(row.request)
    return outcome.values.get(row.metric)
