"""`judge`: one step of a plain `git bisect run`."""

from pathlib import Path
from typing import Any

from regbisect import findings
from regbisect.artifacts.sources.git.repository import try_git
from regbisect.domain.events import Progress
from regbisect.domain.metrics import LOST
from regbisect.domain.result import Result
from regbisect.domain.spec import Spec
from regbisect.errors import InputError, RegbisectError
from regbisect.execute.runtimes.ownership import scratch_folder
from regbisect.jobs.beginning import begin
from regbisect.jobs.lab.bench import LocalBench
from regbisect.jobs.storage.journals import Stored
from regbisect.report.result import worded

GOOD, BAD, SKIP = 0, 1, 125


def measure(
    good: str | None,
    bad: str | None,
    given: dict[str, Any],
    progress: Progress,
    bench: type[LocalBench],
) -> tuple[Result, str, str]:
    """Measures the commit between git's ends. Returns the result, its name and the bad end's."""
    repo = Path.cwd()
    marked = ("for-each-ref", "--sort=-committerdate", "--count=1", "--format=%(objectname)")
    good = good or try_git(repo, *marked, "refs/bisect/good-*", "refs/bisect/old-*")
    bad = bad or try_git(repo, *marked, "refs/bisect/bad", "refs/bisect/new")
    if not (good and bad):
        raise InputError("No bisection is under way here.", "Run `git bisect start BAD GOOD`.")
    # After `git bisect start --no-checkout`, HEAD stays where it was.
    current = try_git(repo, "rev-parse", "--verify", "--quiet", "BISECT_HEAD") or "HEAD"
    spec = Spec.of("judge", versions=f"{good},{current},{bad}", repo=str(repo), **given)
    with scratch_folder() as folder:
        begin(spec, progress, folder).work(bench)
        journal = Stored(folder).journal
    _, head, end = (journal.targets[target].revision.name for target in journal.plan.groups[0])
    return worded(findings.of(journal), journal), head, end


def answer(result: Result, head: str, bad: str) -> int:
    """The commit belongs with the end that lies on its side of the step."""
    untestable = {broken.target for broken in result.untestable}
    if head in untestable or any(warning.code == "zero" for warning in result.warnings):
        return SKIP
    worse = {row.metric for row in result.deciding if (row.target, row.verdict) == (bad, "worse")}
    steps = (
        row
        for row in result.steps
        if row.verdict == "worse" and (row.request or row.metric in worse)
    )
    if step := min(steps, key=lambda row: row.metric == LOST, default=None):
        return {step.baseline: GOOD, step.target: BAD}.get(head, SKIP)
    if worse:
        return SKIP
    cause = "An end is untestable" if untestable else "The bad end is not measurably worse"
    raise RegbisectError(f"{cause}, so no commit can be judged.", "Check the ends with `run`.")
