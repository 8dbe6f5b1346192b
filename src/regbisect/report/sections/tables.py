"""Shows what a job found, and what stood in its way. `most` limits the rows of a table."""

from collections.abc import Sequence

from regbisect.domain.result import (
    Comparison,
    Culprit,
    Result,
    WarningInfo,
)
from regbisect.domain.text import code, count, listing
from regbisect.report.render.document import (
    Block,
    Bullets,
    Code,
    Heading,
    Lines,
    Paragraph,
    Table,
    titled_list,
)
from regbisect.report.sharing.known_lines import is_gap
from regbisect.report.text import words

_PHASES = {"wait": "wait before inference", "prompt": "prompt processing"}


def left_out(items: Sequence[object], most: int) -> list[Block]:
    rest = len(items) - most
    return [Paragraph(f"{rest:,} more are in `result.json`.")] if rest > 0 else []


def culprits(result: Result, most: int) -> list[Block]:
    """The first lines of the report name a single culprit, so it gets only its details here."""
    if result.investigation and result.investigation.releases == result.culprits:
        return []
    if len(result.culprits) == 1 and result.culprits[0].target:
        details = _details(result, result.culprits[0])
        return titled_list("The culprit", details)
    blocks: list[Block] = []
    for culprit in result.culprits[:most]:
        last = words.name(result, culprit.candidates[-1])
        role = "Fix" if culprit.comparison.verdict == "better" else "Culprit"
        who = last if culprit.target else f"one of these, up to {last}"
        who += words.in_work(culprit.comparison)
        blocks += [Heading(f"{role}: {who}"), Bullets(_about(result, culprit, most))]
    return blocks


def _about(result: Result, culprit: Culprit, most: int) -> Lines:
    described = (words.described(result, name) for name in culprit.candidates[:most])
    # A bare name is left out, because it would only repeat the heading.
    items = [text for text in described if text != code(culprit.target)]
    if not culprit.target:
        items.append("The measurements could not tell them apart.")
    row = culprit.comparison
    previous = words.name(result, culprit.previous)
    rounds = count(row.rounds, "round")
    items.append(f"Against {previous}, in {rounds}: {words.movement(row)}")
    return [*items, *_details(result, culprit)]


def _details(result: Result, culprit: Culprit) -> list[str]:
    items = []
    info = result.targets.get(culprit.target or "")
    if info and info.files and not culprit.settings:
        items.append(f"Files changed: {listing([code(file) for file in info.files], 12)}")
    if culprit.share is not None and (len(result.culprits) > 1 or culprit.share < 0.6):
        items.append(f"Its share of the change between the ends: {culprit.share:.0%}")
    if revert := culprit.revert:
        end = words.name(result, revert.comparison.baseline)
        effect = words.movement(revert.comparison)
        if revert.comparison.answers:
            effect = "the answers " + ("change back" if revert.comparison.changed else "stay")
        items.append(f"Reverted on {end}: {effect}")
    return items


def comparisons(result: Result, rows: Sequence[Comparison], most: int) -> list[Block]:
    if not rows:
        return []
    metrics = list(dict.fromkeys(row.metric for row in rows))
    shown = _keep(sorted(rows, key=lambda row: metrics.index(row.metric)), most)
    names = [words.sides(result, row) for row in shown]
    old_names, new_names = (list(dict.fromkeys(side)) for side in zip(*names, strict=True))
    what = "Variant" if shown[0].variant != shown[0].baseline_variant else "Version"
    columns = {"Metric": [_metric(row) for row in shown]}
    values = [old_names[0], new_names[0]]
    if len(old_names) > 1:
        columns["Compared"] = [f"{old} → {new}" for old, new in names]
        values = ["Before", "After"]
    elif len(new_names) > 1:
        columns[what] = [new for _, new in names]
        values = [f"Before ({old_names[0]})", "After"]
    kinds = {row.variant for row in result.comparisons if row.variant == row.baseline_variant}
    if len(kinds) > 1 and any(row.variant == row.baseline_variant for row in shown):
        columns["Work"] = [code(row.variant) for row in shown]
    labels = zip(*columns.values(), strict=True)
    cells = [[*own, *_figures(row)] for own, row in zip(labels, shown, strict=True)]
    headers = [*columns, *values, "Change", "Interval", "Verdict"]
    return [Table(headers, cells, range(len(columns), len(columns) + 4)), *left_out(rows, most)]


def _keep(rows: Sequence[Comparison], most: int) -> list[Comparison]:
    """Keeps what got worse first, then what got better. The rows stay in their order."""
    rank = {"worse": 0, "better": 1, "same": 2, "inconclusive": 2}
    indexes = sorted(range(len(rows)), key=lambda index: rank[rows[index].verdict])
    return [rows[index] for index in sorted(indexes[:most])]


def _metric(row: Comparison) -> str:
    if row.metric == "prefill_tps":
        return f"{code(row.metric)} (server's)"
    return f"{code(row.metric)} of {code(row.request, 60)}" if row.request else code(row.metric)


def _figures(row: Comparison) -> list[str]:
    if row.answers:
        differing = f"{row.answers.differing} of {row.answers.requests} differ"
        return ["", differing, "", "", words.verdict(row)]
    return [
        words.amount(row.baseline_value, row.unit),
        words.amount(row.target_value, row.unit),
        words.change(row),
        words.interval(row),
        words.verdict(row),
    ]


def requests(result: Result, most: int) -> list[Block]:
    """Compares single requests across the leading step, or else for the last version."""
    primary = [row for row in result.comparisons if row.primary]
    # A culprit's work leads, since the title is about that.
    followed = result.culprits[0].comparison.variant if result.culprits else None
    steps = sorted(result.steps, key=lambda step: bool(followed) and step.variant != followed)
    if steps:
        primary = [row for row in primary if row.variant == steps[0].variant]
        steps = [step for step in steps if step.variant == steps[0].variant]
    for lead in (*steps, *reversed(primary)):
        key = (lead.baseline, lead.target, lead.variant)
        rows = [row for row in result.requests if (row.baseline, row.target, row.variant) == key]
        if not rows:
            continue
        metric = lead.metric if lead in result.steps else rows[0].metric
        shown = _keep([row for row in rows if row.metric == metric and words.is_telling(row)], most)
        if shown:
            headers = ["Request", *words.sides(result, lead), "Change", "Interval", "Verdict"]
            cells = [[code(row.request, 60), *_figures(row)] for row in shown]
            heading = Heading(f"By request: {words.title(shown[0])}{words.in_work(shown[0])}")
            return [heading, Table(headers, cells, range(1, 5))]
    return []


def breakdown(result: Result) -> list[Block]:
    split = result.breakdown
    if not split:
        return []
    rows = []
    for phase in ("load", "wait", "before the first token", "prompt", "generation"):
        if phase in split.baseline_ms and phase in split.target_ms:
            before = split.baseline_ms[phase]
            after = split.target_ms[phase]
            times = [f"{before:,.1f} ms", f"{after:,.1f} ms", f"{after - before:+z,.1f} ms"]
            rows.append([_PHASES.get(phase, phase), *times])
    headers = ["Phase", *words.sides(result, result.steps[0]), "Change"]
    blocks: list[Block] = [
        Heading(f"Where the time went in {code(split.request, 60)}"),
        Table(headers, rows, (1, 2, 3)),
    ]
    if "wait" in split.baseline_ms:
        note = (
            "Load and prompt processing come from the server's own timers. The wait is the time"
            " that the other phases do not account for."
        )
        blocks.append(Paragraph(note))
    return blocks


def warnings(told: Sequence[WarningInfo], most: int, title: str = "Warnings") -> list[Block]:
    gravest_first = sorted(told, key=lambda warning: not warning.is_grave)
    messages = [warning.message[:600] for warning in gravest_first]
    return [*titled_list(title, messages[:most]), *left_out(messages, most)]


def changes(result: Result, most: int) -> list[Block]:
    lines = [change[:600] for change in result.changes[:most]]
    return titled_list("Changed or passed over in the requests", lines)


def untestable(result: Result, most: int) -> list[Block]:
    """Targets that fail with the same message are listed together, with the first one's log."""
    if not result.untestable:
        return []
    names: dict[str, list[str]] = {}
    logs: dict[str, str] = {}
    for broken in result.untestable:
        cause, _, log = broken.reason.partition("\n")
        name = words.name(result, broken.target)
        if broken.variant:
            name += f" with {code(broken.variant)}"
        names.setdefault(cause, []).append(name)
        logs.setdefault(cause, log)
    blocks: list[Block] = [Heading("Untestable")]
    for cause in list(names)[: most // 4 + 1]:
        blocks.append(Paragraph(f"{listing(names[cause], 12)}: {code(cause, 400)}"))
        if logs[cause]:
            blocks.append(Code(logs[cause][:1000]))
    if any(is_gap(line) for log in logs.values() for line in log.splitlines()):
        text = "Lines that may be private are left out. The job's own output shows them."
        blocks.append(Paragraph(text))
    return blocks
