"""From the times of a launch's requests to its metrics."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

import numpy as np

from regbisect.domain.launch import Reply, typical
from regbisect.domain.metrics import GPU_ONSET, METRICS
from regbisect.measure.replay import Answer

FEWEST_FOR_A_SLOPE = 10
_MOST_BINS = 100
_TOO_FEW = f"a slope needs at least {FEWEST_FOR_A_SLOPE} requests"
WHY_ABSENT = {
    "ttft": "no reply held generated text",
    "decode_tps": "no reply streamed several tokens with a count from the server",
    "throughput": "the server counted no output tokens",
    "prefill_tps": "the server does not report it",
    "load": "the server loads its model before it answers at all, so see ready",
    "rss_growth": _TOO_FEW,
    "vram_growth": _TOO_FEW,
    "latency_drift": _TOO_FEW,
}


def reply(answer: Answer, onset: tuple[float, float] | None, zero: float) -> Reply:
    exchange, said = answer.exchange, answer.exchange.transcript
    values = {"latency": 1000 * (exchange.finished - exchange.sent)}
    if said.first_text and said.last_text:
        values["ttft"] = 1000 * (said.first_text - exchange.sent)
        if (said.output_tokens or 0) > 1 and said.last_text > said.first_text:
            values["decode_tps"] = ((said.output_tokens or 0) - 1) / (
                said.last_text - said.first_text
            )
    if said.processed_tokens and said.server_ms.get("prompt", 0) > 0:
        values["prefill_tps"] = 1000 * said.processed_tokens / said.server_ms["prompt"]
    if onset:
        values[GPU_ONSET] = 500 * sum(onset)
    return Reply(
        request=answer.step.label,
        sent=round(exchange.sent - zero, 4),
        values={name: float(f"{value:.6g}") for name, value in values.items()},
        prompt_tokens=said.prompt_tokens,
        output_tokens=said.output_tokens,
        finish=said.finish,
        thinking=said.thinking,
        server_ms=said.server_ms,
        gpu_onset_ms=(round(1000 * onset[0], 1), round(1000 * onset[1], 1)) if onset else None,
    )


def overall(answers: Sequence[Answer], replies: Sequence[Reply]) -> dict[str, float]:
    values = {}
    for name in METRICS:
        if each := [reply.values[name] for reply in replies if name in reply.values]:
            values[name] = typical(name, each)
    if tokens := sum(reply.output_tokens or 0 for reply in replies):
        values["throughput"] = tokens / _time_in_flight(answers)
    if len(answers) >= FEWEST_FOR_A_SLOPE:
        values["latency_drift"] = _drift(answers)
    for name in ("rss", "vram"):
        sizes = [(at, each.memory[name]) for at, each in enumerate(answers) if name in each.memory]
        if len(sizes) >= FEWEST_FOR_A_SLOPE:
            values[f"{name}_growth"] = slope(sizes)
    return values


def slope(points: Sequence[tuple[float, float]]) -> float:
    """Theil and Sen's median of pairwise slopes, on bins so that the cost stays linear."""
    bins = np.array_split(np.array(sorted(points)), min(len(points), _MOST_BINS))
    x, y = np.array([np.median(each, axis=0) for each in bins]).T
    run, rise = x[:, None] - x, y[:, None] - y
    return float(np.median(rise[run > 0] / run[run > 0]))


def _drift(answers: Sequence[Answer]) -> float:
    """Each repeated step is centred on itself: a heavier step that comes later is no drift."""
    groups = defaultdict(list)
    for at, answer in enumerate(answers):
        latency = 1000 * (answer.exchange.finished - answer.exchange.sent)
        groups[answer.step.label if answer.step.repeat > 1 else ""].append((at, latency))
    centred: list[tuple[float, float]] = []
    for points in groups.values():
        middle_x, middle_y = map(median, zip(*points, strict=True))
        centred += [(x - middle_x, y - middle_y) for x, y in points]
    return slope(centred)


def _time_in_flight(answers: Sequence[Answer]) -> float:
    """Our own waits between requests are left out."""
    total, covered = 0.0, 0.0
    for sent, finished in sorted((each.exchange.sent, each.exchange.finished) for each in answers):
        total += max(0.0, finished - max(sent, covered))
        covered = max(covered, finished)
    return total
