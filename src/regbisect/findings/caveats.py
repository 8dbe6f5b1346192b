"""All that a reader should know before trusting the verdict."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from regbisect.domain.launch import Arm, Launch
from regbisect.domain.metrics import GPU_METRICS
from regbisect.domain.records import End, Focus, Note
from regbisect.domain.result import Caveat, Culprit, Setup, UntestableTarget
from regbisect.domain.text import code, count, figure, listing
from regbisect.findings import same_work
from regbisect.findings.evidence import Evidence

_GPU_BACKEND = re.compile(r"(?i)cuda|rocm|hip|vulkan|metal|sycl|mlx|xpu")


def caveats(
    evidence: Evidence,
    culprits: Sequence[Culprit],
    seen: Sequence[Setup],
    untestable: Sequence[UntestableTarget],
) -> tuple[Caveat, ...]:
    found = [
        *(Caveat(note.code, note.message) for note in evidence.journal.of(Note)),
        *_source_builds(evidence, seen),
        *_failed_proofs(evidence, culprits),
        *same_work.differences(evidence),
        *_one_sided(evidence, seen),
        *_gpu(evidence, seen),
        *_host(evidence, seen),
        *_lost_launches(evidence, {each.target for each in untestable}),
    ]
    return tuple(dict.fromkeys(found))


def _source_builds(evidence: Evidence, seen: Sequence[Setup]) -> Iterator[Caveat]:
    """When the releases differed and source builds of the same tags do not."""
    journal = evidence.journal
    earlier = journal.start.earlier
    if not (earlier and earlier.source != "git" == journal.start.source):
        return
    if journal.of(Focus) or not journal.of(End) or not evidence.assessments[0].overall:
        return
    ends = evidence.assessments[0].overall[0]
    names = (ends.old.target, ends.new.target)
    sizes = [
        each.size
        for each in earlier.steps
        if (each.baseline, each.target, each.metric) == (*names, ends.gauge.metric.name)
    ]
    releases, builds = (
        [_backend(each) for each in side if each.target in names] for side in (earlier.setups, seen)
    )
    lead = "The releases differ, but source builds of the same tags"
    if set(releases) != set(builds):
        ours, theirs = (code(listing(sorted(set(each)))) for each in (builds, releases))
        yield Caveat(
            "backend_differs",
            f"{lead} showed no such change. They loaded another backend"
            f" ({ours}, against {theirs}), so"
            " they say nothing about the cause. Install the missing toolchain, or use --build.",
        )
    elif not sizes or max(ends.judgement.high, -ends.judgement.low) >= sizes[0]:
        yield Caveat("not_reproduced", f"{lead} were too noisy to tell. Raise --max-rounds.")
    elif "unknown" in builds:
        yield Caveat("not_reproduced", f"{lead} do not. Their logs name no backend to compare.")
    else:
        yield Caveat(
            "packaging",
            f"{lead} do not, on the same backend. The cause lies in packaging (compiler, flags or"
            " a bundled library), and no commit is to blame.",
        )


def _backend(setup: Setup) -> str:
    parts = [setup.facts[name] for name in ("backend", "CPU library") if name in setup.facts]
    return " ".join(parts) or "unknown"


def _failed_proofs(evidence: Evidence, culprits: Sequence[Culprit]) -> Iterator[Caveat]:
    for culprit in culprits:
        undone = ("better", "worse")[culprit.comparison.verdict == "better"]
        if culprit.revert and culprit.revert.comparison.verdict != undone:
            message = (
                f"Reverting {code(evidence.label(culprit.candidates[0]))} on the new end did not"
                " measurably undo the change, so something else may be, or have become, the cause."
            )
            yield Caveat("revert_ineffective", message, culprit.target)


def _one_sided(evidence: Evidence, seen: Sequence[Setup]) -> Iterator[Caveat]:
    """A deciding metric that only some targets have, or a whole variant without one."""
    for assessment in evidence.assessments:
        arms = {(arm.target, arm.variant) for arm in assessment.group}
        metrics = [gauge.metric.name for gauge in assessment.primary] or assessment.rules.primary
        for each in (each for each in seen if (each.target, each.variant) in arms):
            arm = Arm(each.target, each.variant)
            for metric in (metric for metric in metrics if metric not in each.values):
                reasons = (
                    launch.outcome.absent.get(metric) for launch in evidence.by_arm.get(arm, [])
                )
                why = next(filter(None, reasons), "it gave no value")
                message = f"{evidence.name(arm)} was not compared on {code(metric)}: {why}."
                kind = "gpu_metric_missing" if metric in GPU_METRICS else "metric_missing"
                yield Caveat(kind, message, each.target)


def _gpu(evidence: Evidence, seen: Sequence[Setup]) -> Iterator[Caveat]:
    unused = []
    for setup in seen if evidence.journal.start.machine.gpus else ():
        name = evidence.name(Arm(setup.target, setup.variant))
        size, claimed = setup.gauges.get("claimed_mb"), setup.gauges.get("claimed_vram_mb")
        backend, measured = setup.facts.get("backend"), setup.values.get("vram")
        if not measured and (claimed == 0 or (backend and not _GPU_BACKEND.search(backend))):
            unused.append(name)
        if claimed and measured and abs(claimed - measured) > max(200, 0.25 * claimed):
            message = (
                f"{name} claims {figure(claimed)} MB of GPU memory;"
                f" the driver sees {figure(measured)} MB."
            )
            yield Caveat("claim_mismatch", message, setup.target)
        free = setup.gauges.get("free_vram_mb", 0)
        if size and claimed and 0.01 * size < size - claimed < free:
            message = (
                f"{name} keeps {figure(size - claimed)} MB of the model on the CPU while"
                f" {figure(free)} MB of GPU memory is free. The option `num_gpu` moves it."
            )
            yield Caveat("layers_on_cpu", message, setup.target)
    if unused:
        message = f"THE GPU WAS NOT USED by {listing(unused)}: these are CPU figures."
        yield Caveat("gpu_unused", message)


def _host(evidence: Evidence, seen: Sequence[Setup]) -> Iterator[Caveat]:
    def where(gauge: str, above: float) -> str:
        arms = [
            Arm(each.target, each.variant) for each in seen if each.gauges.get(gauge, 0) > above
        ]
        return listing([*map(evidence.name, arms)])

    if names := where("throttled", 0):
        yield Caveat("throttling", f"The GPU was throttled, by heat or power, under {names}.")
    if names := where("other_cpu_cores", max(0.5, 0.15 * evidence.journal.start.machine.cores)):
        yield Caveat("other_load", f"Other programs kept the processor busy while {names} ran.")
    if names := where("still_cached", 0.1):
        message = (
            f"The model could not be evicted from the page cache for {names}: loads were warm."
        )
        yield Caveat("page_cache", message)
    scenarios = [each.scenario for each in evidence.workloads.values() if each.scenario]
    if any(step.is_buffered for scenario in scenarios for step in scenario.steps):
        message = "Some requests do not stream: their ttft is the whole reply, with no decode_tps."
        yield Caveat("not_streamed", message)


def _lost_launches(evidence: Evidence, given_up: set[str]) -> Iterator[Caveat]:
    failed: dict[str, list[Launch]] = {}
    for launch in evidence.journal.of(Launch):
        if launch.outcome.failure and launch.arm.target not in given_up:
            failed.setdefault(launch.arm.target, []).append(launch)
    for target, launches in failed.items():
        reasons = Counter(str(each.outcome.failure).splitlines()[0] for each in launches)
        message = (
            f"{count(len(launches), 'launch')} of {code(evidence.label(target))} did not finish:"
            f" {listing([code(reason) for reason, _ in reasons.most_common()], 3)}."
        )
        yield Caveat("launch_failed", message, target)
