"""What can be measured, and how each figure is judged."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from regbisect.errors import did_you_mean

Direction = Literal["higher", "lower"]

_TIME = "[nuµm]?s|[nuµm]?secs?|(nano|micro|milli)?seconds?|minutes?|hours?"
_SIZE = "[kmgt]i?b|bytes?"
_COUNTED = f"t|toks?|tokens|chars|reqs?|requests|it|iters|items|ops|samples|{_SIZE}"
_COSTS = (
    f"{_TIME}|time|latency|duration|elapsed|delay|ttft|tpot|itl|cycles|instructions|cost"
    "|errors?|fail(ed|ures?)?|faults?|miss(es)?|loss|lost|drops|dropped|timeouts?|retries|stalls?"
    "|allocs?|allocations?|perplexity|ppl"
)
_MERITS = (
    "[tqrf]ps|iops|[kmg]bps|[kmgt]?flops|throughput|goodput|bandwidth|speed(up)?|score|accuracy"
    "|hits?|free|available|saved|headroom"
)
_MEANINGS: dict[Direction, str] = {"higher": _MERITS, "lower": _COSTS}
# A hint says less than a meaning, as in `error_rate` and `free_mb`.
_HINTS: dict[Direction, str] = {"higher": "rate", "lower": f"mem(ory)?|rss|v?ram|size|{_SIZE}"}
Wait = Literal["ready", "load", "request"]  # A launch can time out in each of these waits.
GPU_ONSET = "first_gpu_activity"
DISQUALIFIED = "probe_disqualified"  # The gauge marks a launch whose onsets cannot be true.
LATENESS = "late_p99_ms"  # The gauge shows how late our client sent its requests.
LOST = "lost_replies"  # Every job judges this, once a launch fails or a reply is empty.
SLOWEST = "slowest"  # The name stands for a launch's slowest request, whichever that is.
GOODPUT = "goodput"  # A goodput of zero is a measurement.
ANSWERS = "answers"  # The metric is no figure of one launch, but says whether two launches agree.
TEXT_SPEED = "decode_cps"  # Characters compare sides whose tokens differ in size.
LLAMA_BENCH_SPEED = "avg_ts"
WALL_TIME = "wall_time"  # A command takes so long by our clock.
_SIDELINE = re.compile(r"(p\d+|peak|max|min|std|load|failed)_")
_OUTPUT_THROUGHPUT = "output_token_throughput[tokens/s]"


@dataclass(frozen=True)
class Metric:
    name: str
    unit: str
    title: str
    higher_is_better: bool = False
    per_request: bool = False
    absolute_margin: float | None = None  # A metric has one if its values can be near zero.
    timeouts: tuple[Wait, ...] = ()  # A timeout in these waits counts as the worst value.
    is_reported: bool = False  # The figure comes from the server's timer, and not from our clock.
    is_printed: bool = False  # A command prints it, perhaps with few digits.

    @property
    def is_about_requests(self) -> bool:
        """Whether a profile of the requests' time can show a change in it."""
        return not self.unit.startswith("MB") and self.name not in ("ready", "load", ANSWERS)


def _speed(name: str, unit: str, title: str, margin: float | None = None) -> Metric:
    """A time or a rate that we measure for each request."""
    is_rate = unit != "ms"
    return Metric(
        name, unit, title, is_rate, per_request=True, absolute_margin=margin, timeouts=("request",)
    )


METRICS = {
    metric.name: metric
    for metric in (
        _speed(GPU_ONSET, "ms", "time to first GPU activity", margin=5),
        _speed("ttft", "ms", "time to first token"),
        _speed("time_to_answer", "ms", "time to the first text that is not thinking"),
        _speed("itl", "ms", "gap between chunks of text"),
        _speed("decode_tps", "tokens/s", "generation speed"),
        _speed(TEXT_SPEED, "chars/s", "generation speed in characters"),
        _speed("latency", "ms", "time to the complete reply"),
        Metric("throughput", "tokens/s", "throughput", True, timeouts=("request",)),
        Metric(GOODPUT, "requests/s", "goodput", True, timeouts=("request",)),
        Metric(
            "prefill_tps",
            "tokens/s",
            "prompt speed, as the server reports it",
            higher_is_better=True,
            per_request=True,
            is_reported=True,
        ),
        Metric("ready", "ms", "start-up time", timeouts=("ready",)),
        Metric("load", "ms", "model load time", timeouts=("ready", "load")),
        Metric("rss", "MB", "peak resident memory"),
        Metric("vram", "MB", "peak GPU memory"),
        Metric("rss_growth", "MB/request", "growth of resident memory", absolute_margin=0.1),
        Metric("vram_growth", "MB/request", "growth of GPU memory", absolute_margin=0.1),
        Metric("latency_drift", "ms/request", "growth of latency", absolute_margin=0.05),
        Metric(ANSWERS, "%", "answers", absolute_margin=5),
        Metric(LOST, "%", "share of lost replies", absolute_margin=0.001),
    )
}
GPU_METRICS = (GPU_ONSET, "vram", "vram_growth")
COMMAND_TIME = Metric(WALL_TIME, "s", WALL_TIME, timeouts=("request",))
DEFAULT_PRIMARY = (GPU_ONSET, "ttft", "decode_tps")


