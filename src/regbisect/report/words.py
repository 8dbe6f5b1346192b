"""Comparisons in words."""

import math
import os
import re
import shlex
from collections.abc import Sequence

from regbisect.domain.metrics import LOST, SLOWEST, server_metric
from regbisect.domain.result import Comparison, Result
from regbisect.domain.target import short
from regbisect.domain.text import code, count, figure
from regbisect.report.document import Link

_WIDEST = 100


def label(result: Result, target: str) -> str:
    return result.targets[target].label if target in result.targets else short(target)


def name(result: Result, target: str) -> str:
    return code(label(result, target))


def sides(result: Result, row: Comparison) -> tuple[str, str]:
    if row.baseline_variant != row.variant:
        return code(row.baseline_variant), code(row.variant)
    return name(result, row.baseline), name(result, row.target)


def title(row: Comparison) -> str:
    """A command's numbers have no unit, whatever it calls them."""
    return known.title if row.unit and (known := server_metric(row.metric)) else code(row.metric)


def described(result: Result, revision: str) -> str | Link:
    info = result.targets.get(revision)
    text = code(revision) + (
        f" {code(info.subject)} ({code(info.date)[1:-1]})" if info and info.subject else ""
    )
    return Link(text, info.url) if info and info.url else text


def measured(row: Comparison) -> str:
    """Its subject in short, where the title has just been said."""
    return code(row.metric) + subject(row).removeprefix(title(row)).removeprefix(
        f" ({code(row.metric)})"
    )


def subject(row: Comparison) -> str:
    """What was measured, and where."""
    text = title(row)
    text += "" if text == code(row.metric) else f" ({code(row.metric)})"
    if row.request:
        text += (
            " of the slowest request"
            if row.request == SLOWEST
            else f" of the request {code(row.request)}"
        )
    return text + (
        f" with {code(row.variant)}" if row.variant and row.variant == row.baseline_variant else ""
    )


def amount(value: float | None, unit: str) -> str:
    return "timed out" if value is None else f"{figure(value)} {unit}".strip().replace(" %", "%")


def change(row: Comparison) -> str:
    if row.ratio is not None:
        return f"{_ratio(row.ratio)}×"
    return (
        ""
        if row.difference is None
        else f"{_signed(row.difference)} {row.unit}".strip().replace(" %", " points")
    )


def interval(row: Comparison) -> str:
    if row.interval is None:
        return ""
    if _is_wide(row):
        return "too wide"
    if row.ratio is None:
        return " to ".join(map(_signed, row.interval))
    return "–".join(map(_ratio, row.interval))


def movement(row: Comparison) -> str:
    """Such as: 19.5 ms → 470 ms, 24.1× (19.8–29.3)."""
    text = f"{amount(row.baseline_value, row.unit)} → {amount(row.target_value, row.unit)}"
    if row.intermittent and row.metric != LOST:
        stalls = (
            f"{row.baseline_stalls} → {row.target_stalls} of {count(row.rounds, 'launch')} stalled"
        )
        text = f"{stalls}, usually {text}"
    stall = " in a stall" * (row.intermittent and row.metric != LOST)
    text += f", {change(row)}{stall}" if change(row) else ""
    text += f" (interval {interval(row)})" if row.interval and not _is_wide(row) else ""
    timeouts = row.baseline_timeouts + row.target_timeouts
    return text + (f"; {count(timeouts, 'launch')} timed out" if timeouts else "")


def how_much(row: Comparison) -> str:
    """Such as: 24.1× worse, 12% better, 30 ms worse."""
    if row.ratio is None:
        size = "" if row.difference is None else amount(abs(row.difference), row.unit)
    elif 0.5 < row.ratio < 2:
        size = f"{abs(row.ratio - 1):.0%}"
    else:
        size = f"{figure(max(row.ratio, 1 / row.ratio))}×"
    way = row.verdict if row.changed else "worse" if harm(row) > 0 else "better"
    return f"{size} {way}".strip()


def harm(row: Comparison) -> float:
    """The estimate, in margins. It is negative for an improvement."""
    if row.ratio is None and row.difference is None:
        return math.inf if row.target_value is None else -math.inf
    size = (
        math.log(row.ratio) / math.log1p(row.margin)
        if row.ratio
        else (row.difference or 0) / row.margin
    )
    return -size if row.higher_is_better else size


def may_stall(row: Comparison) -> bool:
    return row.target_stalls > row.baseline_stalls


def worst_case(row: Comparison) -> float:
    """The largest harm that the interval allows: a share, or an amount where there is no ratio."""
    if row.interval is None:
        return math.inf
    low, high = (end - (row.ratio is not None) for end in row.interval)
    return -low if row.higher_is_better else high


def bound(row: Comparison) -> str:
    harm = max(0, worst_case(row))
    if row.ratio is None:
        return amount(harm, row.unit)
    return f"{math.ceil(100 * harm)}%"


def is_vague(row: Comparison) -> bool:
    """A bound that allows a threefold slowdown reassures nobody."""
    threefold = 2 / 3 if row.higher_is_better else 2
    return row.interval is None or (row.ratio is not None and worst_case(row) > threefold)


def verdict(row: Comparison) -> str:
    if row.verdict != "inconclusive":
        return f"at times {row.verdict}" if row.intermittent and row.changed else row.verdict
    if row.less_work:
        return "did less work"
    if may_stall(row) or row.metric == LOST:
        return "not sure yet"
    if row.below_resolution:
        return f"within the probe's {figure(row.margin)} ms"
    if is_vague(row):
        return "too few rounds"
    return f"at most {bound(row)} worse" if worst_case(row) > 0 else "not worse"


def shell(words: Sequence[str]) -> str:
    return " ".join(map(_for_cmd, words)) if os.name == "nt" else shlex.join(words)


def _for_cmd(word: str) -> str:
    """Quoted for cmd.exe as well as for the program, which is all that list2cmdline does."""
    if re.fullmatch(r"[\w+=:./\\~-]+", word):
        return word

    def quoted(text: str) -> str:
        # A doubled quote, unlike an escaped one, leaves cmd.exe within the quotation.
        return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", text).replace('"', '""') + '"'

    # Quotes around %NAME% do not keep it from being expanded, but quotes within it do.
    return "%".join(map(quoted, word.split("%"))) if re.search(r"%\w+%", word) else quoted(word)


def as_typed(path: str, directory: str) -> str:
    here = directory + ("/" if "/" in directory else "\\")
    return f"./{path.removeprefix(here)}" if path.startswith(here) else path


def _is_wide(row: Comparison) -> bool:
    """So wide that its figures would tell a reader nothing."""
    low, high = row.interval or (0, math.inf)
    scale = max(abs(row.baseline_value or 0), abs(row.target_value or 0), row.margin)
    return high > _WIDEST * low if row.ratio else high - low > _WIDEST * scale


def _ratio(value: float) -> str:
    return f"{value:.2f}" if 0.1 <= value < 10 else figure(value)


def _signed(value: float) -> str:
    return f"{'−' if value < 0 else '+'}{figure(abs(value))}"
