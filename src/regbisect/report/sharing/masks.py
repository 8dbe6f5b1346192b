"""Shows a value only if it is plainly harmless. Every other value gets a mask of its own."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

from regbisect.domain.secrets import REMOVED, is_harmless, is_number, is_secret_name
from regbisect.domain.settings import WITHOUT
from regbisect.domain.target import PARTS

_WORD = re.compile(r"""((?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"`;|&()<>])+|['"])""", re.DOTALL)
_FLAG = re.compile(r"-[A-Za-z]{1,8}|--[a-z][a-z\d_.-]{0,50}|--?")
_VARIABLE = re.compile(r"[A-Z]{2,20}(?:_[A-Z\d]{1,15})+")
_NAMED = re.compile(r"(?s)(-{0,2}[A-Za-z_][\w.:-]{0,60})=(.*)")
_PATH = re.compile(
    r"(?:~\d*|\.{1,2}|[A-Za-z]:|\$\w+|\{\w+\})?[/\\][\w .+*/\\-]*"
    r"|[a-z][a-z_-]*(?:/[a-z*][a-z\d_.*-]*)+"
    r"|[\w+-]+\.(?:sh|py|ps1|bat|cmd|exe|js|json|jsonl|txt|yaml|gguf|go|toml)"
    r"|https?://(?:localhost|127\.0\.0\.1)(?::\d+)?[a-z\d/]*",
    re.ASCII,
)
# Long mixtures of letters and digits, or of cases, look like keys.
_OPAQUE = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}|(?:[a-z]+[A-Z\d]+){4}")
_RUNS_CODE = ("-c", "-e", "-lc", "-Command", "/c")
_QUOTED = re.compile(r"""(?s)'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(\W)""")
_SHORTEST = 4  # A shorter value is masked only beside its name, as it may be part of any text.


def is_mask(value: str) -> bool:
    """Tells whether the value is already `[removed]`, `[removed-2]` or the like."""
    return value.startswith(REMOVED[:-1])


