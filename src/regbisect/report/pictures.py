"""Pictures on opaque white, so that both of GitHub's themes show them alike."""

import io
import warnings
from collections.abc import Sequence
from statistics import median

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from regbisect.domain.launch import Launch, Outcome
from regbisect.domain.records import Line, Plan
from regbisect.domain.result import Comparison, Result
from regbisect.domain.text import code
from regbisect.journal import Journal
from regbisect.report import sections, words
from regbisect.report.document import Picture
from regbisect.report.finding import leading
from regbisect.report.layout import is_sweep

# Okabe and Ito's colours. Shape or hatching repeats whatever colour says.
_BLUE, _ORANGE, _GREEN, _GREY = "#0072B2", "#E69F00", "#009E73", "#444444"
_SERIES = list(zip((_BLUE, "#D55E00", _GREEN, "#CC79A7", _GREY), "os^Dv", strict=True))
_STYLE = {
    "text.parse_math": False,
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 12,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
_MOST_BARS = 400


def draw(result: Result, journal: Journal) -> list[Picture]:
    """The most telling first."""
    lead = leading(result) or next(
        (each for each in reversed(result.comparisons) if each.primary), None
    )
    if lead is None:
        return []
    sides = typical_sides(result, journal)
    with matplotlib.rc_context(matplotlib.rcParamsDefault | _STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of glyphs that the font lacks
        figures = {
            ("sweep", "Speed and memory in each variant."): _sweep(result),
            ("soak", "Memory and latency through one typical launch."): _soak(result, lead, sides),
            ("timeline", "One typical launch of each side, on one scale."): _timeline(
                result, lead, sides
            ),
            ("search", "The search: each dot is one launch."): _search(result, journal, lead),
            ("launches", "Each dot is one launch; the bar is their median."): _launches(
                result, journal, lead
            ),
        }
        return [
            Picture(f"{name}.png", caption, _png(each))
            for (name, caption), each in figures.items()
            if each
        ]


def typical_sides(result: Result, journal: Journal) -> list[Launch]:
    """The median launch on each side of the leading comparison."""
    sides = []
    for row in [each for each in (leading(result), *reversed(result.comparisons)) if each][:1]:
        for arm in ((row.baseline, row.baseline_variant), (row.target, row.variant)):
            own = [
                each for each in journal.of(Launch) if (each.arm.target, each.arm.variant) == arm
            ]
            done = [each for each in own if not each.outcome.failure and each not in sides] or own
            sides += sorted(done, key=lambda each: _value(each.outcome, row) or 0)[
                len(done) // 2 :
            ][:1]
    return sides


def _value(outcome: Outcome, row: Comparison) -> float | None:
    if row.request:
        return outcome.by_request.get(row.metric, {}).get(row.request)
    return outcome.values.get(row.metric)


def _png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130, metadata={"Software": None})
    return buffer.getvalue()


def _plain(text: str) -> str:
    return code(text.replace("`", ""), 70)[1:-1]


def _timeline(result: Result, lead: Comparison, sides: Sequence[Launch]) -> Figure | None:
    if len(sides) < 2 or not all(each.outcome.replies for each in sides):
        return None
    figure = Figure((9, 5))
    rows = figure.subplots(4, 1, sharex=True, height_ratios=[1, 2.2, 1, 2.2])
    values = (lead.baseline_value, lead.target_value)
    for at, (launch, name) in enumerate(zip(sides, words.sides(result, lead), strict=True)):
        title = f"{_plain(name)}: {_plain(words.title(result, lead.metric))} {words.amount(values[at], lead.unit)}"
        rows[2 * at].set_title(title)
        _request_lane(rows[2 * at], launch.outcome)
        _load_lane(rows[2 * at + 1], launch.outcome)
    rows[3].sharey(rows[1])
    rows[3].set_xlabel("seconds since the server started")
    rows[3].set_xlim(left=0)
    handles = [
        Patch(
            facecolor=_ORANGE, hatch="//", edgecolor="white", label="waiting for the first token"
        ),
        Patch(facecolor=_BLUE, label="generating"),
        *rows[3].get_legend_handles_labels()[0],
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, fontsize=10)
    return figure


def _request_lane(axes: Axes, outcome: Outcome) -> None:
    replies = outcome.replies[:: len(outcome.replies) // _MOST_BARS + 1]
    waits = [
        (each.sent, each.values.get("ttft", each.values["latency"]) / 1000) for each in replies
    ]
    rests = [
        (sent + wait, each.values["latency"] / 1000 - wait)
        for (sent, wait), each in zip(waits, replies, strict=True)
    ]
    axes.broken_barh(waits, (0, 1), facecolor=_ORANGE, hatch="//", edgecolor="white", linewidth=0)
    axes.broken_barh(rests, (0, 1), facecolor=_BLUE)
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
            color=_GREEN,
            alpha=0.6,
            linewidth=0,
            label="GPU busy, % of time",
        )
    if "cpu" in columns:
        axes.step(seconds, columns["cpu"], color=_GREY, linewidth=1, label="CPU, % of one core")
    axes.set_ylim(0, 1.05 * max([100, *columns.get("cpu", ())]))
    axes.set_ylabel("%")


def _value_axis(axes: Axes, result: Result, lead: Comparison, values: Sequence[float]) -> None:
    axes.set_title(
        _plain(words.subject(result, lead)) + (f", {_plain(lead.unit)}" if lead.unit else "")
    )
    axes.grid(axis="y", alpha=0.3)
    if min(values) > 0 and max(values) > 5 * min(values):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    elif min(values) >= 0:
        axes.set_ylim(0, 1.1 * max(values) or 1)


def _name_ticks(axes: Axes, names: Sequence[str]) -> None:
    every = len(names) // 30 + 1
    slanted = sum(map(len, names[::every])) > 7 * axes.get_position().width * 9
    style = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axes.set_xticks(range(0, len(names), every), [each[-36:] for each in names[::every]], **style)
    axes.set_xlim(-0.5, len(names) - 0.5)


def _launches(result: Result, journal: Journal, lead: Comparison) -> Figure | None:
    plan = journal.of(Plan)[0]
    arms = next(each for each in plan.groups if any(arm.variant == lead.variant for arm in each))
    values: dict[object, list[float]] = {arm: [] for arm in arms}
    for launch in journal.of(Launch):
        if (
            launch.stage == plan.stage
            and launch.arm in values
            and (value := _value(launch.outcome, lead)) is not None
        ):
            values[launch.arm].append(value)
    if not any(values.values()):
        return None
    figure = Figure((9, 3.6))
    axes = figure.subplots()
    for at, own in enumerate(values.values()):
        spread = [at + 0.4 * ((number + 0.5) / len(own) - 0.5) for number in range(len(own))]
        axes.plot(spread, own, "o", color=_BLUE, alpha=0.7, markersize=5)
        if own:
            axes.hlines(median(own), at - 0.3, at + 0.3, color=_GREY)
        else:
            axes.text(
                at,
                0.05,
                "no sample",
                ha="center",
                rotation=90,
                color=_GREY,
                transform=axes.get_xaxis_transform(),
            )
    swept = lead.variant != lead.baseline_variant
    _name_ticks(
        axes,
        [_plain(str(arm.variant) if swept else words.label(result, arm.target)) for arm in arms],
    )
    _value_axis(axes, result, lead, [value for own in values.values() for value in own])
    return figure


def _search(result: Result, journal: Journal, lead: Comparison) -> Figure | None:
    line = max(
        (each.targets for each in journal.of(Line) if lead.target in each.targets),
        key=len,
        default=(),
    )
    position = {name: at for at, name in enumerate(line)}
    dots = [
        (position[each.arm.target], value)
        for each in journal.of(Launch)
        if each.arm.target in position and (value := _value(each.outcome, lead)) is not None
    ]
    if len({at for at, _ in dots}) < 3:
        return None
    figure = Figure((9, 3.6))
    axes = figure.subplots()
    axes.plot(*zip(*dots, strict=True), "o", color=_BLUE, alpha=0.6, markersize=5)
    for row in (each.comparison for each in result.culprits):
        if row.baseline in position and row.target in position:
            label = f"step at {_plain(words.label(result, row.target))}"
            axes.axvspan(
                position[row.baseline],
                position[row.target],
                facecolor=_ORANGE,
                edgecolor=_ORANGE,
                alpha=0.4,
                label=label,
            )
    if broken := [position[each.target] for each in result.untestable if each.target in position]:
        axes.plot(
            broken,
            [0.04] * len(broken),
            "x",
            color=_GREY,
            label="untestable",
            transform=axes.get_xaxis_transform(),
        )
    first, last = (_plain(words.label(result, each)) for each in (line[0], line[-1]))
    axes.set_xlabel(f"{'commits' if result.source == 'git' else 'versions'} from {first} to {last}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _value_axis(axes, result, lead, [value for _, value in dots])
    if axes.get_legend_handles_labels()[0]:
        axes.legend()
    return figure


def _sweep(result: Result) -> Figure | None:
    figures = {(each.target, each.variant): sections.sweep_figures(each) for each in result.setups}
    titles = list(
        dict.fromkeys(title for each in figures.values() for title, value in each.items() if value)
    )
    if not (is_sweep(result) and titles):
        return None
    targets, variants = (list(dict.fromkeys(part)) for part in zip(*figures, strict=True))
    rows = -(-len(titles) // 3)
    figure = Figure((9, 2.8 * rows + 0.5))
    for number, title in enumerate(titles, 1):
        axes = figure.add_subplot(rows, 3, number)
        for target, (colour, marker) in zip(targets, _SERIES, strict=False):
            values = [figures.get((target, each), {}).get(title, float("nan")) for each in variants]
            axes.plot(
                values, marker=marker, color=colour, label=_plain(words.label(result, target))
            )
        axes.set_title(title, fontsize=11)
        axes.set_ylim(0, 1.15 * axes.dataLim.ymax)
        axes.tick_params(labelsize=9)
        _name_ticks(axes, [_plain(str(each).partition("=")[2]) for each in variants])
        axes.set_xlabel(_plain(str(variants[0]).partition("=")[0]), fontsize=9)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


def _soak(result: Result, lead: Comparison, sides: Sequence[Launch]) -> Figure | None:
    if not lead.unit.endswith("/request") or not all(each.outcome.replies for each in sides):
        return None
    figure = Figure((9, 3.8))
    memory, latency = figure.subplots(1, 2)
    column = "vram" if lead.metric == "vram_growth" else "rss"
    for launch, name, (colour, marker) in zip(
        sides, words.sides(result, lead), _SERIES, strict=False
    ):
        replies, timeline = launch.outcome.replies, launch.outcome.timeline
        every = len(replies) // _MOST_BARS + 1
        numbers = range(1, len(replies) + 1, every)
        style = {"color": colour, "marker": marker, "markersize": 3, "label": _plain(name)}
        latency.plot(
            numbers, [each.values["latency"] for each in replies[::every]], linewidth=0, **style
        )
        if timeline and column in timeline.columns:
            ends = [each.sent + each.values["latency"] / 1000 for each in replies[::every]]
            memory.plot(
                numbers, np.interp(ends, timeline.seconds, timeline.columns[column]), **style
            )
    memory.set_title(f"{'GPU' if column == 'vram' else 'resident'} memory, MB")
    latency.set_title("latency, ms")
    for axes in (memory, latency):
        axes.set_xlabel("request")
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(*latency.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure
