"""A bare `bisect` takes its ends and its settings from the newest `run`."""

from dataclasses import replace
from typing import Any

from regbisect import findings
from regbisect.domain.progress import Progress
from regbisect.domain.records import Start
from regbisect.domain.settings import Settings
from regbisect.domain.text import code
from regbisect.domain.workload import Workload
from regbisect.errors import InputError
from regbisect.journal import Journal
from regbisect.workflows import folders


def from_newest_run(given: dict[str, Any], progress: Progress) -> tuple[Settings, Start]:
    """The settings, and the run's start with its findings as `earlier`."""
    folder = folders.newest("run")
    journal = Journal.read(folder)
    run, result = journal.start, findings.result(journal)
    wanted = "better" if given.get("find_fix") else "worse"
    steps = [
        each for each in result.steps if each.verdict == wanted and each.baseline != each.target
    ]
    if not steps:
        raise InputError(
            f"The newest run, {folder}, found no step where a version got {wanted}.",
            "Give the ends with --good and --bad, or --versions OLD..NEW.",
        )
    step = steps[0]
    workload = next(each for each in journal.of(Workload) if each.variant.name == step.variant)
    variant, targets = workload.variant, result.targets
    same_work = not {"scenario", "command"} & given.keys()
    inherited = replace(
        run.settings,
        kind="bisect",
        versions=None,
        good=step.baseline,
        bad=step.target,
        source=run.settings.source if run.source in ("git", "local") else run.source,
        server=run.settings.server or (run.server if run.source != "git" else None),
        survey=False,
        scenario=variant.scenario or run.settings.scenario,
        vary=tuple(each for each in variant.choices if not each.startswith("scenario=")),
        model=workload.model.name if workload.model and same_work else run.settings.model,
        metrics=(step.metric,) if same_work else run.settings.metrics,
        request=step.request if same_work and "metrics" not in given else None,
        max_rounds=None,
        max_time=None,
        check=False,
    )
    if "repo" in given and run.source != "git":
        inherited = replace(inherited, source="auto", image=None)
    if given.get("source") in ("conda", "release") or "image" in given:
        inherited = replace(inherited, repo=None, build=None)
    ends = f"{code(targets[step.baseline].label)} to {code(targets[step.target].label)}"
    progress.note(f"Following {step.metric} from {ends}, the step found in {folder}.")
    settings = replace(inherited, **given | {"env": run.settings.env | given.get("env", {})})
    return settings, replace(run, earlier=result)
