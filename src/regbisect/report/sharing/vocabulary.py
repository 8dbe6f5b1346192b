"""The words that are known to say nothing about a user, because they are ours."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import get_args

from regbisect.domain.metrics import LLAMA_BENCH_SPEED, METRICS, SLOWEST
from regbisect.domain.options import OPTIONS
from regbisect.domain.routes import KNOWN, ROUTES
from regbisect.domain.secrets import TYPE
from regbisect.domain.spec import Kind
from regbisect.files import bundled
from regbisect.servers import profile as profiles

# Anything but ASCII's punctuation and our own signs is part of a word, so that emoji count too.
WORD = re.compile(r"[^\x00-/:-@\[-`{-\x7f→…×]+")
_NUMBER = r"\d{1,7}|\d{0,3}(?:rc|post|dev|[a-z])\d{0,5}"
_DIGEST = r"(?=.*\d)(?:[\da-f]{10}|[\da-f]{16}|[\da-f]{40}|[\da-f]{64})"
_FIGURE = re.compile(f"{_NUMBER}|{_DIGEST}|{TYPE}")
_OTHERS = """
    regbisect removed user host https github com commit releases tag sha256 latest installed
    old new main master head bin lib sh py python python3 bench jsonl yaml gguf txt
    true false on off auto none without command cpu cuda rocm vulkan metal value line worker pp tg
    synthetic large embedding option env dir requests hunks functions kernels pins undo
    stop length load unload tool calls completed incomplete end turn max tokens
"""


def is_known(text: str) -> bool:
    return all(map(_is_known_word, WORD.findall(text)))


def masked(text: str, mask: Callable[[str], str]) -> str:
    """Each run of unknown words gets one mask. A plus ends a run, as it joins two names."""
    runs: list[tuple[int, int]] = []
    is_open = False
    for word in WORD.finditer(text):
        is_known = _is_known_word(word[0])
        if not is_known and is_open and "+" not in text[runs[-1][1] : word.start()]:
            runs[-1] = runs[-1][0], word.end()
        elif not is_known:
            runs.append(word.span())
        is_open = not is_known
    pieces, done = [], 0
    for start, end in runs:
        pieces += [text[done:start], mask(text[start:end])]
        done = end
    return "".join([*pieces, text[done:]])


def _is_known_word(word: str) -> bool:
    return word.lower() in _words() or _FIGURE.fullmatch(word.lower()) is not None


@cache
def _words() -> set[str]:
    return set(WORD.findall(" ".join(_names()).lower()))


def _names() -> Iterator[str]:
    yield from (_OTHERS, SLOWEST, LLAMA_BENCH_SPEED, *METRICS, *ROUTES, *KNOWN)
    yield from (*get_args(Kind), *(option.flag for option in OPTIONS.values()), *profiles.SETTINGS)
    for file in bundled("scenarios").rglob("*.yaml"):
        yield file.stem
        # To parse them all would take a third of a second, even after Ctrl-C.
        yield from re.findall(r"(?m)^ *- \{?name: ([^,}\n]+)", file.read_text("utf-8"))
    for profile in profiles.all_built_in():
        yield from (profile.name, profile.binary or "", profile.model or "", *profile.settings)
        yield from (*profile.facts, *profile.options.values())
        yield profile.release.repo if profile.release else ""
