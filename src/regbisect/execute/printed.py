"""Finds the results in what a command printed, and says which of them are judged."""

import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile

from regbisect.domain.launch import Outcome, Timing, typical
from regbisect.domain.metrics import LLAMA_BENCH_SPEED, deciding, direction_of, label_and_unit
from regbisect.domain.text import listing, printable
from regbisect.execute import labelled

Row = dict[str, float]

_STRING = re.compile(r'"(?:[^"\\]|\\.)*"?')
_OLLAMA_SUMMARY = re.compile(r"(total|load|(prompt )?eval) (duration|count|rate): .*")
_DESCRIPTION = re.compile(
    r"(\w+_)?(build_number|version|seed|pid|timestamp|configured)|((run|build|job|test)_)?id"
)
_COUNT = re.compile(
    r"((total|max|new|n|num|prompt|input|output|generated|completion|eval|successful|model)_){0,4}"
    r"(tokens|requests|prompts|iterations|iters|loops|runs|samples|params|concurrency"
    r"|count|completed)|(peak_concurrent|token|request|iteration)_(requests|count)"
    r"|(model|batch)_size(_\w+)?|(n|num)_threads"
)
_PROMPT_TOKENS = re.compile(r"(total_)?(prompt|input)_tokens|prompt_eval_count")
_OUTPUT_TOKENS = re.compile(r"(total_)?((output|generated|completion|num|n)_)?tokens|eval_count")
_FOR_EACH_TOKEN = re.compile(r"(?i)tok(en)?s?(/|_per_)s|(/|per_)tok|tps|ttft|tpot|itl")
_TOTAL_TIME = re.compile(r"(total|eval|prompt_eval|benchmark)_duration\[ms]")
_UNLESS_NAMED = "; --metric judges it all the same"


def outcome(output: str, errors: str, named: Collection[str]) -> Outcome:
    """`named` are the numbers that the user wants judged, whatever their names suggest."""
    rows = _rows(output, errors)
    names = dict.fromkeys(name for row in rows for name in row)
    absent = {name: why for name in names if name not in named and (why := _why_not(name, names))}
    judged = [name for name in names if name not in absent]
    if LLAMA_BENCH_SPEED in names:
        judged = [name for name in names if name in named or name == LLAMA_BENCH_SPEED]
        absent = {}
    if not judged:
        cause = "the command prints no measurement; --metric wall_time times the command itself"
        shown = f"It prints only {listing([*names])}." if names else _lines(output)[-1][:300]
        return Outcome(failure=f"{cause}\n{shown}".strip())
    rows = [row for row in rows if not row.keys().isdisjoint(judged)]
    # A speed for each token still compares where the replies differ in length.
    is_total = not all(map(_FOR_EACH_TOKEN.search, deciding(judged)))
    timings = []
    for number, row in enumerate(rows, 1):
        values = {name: row[name] for name in judged if name in row}
        counts = {name: value for name, value in row.items() if name in absent}
        written = _count(_OUTPUT_TOKENS, counts) if is_total else None
        read = _count(_PROMPT_TOKENS, counts)
        timings.append(Timing(_label(number, row), 0, values, read, written))
    first = timings[0]
    if len(timings) == 1:
        has_counts = first.prompt_tokens or first.output_tokens
        return Outcome(first.values, absent, (first,) if has_counts else ())
    values = {name: typical(name, [row[name] for row in rows if name in row]) for name in judged}
    return Outcome(values, absent, tuple(timings))


def _rows(output: str, errors: str) -> list[Row]:
    lines, error_lines = _lines(output), _lines(errors)
    # Ollama ends a reply with an empty line. That reply may well be a number, or JSON.
    is_reply = output.endswith(("\n\n", "\n\r\n")) and _ollama_summary(error_lines)
    if not is_reply and (closing := _closing_rows(lines)):
        return closing
    readings = (
        _ollama_summary([*lines, *error_lines])
        or labelled.read(lines)
        or labelled.read(error_lines)
    )
    rows: list[Row] = []
    repeats: Counter[str] = Counter()
    for name, value in readings:
        if repeats[name] == len(rows):
            rows.append({})
        rows[repeats[name]][name] = value
        repeats[name] += 1
    return rows


def _lines(text: str) -> list[str]:
    lines = (printable(line).strip() for line in re.split(r"[\r\n]", text))
    return [line for line in lines if line] or [""]


def _ollama_summary(lines: Sequence[str]) -> list[labelled.Reading]:
    """The summary's first line begins with what is left of the spinner."""
    readings = labelled.read([found[0] for found in map(_OLLAMA_SUMMARY.search, lines) if found])
    is_summary = {"total_duration[ms]", "eval_count[tokens]"} <= dict(readings).keys()
    return readings if is_summary else []


def _closing_rows(lines: Sequence[str]) -> list[Row]:
    """The bare number on the last line, or the last JSON objects that have the same keys."""
    with suppress(ValueError):
        return [row] if (row := _numbers({"value": float(lines[-1])})) else []
    objects = map(_numbers, _json_backwards(lines))
    if not (last := next(objects, {})):
        return []
    earlier = list(takewhile(lambda row: row.keys() == last.keys(), objects))
    return [*reversed(earlier), last]


def _json_backwards(lines: Sequence[str]) -> Iterator[object]:
    """Yields the values that close the output, last first. An array gives its items."""
    depth, end = 0, len(lines)
    for start in reversed(range(len(lines))):
        brackets = Counter(_STRING.sub("", lines[start]))
        depth += brackets["}"] + brackets["]"] - brackets["{"] - brackets["["]
        if depth > 0:
            continue
        try:
            value = json.loads("\n".join(lines[start:end]))
        except (ValueError, RecursionError):
            return
        yield from reversed(value) if isinstance(value, list) else [value]
        end = start


def _numbers(given: object) -> Row:
    items = given.items() if isinstance(given, dict) else ()
    with suppress(OverflowError):
        numbers = {name: float(value) for name, value in items if type(value) in (int, float)}
        return {name: value for name, value in numbers.items() if math.isfinite(value)}
    return {}


def _why_not(name: str, names: Collection[str]) -> str | None:
    label, unit = label_and_unit(name)
    if _DESCRIPTION.fullmatch(label.lower()):
        return "by its name it only describes the run" + _UNLESS_NAMED
    is_count = _COUNT.fullmatch(label.lower()) and "/" not in unit and unit != "ms"
    if is_count or (unit and not direction_of(name)):
        return "it counts work" + _UNLESS_NAMED
    if _TOTAL_TIME.fullmatch(name) and any(other.endswith("[tokens/s]") for other in names):
        return "it grows with the number of tokens" + _UNLESS_NAMED
    return None


def _count(pattern: re.Pattern[str], counts: Mapping[str, float]) -> int | None:
    matching = (name for name in counts if pattern.fullmatch(label_and_unit(name)[0]))
    return next((round(counts[name]) for name in matching), None)


def _label(number: int, row: Mapping[str, float]) -> str:
    sizes = {"pp": row.get("n_prompt"), "tg": row.get("n_gen"), "d": row.get("n_depth")}
    test = " ".join(f"{kind}{size:.0f}" for kind, size in sizes.items() if size)
    return f"{number}. {test or 'line'}"
