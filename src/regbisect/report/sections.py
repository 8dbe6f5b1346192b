"""The body of a report. `most` bounds the rows of each table."""

import shlex
from collections.abc import Sequence
from itertools import pairwise

from regbisect.domain.result import Comparison, Culprit, Machine, Result, Setup
from regbisect.domain.text import code, count, figure, listing
from regbisect.report import words
from regbisect.report.document import Block, Bullets, Code, Heading, Link, Paragraph, Table

_PHASES = {"wait": "wait before inference", "prompt": "prompt processing"}
_SWEPT = {
    "prefill_tps": "Prompt, tokens/s (server's)",
    "decode_tps": "Generation, tokens/s",
    "load": "Load, ms",
    "claimed_mb": "Claimed, MB",
    "rss": "Resident, MB",
    "claimed_vram_mb": "GPU claimed, MB",
    "vram": "GPU measured, MB",
    "free_vram_mb": "GPU free, MB",
    "gpu_share": "GPU share, %",
}


def left_out(items: Sequence[object], most: int) -> list[Block]:
    rest = len(items) - most
    return [Paragraph(f"{rest:,} more are in `result.json`.")] if rest > 0 else []


def culprits(result: Result, most: int) -> list[Block]:
    """A single one stands in the report's first lines."""
    if result.investigation and result.investigation.releases == result.culprits:
        return []
    if len(result.culprits) == 1 and result.culprits[0].target:
        details = _details(result, result.culprits[0])
        return [Heading("The culprit"), Bullets(details)] if details else []
    blocks: list[Block] = []
    for culprit in result.culprits[:most]:
        last = words.name(result, culprit.candidates[-1])
        title = "Fix: " if culprit.comparison.verdict == "better" else "Culprit: "
        title += last if culprit.target else f"one of these, up to {last}"
        blocks += [Heading(title), Bullets(_about(result, culprit, most))]
    return blocks


def _about(result: Result, culprit: Culprit, most: int) -> list[str | Link]:
    described = (words.described(result, name) for name in culprit.candidates[:most])
    items = [text for text in described if text != code(culprit.target)]  # the heading has that
    if not culprit.target:
        items.append("They could not be told apart: some are untestable, or the budget ran out.")
    row = culprit.comparison
    previous, rounds = words.name(result, culprit.previous), count(row.rounds, "fresh round")
    items.append(f"Against {previous}, in {rounds}: {words.movement(row)}")
    return [*items, *_details(result, culprit)]


def _details(result: Result, culprit: Culprit) -> list[str]:
    info = None if culprit.settings else result.targets.get(culprit.target or "")
    items = (
        [f"Files changed: {listing([*map(code, info.files)], 12)}"] if info and info.files else []
    )
    if culprit.share is not None and (len(result.culprits) > 1 or culprit.share < 0.6):
        items.append(f"Its share of the change between the ends: {culprit.share:.0%}")
    if revert := culprit.revert:
        end = words.name(result, revert.comparison.baseline)
        items.append(f"Reverted on {end}: {words.movement(revert.comparison)}")
    return items


def comparisons(result: Result, rows: Sequence[Comparison], most: int) -> list[Block]:
    if not rows:
        return []
    metrics = list(dict.fromkeys(row.metric for row in rows))
    shown = _keep(sorted(rows, key=lambda row: metrics.index(row.metric)), most)
    baselines = {words.sides(result, row)[0] for row in shown}
    varied = any(row.variant and row.variant == row.baseline_variant for row in shown)
    targets = {words.sides(result, row)[1] for row in shown}
    several = len(targets) > 1
    before = baselines.pop() if len(baselines) == 1 else "Baseline"
    headers = [
        "Metric",
        *["Variant" if shown[0].variant != shown[0].baseline_variant else "Version"] * several,
    ]
    headers += ["Variant"] * varied + (
        [f"Before ({before})", "After"] if several else [before, *targets]
    )
    cells = [
        [
            _metric(row),
            *[words.sides(result, row)[1]] * several,
            *[code(row.variant)] * varied,
            *_figures(row),
        ]
        for row in shown
    ]
    first = 1 + several + varied
    table = Table([*headers, "Change", "Interval", "Verdict"], cells, range(first, first + 4))
    return [table, *left_out(rows, most)]


def _keep(rows: Sequence[Comparison], most: int) -> list[Comparison]:
    """In their order, and what got worse before anything else."""
    kept = sorted(
        range(len(rows)), key=lambda at: (rows[at].verdict != "worse", rows[at].verdict != "better")
    )
    return [rows[at] for at in sorted(kept[:most])]


