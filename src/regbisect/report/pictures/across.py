"""Draws many launches at once: by version, along the search, and by variant."""

import math
from collections.abc import Iterable, Sequence
from statistics import median

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator

from regbisect.domain.journal import Journal
from regbisect.domain.launch import Launch, Outcome, completed
from regbisect.domain.metrics import METRICS
from regbisect.domain.records import Line
from regbisect.domain.result import Comparison, Result
from regbisect.report.pictures.axes import (
    BLUE,
    GREY,
    ORANGE,
    SERIES,
    name_ticks,
    plain,
    value_axis,
)
from regbisect.report.sections.setups import is_sweep, sweep_figures
from regbisect.report.sections.typical import value_of
from regbisect.report.text import words

_FEWEST_FOR_A_CURVE = 10  # A launch needs this many requests for its percentiles to be drawn.


def launches(journal: Journal, lead: Comparison) -> Figure | None:
    plan = journal.plan
    group = next((group for group in plan.groups if lead.target_id in group), plan.groups[0])
    columns = {
        target: _values(journal.rounds(plan.stage, target).values(), lead) for target in group
    }
    if not any(columns.values()):
        return None
    figure = Figure((9, 3.6))
    axes = figure.subplots()
    for position, values in enumerate(columns.values()):
        _column_of_dots(axes, position, values)
    targets = [journal.targets[target] for target in group]
    if lead.variant != lead.baseline_variant:
        names = [str(target.configuration.name) for target in targets]
    else:
        names = [target.revision.label for target in targets]
    name_ticks(axes, [plain(name) for name in names])
    value_axis(axes, lead, [value for values in columns.values() for value in values])
    return figure


def _values(launches: Iterable[Launch], lead: Comparison) -> list[float]:
    values = [value_of(launch.outcome, lead) for launch in launches]
    return [value for value in values if value is not None]


def _column_of_dots(axes: Axes, position: int, values: Sequence[float]) -> None:
    # The dots spread sideways in launch order, so that equal values do not hide each other.
    offsets = [0.4 * ((index + 0.5) / len(values) - 0.5) for index in range(len(values))]
    spread = [position + offset for offset in offsets]
    axes.plot(spread, values, "o", color=BLUE, alpha=0.7, markersize=5)
    if values:
        axes.hlines(median(values), position - 0.3, position + 0.3, color=GREY)
    else:
        foot = axes.get_xaxis_transform()
        axes.text(position, 0.05, "no sample", ha="center", rotation=90, color=GREY, transform=foot)


def distributions(result: Result, journal: Journal, lead: Comparison) -> Figure | None:
    """Plots the share of requests that took longer than each time, which makes a tail visible."""
    sides = [completed(journal.launches_of(side)) for side in lead.sides]
    if not all(side and len(side[0].timings) >= _FEWEST_FOR_A_CURVE for side in sides):
        return None
    metrics = [
        name for name in ("ttft", "latency") if all(name in side[0].values for side in sides)
    ]
    if not metrics:
        return None
    labels = words.sides(result, lead)
    figure = Figure((9, 3.9))
    panels = figure.subplots(1, len(metrics), squeeze=False)[0]
    for axes, metric in zip(panels, metrics, strict=True):
        for side, label, (colour, _), dashes in zip(
            sides, labels, SERIES, ("--", "-"), strict=False
        ):
            times = _request_times(side, metric)
            shares = np.geomspace(100, max(0.1, 100 / max(1, len(times))), 300)
            percentiles = np.percentile(times or [0], 100 - shares)
            axes.plot(percentiles, shares, dashes, color=colour, label=plain(label))
        _percentile_axes(axes, metric)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def _request_times(outcomes: Sequence[Outcome], metric: str) -> list[float]:
    return [
        timing.values[metric]
        for outcome in outcomes
        for timing in outcome.timings
        if metric in timing.values
    ]


def _percentile_axes(axes: Axes, metric: str) -> None:
    axes.set(xscale="log", yscale="log", title=f"{METRICS[metric].title}, ms")
    shares = [share for share in (50, 10, 1, 0.1) if share >= axes.get_ylim()[0]]
    axes.set_yticks(shares, [f"p{100 - share:g}" for share in shares])
    axes.minorticks_off()
    axes.invert_yaxis()
    low, high = axes.get_xlim()
    locator = LogLocator(subs=(1, 2, 5)) if high > 4 * low else MaxNLocator(5)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.grid(alpha=0.3)


