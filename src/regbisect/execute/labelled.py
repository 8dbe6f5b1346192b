"""Reads labelled numbers with units, as benchmarks print them for people."""

import math
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from regbisect.domain.metrics import with_unit

_LONGEST_LINE = 2000
_QUANTITY = re.compile(
    r"((?:\d{1,3}(?:,\d{3})+|\d++)(?:\.\d++)?(?:e[+-]?\d\d?)?)(?![\d,.]) *+(?:± *+[\d.]++)?(.*)"
)
_MINUTES = re.compile(r"(?:(\d++)h)?(\d++)m(\d++(?:\.\d++)?)s")
# A pair is a label, a colon or an equals sign, and the rest. A log's level is no label.
_PAIR = re.compile(r"(?!(?:INFO|DEBUG|TRACE|WARN(?:ING)?|ERROR)\b)([^\W\d][^:=\"|]*+)[:=] *+(.*)")
_BRACKETED = re.compile(r"([^(\[]*+)[(\[]([^)\]]*+)[)\]]")
_LOOPS = re.compile(r"\d++ loops?, best of \d++: (.*)")
_GO_NAME = re.compile(r"Benchmark(?![a-z\s])\S++")
_GO_RESULT = re.compile(r"\d++\s++([\d.]++ \w++/.*)")
_MEMORY = re.compile(r"(?i)mem|rss|ram\b")
_NANOSECONDS = {
    "ns|nsecs?|nanoseconds?": 1,
    "[uµμ]s|usecs?|microseconds?": 10**3,
    "ms|msecs?|milliseconds?": 10**6,
    "s|secs?|seconds?": 10**9,
    "mins?|minutes?": 60 * 10**9,
}
_BYTES = {
    "b|bytes?": 1,
    "kb": 10**3,
    "mb": 10**6,
    "gb": 10**9,
    "kib": 2**10,
    "mib": 2**20,
    "gib": 2**30,
}
_TOKENS = r"t|toks?|tokens?|token\(s\)"
_REQUESTS = "reqs?|requests?"
_TIME_FOR_EACH = {"op": "ns", "loop": "us"}  # Milliseconds would be too coarse for these.


class Reading(NamedTuple):
    name: str
    value: float


def read(lines: Sequence[str]) -> list[Reading]:
    """The strictest layout that occurs is the result, and all other lines are taken for logs."""
    short = [line for line in lines if len(line) <= _LONGEST_LINE]
    for layout in (_go_results, _tables, _loops, _pairs):
        if readings := list(layout(short)):
            return readings
    return []


def _go_results(lines: Sequence[str]) -> Iterator[Reading]:
    """What a benchmark prints itself comes between its name and its figures."""
    label = ""
    for line in lines:
        if named := _GO_NAME.match(line):
            label = re.sub(r"-\d+$", "", named[0])  # The suffix is the number of cores.
        result = _GO_RESULT.fullmatch(line[named.end() :].strip() if named else line)
        words = result[1].split() if result and label else []
        for number, unit in zip(words[::2], words[1::2], strict=False):
            if "/" in unit:
                yield from _quantity(label, f"{number} {unit}")


def _tables(lines: Sequence[str]) -> Iterator[Reading]:
    """A column holds results if its heading has a unit."""
    tables: list[list[list[str]]] = []
    previous: list[str] = []
    for line in filter(lambda line: line.startswith("|"), lines):
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if previous and not line.strip("|-: "):
            tables.append([previous])
        elif tables and len(cells) == len(tables[-1][0]):
            tables[-1].append(cells)
        previous = cells
    for headings, *body in tables:
        rows = [dict(zip(headings, cells, strict=True)) for cells in body if cells != headings]
        results = [heading for heading in headings if _in_common_unit(1, _split(heading)[1])]
        columns = _naming(rows, [heading for heading in headings if heading not in results])
        for row in rows:
            for heading in results:
                what, unit = _split(heading)
                label = "/".join(filter(None, [_row_label(row, columns), _snake(what)]))
                yield from _quantity(label, row[heading], unit)


def _naming(rows: Sequence[dict[str, str]], columns: Sequence[str]) -> list[str]:
    """Only the columns that tell rows apart, since versions differ in which others they print."""

    def distinct(chosen: Sequence[str]) -> int:
        return len({tuple(row[column] for column in chosen) for row in rows})

    chosen = ["test"] if "test" in columns else list(columns[:1])
    for column in columns:
        if distinct([*chosen, column]) > distinct(chosen):
            chosen.append(column)
    return chosen


def _row_label(row: dict[str, str], columns: Sequence[str]) -> str:
    words = [row[column] for column in columns[:1]]
    words += [f"{column}={row[column]}" for column in columns[1:]]
    return "/".join(words).replace(" ", "")


def _loops(lines: Sequence[str]) -> Iterator[Reading]:
    for found in filter(None, map(_LOOPS.fullmatch, lines)):
        yield from _quantity("time", found[1])


def _pairs(lines: Sequence[str]) -> Iterator[Reading]:
    """Whole lines such as `eval rate: 40 tokens/s` and `Mean TPOT (ms): 19`."""
    for found in filter(None, map(_PAIR.fullmatch, lines)):
        label, text = found[1].strip(), found[2]
        what, unit = _split(label)
        if _in_common_unit(1, unit):
            yield from _quantity(_snake(what), text, unit)
        elif text.isdecimal() and (counted := re.search(r"(?i)\b(tokens|requests)$", label)):
            yield from _quantity(_snake(label), text, counted[1])
        else:
            yield from _quantity(_snake(label), text)


def _split(heading: str) -> tuple[str, str]:
    """Returns what is measured, and what may be its unit."""
    if bracketed := _BRACKETED.fullmatch(heading):
        return bracketed[1], bracketed[2]
    what, _, unit = heading.rpartition(" ")
    return (what, unit) if "/" in unit else (heading, "")


def _snake(label: str) -> str:
    return "_".join(re.findall(r"\w+", label.lower()))


def _quantity(label: str, text: str, unit: str = "") -> Iterator[Reading]:
    """Yields nothing for an unknown unit, or for the size of anything but memory."""
    if clock := _MINUTES.fullmatch(text):
        hours, minutes, seconds = (Decimal(part or 0) for part in clock.groups())
        text = f"{3600 * hours + 60 * minutes + seconds}s"
    found = _QUANTITY.fullmatch(text)
    if not found:
        return
    number = Decimal(found[1].replace(",", ""))
    common = _in_common_unit(number, found[2].partition("±")[0].strip() or unit)
    if common and math.isfinite(common[0]) and (common[1] != "MB" or _MEMORY.search(label)):
        name = with_unit(label.replace(",", "+"), common[1])  # --metric splits at commas.
        yield Reading(name, float(common[0]))


def _in_common_unit(number: Decimal | int, unit: str) -> tuple[Decimal, str] | None:
    """Decimal arithmetic keeps the digits that were printed, by which precision is judged."""
    number = Decimal(number)
    unit = unit.lower().replace(" per ", "/")
    unit = {"tps": "t/s", "rps": "req/s", "qps": "req/s"}.get(unit, unit)
    if not re.fullmatch(r"[^\W\d_][\w()]*+(/\w++)?", unit):
        return None
    what, _, each = unit.partition("/")
    if nanoseconds := _factor(_NANOSECONDS, what):
        what = _TIME_FOR_EACH.get(each, "ms")
        number = number * nanoseconds / _factor(_NANOSECONDS, what)
    elif size := _factor(_BYTES, what):
        what = "bytes" if each == "op" else "MB"
        number = number * size / _factor(_BYTES, what.lower())
    elif re.fullmatch(_TOKENS, what):
        what = "tokens"
    elif re.fullmatch(_REQUESTS, what):
        what = "requests"
    elif not (_factor(_NANOSECONDS, each) or unit == "allocs/op"):
        return None
    if period := _factor(_NANOSECONDS, each):
        return number * 10**9 / period, f"{what}/s"
    return number, f"{what}/{each}" if each else what


def _factor(units: dict[str, int], unit: str) -> int:
    return next((factor for names, factor in units.items() if re.fullmatch(names, unit)), 0)
