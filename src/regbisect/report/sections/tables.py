"""Builds the body of a report. Throughout, `most` limits the rows of a table."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from regbisect.domain.launch import OnsetSource
from regbisect.domain.metrics import GPU_ONSET
from regbisect.domain.result import (
    Comparison,
    Culprit,
    Machine,
    Result,
    Setup,
    Side,
    Tokens,
    WarningInfo,
    WorkloadInfo,
)
from regbisect.domain.text import code, count, figure, listing
from regbisect.report.render.document import (
    Block,
    Bullets,
    Code,
    Heading,
    Lines,
    Paragraph,
    Table,
    titled,
    titled_list,
)
from regbisect.report.text import words
from regbisect.stats import work

_TOKENS: dict[Tokens, str] = {
    "prompt_tokens": "The prompts have",
    "output_tokens": "The replies have",
}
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
    if len({row.variant for row in shown if row.variant == row.baseline_variant}) > 1:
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


def sweep_figures(setup: Setup) -> dict[str, float]:
    known = setup.values | setup.gauges
    if size := known.get("claimed_mb"):
        known["gpu_share"] = 100 * known.get("claimed_vram_mb", 0) / size
    return {title: known[name] for name, title in _SWEPT.items() if name in known}


def setups(result: Result, most: int) -> list[Block]:
    """Shows speed beside memory, both as the server claims it and as it was measured."""
    figures = [sweep_figures(setup) for setup in result.setups[:most]]
    titles = [title for title in _SWEPT.values() if _is_worth_a_column(title, figures)]
    if not titles:
        return []
    rows = []
    for setup, known in zip(result.setups, figures, strict=False):
        cells = [figure(known[title]) if title in known else "" for title in titles]
        if any(cells):
            rows.append([_setup_name(result, setup), *cells])
    table = Table(["Version", *titles], rows, range(1, len(titles) + 1))
    return [table, *left_out(result.setups, most)]


def _is_worth_a_column(title: str, figures: Sequence[dict[str, float]]) -> bool:
    """A column of zeros is dropped, except the GPU share, where zero means "all on the CPU"."""
    values = [known[title] for known in figures if title in known]
    if title == _SWEPT["gpu_share"]:
        return bool(values)
    return any(values)


def _setup_name(result: Result, setup: Setup) -> str:
    name = words.name(result, setup.target)
    return f"{name} {code(setup.variant)}" if setup.variant else name


def facts(result: Result, most: int) -> list[Block]:
    names = dict.fromkeys(name for setup in result.setups for name in setup.facts)
    if not names:
        return []
    rows = []
    for setup in result.setups[:most]:
        cells = [
            code(setup.facts[name], 60) if name in setup.facts else "not logged" for name in names
        ]
        rows.append([_setup_name(result, setup), *cells])
    headers = [words.unquoted(name) for name in names]
    return [Table(["Version", *headers], rows)]


def configs(result: Result, most: int) -> list[Block]:
    """Shows what each `--config` asked for, and what the server then logged."""
    asked = []
    for name, given in result.configs.items():
        settings = code(shlex.join(given), 400) if given else "the defaults"
        asked.append(f"{code(name)}: {settings}")
    return [Heading("Set-ups"), Bullets(asked[:most]), *facts(result, most)] if asked else []


def packages(result: Result, most: int) -> list[Block]:
    """Lists the packages that changed along with the server, since one may be the cause."""
    if len({side.server for side in result.sides}) > 1:
        return []
    blocks: list[Block] = []
    for old, new in _pairs_to_compare(result):
        rows = _changed_packages(result, old, new)
        if len(rows) > 1:  # A single row would be the server itself.
            headers = ["Package", words.name(result, old), words.name(result, new)]
            blocks += [Table(headers, rows[:most]), *left_out(rows, most)]
    return titled("Packages that differ", blocks)


def _pairs_to_compare(result: Result) -> list[tuple[str, str]]:
    """Returns the two sides of each step, or neighbouring versions if there is no step."""
    steps = [culprit.comparison for culprit in result.culprits] + list(result.steps)
    if steps:
        pairs = dict.fromkeys((step.baseline, step.target) for step in steps)
        return list(pairs)[:3]
    names = dict.fromkeys(setup.target for setup in result.setups if setup.target in result.targets)
    return list(pairwise(names))[:6]


def _changed_packages(result: Result, old: str, new: str) -> list[list[str]]:
    before = result.targets[old].packages if old in result.targets else {}
    after = result.targets[new].packages if new in result.targets else {}
    if not before or not after:
        return []
    rows = []
    for name in sorted(before | after):
        if before.get(name) != after.get(name):
            versions = [code(side[name]) if name in side else "none" for side in (before, after)]
            rows.append([code(name), *versions])
    return rows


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
    return blocks


def not_measured(reasons: Mapping[str, str], among: Sequence[str] | None = None) -> list[str]:
    """Returns one sentence, unless all was measured."""
    by_reason = defaultdict(list)
    for metric, reason in reasons.items():
        if among is None or metric in among:
            by_reason[reason].append(code(metric))
    parts = [f"{listing(names, 12)} ({reason})" for reason, names in by_reason.items()]
    return [f"Not measured: {'; '.join(parts[:8])}."] if parts else []


def machines(result: Result) -> list[Block]:
    """Shows how the reporter's set-up differs from the one that verified the report."""
    claim = result.claim
    if not result.verified or not claim:
        return []
    model = result.workloads[-1].model if result.is_on_other_model else claim.model
    logged = result.setups[-1].facts if result.setups else {}
    theirs = _described(claim.machine, claim.source, claim.model) | claim.facts
    ours = _described(result.machine, result.source, model) | logged
    rows = [
        [words.unquoted(name), code(theirs[name]), code(ours[name])]
        for name in theirs
        if name in ours and ours[name] != theirs[name]
    ]
    heading = Heading("The two machines")
    if not rows:
        return [heading, Paragraph("They are alike in all that we record.")]
    return [heading, Table(["What differs", "Reported", "Here"], rows)]