def search(result: Result, journal: Journal, lead: Comparison) -> Figure | None:
    lines = [line.revisions for line in journal.of(Line) if lead.target in line.revisions]
    revisions = max(lines, key=len, default=())
    positions = {name: index for index, name in enumerate(revisions)}
    places, values = _search_dots(journal, lead, positions)
    if len(set(places)) < 3:
        return None
    figure = Figure((9, 3.6))
    axes = figure.subplots()
    axes.plot(places, values, "o", color=BLUE, alpha=0.6, markersize=5)
    for culprit in result.culprits:
        row = culprit.comparison
        if row.baseline in positions and row.target in positions:
            label = f"step at {plain(words.label(result, row.target))}"
            ends = positions[row.baseline], positions[row.target]
            axes.axvspan(*ends, facecolor=ORANGE, edgecolor=ORANGE, alpha=0.4, label=label)
    gaps = [positions[broken.target] for broken in result.untestable if broken.target in positions]
    if gaps:
        foot = axes.get_xaxis_transform()
        axes.plot(gaps, [0.04] * len(gaps), "x", color=GREY, label="untestable", transform=foot)
    noun = "commits" if result.targets[lead.target].commit else "versions"
    axes.set_xlabel(f"{len(revisions):,} {noun}, in order")
    ticks = _apart([positions[lead.target], 0, len(revisions) - 1, *places], len(revisions))
    names = [plain(words.label(result, revisions[tick])) for tick in ticks]
    axes.set_xticks(ticks, names, rotation=40, ha="right", rotation_mode="anchor")
    value_axis(axes, lead, values)
    handles, _ = axes.get_legend_handles_labels()
    if handles:
        axes.legend()
    return figure


def _apart(places: Sequence[int], length: int) -> list[int]:
    """Keeps the places whose labels have room. Of two that are close, the earlier one stays."""
    kept: list[int] = []
    for place in places:
        if all(abs(place - other) > length / 25 for other in kept):
            kept.append(place)
    return sorted(kept)


def _search_dots(
    journal: Journal, lead: Comparison, positions: dict[str, int]
) -> tuple[list[int], list[float]]:
    """Returns the position and the value of each launch of the search."""
    searched = journal.targets[lead.sides[1]]
    places = []
    values = []
    for launch in journal.of(Launch):
        target = journal.targets[launch.target]
        # Other settings, pins and shorter requests measure something else.
        is_alike = target.variant == searched.variant and target.pins == searched.pins
        value = value_of(launch.outcome, lead)
        if is_alike and target.revision.name in positions and value is not None:
            places.append(positions[target.revision.name])
            values.append(value)
    return places, values


def sweep(result: Result, journal: Journal) -> Figure | None:
    figures = _figures_by_setup(result)
    titles = dict.fromkeys(
        title for shown in figures.values() for title, value in shown.items() if value
    )
    if not is_sweep(result) or not titles:
        return None
    targets = dict.fromkeys(target for target, _ in figures)
    variants = dict.fromkeys(variant for _, variant in figures)
    known = {target.variant: target.configuration for target in journal.targets.values()}
    configurations = [known[variant] for variant in variants]
    ticks = []
    for configuration in configurations:
        ticks.append(plain(words.joined(configuration.config, *configuration.varied.values())))
    varied = configurations[0].varied
    x_label = plain(", ".join(varied)) if varied else ""
    rows = math.ceil(len(titles) / 3)
    figure = Figure((9, 2.8 * rows + 0.5))
    for number, title in enumerate(titles, 1):
        axes = figure.add_subplot(rows, 3, number)
        for target, (colour, marker) in zip(targets, SERIES, strict=False):
            values = [
                figures.get((target, variant), {}).get(title, math.nan) for variant in variants
            ]
            axes.plot(values, marker=marker, color=colour, label=plain(words.label(result, target)))
        axes.set_title(title, fontsize=11)
        axes.set_ylim(0, 1.15 * axes.dataLim.ymax)
        axes.tick_params(labelsize=9)
        name_ticks(axes, ticks)
        axes.set_xlabel(x_label, fontsize=9)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


def _figures_by_setup(result: Result) -> dict[tuple[str, str | None], dict[str, float]]:
    """Gives each target and variant the deciding times, then the figures of the sweep's table."""
    titles = {
        row.metric: f"{words.title(row).capitalize()}, {row.unit}"
        for row in result.deciding
        if row.unit == "ms" and row.metric != "load"
    }
    figures = {}
    for setup in result.setups:
        times = {
            title: setup.values[name] for name, title in titles.items() if name in setup.values
        }
        figures[setup.target, setup.variant] = times | sweep_figures(setup)
    return figures