def _metric(row: Comparison) -> str:
    return code(row.metric) + (" (server's)" if row.metric == "prefill_tps" else "")


def _figures(row: Comparison) -> list[str]:
    values = (words.amount(value, row.unit) for value in (row.baseline_value, row.target_value))
    return [*values, words.change(row), words.interval(row), words.verdict(row)]


def requests(result: Result, most: int) -> list[Block]:
    """Across the leading step, or else for the last version."""
    for lead in (*result.steps, *(row for row in reversed(result.comparisons) if row.primary)):
        key = (lead.baseline, lead.target, lead.variant)
        rows = [row for row in result.requests if (row.baseline, row.target, row.variant) == key]
        metric = lead.metric if lead in result.steps else next((row.metric for row in rows), None)
        if rows := _keep([row for row in rows if row.metric == metric], most):
            headers = ["Request", *words.sides(result, lead), "Change", "Interval", "Verdict"]
            table = Table(
                headers, [[code(row.request, 60), *_figures(row)] for row in rows], range(1, 5)
            )
            return [Heading(f"By request: {words.title(rows[0])}"), table]
    return []


def breakdown(result: Result) -> list[Block]:
    if not (split := result.breakdown):
        return []
    rows = [
        [
            _PHASES.get(phase, phase),
            *(f"{time:,.1f} ms" for time in (before, after)),
            f"{after - before:+,.1f} ms",
        ]
        for phase in ("load", "wait", "before the first token", "prompt", "generation")
        if phase in split.baseline_ms and phase in split.target_ms
        for before, after in [(split.baseline_ms[phase], split.target_ms[phase])]
    ]
    headers = ["Phase", *words.sides(result, result.steps[0]), "Change"]
    note = Paragraph(
        "Load and prompt processing are the server's own timers; the wait is what they leave."
    )
    return [
        Heading(f"Where the time went in {code(split.request, 60)}"),
        Table(headers, rows, (1, 2, 3)),
        *[note] * ("wait" in split.baseline_ms),
    ]


def sweep_figures(setup: Setup) -> dict[str, float]:
    known = setup.values | setup.gauges
    if size := known.get("claimed_mb"):
        known["gpu_share"] = 100 * known.get("claimed_vram_mb", 0) / size
    return {title: known[name] for name, title in _SWEPT.items() if name in known}


def setups(result: Result, most: int) -> list[Block]:
    """Speed and memory side by side: the server's claims, and what we and the driver saw."""
    figures = [sweep_figures(setup) for setup in result.setups[:most]]
    titles = [
        title
        for title in _SWEPT.values()
        if any(known.get(title) or ("share" in title and title in known) for known in figures)
    ]
    rows = [
        [
            _arm(result, setup),
            *(figure(known[title]) if title in known else "absent" for title in titles),
        ]
        for setup, known in zip(result.setups, figures, strict=False)
    ]
    table = Table(["Version", *titles], rows, range(1, len(titles) + 1))
    return [table, *left_out(result.setups, most)] if titles else []


def _arm(result: Result, setup: Setup) -> str:
    return words.name(result, setup.target) + (f" {code(setup.variant)}" if setup.variant else "")


def facts(result: Result, most: int) -> list[Block]:
    names = list(dict.fromkeys(name for setup in result.setups for name in setup.facts))
    rows = [
        [
            _arm(result, setup),
            *(
                code(setup.facts[name], 60) if name in setup.facts else "not logged"
                for name in names
            ),
        ]
        for setup in result.setups[:most]
    ]
    return [Table(["Version", *(code(name)[1:-1] for name in names)], rows)] if names else []


def configs(result: Result, most: int) -> list[Block]:
    """What each `--config` asked for, and what the server then logged."""
    asked = [
        f"{code(name)}: {code(shlex.join(given), 400) if given else 'the defaults'}"
        for name, given in result.configs.items()
    ]
    return [Heading("Set-ups"), Bullets(asked[:most]), *facts(result, most)] if asked else []


def packages(result: Result, most: int) -> list[Block]:
    """What else differs across each step, or else between neighbours."""
    names = [
        name
        for name in dict.fromkeys(setup.target for setup in result.setups)
        if name in result.targets
    ]
    found = (*(culprit.comparison for culprit in result.culprits), *result.steps)
    blocks: list[Block] = []
    for old, new in [*dict.fromkeys((row.baseline, row.target) for row in found)][:3] or [
        *pairwise(names)
    ][:6]:
        before, after = (
            result.targets[name].packages if name in result.targets else {} for name in (old, new)
        )
        changed = sorted(name for name in before | after if before.get(name) != after.get(name))
        rows = [
            [
                code(name),
                *(code(side[name]) if name in side else "absent" for side in (before, after)),
            ]
            for name in changed
        ]
        if before and after and rows[1:]:  # one of them is the server
            blocks += [
                Table(["Package", words.name(result, old), words.name(result, new)], rows[:most]),
                *left_out(rows, most),
            ]
    return [Heading("Packages that differ"), *blocks] if blocks else []


