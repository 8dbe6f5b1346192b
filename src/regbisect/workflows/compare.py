"""`run`: every target in the same interleaved rounds."""

from collections import Counter
from collections.abc import Mapping, Sequence

from regbisect.domain.launch import Arm
from regbisect.domain.records import Plan
from regbisect.domain.settings import Settings
from regbisect.domain.target import Target
from regbisect.domain.workload import Variant, Workload
from regbisect.errors import InputError
from regbisect.stats.assess import Assessment, Rules
from regbisect.stats.bisection import lead
from regbisect.stats.rounds import Referee


def plan(targets: Sequence[Target], variants: Sequence[Variant]) -> Plan:
    """Versions are compared within each variant. With one version, the variants are compared."""
    if len(targets) == 1:
        if len(variants) == 1 or any(each.scenario for each in variants):
            raise InputError(
                "One version gives nothing to compare.",
                "Name two, name it twice for a control, or add --vary.",
            )
        return Plan("run", (tuple(Arm(targets[0].name, each.name) for each in variants),))
    seen: Counter[str] = Counter()
    copies = []
    for target in targets:
        copies.append((target.name, seen[target.name]))
        seen[target.name] += 1
    groups = (tuple(Arm(name, each.name, copy) for name, copy in copies) for each in variants)
    return Plan("run", tuple(groups))


def compare(
    referee: Referee, plan: Plan, settings: Settings, workloads: Mapping[str | None, Workload]
) -> None:
    def settled(assessment: Assessment) -> bool:
        if settings.kind == "judge":
            return bool(lead(assessment, fix=False)) or not any(
                each.open for each in assessment.neighbours + assessment.overall
            )
        return assessment.settled(thorough=settings.check)

    groups = {
        group: Rules.of(settings, workloads[group[0].variant].primary, len(plan.groups))
        for group in plan.groups
    }
    referee.compare(plan.stage, groups, settled)
