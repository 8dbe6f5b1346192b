"""Requests of generated text in the shape of the user's own, for a report that holds none of those.

They keep the routes, roles, options, line breaks, lengths and shared openings. They do not keep
the lengths of single words, from which a text can be guessed.
"""

import base64
import io
import json
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from regbisect.domain import routes
from regbisect.domain.routes import KNOWN
from regbisect.domain.workload import Request
from regbisect.scenario.prose import prose

# A key or a value that consists of these words is the API's, and says nothing about the user.
_API_WORDS = """
    add additional all any arguments array assistant auto base64 boolean budget cache call calls
    chat choice completion completions const content context continue control data default defs
    definitions description detail developer dimensions disabled documents echo effort enable
    enabled encoding enum eos ephemeral false final float format function generation high id ids
    ignore image images include index input instructions integer item items json keep alive kwargs
    length logprobs low max maximum media medium message messages min minimal minimum n name none
    null number object of one options output parallel parameters predict prefix probs prompt
    properties query raw reasoning ref required response result role schema sequences source
    special store stream strict string suffix system template text think thinking title tokens
    tool tools top true truncate type url usage use user
"""
_WORDS = {*_API_WORDS.split(), *(word for option in KNOWN for word in option.split("_"))}
_SIZES = ("maxLength", "minLength", "maxItems", "minItems", "budget_tokens", "index")
_LEFT_OUT = ("grammar", "logit_bias", "chat_template", "template", "$schema")  # Filler breaks them.
_LONGEST_NAME = 64
_PICTURE = "data:image/png;base64,"
Fill = Callable[[str], str]


def of(requests: Sequence[Request]) -> tuple[Request, ...]:
    texts: dict[str, str] = {}
    for request in requests:
        _filled(request.body, lambda text: texts.setdefault(text, text))
    names = [text for text in texts if _is_name(text)]
    fillers = _names(names) | _texts([text for text in texts if not _is_name(text)])
    return tuple(replace(one, body=_filled(one.body, fillers.__getitem__)) for one in requests)


def _filled(value: Any, fill: Fill, path: tuple[str, ...] = ()) -> Any:
    """`path` holds the keys that lead to the value."""
    key = path[-1] if path else ""
    if isinstance(value, dict):
        return {
            name if _is_of_the_api(name) else fill(name): _filled(part, fill, (*path, name))
            for name, part in value.items()
            if name not in _LEFT_OUT
        }
    if isinstance(value, list):
        return [_filled(part, fill, (*path, key)) for part in value]
    if isinstance(value, str):
        return _string(value, fill, path)
    if isinstance(value, bool | None) or _is_setting(path):
        return value
    return type(value)(1000)  # Any vocabulary has this token, if the number is the id of one.


def _string(text: str, fill: Fill, path: tuple[str, ...]) -> str:
    key = path[-1]
    if key in ("images", "data") or text.startswith("data:image/"):
        picture = _grey_picture(text.rpartition(",")[2])
        return _PICTURE + picture if text.startswith("data:") else picture
    if key == "media_type":
        return "image/png"
    if key == "$ref":
        return "/".join(part if _is_of_the_api(part) else fill(part) for part in text.split("/"))
    if key == "arguments":
        with suppress(ValueError, RecursionError):
            return json.dumps(_filled(json.loads(text), fill, (*path, "value")))
    is_duration = key == "keep_alive" and re.fullmatch(r"-?\d[\d.smh]{0,20}", text)
    is_term = key not in routes.TEXTS and _is_of_the_api(text)
    return text if is_duration or is_term else fill(text)


def _is_of_the_api(text: str) -> bool:
    words = re.split(r"[_$#]|(?<=[a-z])(?=[A-Z])", text)
    return all(word.lower() in _WORDS for word in words if word)


def _is_setting(path: tuple[str, ...]) -> bool:
    is_at_the_top = len(path) == 1 or (len(path) == 2 and path[0] == "options")
    return path[-1] in _SIZES or (is_at_the_top and _is_of_the_api(path[-1]))


def _is_name(text: str) -> bool:
    return len(text) <= _LONGEST_NAME and re.fullmatch(r"[\w.-]*", text, re.ASCII) is not None


def _names(names: Sequence[str]) -> dict[str, str]:
    """Each filler is one run of letters, so that it can stand for a key or a function."""
    fillers: dict[str, str] = {}
    taken: set[str] = set()
    for number, name in enumerate(names):
        letters = re.sub("[^a-z]", "", prose(len(name) + 1, 1, f"name {number}"))
        filler = letters[: len(name)]
        fillers[name] = f"{filler}{number}" if filler in taken else filler
        taken.add(filler)
    return fillers


def _texts(texts: Sequence[str]) -> dict[str, str]:
    """In sorted order, a text shares its longest opening with the one before it."""
    numbers = {text: number for number, text in enumerate(texts)}
    fillers, before = {"": ""}, ""
    for text in sorted(texts):
        shared = len(os.path.commonprefix([before, text]))  # noqa: RUF071 (these are no paths)
        fillers[text] = fillers[before][:shared] + _filler(text[shared:], numbers[text])
        before = text
    return fillers


def _filler(text: str, number: int) -> str:
    """The filler has the text's length and line breaks, and depends on nothing else of it."""
    letters = list(prose(len(text) // 4 + 1, 1, f"text {number}")[: len(text)])
    for line_break in re.finditer("\n", text):
        letters[line_break.start()] = "\n"
    return "".join(letters)


def _grey_picture(encoded: str) -> str:
    """Keeps the picture's size, which decides how many tokens it takes."""
    from PIL import Image  # Few scenarios have pictures, and the import takes a while.

    size = 1, 1
    with suppress(ValueError, OSError, Image.DecompressionBombError):
        size = Image.open(io.BytesIO(base64.b64decode(encoded))).size
    file = io.BytesIO()
    Image.new("L", size, 128).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
