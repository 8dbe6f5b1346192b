"""From the times of a launch's requests to its metrics."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from regbisect.domain.launch import Timing, typical
from regbisect.domain.metrics import GPU_ONSET, METRICS
from regbisect.domain.workload import ROUTES
from regbisect.execute.replay import Exchange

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


def timing(exchange: Exchange, onset: tuple[float, float] | None, zero: float) -> Timing:
    reply = exchange.reply
    values = {"latency": 1000 * (reply.finished - reply.sent)}
    if reply.first_text and reply.last_text:
        values["ttft"] = 1000 * (reply.first_text - reply.sent)
        tokens, seconds = reply.output_tokens or 0, reply.last_text - reply.first_text
        if tokens > 1 and seconds > 0:
            values["decode_tps"] = (tokens - 1) / seconds
    if reply.processed_tokens and reply.server_ms.get("prompt", 0) > 0:
        values["prefill_tps"] = 1000 * reply.processed_tokens / reply.server_ms["prompt"]
    if onset:
        values[GPU_ONSET] = 500 * sum(onset)
    return Timing(
        request=exchange.request.label,
        sent=round(reply.sent - zero, 4),
        values={name: float(f"{value:.6g}") for name, value in values.items()},
        prompt_tokens=reply.prompt_tokens,
        output_tokens=reply.output_tokens,
        finish=reply.finish,
        thinking=reply.thinking,
        server_ms=reply.server_ms,
        gpu_onset_ms=(round(1000 * onset[0], 1), round(1000 * onset[1], 1)) if onset else None,
        empty=not (reply.first_text or reply.embedded) and reply.path in ROUTES,
    )


def averaged(
    first: list[Timing], further: Sequence[Sequence[Exchange]], metrics: set[str]
) -> list[Timing]:
    """Further passes sharpen the figures that they measure as the first pass does."""

    def average(own: Timing, *exchanges: Exchange) -> Timing:
        again = [timing(exchange, None, 0) for exchange in exchanges]
        alike = [one.values for one in (own, *again) if one.empty == own.empty]
        means = {
            name: typical(name, [values[name] for values in alike if name in values])
            for name in metrics & own.values.keys()
        }
        return replace(own, values=own.values | means)

    return [*map(average, first, *further)] if further else first


def overall(exchanges: Sequence[Exchange], timings: Sequence[Timing]) -> dict[str, float]:
    values = {}
    for name in METRICS:
        if seen := [timing.values[name] for timing in timings if name in timing.values]:
            values[name] = typical(name, seen)
    if tokens := sum(timing.output_tokens or 0 for timing in timings):
        values["throughput"] = tokens / _time_in_flight(exchanges)
    if len(exchanges) >= FEWEST_FOR_A_SLOPE:
        values["latency_drift"] = _drift(exchanges)
    for name in ("rss", "vram"):
        sizes = [
            (at, exchange.memory[name])
            for at, exchange in enumerate(exchanges)
            if name in exchange.memory
        ]
        if len(sizes) >= FEWEST_FOR_A_SLOPE:
            values[f"{name}_growth"] = slope(sizes)
    return values


def slope(points: Sequence[tuple[float, float]]) -> float:
    """Theil and Sen's median of pairwise slopes, on bins so that the cost stays linear."""
    bins = np.array_split(np.array(sorted(points)), min(len(points), _MOST_BINS))
    x, y = np.array([np.median(part, axis=0) for part in bins]).T
    run, rise = x[:, None] - x, y[:, None] - y
    return float(np.median(rise[run > 0] / run[run > 0]))


def _drift(exchanges: Sequence[Exchange]) -> float:
    """Each repeated request is centred on itself: a heavier one that comes later is no drift."""
    groups = defaultdict(list)
    for at, exchange in enumerate(exchanges):
        latency = 1000 * (exchange.reply.finished - exchange.reply.sent)
        groups[exchange.request.label if exchange.request.repeat > 1 else ""].append((at, latency))
    centred: list[tuple[float, float]] = []
    for points in groups.values():
        middle_x, middle_y = map(median, zip(*points, strict=True))
        centred += [(x - middle_x, y - middle_y) for x, y in points]
    return slope(centred)


def _time_in_flight(exchanges: Sequence[Exchange]) -> float:
    """Our own waits between requests are left out."""
    total, covered = 0.0, 0.0
    for sent, finished in sorted(
        (exchange.reply.sent, exchange.reply.finished) for exchange in exchanges
    ):
        total += max(0.0, finished - max(sent, covered))
        covered = max(covered, finished)
    return total
