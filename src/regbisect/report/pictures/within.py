"""Draws what happened within one launch of each side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from regbisect.domain.launch import Launch, Outcome, Timing
from regbisect.domain.metrics import GPU_ONSET
from regbisect.domain.result import Comparison, Result
from regbisect.report.pictures.axes import BLUE, GREEN, GREY, ORANGE, SERIES, plain
from regbisect.report.text import words

_MOST_BARS = 400
_ROUNDING = 0.0002  # Stored times are rounded, so an overlap of this many seconds is ignored.


def timeline_of(result: Result, lead: Comparison, sides: Sequence[Launch]) -> Figure | None:
    if len(sides) < 2:
        return None
    outcomes = [launch.outcome for launch in sides]
    if not all("latency" in outcome.values and "ready" in outcome.values for outcome in outcomes):
        return None
    lanes = [_lanes(outcome) for outcome in outcomes]
    deepest = 1 + max(max(side_lanes, default=0) for side_lanes in lanes)
    height = min(3.5, 1 + 0.25 * (deepest - 1))
    figure = Figure((9, 4 + height))
    panels = figure.subplots(4, 1, sharex=True, height_ratios=[height, 2.2, height, 2.2])
    request_panels = panels[0::2]
    load_panels = panels[1::2]
    names = words.sides(result, lead)
    values = (lead.baseline_value, lead.target_value)
    for side, outcome in enumerate(outcomes):
        measured = f"{words.title(lead)} {words.amount(values[side], lead.unit)}"
        request_panels[side].set_title(f"{plain(names[side])}: {plain(measured)}")
        _request_lanes(request_panels[side], outcome, lanes[side], deepest)
        _load_lane(load_panels[side], outcome)
    top = max(axes.get_ylim()[1] for axes in load_panels)
    for axes in load_panels:
        axes.set_ylim(0, top)
    bottom = panels[-1]
    bottom.set_xlabel("seconds since the server started")
    bottom.set_xlim(left=0 if lead.metric in ("ready", "load") else _start(outcomes))
    streams = any("decode_tps" in outcome.values for outcome in outcomes)
    onset_handles, _ = request_panels[-1].get_legend_handles_labels()
    load_handles, _ = bottom.get_legend_handles_labels()
    handles = [*_request_legend(streams=streams), *onset_handles, *load_handles]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, fontsize=10)
    return figure


def _start(outcomes: Sequence[Outcome]) -> float:
    """A long load would leave the requests no room, so it gets at most as much as they do."""
    timings = [timing for outcome in outcomes for timing in outcome.timings]
    first = min((timing.sent for timing in timings), default=0)
    last = max(map(_end, timings), default=0)
    return max(0, first - (last - first))


def _request_legend(*, streams: bool) -> list[Patch]:
    awaited = "the first token" if streams else "the reply"
    handles = [
        Patch(facecolor=ORANGE, hatch="//", edgecolor="white", label=f"waiting for {awaited}")
    ]
    if streams:
        handles.append(Patch(facecolor=BLUE, label="generating"))
    return handles


def _end(timing: Timing) -> float:
    return timing.sent + timing.values["latency"] / 1000


def _lanes(outcome: Outcome) -> list[int]:
    """Puts each request in the first lane that is free when it is sent, so no bars overlap."""
    timings = outcome.timings
    busy_until: dict[int, float] = {}
    lanes = [0] * len(timings)
    for index in sorted(range(len(timings)), key=lambda index: timings[index].sent):
        timing = timings[index]
        free = (lane for lane, end in busy_until.items() if end <= timing.sent + _ROUNDING)
        lane = next(free, len(busy_until))
        lanes[index] = lane
        busy_until[lane] = _end(timing)
    return lanes


def _request_lanes(axes: Axes, outcome: Outcome, lanes: Sequence[int], deepest: int) -> None:
    every = len(lanes) // (5 * _MOST_BARS) + 1
    timings = outcome.timings[::every]
    lanes = lanes[::every]
    sent = np.array([timing.sent for timing in timings])
    whole = np.array([timing.values["latency"] for timing in timings]) / 1000
    waits_ms = [timing.values.get("ttft", timing.values["latency"]) for timing in timings]
    waits = np.array(waits_ms) / 1000
    axes.barh(lanes, waits, 0.85, sent, color=ORANGE, hatch="//", edgecolor="white", linewidth=0)
    axes.barh(lanes, whole - waits, 0.85, sent + waits, color=BLUE)
    onsets = np.array([timing.values.get(GPU_ONSET, np.nan) for timing in timings]) / 1000
    if np.isfinite(onsets).any():
        look: dict[str, Any] = {"color": GREEN, "edgecolor": "black", "marker": "D", "zorder": 3}
        axes.scatter(sent + onsets, lanes, 45, label="first GPU activity", **look)
    axes.use_sticky_edges = False
    axes.set_ylim(deepest - 0.5, -0.5)
    most = 1 + max(lanes, default=0)
    label = f"requests,\n{most} at once" if deepest > 1 else "requests"
    axes.set_yticks([(deepest - 1) / 2], [label])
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
    names = words.sides(result, lead)
    for launch, name, (colour, marker) in zip(sides, names, SERIES, strict=False):
        outcome = launch.outcome
        every = len(outcome.timings) // _MOST_BARS + 1
        timings = outcome.timings[::every]
        numbers = range(1, len(outcome.timings) + 1, every)
        look = {"color": colour, "marker": marker, "markersize": 3, "label": plain(name)}
        latency.plot(numbers, [timing.values["latency"] for timing in timings], linewidth=0, **look)
        timeline = outcome.timeline
        if timeline and column in timeline.columns:
            ends = [_end(timing) for timing in timings]
            megabytes = np.interp(ends, timeline.seconds, timeline.columns[column])
            memory.plot(numbers, megabytes, **look)
    memory.set_title("GPU memory, MB" if column == "vram" else "resident memory, MB")
    latency.set_title("latency, ms")
    for axes in (memory, latency):
        axes.set_xlabel("request")
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(*latency.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure
