"""A history as a page, as a feed and as Markdown, and one night of it for the terminal."""

import math
import uuid
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from xml.etree import ElementTree

from regbisect.domain.history import Night, Reading, latest_alerts, open_alerts
from regbisect.domain.metrics import LOST
from regbisect.domain.result import Alert
from regbisect.domain.text import code, count, figure, listing, printable
from regbisect.report.render import html, markdown
from regbisect.report.render.document import (
    Block,
    Bullets,
    Chart,
    Fold,
    Heading,
    Link,
    Paragraph,
    Table,
)
from regbisect.report.text import alerts, words

_LATEST = 14  # The page lists so many nights, and the feed so many alerts.
_MOST_POINTS = 250
_NOTES = {
    "rewritten": "An earlier head is gone, as after a force-push, so an older one took its place.",
    "base_lost": "The build that others were held against no longer runs, so a newer one does.",
    "other_work": "This head does other work than the earlier ones, so later ones are held"
    " against it.",
    "lost_key": "A number of the benchmark is zero or gone, so no head is held against this one.",
    "new_benchmark": "The benchmark changed, so earlier steps say nothing of the machine.",
    "benchmark_commit": "That commit changed only files that the command names. If they are the"
    " benchmark itself, accept the alert.",
}


def files(nights: Sequence[Night]) -> dict[str, str]:
    blocks = _page(nights)
    return {
        "index.html": html.render(blocks),
        "index.md": markdown.render(blocks),
        "feed.xml": _feed(nights),
    }


def of_the_night(night: Night, nights: Sequence[Night], site: Path) -> list[Block]:
    blocks: list[Block] = []
    for alert in night.alerts:
        report = code(site / f"alerts/{alert.number}/report.md", 500)
        lines = [alerts.details(alert), f"The report for an issue: {report}"]
        blocks += [Heading(f"Alert {alert.number}: {alerts.title(alert)}"), Bullets(lines)]
    lines = [] if night.alerts or night.grown else [_summary(night)]
    lines += [f"Alert {alert.number} has grown: {alerts.title(alert)}." for alert in night.grown]
    lines += [f"Alert {number} is fixed." for number in night.fixed]
    lines += [_NOTES[note] for note in night.notes]
    if numbers := [str(alert.number) for alert in open_alerts(nights)]:
        lines.append(f"Open alerts: {listing(numbers)}. `regbisect watch --accept N` accepts one.")
    page = Paragraph(f"The history: {code(site / 'index.html', 500)}")
    return [*blocks, *([Bullets(lines)] if lines else []), page]


def _summary(night: Night) -> str:
    head = code(night.head.label)
    if night.accepted:
        return f"Accepted: {listing([f'alert {number}' for number in night.accepted])}."
    if night.failure:
        return f"{head} could not be measured: {words.first_line(night.failure)}"
    if night.held_against == night.head.name:
        return f"{head} was measured, and later heads are held against it."
    unseen = [
        f"{math.expm1(max(0, one.head) + 2 * one.error):.0%} in {_title(name, one)}"
        for name, one in night.readings.items()
        if one.is_relative and one.value and not night.fixed
    ]
    limits = f" Noise could hide about {listing(unseen)}." if unseen else ""
    return f"No new slowdown showed in {head}, in {count(night.launches, 'launch')}.{limits}"


def _title(metric: str, reading: Reading) -> str:
    return words.metric_title(metric, is_ours=bool(reading.unit))


def _page(nights: Sequence[Night]) -> list[Block]:
    still_open, latest = open_alerts(nights), nights[-1]
    state = count(len(still_open), "open alert") if still_open else "No open alert"
    steps = [night for night in nights if not night.accepted]
    opening = (
        f"{count(len(steps), 'step')} from {nights[0].started[:10]} to {latest.started[:10]}."
        f" The latest head is {code(latest.head.label)}."
    )
    blocks: list[Block] = [Heading(f"Performance history: {state.lower()}", 1), Paragraph(opening)]
    if still_open:
        blocks.append(Bullets([_link(alert) for alert in reversed(still_open)]))
    readings = {name: one for night in nights for name, one in night.readings.items()}
    for name, reading in readings.items():
        if name != LOST and reading.unit != "%":
            blocks += [Heading(words.capital(_title(name, reading))), _chart(nights, name)]
    if told := _all_alerts(nights):
        blocks += [Heading("Alerts"), Bullets(told[:_LATEST])]
        blocks += [Fold("Earlier alerts", [Bullets(told[_LATEST:])])] if told[_LATEST:] else []
    feed = Bullets([Link("The feed of alerts", "feed.xml")])
    return [*blocks, Heading("The latest steps"), _table(steps[-_LATEST:][::-1]), feed]


def _link(alert: Alert, when: str = "", state: str = "") -> Link:
    text = f"Alert {alert.number}{when}: {alerts.title(alert)}.{state}"
    return Link(text, f"alerts/{alert.number}/report.html")


