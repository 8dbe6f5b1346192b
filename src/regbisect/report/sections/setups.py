"""Shows what ran, and on what. Throughout, `most` limits the rows of a table."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from regbisect.domain.launch import OnsetSource
from regbisect.domain.metrics import GPU_ONSET
from regbisect.domain.result import (
    Machine,
    Result,
    Setup,
    WorkloadInfo,
)
from regbisect.domain.text import code, count, figure, listing
from regbisect.report.render.document import (
    Block,
    Bullets,
    Heading,
    Paragraph,
    Table,
    titled,
)
from regbisect.report.sections.tables import left_out
from regbisect.report.text import words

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


def is_sweep(result: Result) -> bool:
    """Tells whether the job ran one scenario under several settings."""
    variants = {setup.variant for setup in result.setups}
    scenarios = {workload.scenario for workload in result.workloads}
    return len(variants) > 1 and len(scenarios) < 2


def sweep_figures(setup: Setup) -> dict[str, float]:
    known = setup.values | setup.gauges
    if size := known.get("claimed_mb"):
        known["gpu_share"] = 100 * known.get("claimed_vram_mb", 0) / size
    return {title: known[name] for name, title in _SWEPT.items() if name in known}


def speed_and_memory(result: Result, most: int) -> list[Block]:
    """The memory is shown both as the server claims it and as it was measured."""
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


def not_measured(reasons: Mapping[str, str]) -> list[str]:
    """Returns one sentence, unless all was measured."""
    by_reason = defaultdict(list)
    for metric, reason in reasons.items():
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


def _workloads(on_one_model: Sequence[WorkloadInfo]) -> str:
    workload = on_one_model[0]
    model = code(workload.model)
    if workload.model_digest:
        model += f" ({_digest(workload.model_digest)})"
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
            _digest(side.model_digest) if side.model_digest else "",
            code(logged[side.variant]) if logged.get(side.variant) else "not logged",
        ]
        for side in result.sides
    ]
    headers = ["Side", "Server", "Scenario", "Model", "SHA-256", "Its log says"]
    return [Heading("What each side loaded"), Table(headers, rows)]


def _digest(digest: str) -> str:
    return code(digest.removeprefix("sha256:")[:12])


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
