"""A bare `bisect` takes its ends and its options from the newest `run`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from regbisect import findings
from regbisect.domain import options
from regbisect.domain.events import Following, Progress
from regbisect.domain.journal import Start
from regbisect.domain.metrics import LOST
from regbisect.domain.result import Comparison, Result
from regbisect.domain.spec import SourceSpec, Spec
from regbisect.domain.workload import Workload
from regbisect.errors import InputError
from regbisect.jobs.planning import trust
from regbisect.jobs.storage import folders
from regbisect.jobs.storage.journals import Stored
from regbisect.report.result import worded
from regbisect.servers import profile

# These options undo the choice of a source.
_NO_RELEASES: dict[str, Any] = {"source": "auto", "image": None, "package": None}
_NO_BUILDS: dict[str, Any] = {"repo": None, "build": None, "build_args": ()}


def newest_run(given: dict[str, Any], progress: Progress, *, trusted: bool) -> tuple[Spec, Start]:
    """The bisection's spec, and the run's start with its result as `earlier`."""
    folder = folders.newest("run")
    stored = Stored(folder)
    journal = trust.runnable(stored, given, trusted=trusted)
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
    progress.tell(Following(step.metric, old, new, folder))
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
    """The options that give the one configuration of the run in which the step was found."""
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
        return {} if run.repo else _NO_RELEASES
    if {"image", "package"} & given.keys() or source not in ("auto", "docker", "git"):
        package = run.package if source == run.source else None
        return _NO_RELEASES | _NO_BUILDS | {"package": package}
    if source == "auto":
        return {}
    return {"package": None, "image": run.image if source == "docker" else None}