class Masks:
    def __init__(self, is_setting: Callable[[str], bool]) -> None:
        self.names: dict[str, None] = {}  # These name the masked values, in order.
        self._is_setting = is_setting
        self._numbers: dict[str, int] = {}
        self._spellings: dict[str, str] = {}
        self._pattern: re.Pattern[str] | None = None

    def mask(self, value: str) -> str:
        """Distinct values get distinct masks, or two targets could end up with one name."""
        if is_mask(value):
            return value
        number = self._numbers.setdefault(value, len(self._numbers) + 1)
        return REMOVED if number == 1 else f"{REMOVED[:-1]}-{number}]"

    def watch_for(self, value: str, name: str = "") -> None:
        """Remembers the value, so that `in_text` gives it the same mask in logs and elsewhere."""
        known = len(self._spellings)
        if name and value:
            self._spellings[f"{name}={value}"] = value
        if len(value) >= _SHORTEST and not is_mask(value):
            for spelling in _spellings(value):
                self._spellings[spelling] = value
        if len(self._spellings) > known:
            self._pattern = None

    def in_text(self, text: str) -> str:
        if not self._spellings:
            return text
        if not self._pattern:
            longest_first = sorted(self._spellings, key=len, reverse=True)
            self._pattern = re.compile("|".join(_as_regex(spelling) for spelling in longest_first))
        return self._pattern.sub(self._mask_match, text)

    def setting(self, name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(self.setting(name, element) for element in value)
        if isinstance(value, dict):
            return {key: self.setting(key, entry) for key, entry in value.items()}
        if isinstance(value, bool | None) or name in (*PARTS, "model_dir"):
            return value
        bare = name.removeprefix("env.").removeprefix("option.")
        if is_harmless(bare, str(value), known=self._is_setting(bare)):
            return value
        return self._hide(name, str(value))

    def words(self, words: Sequence[str], *, paths: bool = False) -> tuple[str, ...]:
        """Masks the values in a command line. Each is judged by the flag or name before it."""
        shown: list[str] = []
        flag = ""
        for word in words:
            # A secret may itself look like a short flag, or like NAME=VALUE.
            follows_secret = is_secret_name(flag) and shown[-1] == flag
            may_be_flag = word.startswith("--") or not follows_secret
            may_be_named = not follows_secret and (word.startswith("-") or not is_secret_name(flag))
            named = _NAMED.fullmatch(word)
            is_taken_away = shown[-1:] == [WITHOUT] and _VARIABLE.fullmatch(word)
            if may_be_flag and _FLAG.fullmatch(word):
                shown.append(word)
                flag = word
            elif not follows_secret and (word == WITHOUT or is_taken_away):
                shown.append(word)
                flag = ""
            elif may_be_named and named and not _OPAQUE.search(named[1]):
                name, value = named.groups()
                shown.append(f"{name}={self._value(name, value, paths=paths)}")
                flag = ""
            else:
                shown.append(self._value(flag, word, paths=paths))
        return tuple(shown)

    def shell(self, command: str) -> str:
        """Masks a shell command, but keeps its operators, programs, flags, paths and plain code."""
        # The words land at the odd indexes, and what separates them at the even ones.
        pieces = _WORD.split(command)
        flag = ""
        for index in range(1, len(pieces), 2):
            starts_command = index == 1 or bool(re.search(r"[;|&(`\n]", pieces[index - 1]))
            if starts_command:
                flag = ""
            word = pieces[index]
            pieces[index] = self._shell_word(word, flag, starts_command=starts_command)
            text = _without_quotes(word)
            if _FLAG.fullmatch(pieces[index]) or text.lower() in ("bearer", "basic", "/c"):
                # "Bearer" gets a name that counts as secret, so that the next word is masked.
                flag = text.replace("earer", "earer-token")
            elif not is_secret_name(flag):  # A secret flag may take several values.
                flag = ""
        return "".join(pieces)

    def _shell_word(self, word: str, flag: str, *, starts_command: bool) -> str:
        text = _without_quotes(word)
        looks_like_code = not flag and re.search("[{(]", text)
        is_quoted = len(word) > 1 and word[0] == word[-1] and word[0] in "'\""
        if is_quoted and (flag in _RUNS_CODE or looks_like_code):
            return word[0] + self.shell(word[1:-1]) + word[-1]
        is_option = flag or _FLAG.fullmatch(text) or _NAMED.fullmatch(text)
        if not is_option and _is_plain(text, is_program=starts_command and word == text):
            return word
        shown = self.words([flag, text] if flag else [text], paths=True)[-1]
        return word if shown == text else shown

    def _mask_match(self, found: re.Match[str]) -> str:
        spelling = found[0]
        value = self._spellings[spelling]
        if spelling.endswith(f"={value}"):
            return spelling.removesuffix(value) + self.mask(value)
        return self.mask(value)

    def _value(self, name: str, value: str, *, paths: bool) -> str:
        is_prose = re.search(r"( [^/\\ ]+){3}", value)
        is_path = _PATH.fullmatch(value) and not is_prose and not _OPAQUE.search(value)
        is_placeholder = re.fullmatch(r"(\{[a-z]+\}[:/]?)+|\$[A-Z_$]{1,30}", value)
        if paths and (is_placeholder or (is_path and not is_secret_name(name))):
            return value
        # These flags often take a user or a password. A number there is more likely a port.
        if name in ("-u", "-p", "--user") and not is_number(value):
            return self._hide(name, value)
        return str(self.setting(name, value))

    def _hide(self, name: str, value: str) -> str:
        self.names[name or "a word of a command"] = None
        self.watch_for(value, name)
        return self.mask(value)


def _spellings(value: str) -> list[str]:
    """A log may show a value as it is, or escaped for JSON, a URL or Python."""
    return [
        value,
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
        quote(value, "", errors="replace"),
        repr(value)[1:-1],
    ]


def _as_regex(spelling: str) -> str:
    """A short value must stand alone to match, or parts of ordinary words would be masked."""
    if len(spelling) > 10:
        return re.escape(spelling)
    return rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])"


def _without_quotes(word: str) -> str:
    return _QUOTED.sub(lambda quoted: quoted[quoted.lastindex or 0], word)


def _is_plain(word: str, *, is_program: bool) -> bool:
    if is_program and re.fullmatch(r"[a-z][a-z_.+-]{0,24}[\d.]{0,4}", word):
        return True
    parts = re.findall(r"[^\W_]+", word)
    is_joined = re.search(r"[\s@]|\w:\w|://", word) or len(parts) > 3
    return not is_joined and all(is_harmless("", part) for part in parts)
