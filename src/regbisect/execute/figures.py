"""From the times of a launch's requests to its metrics."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from statistics import median

import numpy as np

from regbisect.domain.launch import Timing, typical
from regbisect.domain.metrics import (
    GOODPUT,
    GPU_ONSET,
    LATENESS,
    METRICS,
    TEXT_SPEED,
    percentile_of,
)
from regbisect.domain.routes import ROUTES, only_loads
from regbisect.execute.replay import Exchange
from regbisect.servers.reply import Reply

FEWEST_FOR_A_SLOPE = 10
_MOST_BINS = 100
_LONG_WORD = 1  # One long token can have the text of so many further ones.
_FEW_TOKENS = 4  # Servers hold back so many to complete a character, or to rule out a stop word.
_MOST_GUESSED = 0.25  # An estimate for a larger share of a reply's tokens could sway a verdict.
_USUAL_TAILS = ("ttft_p99", "latency_p99", "itl_p99")
_TOO_FEW = f"a slope needs at least {FEWEST_FOR_A_SLOPE} requests"
WHY_ABSENT = {
    "ttft": "no reply held generated text",
    "time_to_answer": "no reply held text beyond its thinking",
    "itl": "no reply streamed several chunks of text",
    TEXT_SPEED: "no reply streamed several chunks of text",
    GOODPUT: "the scenario sets no `slo`",
    "decode_tps": (
        "no reply streamed several tokens with a count from the server, and few of them in its"
        " first chunk"
    ),
    "throughput": "the server counted no output tokens",
    "prefill_tps": "the server does not report it",
    "load": "the server loads its model before it answers at all, so see ready",
    "rss_growth": _TOO_FEW,
    "vram_growth": _TOO_FEW,
    "latency_drift": _TOO_FEW,
}


def timing(
    exchange: Exchange,
    onset: tuple[float, float] | None,
    zero: float,
    *,
    in_characters: bool = False,
) -> Timing:
    reply = exchange.reply
    values = {"latency": 1000 * (reply.finished - reply.sent)}
    if reply.first_text and reply.last_text:
        values["ttft"] = 1000 * (reply.first_text - reply.sent)
        seconds = reply.last_text - reply.first_text
        tokens = _tokens_after_the_first_chunk(reply)
        if tokens and seconds > 0:
            values["decode_tps"] = tokens / seconds
        characters = sum(map(len, reply.pieces[reply.first_pieces :]))
        if in_characters and characters and seconds > 0:
            values[TEXT_SPEED] = characters / seconds
    if reply.first_answer:
        values["time_to_answer"] = 1000 * (reply.first_answer - reply.sent)
    if reply.gaps:
        values["itl"] = 1000 * sum(reply.gaps) / len(reply.gaps)
    if reply.processed_tokens and reply.server_ms.get("prompt", 0) > 0:
        values["prefill_tps"] = 1000 * reply.processed_tokens / reply.server_ms["prompt"]
    if onset:
        values[GPU_ONSET] = 1000 * (onset[0] + onset[1]) / 2
    promises = reply.path in ROUTES and not only_loads(exchange.request.path, exchange.request.body)
    # A single token may be part of a character, or a mark that the server keeps to itself.
    is_one_token = reply.output_tokens == 1 and reply.finish == "length"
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
        empty=promises and not (reply.first_text or reply.embedded or is_one_token),
        cached_tokens=reply.cached_tokens,
        drafts=reply.drafts,
    )


def _tokens_after_the_first_chunk(reply: Reply) -> int | None:
    """A server counts only all tokens together, so the first chunk's are judged by its text."""
    tokens = reply.output_tokens or 0
    if tokens <= reply.first_messages:
        return None
    # Each message holds a token at least, so only the tokens beyond those can have been merged.
    spare = tokens - len(reply.sizes)
    share = sum(reply.sizes[: reply.first_messages]) / sum(reply.sizes)
    merged = min(spare, round(share * tokens) - reply.first_messages)
    if merged <= _LONG_WORD:
        return tokens - reply.first_messages
    if merged > max(_FEW_TOKENS, _MOST_GUESSED * tokens):
        return None
    return tokens - reply.first_messages - merged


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
        values["throughput"] = tokens / covered(in_flight(exchanges))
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


def tails(
    exchanges: Sequence[Exchange], named: Sequence[str]
) -> tuple[dict[str, float], dict[str, str]]:
    """The percentiles that were named, and why any is absent. A load gets the usual ones too."""
    replies = [exchange.reply for exchange in exchanges]
    samples = {
        "ttft": [one.first_text - one.sent for one in replies if one.first_text],
        "latency": [one.finished - one.sent for one in replies],
        "itl": [gap for one in replies for gap in one.gaps],
    }
    values, absent = {}, {}
    usual = () if all(exchange.alone for exchange in exchanges) else _USUAL_TAILS
    for name in (*named, *usual):
        if percentile := percentile_of(name):
            base, rank = percentile
            own, fewest = samples[base], math.ceil(round(100 / min(rank, 100 - rank), 6))
            if len(own) >= fewest:
                values[name] = 1000 * float(np.percentile(own, rank))
            elif name in named:
                kind = "gaps between chunks" if base == "itl" else "requests with a value"
                absent[name] = f"it needs {fewest:,} {kind} in a launch, and there are {len(own):,}"
    return values, absent


def goodput(
    exchanges: Sequence[Exchange], timings: Sequence[Timing], slo: Mapping[str, float]
) -> float:
    """A reply of one chunk has no gap to break a limit with. Pauses under a load count as time."""
    met = sum(
        not timing.empty
        and all(
            timing.values.get(name, 0 if name == "itl" else math.inf) <= most
            for name, most in slo.items()
        )
        for timing in timings
    )
    spans = in_flight(exchanges)
    for _, run in groupby(exchanges, lambda exchange: exchange.alone):
        if loaded := [exchange.reply for exchange in run if not exchange.alone]:
            spans.append((loaded[0].sent, loaded[-1].sent))
    return met / covered(spans)


def lateness(exchanges: Sequence[Exchange]) -> dict[str, float]:
    late = [exchange.late for exchange in exchanges if exchange.late is not None]
    return {LATENESS: round(1000 * float(np.percentile(late, 99)), 2)} if late else {}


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


def in_flight(exchanges: Iterable[Exchange]) -> list[tuple[float, float]]:
    return [(exchange.reply.sent, exchange.reply.finished) for exchange in exchanges]


def covered(spans: Sequence[tuple[float, float]]) -> float:
    """The time that at least one span covers. Our own waits between requests are left out."""
    total, reached = 0.0, 0.0
    for sent, finished in sorted(spans):
        total += max(0.0, finished - max(sent, reached))
        reached = max(reached, finished)
    return total
