"""The commands that a user is likely to want after a job."""

from collections.abc import Sequence
from pathlib import Path

from regbisect.artifacts.sources import github
from regbisect.domain.journal import Journal
from regbisect.domain.result import Result
from regbisect.domain.spec import MOST_ROUNDS, Privacy
from regbisect.report.render.document import Block, Code, Paragraph
from regbisect.report.text import words
from regbisect.report.text.commands import as_typed, command
from regbisect.search.budget import COMPARING, SEARCHING


def next_steps(result: Result, journal: Journal, folder: Path, privacy: Privacy) -> list[Block]:
    where = Paragraph(f"The whole report: `{folder / 'report.html'}`")
    if not (result.complete and (result.comparisons or _is_cut_short(result))):
        return [where]
    if result.kind == "explain" and not result.lead:
        return [where]
    if result.conclusion.reason == "cleared":
        closer = _closer_look(result, journal, folder)
        return [*_offer("To look for a smaller change", closer, privacy), where]
    blocks = _offer(*_going_on(result, journal, folder), privacy)
    if (result.lead or result.verified) and not result.investigation:
        posting = ["gh", "issue", "comment", "NUMBER", "--body-file", str(folder / "report.md")]
        purpose = "To post the report (attach `report.zip` and its picture beside it)"
        blocks += [Paragraph(f"{purpose}:"), Code(words.shell(posting))]
    return [*blocks, where]


def _offer(purpose: str, line: Sequence[str], privacy: Privacy) -> list[Block]:
    if not line:
        return []
    if privacy == "strict" and "--no-prompts" not in line:
        line = [*line, "--no-prompts"]
    return [Paragraph(f"{purpose}:"), Code(words.shell(line))]


def _going_on(result: Result, journal: Journal, folder: Path) -> tuple[str, list[str]]:
    if rounds := _rounds_to_go_on(result, journal):
        resume = ["regbisect", "resume", str(folder), "--max-rounds", str(rounds)]
        return "To go on, keeping the launches so far", resume
    if result.verified == "reproduced":
        explain = ["regbisect", "explain", str(folder)]
        return "To find the functions and the smallest request", explain
    has_source = journal.start.spec.sources.repo or _upstream(result)
    clone = "" if has_source else ", with a clone of the source"
    return f"To find the commit{clone}", _bisection(result, journal)


def _bisection(result: Result, journal: Journal) -> list[str]:
    start, sources = journal.start, journal.start.spec.sources
    placeholder = "PATH" if result.server == "command" else f"./{result.server}"
    repo = as_typed(sources.repo or _upstream(result) or placeholder, start.directory)
    steps = [step for step in result.steps if step.baseline != step.target and result.lead]
    are_releases = sources.source != "auto" and not (sources.repo and start.spec.search.builds)
    if result.kind == "run" and steps and (sources.repo or are_releases) and not result.sides:
        fix = ["--find-fix"] if steps[0].verdict == "better" else []
        return ["regbisect", "bisect", "--repo", repo, *fix]
    if not (result.culprits and are_releases):
        return []
    culprit = result.culprits[0]
    is_found = culprit.target and result.targets[culprit.target].commit
    is_elsewhere = result.guilty_package(culprit) or (culprit.inside and culprit.inside.is_stock)
    if culprit.settings or is_found or is_elsewhere:
        return []
    changes: dict[str, object] = {
        "good": culprit.previous,
        "bad": culprit.candidates[-1],
        "versions": None,
        "source": "auto",
        "image": None,
        "package": None,
        "repo": repo,
        "seed": 0,
        "builds": True,
    }
    if result.investigation:
        row = culprit.comparison
        configuration = journal.targets[row.sides[1]].configuration
        changes["scenario"] = configuration.scenario or start.spec.launch.scenario
        changes |= {"metrics": (row.metric,), "request": row.request}
    return ["regbisect", "bisect", *command(journal, **changes)[2:]]


def _upstream(result: Result) -> str | None:
    """With an address, the user needs no clone of their own."""
    profile = words.built_in_profile(result.server)
    return github.page_of(profile.upstream) if profile and profile.upstream else None


def _closer_look(result: Result, journal: Journal, folder: Path) -> list[str]:
    """An investigation is content with ruling out a large slowdown."""
    if journal.is_frugal:
        return ["regbisect", "resume", str(folder), "--max-rounds", str(COMPARING.rounds)]
    undecided = [row for row in result.deciding if row.verdict == "inconclusive"]
    if not undecided or journal.start.spec.sweep.survey:
        return []
    ends = f"{undecided[0].baseline},{undecided[0].target}"
    options = command(journal, versions=ends, good=None, bad=None, seed=0)[2:]
    return ["regbisect", "run", *options]


def _rounds_to_go_on(result: Result, journal: Journal) -> int | None:
    """Returns a limit under which an undecided job should decide, and that `resume` accepts."""
    played, _ = journal.longest_comparison
    doubt = result.conclusion.comparison if result.conclusion.reason == "noise" else None
    is_answered = result.culprits or (result.kind == "run" and result.lead)
    if result.verified:
        wanted = 2 * played if doubt else None
    elif _is_cut_short(result) and not is_answered:
        searched = SEARCHING.rounds if result.kind in ("bisect", "investigate") else 0
        wanted = 2 * max(played, journal.limits[0] or searched)
    elif doubt and doubt.more_rounds:
        is_in_reach = doubt.rounds + doubt.more_rounds <= MOST_ROUNDS
        wanted = played + 2 * doubt.more_rounds if is_in_reach else None
    else:
        wanted = None
    if wanted is None or played >= MOST_ROUNDS:
        return None
    return min(MOST_ROUNDS, max(wanted, COMPARING.rounds))


def _is_cut_short(result: Result) -> bool:
    return any(warning.code in ("unresolved", "out_of_time") for warning in result.warnings)