def warnings(result: Result, most: int) -> list[Block]:
    messages = [warning.message[:600] for warning in result.warnings]
    return (
        [Heading("Warnings"), Bullets(messages[:most]), *left_out(messages, most)]
        if messages
        else []
    )


def changes(result: Result, most: int) -> list[Block]:
    told = [change[:600] for change in result.changes[:most]]
    return [Heading("Changed or passed over in the requests"), Bullets(told)] if told else []


def untestable(result: Result, most: int) -> list[Block]:
    """Those that fail in the same words are listed together."""
    alike: dict[str, list[tuple[str, str]]] = {}
    for broken in result.untestable:
        cause, _, log = broken.reason.partition("\n")
        name = words.name(result, broken.target) + (
            f" with {code(broken.variant)}" if broken.variant else ""
        )
        alike.setdefault(cause, []).append((name, log))
    blocks: list[Block] = [Heading("Untestable")] if alike else []
    for cause, failures in list(alike.items())[: most // 4 + 1]:
        blocks.append(
            Paragraph(f"{listing([name for name, _ in failures], 12)}: {code(cause, 400)}")
        )
        blocks += [Code(log[:1000]) for _, log in failures[:1] if log]
    return blocks


def not_measured(result: Result, among: Sequence[str] | None = None) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for metric, reason in result.not_measured.items():
        if among is None or metric in among:
            by_reason.setdefault(reason, []).append(code(metric))
    return [f"No {listing(names)}: {reason}." for reason, names in by_reason.items()]


def machines(result: Result) -> list[Block]:
    """Where the reporter's set-up and this one differ."""
    if not (result.verified and (claim := result.claim)):
        return []

    def described(
        host: Machine, source: str, model: str | None, facts: dict[str, str]
    ) -> dict[str, object]:
        known = {
            "System": f"{host.system} {host.architecture}",
            "Processor": host.cpu,
            "Cores": host.cores,
        }
        known |= {"Memory, GB": host.memory_gb, "GPU": listing(host.gpus) or "none"}
        return known | {"Source": source, "Model": model} | facts

    model = result.workloads[-1].model if result.is_on_other_model else claim.model
    theirs = described(claim.machine, claim.source, claim.model, claim.facts)
    ours = described(
        result.machine, result.source, model, result.setups[-1].facts if result.setups else {}
    )
    rows = [
        [code(name)[1:-1], code(theirs[name]), code(ours[name])]
        for name in theirs
        if ours.get(name, theirs[name]) != theirs[name]
    ]
    table = Table(["What differs", "Reported", "Here"], rows)
    return [
        Heading("The two machines"),
        table if rows else Paragraph("They are alike in all that we record."),
    ]


def machine(result: Result, flags: Sequence[str]) -> list[Block]:
    host = result.machine
    gpus = listing([*map(code, host.gpus)]) or "no GPU"
    items = [
        f"{code(host.system)} on {code(host.cpu)}, {count(host.cores, 'core')},"
        f" {host.memory_gb} GB, {gpus}",
        f"Server {code(result.server)}, from {code(result.source)}",
    ]
    for workload in {
        (workload.scenario, workload.model): workload for workload in result.workloads
    }.values():
        digest = workload.model_digest.removeprefix("sha256:")[:12]
        model = code(workload.model) + (f" ({code(digest)})" if digest else "")
        size = count(workload.requests, "request")
        models = listing([model, *map(code, workload.other_models)])
        items.append(f"Scenario {code(workload.scenario)} ({size}) on {models}")
    items += (
        [f"Measured on the workers {listing([*map(code, result.machines)], 20)}"]
        if result.machines
        else []
    )
    items += [f"Server flags: {code(shlex.join(flags), 400)}"] if flags else []
    options = dict.fromkeys(shlex.join(info.build_options) for info in result.targets.values())
    items += [f"Built with {code(chosen, 400)}" for chosen in options if chosen]
    if variables := [code(f"{name}={value}") for name, value in result.environment.items()]:
        items.append(f"Environment: {listing(variables, 30)}")
    return [Heading("Machine and workload"), Bullets([*items[:20], *not_measured(result)])]
