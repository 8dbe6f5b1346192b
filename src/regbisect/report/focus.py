"""Picks the row, or the package, that a report is about."""

from regbisect.domain.result import Comparison, Culprit, Inside, Result
from regbisect.report import words


def leading(result: Result) -> Comparison | None:
    """The change that the job is about, if it found one."""
    changed = [row for row in result.comparisons if row.primary and row.changed]
    found = [*(culprit.comparison for culprit in result.culprits), *result.steps, *changed]
    return min(found, key=lambda row: row.verdict != result.sought, default=None)


def worse_aside(result: Result) -> list[Comparison]:
    """The rows that are shown to be worse in a metric that does not decide this job."""
    return [row for row in result.comparisons if not row.primary and row.verdict == "worse"]


def guilty_package(result: Result, culprit: Culprit) -> Inside | None:
    """A Python dependency whose change is enough, so that the release which pulled it in is not."""
    inside = culprit.inside if result.source == "pypi" else None
    return inside if inside and inside.comparison and not inside.together else None


def most_doubtful(result: Result) -> Comparison | None:
    """The undecided row that looks worst."""
    rows = result.deciding
    undecided = (row for row in rows if row.verdict == "inconclusive" and not row.below_resolution)
    return max(undecided, key=_doubt, default=None)


def _doubt(row: Comparison) -> tuple[bool, bool, float]:
    harm = words.harm(row)
    return harm > 1 or words.may_stall(row), row.less_work, harm if harm > 1 else abs(harm)