def _described(host: Machine, source: str, model: str | None) -> dict[str, object]:
    return {
        "System": f"{host.system} {host.architecture}",
        "Processor": host.cpu,
        "Cores": host.cores,
        "Memory, GB": host.memory_gb,
        "GPU": listing(host.gpus) or "none",
        "Source": source,
        "Model": model,
    }


def machine(result: Result, flags: Sequence[str]) -> list[Block]:
    host = result.machine
    gpus = listing([code(gpu) for gpu in host.gpus]) or "no GPU"
    items = [
        f"{code(host.system)} on {code(host.cpu)}, {count(host.cores, 'core')},"
        f" {host.memory_gb} GB, {gpus}",
    ]
    programs = [(side.server, side.source) for side in result.sides]
    for server, source in dict.fromkeys(programs or [(result.server, result.source)]):
        items.append(f"Server {code(server)}, from {code(source)}")
    by_model = defaultdict(list)
    for workload in {(info.scenario, info.model): info for info in result.workloads}.values():
        by_model[workload.model, *workload.other_models].append(workload)
    items += [_workloads(alike) for alike in by_model.values()]
    if result.machines:
        workers = listing([code(worker) for worker in result.machines], 20)
        items.append(f"Measured on the workers {workers}")
    if flags:
        items.append(f"Server flags: {code(shlex.join(flags), 400)}")
    builds = dict.fromkeys(shlex.join(info.build_options) for info in result.targets.values())
    items += [f"Built with {code(options, 400)}" for options in builds if options]
    if result.environment:
        variables = [code(f"{name}={value}") for name, value in result.environment.items()]
        items.append(f"Environment: {listing(variables, 30)}")
    judged = {row.metric for row in result.comparisons if words.is_telling(row)}
    unjudged = [row.metric for row in result.comparisons if row.metric not in judged]
    reasons = result.not_measured | dict.fromkeys(unjudged, "too little data for a verdict")
    notes = [*onset_source(*result.onset_sources), *not_measured(reasons)]
    return [Heading("Machine and workload"), Bullets([*items[:20], *notes])]


def onset_source(*sources: OnsetSource | None) -> list[str]:
    """Says how the time to first GPU activity was measured."""
    sentences = []
    for source in filter(None, sources):
        if source.device:
            kind = "the software device " if source.is_software else ""
            how = f"is when the server first submitted work to {kind}{code(source.device)}"
            sentences.append(f"{code(GPU_ONSET)} {how}, as a Vulkan layer saw it.")
        else:
            how = f"comes from polling the driver with the {words.unquoted(source.probe)} probe"
            sentences.append(f"{code(GPU_ONSET)} {how}.")
    return sentences


def _workloads(on_one_model: Sequence[WorkloadInfo]) -> str:
    workload = on_one_model[0]
    model = code(workload.model)
    digest = workload.model_digest.removeprefix("sha256:")[:12]
    if digest:
        model += f" ({code(digest)})"
    others = [code(name) for name in workload.other_models]
    names = listing([code(info.scenario) for info in on_one_model], 10)
    size = count(sum(info.requests for info in on_one_model), "request")
    noun = "Scenarios" if on_one_model[1:] else "Scenario"
    return f"{noun} {names} ({size}) on {listing([model, *others])}"


def sides(result: Result) -> list[Block]:
    if not result.sides:
        return []
    logged = {setup.variant: setup.facts.get("quantisation") for setup in result.setups}
    rows = [
        [
            code(side.variant),
            f"{code(side.server)} {words.name(result, side.target)}, from {code(side.source)}",
            code(side.scenario),
            code(side.model),
            code(side.model_digest.removeprefix("sha256:")[:12]) if side.model_digest else "",
            code(logged[side.variant]) if logged.get(side.variant) else "not logged",
        ]
        for side in result.sides
    ]
    headers = ["Side", "Server", "Scenario", "Model", "SHA-256", "Its log says"]
    return [Heading("What each side loaded"), Table(headers, rows)]


def other_work(result: Result) -> list[str]:
    """Says how the sides' work differs, and what that leaves to compare."""
    counts = [
        f"{opening} {_counts(result.sides, name)} tokens."
        for name, opening in _TOKENS.items()
        if _differ(result.sides, name)
    ]
    if len({side.scenario for side in result.sides}) > 1:
        return [" ".join(["The sides replay different requests.", *counts])]
    if not counts:
        return []
    judged = words.distinct(map(words.title, result.deciding))
    verdict = f"The verdict is on {judged} alone." if judged else ""
    return [" ".join(["The sides did different work for the same requests.", *counts, verdict])]


def _differ(sides: tuple[Side, ...], name: Tokens) -> bool:
    counts = [getattr(side, name) for side in sides]
    return bool(counts) and work.differs(name, min(counts), max(counts))


def _counts(sides: tuple[Side, ...], name: str) -> str:
    return listing([f"{getattr(side, name):,}" for side in sides])
