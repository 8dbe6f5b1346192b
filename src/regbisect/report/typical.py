"""The comparison and the launches that a report's pictures and logs are of."""

from regbisect.domain.journal import Journal
from regbisect.domain.launch import Launch, Outcome
from regbisect.domain.metrics import LOST
from regbisect.domain.result import Comparison, Result
from regbisect.report.focus import leading, most_doubtful


def typical_sides(result: Result, journal: Journal) -> list[Launch]:
    """The median launch on each side of the leading comparison."""
    sides = []
    if row := subject(result):
        for side in row.sides:
            own = [launch for launch in journal.of(Launch) if launch.target == side]
            done = [launch for launch in own if not launch.outcome.failure] or own
            done.sort(key=lambda launch: value_of(launch.outcome, row) or 0)
            worst = 0 if row.higher_is_better else -1
            sides += [done[worst if row.intermittent else len(done) // 2]] if done else []
    return sides


def subject(result: Result) -> Comparison | None:
    last = (row for row in reversed(result.comparisons) if row.primary)
    return leading(result) or most_doubtful(result) or next(last, None)


def value_of(outcome: Outcome, row: Comparison) -> float | None:
    if row.metric == LOST:
        return outcome.lost
    if row.request:
        return outcome.by_request.get(row.metric, {}).get(row.request)
    return outcome.values.get(row.metric)
