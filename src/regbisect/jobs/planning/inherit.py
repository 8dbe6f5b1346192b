"""What a stored job found, as the start of `bisect`, `explain` or `verify`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from regbisect import findings
from regbisect.domain import options
from regbisect.domain.events import Progress
from regbisect.domain.journal import Journal
from regbisect.domain.messages import Message
from regbisect.domain.metrics import LOST
from regbisect.domain.records import Start
from regbisect.domain.result import Claim, Comparison, Result
from regbisect.domain.spec import Kind, SourceSpec, Spec
from regbisect.domain.target import Target
from regbisect.domain.workload import Workload
from regbisect.errors import InputError
from regbisect.jobs.storage.journals import Stored
from regbisect.report.result import worded
from regbisect.servers import profile

# These options undo the choice of a source.
NO_RELEASES: dict[str, Any] = {"source": "auto", "image": None, "package": None}
NO_BUILDS: dict[str, Any] = {"repo": None, "build": None, "build_args": ()}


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
    if not old.shares_source(new):
        raise InputError(
            f"`{kind}` follows a finding within one server and one source.",
            "The command in report.md measures this one anew.",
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
    """The new job's options name the program instead, and are checked there."""
    configuration = replace(side.configuration, server=None, version=None, source=None)
    return replace(side, configuration=configuration)


def _lead(result: Result, kind: Kind) -> Comparison:
    if result.kind == "diagnose":
        raise InputError(
            f"These are the results of `diagnose`, so there are no two sides to {kind}.",
            "The command in report.md diagnoses the same traffic here.",
        )
    if lead := result.lead:
        return lead
    if kind == "explain" and result.deciding:  # Where nothing changed, `explain` says just that.
        return result.deciding[0]
    if result.conclusion.outcome != "same":
        raise InputError(
            f"These results have confirmed no change yet, so there is nothing to {kind}.",
            "`regbisect resume` goes on where they were measured, and the command in"
            " report.md measures them anew.",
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


def step_of(stored: Stored, given: dict[str, Any], progress: Progress) -> tuple[Spec, Start]:
    """Returns the spec of the bisection that follows a run, and the run's start and result."""
    journal, folder = stored.journal, stored.path
    run, result = journal.start.spec, worded(findings.of(journal), journal)
    step = _step(result, folder, "better" if given.get("find_fix") else "worse")
    workload = journal.workload(step.sides[1])
    chosen = options.inherited(run) | _outdated(run.sources, given) | _work(run, workload)
    chosen["prompts"] = stored.privacy != "strict"
    chosen |= {"good": step.baseline, "bad": step.target}
    if not (run.launch.server or run.sources.repo):
        chosen["server"] = profile.DEFAULT
    if not {"scenario", "command"} & given.keys():
        chosen["metrics"] = (step.metric,)
        if "metrics" not in given:
            chosen["request"] = step.request
        if workload.model and not workload.sends_to_several:
            chosen["model"] = workload.model.name
    old, new = (result.targets[name].label for name in (step.baseline, step.target))
    progress.tell(Message("following", (step.metric, old, new), terms=(str(folder),)))
    chosen |= given | {"env": run.launch.env | given.get("env", {})}
    return Spec.of("bisect", **chosen), replace(journal.start, earlier=result)


def _step(result: Result, folder: Path, sought: str) -> Comparison:
    steps = [row for row in result.steps if row.verdict == sought and row.baseline != row.target]
    if not steps:
        raise InputError(
            f"The newest run, {folder}, found no step where a version got {sought}.",
            "Give the ends with --good and --bad, or --versions OLD..NEW.",
        )
    return min(steps, key=lambda step: step.metric == LOST)


def _work(run: Spec, workload: Workload) -> dict[str, Any]:
    """Returns the options for the run's one configuration in which the step was found."""
    own = workload.configuration
    return {
        "scenario": own.scenario or run.launch.scenario,
        "model": run.launch.model,
        "metrics": run.verdicts.metrics,
        "vary": {name: (value,) for name, value in own.varied.items() if name != "scenario"},
        "configs": {own.config: run.sweep.configs[own.config]} if own.config else {},
    }


def _outdated(run: SourceSpec, given: dict[str, Any]) -> dict[str, Any]:
    """A newly named source wins over whatever led to the run's."""
    source = given.get("source", "auto")
    if "repo" in given:
        return {} if run.repo else NO_RELEASES
    if {"image", "package"} & given.keys() or source not in ("auto", "docker", "git"):
        package = run.package if source == run.source else None
        return NO_RELEASES | NO_BUILDS | {"package": package}
    if source == "auto":
        return {}
    return {"package": None, "image": run.image if source == "docker" else None}
