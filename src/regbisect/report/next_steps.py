"""The commands that a user is likely to want after a job."""

from pathlib import Path

from regbisect.domain.journal import Journal
from regbisect.domain.result import Result
from regbisect.domain.spec import MOST_ROUNDS
from regbisect.report import words
from regbisect.report.document import Block, Code, Paragraph
from regbisect.report.focus import guilty_package, leading, most_doubtful
from regbisect.report.result import command


def next_steps(result: Result, journal: Journal, folder: Path) -> list[Block]:
    report, sources = str(folder / "report.md"), journal.start.spec.sources
    if not (result.complete and (result.comparisons or _is_cut_short(result))):
        return [Paragraph(f"Report: `{report}`")]
    blocks: list[Block] = [
        Paragraph("To post the report (attach `report.zip` and the pictures beside it):"),
        Code(words.shell(["gh", "issue", "comment", "NUMBER", "--body-file", report])),
    ]
    if result.kind in ("investigate", "explain") and not leading(result):
        blocks = [Paragraph(f"Report: `{report}`")]
        if result.kind == "explain":
            return blocks
    if result.investigation and result.investigation.is_clear:
        return [*_closer_look(result, journal), Paragraph(f"Report: `{report}`")]
    if rounds := _rounds_to_go_on(result, journal):
        resume = ["regbisect", "resume", str(folder), "--max-rounds", str(rounds)]
        return [
            Paragraph("To go on, keeping the launches so far:"),
            Code(words.shell(resume)),
            *blocks,
        ]
    if result.verified == "reproduced":
        explain = words.shell(["regbisect", "explain", str(folder)])
        return [
            Paragraph("To find the functions and the smallest request:"),
            Code(explain),
            *blocks,
        ]
    repo = words.as_typed(
        sources.repo or ("PATH" if result.server == "command" else f"./{result.server}"),
        journal.start.directory,
    )
    steps = [step for step in result.steps if step.baseline != step.target]
    are_releases = sources.source != "auto" and not sources.repo
    if result.kind == "run" and steps and (sources.repo or are_releases):
        bisect = (
            "regbisect",
            "bisect",
            "--repo",
            repo,
            *["--find-fix"] * (steps[0].verdict == "better"),
        )
        line = words.shell(bisect)
    elif result.culprits and guilty_package(result, result.culprits[0]):
        return blocks
    elif result.culprits and are_releases and not result.culprits[0].settings:
        ends = {"good": result.culprits[0].previous, "bad": result.culprits[0].candidates[-1]}
        anew: dict[str, object] = {
            "versions": None,
            "source": "auto",
            "image": None,
            "package": None,
            "repo": repo,
            "seed": 0,
        }
        row = result.culprits[0].comparison
        if result.investigation:
            scenario = (
                journal.workloads[row.variant].configuration.scenario
                or journal.start.spec.launch.scenario
            )
            anew |= {
                "scenario": scenario,
                "survey": False,
                "metrics": (row.metric,),
                "request": row.request,
            }
        line = words.shell(["regbisect", "bisect", *command(journal, **ends, **anew)[2:]])
    else:
        return blocks
    where = "" if sources.repo else ", with a clone of the source"
    return [Paragraph(f"To find the commit{where}:"), Code(line), *blocks]


def _closer_look(result: Result, journal: Journal) -> list[Block]:
    """An investigation is content with ruling out a large slowdown."""
    undecided = [row for row in result.deciding if row.verdict == "inconclusive"]
    if not undecided or journal.start.spec.sweep.survey:
        return []
    ends = f"{undecided[0].baseline},{undecided[0].target}"
    options = command(journal, versions=ends, good=None, bad=None, seed=0)[2:]
    line = words.shell(["regbisect", "run", *options])
    return [Paragraph("To look for a smaller change:"), Code(line)]


def _rounds_to_go_on(result: Result, journal: Journal) -> int | None:
    """The limit under which an undecided job is likely to decide."""
    if result.verified:
        played = max((row.rounds for row in result.deciding), default=0)
        return (
            min(MOST_ROUNDS, max(30, 2 * played))
            if result.verified == "inconclusive" and played
            else None
        )
    if _is_cut_short(result) and not (
        result.culprits or (result.kind == "run" and leading(result))
    ):
        return min(
            MOST_ROUNDS, 2 * max(journal.limits[0] or 0, 120 * (result.kind == "bisect"), 15)
        )
    if leading(result) or not (doubt := most_doubtful(result)) or not doubt.more_rounds:
        return None
    if doubt.rounds + doubt.more_rounds > MOST_ROUNDS:
        return None
    return min(MOST_ROUNDS, max(doubt.rounds + 2 * doubt.more_rounds, 30))


def _is_cut_short(result: Result) -> bool:
    return any(warning.code in ("unresolved", "out_of_time") for warning in result.warnings)
