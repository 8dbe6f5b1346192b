"""Shows a value only where it is plainly harmless. Every other gets a mask of its own."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

from regbisect.domain.secrets import REMOVED, is_harmless, is_number, is_secret_name

_WORD = re.compile(r"""((?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"`;|&()<>])+|['"])""", re.DOTALL)
_FLAG = re.compile(r"-[A-Za-z]{1,8}|--[a-z][a-z\d_.-]{0,50}|--?")
_NAMED = re.compile(r"(?s)(-{0,2}[A-Za-z_][\w.:-]{0,60})=(.*)")
_PATH = re.compile(
    r"(?:~\d*|\.{1,2}|[A-Za-z]:|\$\w+|\{\w+\})?[/\\][\w .+*/\\-]*"
    r"|[a-z][a-z_-]*(?:/[a-z*][a-z\d_.*-]*)+"
    r"|[\w+-]+\.(?:sh|py|ps1|bat|cmd|exe|js|json|jsonl|txt|yaml|gguf|go|toml)"
    r"|https?://(?:localhost|127\.0\.0\.1)(?::\d+)?[a-z\d/]*",
    re.ASCII,
)
_OPAQUE = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}|(?:[a-z]+[A-Z\d]+){4}")
_PROSE = re.compile(r"(?<= )[^\W\d_]+(?: [^\W\d_]+){2,}(?![\w./=-])")
_RUNS_CODE = ("-c", "-e", "-lc", "-Command", "/c")
_SHORTEST = 4  # a shorter value is masked only beside its name


class Masks:
    def __init__(self, is_setting: Callable[[str], bool], *, prompts: bool) -> None:
        self.names: dict[str, None] = {}  # of what was masked
        self._is_setting, self._keeps_prompts = is_setting, prompts
        self._numbers: dict[str, int] = {}
        self._spellings: dict[str, str] = {}
        self._pattern: re.Pattern[str] | None = None

    def mask(self, value: str) -> str:
        """Distinct values stay distinct, or two targets could get one name."""
        if value.startswith(REMOVED[:-1]):
            return value
        number = self._numbers.setdefault(value, len(self._numbers) + 1)
        return REMOVED if number == 1 else f"{REMOVED[:-1]}-{number}]"

    def watch_for(self, value: str, name: str = "") -> None:
        """Wherever else it turns up, as in a log, it gets the same mask."""
        if name and value:
            self._spellings[f"{name}={value}"] = value
        if len(value) >= _SHORTEST and not value.startswith(REMOVED[:-1]):
            escaped = (json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1])
            self._spellings |= dict.fromkeys(
                (value, *escaped, quote(value, "", errors="replace"), repr(value)[1:-1]), value
            )
        self._pattern = None

    def in_text(self, text: str) -> str:
        def masked(found: re.Match[str]) -> str:
            value = self._spellings[found[0]]
            is_named = found[0].endswith(f"={value}")
            return found[0].removesuffix(value) * is_named + self.mask(value)

        if not self._spellings:
            return text
        if not self._pattern:
            longest_first = sorted(self._spellings, key=len, reverse=True)
            bounded = (
                re.escape(one) if len(one) > 10 else rf"(?<![^\W_]){re.escape(one)}(?![^\W_])"
                for one in longest_first
            )
            self._pattern = re.compile("|".join(bounded))
        return self._pattern.sub(masked, text)

    def setting(self, name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(self.setting(name, item) for item in value)
        if isinstance(value, dict):
            return {key: self.setting(key, item) for key, item in value.items()}
        bare = name.removeprefix("env.").removeprefix("option.")
        if isinstance(value, bool | None) or name in ("scenario", "model_dir"):
            return value
        if is_harmless(bare, str(value), known=self._is_setting(bare)):
            return value
        return self._hide(name, str(value))

    def words(self, words: Sequence[str], *, paths: bool = False) -> tuple[str, ...]:
        shown, flag = list[str](), ""
        for word in words:
            follows_secret = is_secret_name(flag) and shown[-1] == flag
            if _FLAG.fullmatch(word) and not (follows_secret and not word.startswith("--")):
                flag = word
            elif (
                (named := _NAMED.fullmatch(word))
                and (word[0] == "-" or not is_secret_name(flag))
                and not follows_secret
                and not _OPAQUE.search(named[1])
            ):
                word, flag = f"{named[1]}={self._value(named[1], named[2], paths=paths)}", ""
            else:
                word = self._value(flag, word, paths=paths)
            shown.append(word)
        return tuple(shown)

    def shell(self, command: str) -> str:
        """Its operators, programs, flags and paths stay, and so does plain code."""
        if not self._keeps_prompts:
            command = _PROSE.sub(lambda words: self._hide("", words[0]), command)
        pieces, flag = _WORD.split(command), ""
        for at in range(1, len(pieces), 2):
            word, starts = pieces[at], at == 1 or bool(re.search(r"[;|&(`\n]", pieces[at - 1]))
            flag = "" if starts else flag
            text = re.sub(
                r"""(?s)'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(\W)""",
                lambda part: part[part.lastindex or 0],
                word,
            )
            is_script = flag in _RUNS_CODE or (
                not flag and self._keeps_prompts and re.search("[{(]", text)
            )
            if is_script and word[1:] and word[0] == word[-1] in "'\"":
                pieces[at] = word[0] + self.shell(word[1:-1]) + word[-1]
            elif (
                flag
                or _FLAG.fullmatch(text)
                or _NAMED.fullmatch(text)
                or not _is_plain(text, is_program=starts and word == text)
            ):
                shown = self.words([flag, text] if flag else [text], paths=True)[-1]
                pieces[at] = word if shown == text else shown
            is_flag = _FLAG.fullmatch(pieces[at]) or text.lower() in ("bearer", "basic", "/c")
            flag = text.replace("earer", "earer-token") if is_flag else flag * is_secret_name(flag)
        return "".join(pieces)

    def _value(self, name: str, value: str, *, paths: bool) -> str:
        is_prose = re.search(r"( [^/\\ ]+){3}", value)
        is_place = _PATH.fullmatch(value) and not (is_prose or _OPAQUE.search(value))
        is_placeholder = re.fullmatch(r"(\{[a-z]+\}[:/]?)+|\$[A-Z_$]{1,30}", value)
        if paths and (is_placeholder or (is_place and not is_secret_name(name))):
            return value
        if name in ("-u", "-p", "--user") and not is_number(value):
            return self._hide(name, value)
        return str(self.setting(name, value))

    def _hide(self, name: str, value: str) -> str:
        self.names[name or "a word of a command"] = None
        self.watch_for(value, name)
        return self.mask(value)


def _is_plain(word: str, *, is_program: bool) -> bool:
    if is_program and re.fullmatch(r"[a-z][a-z_.+-]{0,24}[\d.]{0,4}", word):
        return True
    parts = re.findall(r"[^\W_]+", word)
    is_joined = re.search(r"[\s@]|\w:\w|://", word) or len(parts) > 3
    return not is_joined and all(is_harmless("", part) for part in parts)
