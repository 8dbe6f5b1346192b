"""The commands that a user is likely to want after a job."""

from pathlib import Path

from regbisect.domain.journal import Journal
from regbisect.domain.result import Result
from regbisect.report import words
from regbisect.report.document import Block, Code, Paragraph
from regbisect.report.result import command


def next_steps(result: Result, journal: Journal, folder: Path) -> list[Block]:
    report, sources = str(folder / "report.md"), journal.start.spec.sources
    if not (result.complete and result.comparisons):
        return [Paragraph(f"Report: `{report}`")]
    blocks: list[Block] = [
        Paragraph("To post the report (attach `report.zip` and the pictures beside it):"),
        Code(words.shell(["gh", "issue", "comment", "NUMBER", "--body-file", report])),
    ]
    repo = words.as_typed(sources.repo or f"./{result.server}", journal.start.directory)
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
    elif result.culprits and are_releases:
        ends = {"good": result.culprits[0].previous, "bad": result.culprits[0].candidates[-1]}
        anew = {"versions": None, "source": "auto", "image": None, "repo": repo, "seed": 0}
        line = words.shell(command(journal, **ends, **anew))
    else:
        return blocks
    where = "" if sources.repo else ", with a clone of the source"
    return [Paragraph(f"To find the commit{where}:"), Code(line), *blocks]