def _all_alerts(nights: Sequence[Night]) -> list[Link]:
    states: dict[int, str] = {}
    for night in nights:
        states |= dict.fromkeys(night.fixed, f" It was fixed by {code(night.head.label)}.")
        states |= dict.fromkeys(night.accepted, " It was accepted.")
    links, latest = [], latest_alerts(nights)
    for night in nights:
        for alert in (latest[told.number] for told in night.alerts):
            usual = f" {alerts.details(alert)}" if alert.kind == "machine" else " It is open."
            state = states.get(alert.number, usual)
            links.append(_link(alert, f", on {night.started[:10]}", state))
    return links[::-1]


def _table(nights: Sequence[Night]) -> Table:
    metrics = list(dict.fromkeys(name for night in nights for name in night.readings))[:4]
    rows = []
    for night in nights:
        readings = (night.readings.get(name) for name in metrics)
        values = [words.amount(one.value, one.unit) if one else "" for one in readings]
        events = [f"alert {alert.number}" for alert in night.alerts]
        events += [f"fixes {number}" for number in night.fixed]
        state = "not measurable" if night.failure else ", ".join(events)
        rows.append(
            [night.started[:10], code(night.head.label), *values, str(night.launches), state]
        )
    headers = ["Date", "Head", *map(code, metrics), "Launches", "Events"]
    return Table(headers, rows, range(2, len(metrics) + 3))


def _chart(nights: Sequence[Night], metric: str) -> Chart:
    """Each night is drawn by its own differences, so a changed machine makes no step in it."""
    measured = [night for night in nights if metric in night.readings]
    first, last, kind = measured[0], measured[-1], measured[-1].readings[metric]

    def across(number: float) -> float:
        span = last.number - first.number
        return round(100 * (number - first.number) / span, 2) if span else 50

    size = math.ceil(len(measured) / _MOST_POINTS)
    points = []
    for start in range(0, len(measured), size):
        own = measured[start : start + size]
        readings = [night.readings[metric] for night in own]
        level = fmean(one.base_trend + one.head for one in readings)
        error = 2 * fmean(one.error for one in readings) / math.sqrt(len(own))
        level = -level if kind.higher_is_better else level
        points.append((across(fmean(night.number for night in own)), level, error))
    low = min(level - error for _, level, error in points)
    high = max(level + error for _, level, error in points)
    room = max(0.05 * (high - low), 0.05 if kind.is_relative else 1e-9)
    low, high = min(low, 0) - room, max(high, 0) + room

    def down(level: float) -> float:
        return round(100 * (high - level) / (high - low), 2)

    upper = [(x, down(level + error)) for x, level, error in points]
    lower = [(x, down(level - error)) for x, level, error in reversed(points)]
    marks = [
        (across(night.number), alert.kind, _link(alert))
        for night in nights
        for alert in night.alerts
        if alert.kind == "machine" or alert.metric == metric
    ]
    better = "Higher" if kind.higher_is_better else "Lower"
    pooled = f" Each point pools {size} steps." if size > 1 else ""
    return Chart(
        f"Against the first build, with about a 95% interval. {better} is better. ▼ marks an"
        f" alert, and ◆ a change of the machine.{pooled}",
        [(x, down(level)) for x, level, _ in points],
        [*upper, *lower],
        [(down(level), label) for level, label in _levels(low, high, kind)],
        (first.started[:10], last.started[:10]),
        marks,
    )


def _levels(low: float, high: float, kind: Reading) -> list[tuple[float, str]]:
    spacing = (high - low) / 4
    steps = range(math.ceil(low / spacing), math.floor(high / spacing) + 1)
    levels = [step * spacing for step in steps]
    if kind.is_relative:
        return [(level, f"{figure(math.exp(level))}×") for level in levels]
    return [(level, f"{level:+.2g}") for level in levels]


def _feed(nights: Sequence[Night]) -> str:
    def add(parent: ElementTree.Element, **texts: str) -> None:
        for tag, text in texts.items():
            ElementTree.SubElement(parent, tag).text = printable(text).replace("`", "")

    def identity(name: object) -> str:
        return uuid.uuid5(uuid.NAMESPACE_URL, f"{nights[0].started}/{name}").urn

    feed = ElementTree.Element("feed", xmlns="http://www.w3.org/2005/Atom")
    add(feed, title="Performance alerts", id=identity("feed"), updated=nights[-1].started)
    add(ElementTree.SubElement(feed, "author"), name="regbisect")
    told = [(night, alert) for night in nights for alert in night.alerts]
    for night, alert in reversed(told[-_LATEST:]):
        entry = ElementTree.SubElement(feed, "entry")
        add(entry, title=alerts.title(alert), id=identity(alert.number), updated=night.started)
        add(entry, summary=alerts.details(alert))
        ElementTree.SubElement(entry, "link", href=_link(alert).url)
    return ElementTree.tostring(feed, "unicode", xml_declaration=True) + "\n"
