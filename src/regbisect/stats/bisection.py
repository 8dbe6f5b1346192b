"""The start of a bisection: show that its ends differ, and choose the gauge to follow."""

from collections.abc import Iterable

from regbisect.domain.launch import Arm, Launch
from regbisect.stats.assess import Assessment, Contrast, Rules
from regbisect.stats.evidence import exceeds
from regbisect.stats.hunt import stage_name
from regbisect.stats.rounds import Referee


def verify_ends(
    referee: Referee, ends: tuple[Arm, Arm], rules: Rules, *, fix: bool, expected: float = 0
) -> Assessment:
    """With an `expected` step, stop as soon as a third of it is ruled out."""

    def settled(assessment: Assessment) -> bool:
        if lead(assessment, fix=fix):
            return True
        toward = -1 if fix else 1
        return (fix or not assessment.doubts_a_request) and all(
            not each.open or (expected and exceeds(-toward * each.differences, -expected / 3, 0.01))
            for each in assessment.overall
        )

    return referee.compare(stage_name("ends", *ends), {ends: rules}, settled)[0]


def lead(assessment: Assessment, *, fix: bool) -> Contrast | None:
    wanted = "better" if fix else "worse"
    return next((step for step in assessment.steps if step.verdict == wanted), None)


def in_order(assessment: Assessment) -> Iterable[Launch]:
    launches = (launch for rounds in assessment.rounds.values() for launch in rounds.values())
    return sorted(launches, key=lambda launch: (launch.round, launch.started))
