"""The leading finding of a stored job, as the start of a new one."""

from dataclasses import dataclass, replace
from typing import Any

from regbisect import findings
from regbisect.domain import options
from regbisect.domain.journal import Journal
from regbisect.domain.messages import Message
from regbisect.domain.result import Claim, Comparison, Result
from regbisect.domain.spec import Kind, Spec
from regbisect.domain.target import Target
from regbisect.domain.workload import Workload
from regbisect.errors import InputError


@dataclass(frozen=True)
class Inherited:
    spec: Spec
    claim: Claim
    sides: tuple[Target, ...]
    workloads: tuple[Workload, ...]
    environment: dict[str, Any]
    caveats: tuple[Message, ...] = ()
    has_look_alikes: bool = False


def finding_of(journal: Journal, kind: Kind) -> Inherited:
    result, start = findings.of(journal).result, journal.start
    lead = _lead(result, kind)
    old, new = (journal.targets[side] for side in lead.sides)
    if (old.server, old.revision.source) != (new.server, new.revision.source):
        raise InputError(
            f"`{kind}` follows a finding within one server and one source.",
            "The command at the end of report.md measures this one anew.",
        )
    chosen = options.inherited(start.spec) | _source_of(new, start.spec)
    chosen |= {
        "versions": ",".join(side.revision.commit or side.revision.name for side in (old, new)),
        "metrics": (lead.metric,),
        "request": lead.request,
        "find_fix": lead.verdict == "better",
    }
    if not (start.spec.launch.server or start.spec.launch.command):
        chosen["server"] = new.server
    if new.configuration.server:
        chosen["server"] = new.configuration.server
    by_variant = {side.variant: journal.workload(side.id) for side in (old, new)}
    workloads = tuple(replace(own, primary=(lead.metric,)) for own in by_variant.values())
    end = journal.targets[journal.finest_plan.groups[0][-1]].revision.commit
    claim = _claim(result, lead, workloads[-1], end)
    sides = _on_the_jobs_program(old), _on_the_jobs_program(new)
    spec = Spec.of(kind, **chosen)
    return Inherited(spec, claim, sides, workloads, start.environment, (), start.has_look_alikes)


def _on_the_jobs_program(side: Target) -> Target:
    """The new job's options name it, where they are checked."""
    configuration = replace(side.configuration, server=None, version=None, source=None)
    return replace(side, configuration=configuration)


def _lead(result: Result, kind: Kind) -> Comparison:
    if result.kind == "diagnose":
        raise InputError(
            f"These are the results of `diagnose`, so there are no two sides to {kind}.",
            "The command at the end of report.md diagnoses the same traffic here.",
        )
    if lead := result.lead:
        return lead
    if kind == "explain" and result.deciding:  # Where nothing changed, it says just that.
        return result.deciding[0]
    if result.conclusion.outcome != "same":
        raise InputError(
            f"These results have confirmed no change yet, so there is nothing to {kind}.",
            "`regbisect resume` goes on where they were measured, and the command at the end"
            " of report.md measures them anew.",
        )
    raise InputError(
        f"These results show no change, so there is nothing to {kind}.",
        "`regbisect report` shows them.",
    )


def _source_of(side: Target, spec: Spec) -> dict[str, Any]:
    """An investigation has both releases and builds, and its finding is about one kind."""
    source = side.revision.source
    if source not in ("git", "local"):
        return {"source": source, "repo": None}
    return {
        "source": "docker" if spec.sources.source == "docker" else "auto",
        "repo": spec.sources.repo if source == "git" else None,
    }


def _claim(result: Result, lead: Comparison, workload: Workload, end: str | None) -> Claim:
    facts = {(setup.target, setup.variant): setup.facts for setup in result.setups}
    return Claim(
        lead,
        result.machine,
        result.source,
        workload.model.name if workload.model else None,
        facts.get((lead.target, lead.variant), {}),
        end,
        workload.model.digest if workload.model else "",
    )
