"""Pictures of what happened within one launch of each side."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from regbisect.domain.launch import Launch, Outcome
from regbisect.domain.result import Comparison, Result
from regbisect.report import words
from regbisect.report.pictures.axes import BLUE, GREEN, GREY, ORANGE, SERIES, plain

_MOST_BARS = 400
_ROUNDING = 0.0002  # seconds


def timeline_of(result: Result, lead: Comparison, sides: Sequence[Launch]) -> Figure | None:
    if len(sides) < 2 or not all(
        "latency" in one.outcome.values and "ready" in one.outcome.values for one in sides
    ):
        return None
    lanes = [_lanes(side.outcome) for side in sides]
    deepest = 1 + max(max(own, default=0) for own in lanes)
    height = min(3.5, 1 + 0.25 * (deepest - 1))
    figure = Figure((9, 4 + height))
    rows = figure.subplots(4, 1, sharex=True, height_ratios=[height, 2.2, height, 2.2])
    values = (lead.baseline_value, lead.target_value)
    for at, (launch, name) in enumerate(zip(sides, words.sides(result, lead), strict=True)):
        figures = f"{words.title(lead)} {words.amount(values[at], lead.unit)}"
        rows[2 * at].set_title(f"{plain(name)}: {plain(figures)}")
        _request_lanes(rows[2 * at], launch.outcome, lanes[at], deepest)
        _load_lane(rows[2 * at + 1], launch.outcome)
    top = max(rows[1].get_ylim()[1], rows[3].get_ylim()[1])
    rows[1].set_ylim(0, top)
    rows[3].set_ylim(0, top)
    rows[3].set_xlabel("seconds since the server started")
    rows[3].set_xlim(left=0)
    streams = any("decode_tps" in launch.outcome.values for launch in sides)
    awaited = "the first token" if streams else "the reply"
    handles = [
        Patch(facecolor=ORANGE, hatch="//", edgecolor="white", label=f"waiting for {awaited}"),
        *[Patch(facecolor=BLUE, label="generating")] * streams,
        *rows[3].get_legend_handles_labels()[0],
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, fontsize=10)
    return figure


def _lanes(outcome: Outcome) -> list[int]:
    """Each request takes the first lane that is free when it is sent."""
    ends: list[float] = []
    lanes = [0] * len(outcome.timings)
    for at, timing in sorted(enumerate(outcome.timings), key=lambda one: one[1].sent):
        free = (lane for lane, end in enumerate(ends) if end <= timing.sent + _ROUNDING)
        lanes[at] = lane = next(free, len(ends))
        ends[lane : lane + 1] = [timing.sent + timing.values["latency"] / 1000]
    return lanes


def _request_lanes(axes: Axes, outcome: Outcome, lanes: Sequence[int], deepest: int) -> None:
    every = len(lanes) // (5 * _MOST_BARS) + 1
    timings, lanes = outcome.timings[::every], lanes[::every]
    sent = np.array([timing.sent for timing in timings])
    whole = np.array([timing.values["latency"] for timing in timings]) / 1000
    waits = np.array([one.values.get("ttft", one.values["latency"]) for one in timings]) / 1000
    axes.barh(lanes, waits, 0.85, sent, color=ORANGE, hatch="//", edgecolor="white", linewidth=0)
    axes.barh(lanes, whole - waits, 0.85, sent + waits, color=BLUE)
    axes.use_sticky_edges = False
    axes.set_ylim(deepest - 0.5, -0.5)
    most = 1 + max(lanes, default=0)
    axes.set_yticks(
        [(deepest - 1) / 2], [f"requests,\n{most} at once" if deepest > 1 else "requests"]
    )
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.tick_params(length=0)


def _load_lane(axes: Axes, outcome: Outcome) -> None:
    columns = outcome.timeline.columns if outcome.timeline else {}
    seconds = outcome.timeline.seconds if outcome.timeline else ()
    if "gpu_busy" in columns:
        axes.fill_between(
            seconds,
            columns["gpu_busy"],
            step="pre",
            color=GREEN,
            alpha=0.6,
            linewidth=0,
            label="GPU busy, % of time",
        )
    if "cpu" in columns:
        axes.step(seconds, columns["cpu"], color=GREY, linewidth=1, label="CPU, % of one core")
    axes.set_ylim(0, 1.05 * max([100, *columns.get("cpu", ())]))
    axes.set_ylabel("%")


def soak(result: Result, lead: Comparison, sides: Sequence[Launch]) -> Figure | None:
    if not lead.unit.endswith("/request") or not all(side.outcome.timings for side in sides):
        return None
    figure = Figure((9, 3.8))
    memory, latency = figure.subplots(1, 2)
    column = "vram" if lead.metric == "vram_growth" else "rss"
    for launch, name, (colour, marker) in zip(
        sides, words.sides(result, lead), SERIES, strict=False
    ):
        timings, timeline = launch.outcome.timings, launch.outcome.timeline
        every = len(timings) // _MOST_BARS + 1
        numbers = range(1, len(timings) + 1, every)
        look = {"color": colour, "marker": marker, "markersize": 3, "label": plain(name)}
        latency.plot(
            numbers, [timing.values["latency"] for timing in timings[::every]], linewidth=0, **look
        )
        if timeline and column in timeline.columns:
            ends = [timing.sent + timing.values["latency"] / 1000 for timing in timings[::every]]
            memory.plot(
                numbers, np.interp(ends, timeline.seconds, timeline.columns[column]), **look
            )
    memory.set_title(f"{'GPU' if column == 'vram' else 'resident'} memory, MB")
    latency.set_title("latency, ms")
    for axes in (memory, latency):
        axes.set_xlabel("request")
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(*latency.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure
