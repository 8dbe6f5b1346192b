"""A whole bisection: show that the ends differ, find the steps between them, and prove each."""

from collections.abc import Iterator

from regbisect.domain.caveats import Caveat
from regbisect.domain.launch import Stage
from regbisect.search.axis import Axis
from regbisect.search.line import LineSearch, Step
from regbisect.search.rounds import Rounds
from regbisect.stats.assess import Assessment, Contrast, Rules
from regbisect.stats.belief import Gap
from regbisect.stats.evidence import exceeds

_MOST_OF_IT = 0.6  # of a step, which a branch that came in with it must show to take the blame


def check_ends(
    rounds: Rounds, stage: Stage, rules: Rules, *, fix: bool, expected: float = 0
) -> Assessment:
    """With an `expected` step, stop as soon as a third of it is ruled out."""

    def settled(ends: Assessment) -> bool:
        if lead(ends, fix=fix):
            return True
        toward = -1 if fix else 1
        return (fix or not ends.doubts_a_request) and all(
            not pair.open or (expected and exceeds(-toward * pair.differences, -expected / 3, 0.01))
            for pair in ends.overall
        )

    return rounds.compare(stage, {stage.between: rules}, settled)[0]


def lead(assessment: Assessment, *, fix: bool) -> Contrast | None:
    wanted = "better" if fix else "worse"
    return next((step for step in assessment.steps if step.verdict == wanted), None)


def bisect(rounds: Rounds, axis: Axis, ends: Contrast, old_label: str = "") -> Iterator[Step]:
    """The steps that make the change between the ends. The old one may lie off the axis."""
    scale = ends.scale.reversed() if ends.verdict == "better" else ends.scale
    search = LineSearch(rounds, axis, scale)
    launches = (*ends.before.values(), *ends.after.values())
    search.launches += sorted(launches, key=lambda launch: (launch.round, launch.started))
    span, size, base = (0, len(axis.names) - 1), abs(ends.estimate), axis.target(0)
    if rise := (span, size) if base == ends.old else search.rise(span, size):
        yield from _culprits(search, *rise)
    else:
        measured = rounds.lab.testable(base)
        labels = axis.label(0), old_label
        rounds.tell(Caveat("other_branch" if measured else "untestable_base", labels))


def prove(rounds: Rounds, stage: Stage, step: Step, rules: Rules) -> None:
    """Measure the new end, the same without the culprit, and the old end, together."""
    _, reverted, _ = stage.between

    def settled(trial: Assessment) -> bool:
        if len(trial.overall) < 2:
            return not rounds.lab.testable(reverted)
        gain, whole = trial.overall
        direction, size = step.proof.scale.direction, step.proof.estimate
        useless = exceeds(direction * gain.differences, -size / 3, 0.01)
        return not whole.open and (not gain.open or useless)

    rounds.lab.prepare(stage.between)
    if rounds.lab.testable(reverted):
        rounds.compare(stage, {stage.between: rules}, settled)


def _culprits(search: LineSearch, span: Gap, size: float) -> Iterator[Step]:
    for step in search.steps(span, size):
        yield from [*_within(search, step)] or [step]


def _within(search: LineSearch, step: Step) -> Iterator[Step]:
    for axis in step.axis.branches(step.gap[1]) if step.is_single else ():
        branch = LineSearch(search.rounds, axis, search.scale)
        rise = branch.rise((0, len(axis.names) - 1), step.proof.estimate)
        if rise and rise[1] > _MOST_OF_IT * step.proof.estimate:
            search.rounds.tell(Caveat("merged_branch", (step.axis.label(step.gap[1]),)))
            yield from _culprits(branch, *rise)
