"""What to do about a finding."""

from regbisect.domain.result import Result
from regbisect.report import words
from regbisect.report.document import Block, Bullets, Heading
from regbisect.report.finding import leading


def what_to_do(result: Result, *, has_prompts: bool = True) -> list[Block]:
    lead = leading(result)
    if not (lead and lead.verdict == "worse" and result.kind in ("run", "bisect")):
        return []
    old, new = words.sides(result, lead)
    lines = []
    if result.source not in ("git", "local") and lead.baseline_variant == lead.variant:
        lines.append(
            f"To get the speed back, use {old} in place of {new}. `regbisect investigate`"
            " looks for a newer release or a setting that does."
        )
    scenario = "" if has_prompts else " --scenario YOURS"
    lines.append(f"To measure this on another machine: `regbisect verify report.zip{scenario}`.")
    return [Heading("What to do"), Bullets(lines)]
