"""Pictures of many launches: by version, along the search, and by variant."""

from statistics import median

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator

from regbisect.domain.journal import Journal, Line
from regbisect.domain.launch import Launch, completed
from regbisect.domain.metrics import METRICS
from regbisect.domain.result import Comparison, Result
from regbisect.report import sections, words
from regbisect.report.layout import is_sweep
from regbisect.report.pictures.axes import (
    BLUE,
    GREY,
    ORANGE,
    SERIES,
    name_ticks,
    plain,
    value_axis,
)
from regbisect.report.typical import value_of

_FEWEST_FOR_A_CURVE = 10  # requests in a launch


def launches(journal: Journal, lead: Comparison) -> Figure | None:
    plan = journal.plan
    group = next((group for group in plan.groups if lead.target_id in group), plan.groups[0])
    values = {}
    for target in group:
        seen = (
            value_of(launch.outcome, lead) for launch in journal.rounds(plan.stage, target).values()
        )
        values[target] = [value for value in seen if value is not None]
    if not any(values.values()):
        return None
    figure = Figure((9, 3.6))
    axes = figure.subplots()
    foot = axes.get_xaxis_transform()
    for at, own in enumerate(values.values()):
        spread = [at + 0.4 * ((number + 0.5) / len(own) - 0.5) for number in range(len(own))]
        axes.plot(spread, own, "o", color=BLUE, alpha=0.7, markersize=5)
        if own:
            axes.hlines(median(own), at - 0.3, at + 0.3, color=GREY)
        else:
            axes.text(at, 0.05, "no sample", ha="center", rotation=90, color=GREY, transform=foot)
    swept, targets = lead.variant != lead.baseline_variant, map(journal.targets.__getitem__, group)
    names = (
        str(target.configuration.name) if swept else target.revision.label for target in targets
    )
    name_ticks(axes, [*map(plain, names)])
    value_axis(axes, lead, [value for own in values.values() for value in own])
    return figure


def distributions(result: Result, journal: Journal, lead: Comparison) -> Figure | None:
    """The share of requests that took longer than each time, which makes a tail visible."""
    sides = [
        completed(one for one in journal.of(Launch) if one.target == side) for side in lead.sides
    ]
    if not all(side and len(side[0].timings) >= _FEWEST_FOR_A_CURVE for side in sides):
        return None
    names = [name for name in ("ttft", "latency") if all(name in side[0].values for side in sides)]
    if not names:
        return None
    figure = Figure((9, 3.9))
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for side, label, (colour, _), dashes in zip(
            sides, words.sides(result, lead), SERIES, ("--", "-"), strict=False
        ):
            times = [
                one.values[name]
                for outcome in side
                for one in outcome.timings
                if name in one.values
            ]
            shares = np.geomspace(100, max(0.1, 100 / max(1, len(times))), 300)
            axes.plot(
                np.percentile(times or [0], 100 - shares),
                shares,
                dashes,
                color=colour,
                label=plain(label),
            )
        axes.set(xscale="log", yscale="log", title=f"{METRICS[name].title}, ms")
        shown = [share for share in (50, 10, 1, 0.1) if share >= axes.get_ylim()[0]]
        axes.set_yticks(shown, [f"p{100 - share:g}" for share in shown])
        axes.minorticks_off()
        axes.invert_yaxis()
        low, high = axes.get_xlim()
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5)) if high > 4 * low else MaxNLocator(5)
        )
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def search(result: Result, journal: Journal, lead: Comparison) -> Figure | None:
    lines = (line.revisions for line in journal.of(Line) if lead.target in line.revisions)
    line = max(lines, key=len, default=())
    position = {name: at for at, name in enumerate(line)}
    searched = journal.targets[lead.sides[1]]
    # Trials of settings, pins and shorter requests measure something else.
    alike = {
        target.id: position[target.revision.name]
        for target in journal.targets.values()
        if target.revision.name in position
        and (target.configuration, target.pins) == (searched.configuration, searched.pins)
    }
    dots = [
        (alike[launch.target], value)
        for launch in journal.of(Launch)
        if launch.target in alike and (value := value_of(launch.outcome, lead)) is not None
    ]
    if len({at for at, _ in dots}) < 3:
        return None
    figure = Figure((9, 3.6))
    axes = figure.subplots()
    axes.plot(*zip(*dots, strict=True), "o", color=BLUE, alpha=0.6, markersize=5)
    for row in (culprit.comparison for culprit in result.culprits):
        if row.baseline in position and row.target in position:
            label = f"step at {plain(words.label(result, row.target))}"
            ends = position[row.baseline], position[row.target]
            axes.axvspan(*ends, facecolor=ORANGE, edgecolor=ORANGE, alpha=0.4, label=label)
    if broken := [
        position[broken.target] for broken in result.untestable if broken.target in position
    ]:
        foot = axes.get_xaxis_transform()
        axes.plot(broken, [0.04] * len(broken), "x", color=GREY, label="untestable", transform=foot)
    first, last = (plain(words.label(result, end)) for end in (line[0], line[-1]))
    noun = "commits" if result.targets[lead.target].commit else "versions"
    axes.set_xlabel(f"{noun} from {first} to {last}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    value_axis(axes, lead, [value for _, value in dots])
    if axes.get_legend_handles_labels()[0]:
        axes.legend()
    return figure


def sweep(result: Result, journal: Journal) -> Figure | None:
    deciding = {
        row.metric: f"{words.title(row).capitalize()}, {row.unit}"
        for row in result.deciding
        if row.unit == "ms" and row.metric != "load"
    }
    figures = {
        (setup.target, setup.variant): {
            title: setup.values[name] for name, title in deciding.items() if name in setup.values
        }
        | sections.sweep_figures(setup)
        for setup in result.setups
    }
    titles = list(
        dict.fromkeys(
            title for shown in figures.values() for title, value in shown.items() if value
        )
    )
    if not (is_sweep(result) and titles):
        return None
    targets, variants = (list(dict.fromkeys(part)) for part in zip(*figures, strict=True))
    setups = [journal.workloads[variant].configuration for variant in variants]
    ticks = [" ".join(filter(None, [setup.config, *setup.varied.values()])) for setup in setups]
    rows = -(-len(titles) // 3)
    figure = Figure((9, 2.8 * rows + 0.5))
    for number, title in enumerate(titles, 1):
        axes = figure.add_subplot(rows, 3, number)
        for target, (colour, marker) in zip(targets, SERIES, strict=False):
            values = [
                figures.get((target, variant), {}).get(title, float("nan")) for variant in variants
            ]
            axes.plot(values, marker=marker, color=colour, label=plain(words.label(result, target)))
        axes.set_title(title, fontsize=11)
        axes.set_ylim(0, 1.15 * axes.dataLim.ymax)
        axes.tick_params(labelsize=9)
        name_ticks(axes, [*map(plain, ticks)])
        axes.set_xlabel(plain(", ".join(setups[0].varied)) if setups[0].varied else "", fontsize=9)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure
