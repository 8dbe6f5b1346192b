"""`judge`: one step of a plain `git bisect run`."""

from pathlib import Path

from regbisect.domain.result import Result
from regbisect.errors import InputError, RegbisectError
from regbisect.sources.git.repository import try_git

GOOD, BAD, SKIP, ABORT = 0, 1, 125, 128


def trio(repo: Path, good: str | None, bad: str | None) -> str:
    """`--versions` for the commit that is checked out, between git's current ends."""
    marked = ("for-each-ref", "--sort=-committerdate", "--count=1", "--format=%(objectname)")
    good = good or try_git(repo, *marked, "refs/bisect/good-*", "refs/bisect/old-*")
    bad = bad or try_git(repo, *marked, "refs/bisect/bad", "refs/bisect/new")
    if not (good and bad):
        raise InputError("No bisection is under way here.", "Run `git bisect start BAD GOOD`.")
    return f"{good},HEAD,{bad}"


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
