"""Gives each project's maintainers what they ask for, in their own terms."""

from collections.abc import Mapping

from regbisect.domain.result import Comparison, Result
from regbisect.domain.text import code, figure, listing
from regbisect.report.render.document import Block, Bullets, Heading, Paragraph, Table
from regbisect.report.text import words
from regbisect.servers.profile import Benchmark


def section(result: Result, logs: Mapping[str, str]) -> list[Block]:
    lead = result.lead
    if not lead or lead.verdict != "worse" or result.server == "command" or result.sides:
        return []
    lines = []
    table: list[Block] = []
    profile = words.built_in_profile(result.server)
    if profile and profile.benchmark:
        table = _figures(result, lead, profile.benchmark)
        if profile.benchmark.names_builds:
            lines.append(_bad_build(result, lead))
    if len(logs) > 1:
        names = [code(name) for name in logs]
        lines.append(f"Both servers' logs are in the zip: {listing(names[:2])}.")
    if result.targets[lead.target].packages and result.source != "conda":
        lines.append("The zip's `packages/` lists both environments.")
    return [Heading("For the maintainers"), Bullets(lines), *table] if lines or table else []


def _bad_build(result: Result, lead: Comparison) -> str:
    culprit = result.culprits[0] if result.culprits else None
    if culprit and culprit.target and not culprit.settings and result.targets[lead.target].commit:
        return f"First bad commit: {code(culprit.target)}"
    if lead.baseline == lead.target:
        return f"Both set-ups ran on build {words.name(result, lead.target)}."
    old, new = words.sides(result, lead)
    return f"Good build: {old}. Bad build: {new}."


def _figures(result: Result, lead: Comparison, benchmark: Benchmark) -> list[Block]:
    before = _values(result, lead.baseline, lead.baseline_variant)
    after = _values(result, lead.target, lead.variant)
    rows = [
        [title, figure(before[metric]), figure(after[metric])]
        for metric, title in benchmark.rows.items()
        if metric in before and metric in after
    ]
    if not rows:
        return []
    note = (
        f"The rows use the names of `{benchmark.tool}`, but that tool did not run."
        f" {benchmark.figures}"
    )
    return [Table(["Test", *words.sides(result, lead)], rows, (1, 2)), Paragraph(note)]


def _values(result: Result, target: str, variant: str | None) -> dict[str, float]:
    side = (target, variant)
    setups = {(setup.target, setup.variant): setup for setup in result.setups}
    if side not in setups:
        return {}
    values = dict(setups[side].values)
    # The compared values win, so that this table agrees with the report's other tables.
    for row in result.comparisons:
        if (row.baseline, row.baseline_variant) == side and row.baseline_value is not None:
            values[row.metric] = row.baseline_value
        if (row.target, row.variant) == side and row.target_value is not None:
            values[row.metric] = row.target_value
    if speed := values.get("decode_tps"):
        values["tpot"] = 1000 / speed
    return values
