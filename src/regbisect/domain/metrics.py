"""What can be measured, and how each figure is judged."""

from dataclasses import dataclass
from typing import Literal

Wait = Literal["ready", "load", "request"]  # what a launch can time out on
GPU_ONSET = "first_gpu_activity"
DISQUALIFIED = "probe_disqualified"  # the gauge of a launch whose onsets cannot be true
LOST = "lost_replies"  # judged in every job, as soon as a launch fails or a reply is empty
SLOWEST = "slowest"  # stands for a launch's slowest request, whichever that is
LLAMA_BENCH_SPEED = "avg_ts"


@dataclass(frozen=True)
class Metric:
    name: str
    unit: str
    title: str
    higher_is_better: bool = False
    per_request: bool = False
    absolute_margin: float | None = None  # set where values can be near zero
    timeouts: tuple[Wait, ...] = ()  # a timeout in these waits counts as its worst value


def _speed(name: str, unit: str, title: str, margin: float | None = None) -> Metric:
    return Metric(name, unit, title, unit != "ms", True, margin, ("request",))


METRICS = {
    metric.name: metric
    for metric in (
        _speed(GPU_ONSET, "ms", "time to first GPU activity", margin=5),
        _speed("ttft", "ms", "time to first token"),
        _speed("decode_tps", "tokens/s", "generation speed"),
        _speed("latency", "ms", "time to the complete reply"),
        Metric("throughput", "tokens/s", "throughput", True, timeouts=("request",)),
        Metric("prefill_tps", "tokens/s", "prompt speed, as the server reports it", True, True),
        Metric("ready", "ms", "start-up time", timeouts=("ready",)),
        Metric("load", "ms", "model load time", timeouts=("ready", "load")),
        Metric("rss", "MB", "peak resident memory"),
        Metric("vram", "MB", "peak GPU memory"),
        Metric("rss_growth", "MB/request", "growth of resident memory", absolute_margin=0.1),
        Metric("vram_growth", "MB/request", "growth of GPU memory", absolute_margin=0.1),
        Metric("latency_drift", "ms/request", "growth of latency", absolute_margin=0.05),
        Metric(LOST, "%", "share of lost replies", absolute_margin=0.001),
    )
}
GPU_METRICS = (GPU_ONSET, "vram", "vram_growth")
DEFAULT_PRIMARY = (GPU_ONSET, "ttft", "decode_tps")


def command_metric(name: str, higher_is_better: bool) -> Metric:
    if name == LOST:
        return METRICS[name]
    return Metric(
        name, "", name, higher_is_better or name == LLAMA_BENCH_SPEED, True, None, ("request",)
    )


def is_busy(other_cores: float, cores: int) -> bool:
    """Whether other programs take enough of the processor to disturb a server."""
    return other_cores > max(0.5, 0.15 * cores)