def percentile_of(name: str) -> tuple[str, float] | None:
    """Such as (`ttft`, 99) for `ttft_p99`."""
    match = re.fullmatch(r"(ttft|latency|itl)_p([1-9]\d?(?:\.\d+)?)", name)
    return (match[1], float(match[2])) if match else None


def server_metric(name: str) -> Metric | None:
    if not (percentile := percentile_of(name)):
        return METRICS.get(name)
    base, rank = METRICS[percentile[0]], percentile[1]
    return replace(base, name=name, title=f"p{rank:g} {base.title}", per_request=False)


def is_reported(name: str) -> bool:
    return name in METRICS and METRICS[name].is_reported


def did_you_mean_metric(name: str) -> str:
    return did_you_mean(name, [*METRICS, "ttft_p99", "latency_p90", "itl_p99"])


def command_metric(name: str, higher_is_better: bool) -> Metric:
    if name == LOST:
        return METRICS[name]
    return Metric(
        name,
        unit="",
        title=name,
        higher_is_better=higher_is_better,
        per_request=True,
        timeouts=("request",),
        is_printed=True,
    )


def with_unit(label: str, unit: str) -> str:
    """The name of a labelled number. It holds the unit, since that gives the direction."""
    return f"{label}[{unit}]"


def label_and_unit(name: str) -> tuple[str, str]:
    """The unit is empty for a name that has none, such as a key of JSON."""
    label, bracket, unit = name.removesuffix("]").rpartition("[")
    has_unit = bracket and ("/" in unit or unit in ("ms", "MB", "tokens", "requests"))
    return (label, unit) if has_unit else (name, "")


def deciding(names: Collection[str]) -> list[str]:
    """The numbers of a command that decide when the user names none."""
    known = set(names)
    return [name for name in names if not _is_aside(name, known)] or list(names)


def _is_aside(name: str, names: set[str]) -> bool:
    """Memory, loading, extremes and what repeats another number are shown, and do not decide."""
    label, unit = label_and_unit(name)
    if not unit:
        return False
    if with_unit(label, "ns/op") in names:
        return unit != "ns/op"
    if label.endswith("_throughput") and _OUTPUT_THROUGHPUT in names:
        return name != _OUTPUT_THROUGHPUT
    has_median = name.startswith("mean_") and name.replace("mean", "median", 1) in names
    return has_median or unit == "MB" or bool(_SIDELINE.match(label))


def is_busy(other_cores: float, cores: int) -> bool:
    """Whether other programs take enough of the processor to disturb a server."""
    return other_cores > max(0.5, 0.15 * cores)


def direction_of(name: str) -> Direction | None:
    if name == LLAMA_BENCH_SPEED:
        return "higher"
    _, unit = label_and_unit(name)
    if unit == "ms" or "/" in unit:  # The label may be any name, such as `BenchmarkCacheHits`.
        return direction_of(unit)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).replace("/", " per ")
    text = " ".join(re.findall(r"[^\W\d_]+", spaced.lower()))
    text = re.sub(rf"\b({_COUNTED}) (s|sec)\b", r"\1 per s", text)
    subject, _, divisor = (part.split() for part in f" {text}".partition(" per "))
    if divisor and re.fullmatch(f"{_TIME}|min", divisor[0]):
        return "lower" if subject and re.fullmatch(_COSTS, subject[-1]) else "higher"
    return _last_meaning(subject, _MEANINGS) or _last_meaning(subject, _HINTS)


def _last_meaning(words: list[str], patterns: dict[Direction, str]) -> Direction | None:
    """The last word names the quantity, as in `cache_hit_latency`."""
    for word in reversed(words):
        for direction, pattern in patterns.items():
            if re.fullmatch(pattern, word):
                return direction
    return None
