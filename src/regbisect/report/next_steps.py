"""The commands that a user is likely to want after a job."""

from pathlib import Path

from regbisect.domain.result import Result
from regbisect.report import words
from regbisect.report.document import Block, Code, Paragraph


def next_steps(result: Result, folder: Path) -> list[Block]:
    report = str(folder / "report.md")
    if not (result.complete and result.comparisons):
        return [Paragraph(f"Report: `{report}`")]
    blocks: list[Block] = [
        Paragraph("To post the report (attach `report.zip` and the pictures beside it):"),
        Code(words.shell(["gh", "issue", "comment", "NUMBER", "--body-file", report])),
    ]
    repo = (
        result.command[result.command.index("--repo") + 1] if "--repo" in result.command else None
    )
    bisect = ["regbisect", "bisect", "--repo", repo or f"./{result.server}"]
    steps = [each for each in result.steps if each.baseline != each.target]
    if result.kind == "run" and steps and result.source != "local":
        bisect += ["--find-fix"] * (steps[0].verdict == "better")
    elif result.culprits and result.source not in ("git", "local"):
        culprit = result.culprits[0]
        bisect += ["--good", culprit.previous, "--bad", culprit.candidates[-1]]
        bisect += _workload_options(result.command)
    else:
        return blocks
    where = "" if repo else ", with a clone of the source"
    return [Paragraph(f"To find the commit{where}:"), Code(words.shell(bisect)), *blocks]


def _workload_options(command: tuple[str, ...]) -> list[str]:
    kept, rest = [], iter(command[2:])
    for word in rest:
        if word in ("--versions", "--good", "--bad", "--from", "--image", "--seed"):
            next(rest)
        else:
            kept.append(word)
    return kept
