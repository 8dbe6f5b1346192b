"""Reads the values of options as users type them."""

import re
from datetime import date
from itertools import pairwise

from regbisect.domain.spec import MOST_ROUNDS, MOST_SECONDS
from regbisect.domain.text import words

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600}
_NUMBER = r"(\d+(?:\.\d+)?|\.\d+)"


def seconds(text: str) -> float:
    """A last number without a unit has the next smaller one, so 1m30 is 90 s and 1h30 is 90 m."""
    parts = re.findall(rf"{_NUMBER} *(min|[smh]?)", text.lower())
    total, implied = 0.0, 1.0
    for number, unit in parts:
        total += float(number) * _SECONDS.get(unit, implied)
        implied = _SECONDS.get(unit, 0) / 60
    is_whole = "".join(number + unit for number, unit in parts) == text.lower().replace(" ", "")
    has_stray_number = any(
        not unit and _SECONDS.get(before, 1) == 1 for (_, before), (_, unit) in pairwise(parts)
    )
    if not is_whole or has_stray_number or not 0 < total < MOST_SECONDS:
        raise ValueError(f"{text} is not a time. Write it like 90s, 20m or 1h30m.")
    return total


def rounds(text: str) -> int:
    if not (text.strip().isdecimal() and 1 <= int(text) <= MOST_ROUNDS):
        raise ValueError(f"{text} is not a number of rounds from 1 to {MOST_ROUNDS}.")
    return int(text)


def share(text: str) -> float:
    """5%, 5 and 0.05 all mean five percent."""
    match = re.fullmatch(rf"{_NUMBER} *(%?)", text.strip())
    if not match or float(match[1]) == 0:
        raise ValueError(f"{text} is not a margin. Write it like 5%.")
    number = float(match[1])
    return number / 100 if match[2] or number >= 1 else number


def day(text: str) -> str:
    if not (match := re.fullmatch(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?", text.strip())):
        raise ValueError(f"{text} is not a date. Write it like 2026-03-01.")
    if (given := date(int(match[1]), int(match[2]), int(match[3] or 1))) > date.today():
        raise ValueError(f"{text} lies in the future.")
    return str(given)


def variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and re.fullmatch(r"\w+", name)):
        raise ValueError(f"{name} is not NAME=VALUE.")
    return name, value


def varied(text: str) -> tuple[str, tuple[str, ...]]:
    name, _, listed = text.partition("=")
    if not (name.strip() and listed.strip(", ")):
        raise ValueError(f"{text} lists no value. Write num_batch=64,512 or env.NAME=0,1.")
    return name.strip(), tuple(map(str.strip, listed.split(",")))


def config(text: str) -> tuple[str, tuple[str, ...]]:
    name, equals, rest = text.partition("=")
    if not equals or not re.fullmatch(r"\w[\w .+-]*", name.strip()):
        raise ValueError(f"{text} is not NAME=WORDS. Write it like 'four=-np 4'.")
    return name.strip(), words(rest)
