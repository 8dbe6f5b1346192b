"""Pictures of many launches: by version, along the search, and by variant."""

from statistics import median

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from regbisect.domain.launch import Launch
from regbisect.domain.records import Line
from regbisect.domain.result import Comparison, Result
from regbisect.journal import Journal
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
    value_of,
)


def launches(result: Result, journal: Journal, lead: Comparison) -> Figure | None:
    plan = journal.plan
    arms = next(each for each in plan.groups if any(arm.variant == lead.variant for arm in each))
    values: dict[object, list[float]] = {arm: [] for arm in arms}
    for launch in journal.of(Launch):
        if (
            launch.stage == plan.stage
            and launch.arm in values
            and (value := value_of(launch.outcome, lead)) is not None
        ):
            values[launch.arm].append(value)
    if not any(values.values()):
        return None
    figure = Figure((9, 3.6))
    axes = figure.subplots()
    for at, own in enumerate(values.values()):
        spread = [at + 0.4 * ((number + 0.5) / len(own) - 0.5) for number in range(len(own))]
        axes.plot(spread, own, "o", color=BLUE, alpha=0.7, markersize=5)
        if own:
            axes.hlines(median(own), at - 0.3, at + 0.3, color=GREY)
        else:
            axes.text(
                at,
                0.05,
                "no sample",
                ha="center",
                rotation=90,
                color=GREY,
                transform=axes.get_xaxis_transform(),
            )
    swept = lead.variant != lead.baseline_variant
    name_ticks(
        axes,
        [plain(str(arm.variant) if swept else words.label(result, arm.target)) for arm in arms],
    )
    value_axis(axes, result, lead, [value for own in values.values() for value in own])
    return figure


def search(result: Result, journal: Journal, lead: Comparison) -> Figure | None:
    line = max(
        (each.targets for each in journal.of(Line) if lead.target in each.targets),
        key=len,
        default=(),
    )
    position = {name: at for at, name in enumerate(line)}
    dots = [
        (position[each.arm.target], value)
        for each in journal.of(Launch)
        if each.arm.target in position and (value := value_of(each.outcome, lead)) is not None
    ]
    if len({at for at, _ in dots}) < 3:
        return None
    figure = Figure((9, 3.6))
    axes = figure.subplots()
    axes.plot(*zip(*dots, strict=True), "o", color=BLUE, alpha=0.6, markersize=5)
    for row in (each.comparison for each in result.culprits):
        if row.baseline in position and row.target in position:
            label = f"step at {plain(words.label(result, row.target))}"
            axes.axvspan(
                position[row.baseline],
                position[row.target],
                facecolor=ORANGE,
                edgecolor=ORANGE,
                alpha=0.4,
                label=label,
            )
    if broken := [position[each.target] for each in result.untestable if each.target in position]:
        axes.plot(
            broken,
            [0.04] * len(broken),
            "x",
            color=GREY,
            label="untestable",
            transform=axes.get_xaxis_transform(),
        )
    first, last = (plain(words.label(result, each)) for each in (line[0], line[-1]))
    axes.set_xlabel(f"{'commits' if result.source == 'git' else 'versions'} from {first} to {last}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    value_axis(axes, result, lead, [value for _, value in dots])
    if axes.get_legend_handles_labels()[0]:
        axes.legend()
    return figure


def sweep(result: Result) -> Figure | None:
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
        for target, (colour, marker) in zip(targets, SERIES, strict=False):
            values = [figures.get((target, each), {}).get(title, float("nan")) for each in variants]
            axes.plot(values, marker=marker, color=colour, label=plain(words.label(result, target)))
        axes.set_title(title, fontsize=11)
        axes.set_ylim(0, 1.15 * axes.dataLim.ymax)
        axes.tick_params(labelsize=9)
        name_ticks(axes, [plain(str(each).partition("=")[2]) for each in variants])
        axes.set_xlabel(plain(str(variants[0]).partition("=")[0]), fontsize=9)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure
