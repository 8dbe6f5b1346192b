"""A bare `bisect` takes its ends and its options from the newest `run`."""

from dataclasses import replace
from typing import Any

from regbisect import findings
from regbisect.domain.events import Following, Progress
from regbisect.domain.journal import Start
from regbisect.domain.metrics import LOST
from regbisect.domain.spec import SourceSpec, Spec
from regbisect.errors import InputError
from regbisect.jobs import folders
from regbisect.jobs.storage import Stored
from regbisect.report.result import worded
from regbisect.servers import profile


def newest_run(given: dict[str, Any], progress: Progress) -> tuple[Spec, Start]:
    """The bisection's spec, and the run's start with its result as `earlier`."""
    journal = Stored(folder := folders.newest("run")).journal
    run, result = journal.start.spec, worded(findings.of(journal), journal)
    wanted = "better" if given.get("find_fix") else "worse"
    steps = (
        step for step in result.steps if step.verdict == wanted and step.baseline != step.target
    )
    if not (step := min(steps, key=lambda step: step.metric == LOST, default=None)):
        raise InputError(
            f"The newest run, {folder}, found no step where a version got {wanted}.",
            "Give the ends with --good and --bad, or --versions OLD..NEW.",
        )
    workload = journal.workloads[step.variant]
    chosen = workload.configuration
    options = run.options | _outdated(run.sources, given)
    options |= {"versions": None, "good": step.baseline, "bad": step.target, "survey": False}
    options |= {"max_rounds": None, "max_time": None, "check": False, "request": None}
    options |= {
        "server": run.launch.server or (None if run.sources.repo else profile.DEFAULT),
        "scenario": chosen.scenario or run.launch.scenario,
        "vary": {name: (value,) for name, value in chosen.varied.items() if name != "scenario"},
        "configs": {chosen.config: run.sweep.configs[chosen.config]} if chosen.config else {},
    }
    if not {"scenario", "command"} & given.keys():
        options |= {
            "metrics": (step.metric,),
            "request": None if "metrics" in given else step.request,
        }
        options |= (
            {"model": workload.model.name}
            if workload.model and not workload.sends_to_several
            else {}
        )
    old, new = (result.targets[name].label for name in (step.baseline, step.target))
    progress.tell(Following(step.metric, old, new, folder))
    options |= given | {"env": run.launch.env | given.get("env", {})}
    return Spec.of("bisect", **options), replace(journal.start, earlier=result)


def _outdated(run: SourceSpec, given: dict[str, Any]) -> dict[str, Any]:
    """A newly named source wins over whatever led to the run's."""
    source = given.get("source", "auto")
    if "repo" in given:
        return {} if run.repo else {"source": "auto", "image": None, "package": None}
    if {"image", "package"} & given.keys() or source not in ("auto", "docker", "git"):
        package = run.package if source == run.source else None
        return {
            "source": "auto",
            "image": None,
            "package": package,
            "repo": None,
            "build": None,
            "build_args": (),
        }
    return (
        {}
        if source == "auto"
        else {"package": None, "image": run.image if source == "docker" else None}
    )
