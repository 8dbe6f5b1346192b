"""JSON values in a text, each with its line."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from regbisect.errors import InputError
from regbisect.files.yaml import DEEPEST

EXAMPLE = 'A request is {"path": "/api/generate", "body": {"prompt": "…"}}, or its body alone.'
SUFFIXES = (".json", ".jsonl", ".ndjson", ".har")
_BLANK = re.compile(r"(?:[\s\ufeff]|#.*|//.*|```(?!.*\w.*`).*)*+")


def is_json(path: Path, text: str) -> bool:
    """Goes by the text's opening, so that a mistake further on is named as one."""
    at = _skip(text, 0)
    if text.startswith('"', at):  # A plain prompt may open with a quotation too.
        return path.suffix.lower() in SUFFIXES
    if text.startswith("[", at):
        return text[_skip(text, at + 1) :][:1] in '{["]'
    return text[at : at + 1] in ("{", "")


def values(path: Path, text: str, line: int = 1) -> Iterator[tuple[int, Any]]:
    """Whether they stand one after another or in an array."""
    decoder = json.JSONDecoder(strict=False, parse_constant=_refuse_constant)
    at = _skip(text, 0)
    in_array = text.startswith("[", at)
    at, counted = _skip(text, at + in_array), 0
    while at < len(text) or in_array:
        line, counted = line + text.count("\n", counted, at), at
        if in_array and text.startswith("]", at):
            in_array, at = False, _skip(text, at + 1)
            continue
        try:
            value, end = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            # Where a line is left open, the parser only notices on the next one.
            before = text[: error.pos].rstrip()
            line += text.count("\n", at, len(before))
            cause, hint = _mistake(before[-1:], text[error.pos : error.pos + 1], error.msg)
            raise InputError(f"{path}, line {line}: not valid JSON ({cause}).", hint) from None
        except (ValueError, RecursionError) as error:
            problem = "nested too deeply" if isinstance(error, RecursionError) else error
            raise InputError(f"{path}, line {line}: {problem}.", "Correct that line.") from None
        if _is_deeper(value, DEEPEST):
            raise InputError(
                f"{path}, line {line}: nested deeper than {DEEPEST} levels.", "Flatten it."
            )
        yield line, value
        at = _skip(text, end)
        at = _skip(text, at + text.startswith(",", at))


def _mistake(before: str, found: str, message: str) -> tuple[str, str]:
    if found in ("“", "”", "‘", "’"):
        return "it has typographic quotes", "Type plain ones in their place."
    if found.isspace() and not found.isascii():
        return "it has a space of another kind, as web pages do", "Type plain spaces in that line."
    if found == "\x1b":
        return "it has a terminal's colour codes", "Copy it again as plain text."
    if "trailing comma" in message or (before == "," and found in ("}", "]")):
        return "a trailing comma", "Remove the comma before the closing bracket."
    return message.removesuffix(" at"), EXAMPLE


def _skip(text: str, at: int) -> int:
    blank = _BLANK.match(text, at)
    return blank.end() if blank else at


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(child, levels - 1) for child in children)
