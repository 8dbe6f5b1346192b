"""All that a reader should know before trusting the verdict."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from statistics import median

import numpy as np
from scipy.special import stdtr

from regbisect.domain import routes
from regbisect.domain.journal import Journal
from regbisect.domain.launch import Launch, completed
from regbisect.domain.messages import Code, Difference, Message
from regbisect.domain.metrics import (
    ANSWERS,
    DISQUALIFIED,
    GOODPUT,
    GPU_METRICS,
    GPU_ONSET,
    LATENESS,
    LLAMA_BENCH_SPEED,
    LOST,
    deciding,
    is_busy,
)
from regbisect.domain.records import Joined
from regbisect.domain.result import Result, Setup
from regbisect.domain.target import Target, TargetId
from regbisect.domain.text import code, duration, figure, listing
from regbisect.findings import differences, verdicts
from regbisect.stats.assess import ALPHA
from regbisect.stats.bars import LARGE
from regbisect.stats.carry_over import carry_over
from regbisect.stats.contrast import Contrast
from regbisect.stats.evidence import Floats
from regbisect.stats.scale import STILL_CACHED

_GPU_BACKEND = re.compile(r"(?i)cuda|rocm|hip|vulkan|metal|sycl|mlx|xpu")
_SOFTWARE_DEVICE = re.compile(r"(?i)llvmpipe|lavapipe|swiftshader")
_NO_LAYERS = re.compile(r"(-ngl|-gpu-layers)[ =]0\b|--device[ =](none|cpu)\b")
_SHAPING = {"format", "response_format", "tools"}
_CUDA_MB = 700  # CUDA itself takes so much of an H100, and no server counts that.
_FEWEST_TIMED = 6  # In fewer rounds, only a large difference in every one counts.
_SHORTEST_TIMED = 0.1  # In fewer seconds, starting the command outweighs its work.
Seen = Mapping[TargetId, Setup]
Setups = list[tuple[Target, Setup]]


def caveats(journal: Journal, result: Result, seen: Seen) -> Iterator[Message | Difference]:
    setups = [(journal.targets[target], setup) for target, setup in seen.items()]
    yield from _source_builds(journal, result)
    yield from _ineffective_reverts(result)
    yield from differences.of(journal, result)
    yield from _one_sided(journal, seen)
    if result.machine.gpus:
        yield from _gpu(setups)
        yield from _unused_gpu(journal, setups)
    yield from _disqualified(journal)
    yield from _vulkan(journal, result)
    yield from _disturbances(result, setups)
    timed = (workload for workload in journal.workloads.values() if not workload.asks_for_answers)
    scenarios = filter(None, (workload.scenario for workload in timed))
    if any(request.is_buffered for scenario in scenarios for request in scenario.requests):
        yield Message("not_streamed")
    if result.claim and result.is_on_other_model:
        yield Message("other_model", (str(result.claim.model),))
    if thinking := [target for target in journal.planned if only_thinks(journal, target.id)]:
        yield Message("only_thinking", targets=tuple(thinking))
    yield from _late(journal)
    groups = verdicts.assessments(journal, journal.plan)
    contrasts = [contrast for group in groups for contrast in group.overall]
    if len(journal.of(Joined)) > 1:
        yield from _of_the_machines(journal, contrasts)
    yield from _copies(journal, result)
    yield from _coarse(result, contrasts)
    yield from _carry_over(journal, contrasts)
    yield from _printed(journal, setups)
    yield from _steady_values(journal)
    yield from _lost_launches(journal, {broken.target for broken in result.untestable})


def _ineffective_reverts(result: Result) -> Iterator[Message]:
    for culprit in result.culprits:
        undone = "worse" if culprit.comparison.verdict == "better" else "better"
        revert = culprit.revert.comparison if culprit.revert else None
        if revert and revert.verdict != undone and not revert.less_work:
            label = result.targets[str(culprit.target)].label
            yield Message("revert_ineffective", (label,), about=culprit.target)


def _disturbances(result: Result, setups: Setups) -> Iterator[Message]:
    troubles: dict[Code, tuple[str, Callable[[float], bool]]] = {
        "throttling": ("throttled", bool),
        "other_load": ("other_cpu_cores", lambda cores: is_busy(cores, result.machine.cores)),
        "store_changed": ("store_growth_mb", bool),
        "page_cache": ("still_cached", lambda share: share > STILL_CACHED),
    }
    has_one_thread = all(setup.facts.get("threads") == "1" for _, setup in setups)
    threads = "no threads" if has_one_thread else "threads"  # This chooses the advice.
    for trouble, (gauge, is_trouble) in troubles.items():
        targets = tuple(target for target, own in setups if is_trouble(own.gauges.get(gauge, 0)))
        if targets:
            terms = (threads,) if trouble == "other_load" else ()
            yield Message(trouble, targets=targets, terms=terms)


def _source_builds(journal: Journal, result: Result) -> Iterator[Message]:
    """Says what it means if the releases differed and source builds of the same tags do not."""
    earlier, rows = result.earlier, result.deciding
    if not (earlier and result.complete and rows):
        return
    ends, names = rows[0], (rows[0].baseline, rows[0].target)
    was_built, is_built = (
        any(info.commit for info in job.targets.values()) for job in (earlier, result)
    )
    if was_built or not is_built or any(step.verdict == result.sought for step in result.steps):
        return
    same = (
        step
        for step in earlier.steps
        if (step.baseline, step.target, step.metric) == (*names, ends.metric)
    )
    size = next((step.size for step in same), 0)
    bounds = [abs(math.log(end) if ends.ratio else end) for end in ends.interval or [math.inf]]
    theirs, ours = (
        sorted({_backend(setup) for setup in job.setups if setup.target in names})
        for job in (earlier, result)
    )
    if theirs != ours:
        yield Message("backend_differs", (listing(ours), listing(theirs)))
    elif max(bounds) >= size or "unknown" in ours:
        yield Message("not_reproduced", terms=("noise" if max(bounds) >= size else "no backend",))
    else:
        yield Message("packaging")


def _backend(setup: Setup) -> str:
    parts = [setup.facts[name] for name in ("backend", "CPU library") if name in setup.facts]
    return " ".join(parts) or "unknown"


def _one_sided(journal: Journal, seen: Seen) -> Iterator[Message]:
    """Tells of a deciding metric that some targets lack, or that a whole group lacks."""
    absent = {
        launch.target: launch.outcome.absent
        for launch in journal.of(Launch)
        if launch.outcome.absent
    }
    timed = {launch.target for launch in journal.of(Launch)} & seen.keys()
    for group in journal.plan.groups:
        members = [journal.targets[target] for target in group if target in timed]
        measured = {name: None for target in members for name in seen[target.id].values}
        for target in members:
            primary = journal.workload(target.id).primary or tuple(measured)
            for metric in [name for name in primary if name in measured] or primary:
                if metric not in (*seen[target.id].values, LOST, ANSWERS):
                    why = absent.get(target.id, {}).get(metric, "it gave no value")
                    yield _missing(journal, members, target, metric, why)


def _missing(
    journal: Journal, members: list[Target], target: Target, metric: str, why: str
) -> Message:
    """A number that a command prints only in later versions is new, and fails nothing."""
    spec = journal.start.spec
    if spec.launch.command and not spec.verdicts.metrics and target == members[0]:
        return Message("new_metric", (metric,), (members[-1],), about=members[-1].revision.name)
    kind: Code = "gpu_metric_missing" if metric in GPU_METRICS else "metric_missing"
    return Message(kind, (), (target,), terms=(metric, why), about=target.revision.name)


def _printed(journal: Journal, setups: Setups) -> Iterator[Message]:
    """Tells how a command's numbers were read, and which of them were zero."""
    printed = dict.fromkeys(name for _, setup in setups for name in setup.values)
    if LLAMA_BENCH_SPEED in printed and not journal.start.spec.verdicts.metrics:
        yield Message("chosen_key", terms=(LLAMA_BENCH_SPEED,))
    launch = journal.start.spec.launch
    for key in launch.better if launch.command and printed else ():
        if key not in printed:
            yield Message("ignored", (key,), terms=("in `--better`, since no such key is judged",))
    # A number beside those that decide may well be zero, such as a count of allocations.
    judged = {*deciding(printed), *journal.start.spec.verdicts.metrics}
    for name in filter(judged.__contains__, printed):
        zeros = [target for target, setup in setups if setup.values.get(name) == 0]
        is_relative = journal.workload(setups[0][0].id).metric(name).absolute_margin is None
        has_values = any(setup.values.get(name) for _, setup in setups)
        if is_relative and name != GOODPUT and zeros and has_values:
            yield Message("zero", targets=tuple(zeros), terms=(name,))


