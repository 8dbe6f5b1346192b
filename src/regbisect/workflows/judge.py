"""`judge`: one step of a plain `git bisect run`."""

from pathlib import Path
from typing import Any

from regbisect import findings
from regbisect.domain.progress import Progress
from regbisect.domain.result import Result
from regbisect.domain.settings import Settings
from regbisect.errors import InputError, RegbisectError
from regbisect.journal import Journal
from regbisect.runtimes.ownership import scratch_folder
from regbisect.sources.git.repository import try_git
from regbisect.workflows.job import Job

GOOD, BAD, SKIP = 0, 1, 125


def measure(
    good: str | None, bad: str | None, given: dict[str, Any], progress: Progress
) -> tuple[Result, str, str]:
    """The checked-out commit between git's current ends; and its name and the bad end's."""
    repo = Path.cwd()
    marked = ("for-each-ref", "--sort=-committerdate", "--count=1", "--format=%(objectname)")
    good = good or try_git(repo, *marked, "refs/bisect/good-*", "refs/bisect/old-*")
    bad = bad or try_git(repo, *marked, "refs/bisect/bad", "refs/bisect/new")
    if not (good and bad):
        raise InputError("No bisection is under way here.", "Run `git bisect start BAD GOOD`.")
    settings = Settings("judge", versions=f"{good},HEAD,{bad}", repo=str(repo), **given)
    with scratch_folder() as folder:
        Job.begin(settings, folder, progress).work()
        journal = Journal.read(folder)
    _, head, end = journal.plan.groups[0]
    return findings.result(journal), head.target, end.target


def answer(result: Result, head: str, bad: str) -> int:
    """The commit belongs with the end that lies on its side of the step."""
    untestable = {each.target for each in result.untestable}
    if head in untestable:
        return SKIP
    if step := next((each for each in result.steps if each.verdict == "worse"), None):
        return BAD if step.target == head else GOOD
    if any(
        each.target == bad and each.verdict == "worse" and each.primary
        for each in result.comparisons
    ):
        return SKIP
    cause = "An end is untestable" if untestable else "The bad end is not measurably worse"
    raise RegbisectError(f"{cause}, so no commit can be judged.", "Check the ends with `run`.")
