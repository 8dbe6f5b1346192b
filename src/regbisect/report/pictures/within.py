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


def timeline_of(result: Result, lead: Comparison, sides: Sequence[Launch]) -> Figure | None:
    if len(sides) < 2 or not all(
        "latency" in one.outcome.values and "ready" in one.outcome.values for one in sides
    ):
        return None
    figure = Figure((9, 5))
    rows = figure.subplots(4, 1, sharex=True, height_ratios=[1, 2.2, 1, 2.2])
    values = (lead.baseline_value, lead.target_value)
    for at, (launch, name) in enumerate(zip(sides, words.sides(result, lead), strict=True)):
        figures = f"{words.title(lead)} {words.amount(values[at], lead.unit)}"
        rows[2 * at].set_title(f"{plain(name)}: {plain(figures)}")
        _request_lane(rows[2 * at], launch.outcome)
        _load_lane(rows[2 * at + 1], launch.outcome)
    rows[3].sharey(rows[1])
    rows[3].set_xlabel("seconds since the server started")
    rows[3].set_xlim(left=0)
    handles = [
        Patch(facecolor=ORANGE, hatch="//", edgecolor="white", label="waiting for the first token"),
        Patch(facecolor=BLUE, label="generating"),
        *rows[3].get_legend_handles_labels()[0],
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, fontsize=10)
    return figure


def _request_lane(axes: Axes, outcome: Outcome) -> None:
    timings = outcome.timings[:: len(outcome.timings) // _MOST_BARS + 1]
    waits = [
        (timing.sent, timing.values.get("ttft", timing.values["latency"]) / 1000)
        for timing in timings
    ]
    rests = [
        (sent + wait, timing.values["latency"] / 1000 - wait)
        for (sent, wait), timing in zip(waits, timings, strict=True)
    ]
    axes.broken_barh(waits, (0, 1), facecolor=ORANGE, hatch="//", edgecolor="white", linewidth=0)
    axes.broken_barh(rests, (0, 1), facecolor=BLUE)
    axes.set_yticks([0.5], ["requests"])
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