def _steady_values(journal: Journal) -> Iterator[Message]:
    """A command's last line may be its answer or a count, and no measurement of its speed."""
    spec, stage = journal.start.spec, journal.plan.stage
    if not spec.launch.command or spec.verdicts.metrics:
        return
    for baseline, *others in journal.plan.groups:
        for target in others:
            before, after = journal.rounds(stage, baseline), journal.rounds(stage, target)
            pairs = [(before[number], after[number]) for number in before.keys() & after.keys()]
            pairs = [pair for pair in pairs if len(completed(pair)) == 2]
            printed = [launch.outcome.values for pair in pairs for launch in pair]
            is_steady = all(values == printed[0] for values in printed)
            if pairs and is_steady and _takes_longer(pairs, spec.verdicts.margin):
                longer = duration(median(new.seconds - old.seconds for old, new in pairs))
                yield Message("steady_value", targets=(journal.targets[target],), terms=(longer,))


def _takes_longer(pairs: Sequence[tuple[Launch, Launch]], margin: float) -> bool:
    ratios = [new.seconds / max(old.seconds, _SHORTEST_TIMED) for old, new in pairs]
    if len(ratios) < _FEWEST_TIMED:
        return min(ratios) > 1 + LARGE * margin
    return bool(np.quantile(ratios, 0.1) > 1 + margin)


def leaves_gpu_unused(
    values: Mapping[str, float], facts: Mapping[str, str], gauges: Mapping[str, float]
) -> bool:
    is_on_cpu = "backend" in facts and not _GPU_BACKEND.search(facts["backend"])
    return not values.get("vram") and (gauges.get("claimed_vram_mb") == 0 or is_on_cpu)


def _gpu(setups: Setups) -> Iterator[Message]:
    for target, setup in setups:
        size, claimed = setup.gauges.get("claimed_mb"), setup.gauges.get("claimed_vram_mb")
        measured = setup.values.get("vram")
        if claimed and measured and _contradicts(measured, claimed, setup.gauges):
            yield Message("claim_mismatch", (), (target,), (claimed, measured), about=setup.target)
        free = setup.gauges.get("free_vram_mb", 0)
        if size and claimed and 0.01 * size < size - claimed < free:
            yield Message(
                "layers_on_cpu", (), (target,), (size - claimed, free), about=setup.target
            )


def _contradicts(measured: float, claimed: float, gauges: Mapping[str, float]) -> bool:
    """Shared memory holds the model on an integrated GPU, and the CPU's layers on another."""
    if gauges.get("vram_estimated"):
        return False
    dedicated = measured - gauges.get("shared_vram_mb", 0)
    slack = max(200, 0.25 * claimed)
    return not dedicated - _CUDA_MB - slack <= claimed <= measured + slack


def _unused_gpu(journal: Journal, setups: Setups) -> Iterator[Message]:
    by_code: dict[Code, list[Target]] = defaultdict(list)
    for target, setup in setups:
        if leaves_gpu_unused(setup.values, setup.facts, setup.gauges):
            kind: Code = "on_the_cpu" if _asks_for_cpu(journal, target) else "gpu_unused"
            by_code["integrated_gpu" if "integrated GPU" in setup.facts else kind].append(target)
    for kind, targets in by_code.items():
        yield Message(kind, targets=tuple(targets))


def _asks_for_cpu(journal: Journal, target: Target) -> bool:
    """Whether the job's own options keep this target off the GPU."""
    launch, setup = journal.start.spec.launch, target.configuration
    variables = launch.env | setup.env
    hides_devices = any(
        name.endswith("_VISIBLE_DEVICES") and value in ("", "-1")
        for name, value in variables.items()
    )
    flags = " ".join([*launch.server_args, *setup.flags])
    requests = journal.workload(target.id).requests
    has_no_layers = any(routes.options(request.body).get("num_gpu") == 0 for request in requests)
    return hides_devices or has_no_layers or bool(_NO_LAYERS.search(flags))


def _disqualified(journal: Journal) -> Iterator[Message]:
    launches: dict[str, Counter[TargetId]] = defaultdict(Counter)
    for launch in journal.of(Launch):
        if launch.outcome.gauges.get(DISQUALIFIED):
            launches[launch.outcome.absent.get(GPU_ONSET, "")][launch.target] += 1
    for reason, counts in launches.items():
        targets = tuple(journal.targets[target] for target in counts)
        yield Message("probe_disqualified", (), targets, (counts.total(),), (reason,))


def _vulkan(journal: Journal, result: Result) -> Iterator[Message]:
    reasons = [launch.outcome.no_layer for launch in journal.of(Launch) if launch.outcome.no_layer]
    if reasons:
        yield Message("no_layer", terms=(reasons[0],))
    timed = [source.device for source in result.onset_sources if source.is_software]
    logged = [setup.facts.get("Vulkan device", "") for setup in result.setups]
    if devices := timed or list(filter(_SOFTWARE_DEVICE.search, logged)):
        yield Message("software_device", terms=(code(devices[0]),))


def only_thinks(journal: Journal, target: TargetId) -> bool:
    """A schema or a tool parser does its work only after the thinking."""
    outcomes = journal.outcomes(journal.plan.stage, target)
    requests = journal.workload(target).requests if outcomes else []
    shaped = {request.label for request in requests if request.body.keys() & _SHAPING}
    timings = [timing for outcome in outcomes for timing in outcome.timings]
    timings = [timing for timing in timings if timing.request in shaped]
    has_answer = any("time_to_answer" in timing.values for timing in timings)
    return any(timing.thinking for timing in timings) and not has_answer


def _late(journal: Journal) -> Iterator[Message]:
    """A request that our client sends late counts as slow, so much lateness skews the times."""
    late = []
    for launch in journal.of(Launch):
        values = launch.outcome.values
        lateness = launch.outcome.gauges.get(LATENESS, 0)
        if lateness > max(5, 0.05 * values.get("ttft", values.get("latency", 0))):
            late.append((journal.targets[launch.target], lateness))
    if late:
        targets = tuple({target.id: target for target, _ in late}.values())
        worst = figure(max(lateness for _, lateness in late))
        yield Message("client_behind", (), targets, (len(late),), (worst,))


def _lost_launches(journal: Journal, given_up: set[str]) -> Iterator[Message]:
    failed: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for launch in journal.of(Launch):
        target = journal.targets[launch.target]
        failure = launch.outcome.failure
        if failure and target.revision.name not in given_up and not target.derived:
            failed[target.revision.name, target.revision.label][failure.splitlines()[0]] += 1
    for (name, label), reasons in failed.items():
        errors = tuple(reason for reason, _ in reasons.most_common())
        yield Message(
            "launch_failed", (label,), figures=(reasons.total(),), errors=errors, about=name
        )


def _of_the_machines(journal: Journal, pairs: Sequence[Contrast]) -> Iterator[Message]:
    for pair in pairs:
        seen = {joined.name: _differences_on(pair, joined.name) for joined in journal.of(Joined)}
        tests = [*combinations((name for name in seen if len(seen[name]) > 1), 2)]
        for names in tests:
            first, second = (seen[name] for name in names)
            if _differ(first, second, 2 * pair.scale.margin, ALPHA / len(tests) / len(pairs)):
                sign = "×" if pair.scale.relative else ""
                changes = (figure(pair.scale.natural(one.mean())) + sign for one in (first, second))
                yield Message("machines_disagree", names, terms=(pair.scale.metric.name, *changes))
                return


def _differences_on(pair: Contrast, machine: str) -> Floats:
    own = {number: one for number, one in pair.after.items() if one.machine == machine}
    return pair.scale.pairs(pair.before, own).differences


def _differ(first: Floats, second: Floats, least: float, alpha: float) -> bool:
    """This is Student's t-test, for a gap of more than `least`."""
    gap, freedom = abs(float(first.mean() - second.mean())), len(first) + len(second) - 2
    variance = (first.var() * len(first) + second.var() * len(second)) / freedom
    error = np.sqrt(variance * (1 / len(first) + 1 / len(second))) + 1e-12
    return gap > least and bool(2 * stdtr(freedom, -gap / error) < alpha)


def _copies(journal: Journal, result: Result) -> Iterator[Message]:
    """A target that was named twice is a control, so a change between its copies is noise."""
    for row in result.deciding:
        if row.changed and (row.baseline, row.baseline_variant) == (row.target, row.variant):
            yield Message("copies_differ", targets=(journal.targets[row.sides[1]],))
            return


def _coarse(result: Result, contrasts: Sequence[Contrast]) -> Iterator[Message]:
    undecided = {row.metric for row in result.deciding if row.below_resolution}
    steps = {
        contrast.scale.metric.name: math.expm1(contrast.resolution)
        for contrast in contrasts
        if contrast.is_rounded_away and contrast.scale.metric.name in undecided
    }
    for metric, step in steps.items():
        yield Message("coarse", (metric,), figures=(100 * step,))


def _carry_over(journal: Journal, contrasts: Sequence[Contrast]) -> Iterator[Message]:
    """Tells whether one version slows the next launch. Its launches in all variants count."""
    plan = journal.plan
    launches = [launch for launch in journal.launches_in(plan.stage) if not launch.is_shared]
    places = {target: place for group in plan.groups for place, target in enumerate(group)}
    for contrast in contrasts:
        olds = {target for target in places if places[target] == places[contrast.old]}
        news = {target for target in places if places[target] == places[contrast.new]}
        harm = carry_over(contrast, launches, olds, news)
        if harm is None:
            continue
        sides = (contrast.new, contrast.old) if harm > 0 else (contrast.old, contrast.new)
        scale, change = contrast.scale, contrast.scale.natural(abs(harm))
        size = f"{abs(change - 1):.0%}" if scale.relative else figure(abs(change))
        targets = tuple(journal.targets[side] for side in sides)
        yield Message("carry_over", (scale.metric.name,), targets, terms=(size,))
        return
