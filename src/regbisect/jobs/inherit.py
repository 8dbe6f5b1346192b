"""The leading finding of a stored job, as the start of a new one."""

from dataclasses import dataclass, replace
from typing import Any

from regbisect import findings
from regbisect.domain.caveats import Caveat
from regbisect.domain.journal import Journal, Plan
from regbisect.domain.result import Claim, Comparison, Result
from regbisect.domain.spec import Kind, Spec
from regbisect.domain.target import Target
from regbisect.domain.workload import Workload
from regbisect.errors import InputError
from regbisect.report.focus import leading, most_doubtful


@dataclass(frozen=True)
class Inherited:
    spec: Spec
    claim: Claim
    sides: tuple[Target, ...]
    workloads: tuple[Workload, ...]
    environment: dict[str, Any]
    caveats: tuple[Caveat, ...] = ()


def finding_of(journal: Journal, kind: Kind) -> Inherited:
    result, start = findings.of(journal).result, journal.start
    # Where nothing changed, `explain` says just that.
    if not (lead := leading(result) or next(iter(result.deciding * (kind == "explain")), None)):
        if not result.complete or most_doubtful(result):
            raise InputError(
                f"These results have confirmed no change yet, so there is nothing to {kind}.",
                "`regbisect resume` goes on where they were measured, and the command at the end"
                " of report.md measures them anew.",
            )
        raise InputError(
            f"These results show no change, so there is nothing to {kind}.",
            "`regbisect report` shows them.",
        )
    old, new = sides = tuple(journal.targets[side] for side in lead.sides)
    names = (side.revision.commit or side.revision.name for side in sides)
    source = new.revision.source
    options: dict[str, Any] = start.spec.options | {
        "versions": ",".join(names),
        "good": None,
        "bad": None,
        "source": source
        if source not in ("git", "local")
        else "docker"
        if start.spec.sources.source == "docker"
        else "auto",
        "repo": start.spec.sources.repo if source == "git" else None,
        "server": start.spec.launch.server
        or (None if start.spec.launch.command else start.server.name),
        "scenario": None,
        "model": None,
        "survey": False,
        "vary": {},
        "configs": {},
        "paths": (),
        "dependencies": (),
        "since": None,
        "metrics": (lead.metric,),
        "request": lead.request,
        "max_rounds": None,
        "max_time": None,
        "check": False,
        "find_fix": lead.verdict == "better",
    }
    workloads = {side.configuration.name: journal.workload(side.id) for side in (old, new)}
    end = journal.targets[journal.of(Plan)[-1].groups[0][-1]].revision.commit
    own = tuple(replace(workload, primary=(lead.metric,)) for workload in workloads.values())
    return Inherited(
        Spec.of(kind, **options),
        replace(_claim(result, lead, own[-1]), end=end),
        sides,
        own,
        start.environment,
    )


def _claim(result: Result, lead: Comparison, workload: Workload) -> Claim:
    facts = (
        one.facts
        for one in result.setups
        if (one.target, one.variant) == (lead.target, lead.variant)
    )
    return Claim(
        lead,
        result.machine,
        result.source,
        workload.model.name if workload.model else None,
        next(facts, {}),
        model_digest=workload.model.digest if workload.model else "",
    )
