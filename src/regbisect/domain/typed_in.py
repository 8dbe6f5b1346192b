"""Reads the values of options as users type them."""

import re
from contextlib import suppress
from datetime import date

from regbisect.domain.spec import MOST_ROUNDS, MOST_SECONDS
from regbisect.domain.text import words

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}
_NUMBER = r"(\d+\.?\d*|\.\d+)"
_PART_OF_A_TIME = re.compile(rf" *{_NUMBER} *(ms|min|[smh]|$)")


def duration(text: str) -> float:
    """Returns seconds. A last number without a unit has the next smaller one: 1h30 is 90 m."""
    refusal = ValueError(f"{text} is not a time. Write it like 90s, 20m, 1h30m or 500ms.")
    rest = text.strip().lower()
    total, implied = 0.0, 1.0
    while part := _PART_OF_A_TIME.match(rest):
        scale = _SECONDS.get(part[2], implied)
        if not part[2] and scale < 1:
            raise refusal
        total += float(part[1]) * scale
        implied = scale / 60
        rest = rest[part.end() :]
    if rest or not text.strip():
        raise refusal
    return total


def duration_or_none(text: str | None) -> float | None:
    """A server's setting or log may lack a time, or have a negative one that means for ever."""
    with suppress(ValueError):
        return duration(text or "")
    return None


def seconds(text: str) -> float:
    """Reads the time of an option, which must leave room for some work."""
    total = duration(text)
    if not 0 < total < MOST_SECONDS:
        raise ValueError(f"{text} is not a time that a job can keep to. Write it like 90s or 20m.")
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
    if match[2] or number > 1:
        return number / 100
    if number >= 0.5:
        raise ValueError(f"{text} is ambiguous. Write {number:g}% or {100 * number:g}%.")
    return number


def day(text: str) -> str:
    if not (match := re.fullmatch(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?", text.strip())):
        raise ValueError(f"{text} is not a date. Write it like 2026-03-01.")
    if (given := date(int(match[1]), int(match[2]), int(match[3] or 1))) > date.today():
        raise ValueError(f"{text} lies in the future.")
    return str(given)


def address(text: str) -> str:
    if "@" in text:
        raise ValueError("An address holds no password. Put the server's key in REGBISECT_API_KEY.")
    if not re.fullmatch(r"(https?://)?([\w.-]+|\[[\da-fA-F:]+\])?(:\d{1,5})?(/\S*)?", text.strip()):
        raise ValueError(f"{text} is not an address. Write it like http://host:11434.")
    return text.strip()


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
