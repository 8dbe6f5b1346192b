"""Scrubs what looks like a home folder, a name or a credential from free text and logs.

This catches what `masks` cannot, because the value never appeared in a setting.
"""

import getpass
import json
import re
import socket
from collections import Counter
from contextlib import suppress
from pathlib import Path

from regbisect.domain.metrics import METRICS
from regbisect.domain.routes import ROUTES
from regbisect.domain.secrets import is_number, is_secret_name
from regbisect.domain.text import code
from regbisect.report.sharing.masks import Masks, is_mask
from regbisect.scenario import built_in

# Accounts and hosts of these names identify nobody, and the words are all over the logs.
IMPERSONAL = {
    "root",
    "user",
    "admin",
    "administrator",
    "ubuntu",
    "debian",
    "runner",
    "ollama",
    "llama",
    "localhost",
    "server",
    "test",
    "docker",
    "linux",
    "build",
    "model",
    "vllm",
    "main",
}
_HOME = re.compile(
    r"(?i)(?:\b[A-Z]:|/mnt/[a-z])[\\/]+Users[\\/]+(?:[^/\\\n\"':,]+(?=[\\/\"'])|[^/\\\s\"':,]+)"
    r"|(?<![\w.])[\w.]{0,40}(?:\\?/[\w.-]{1,40}){0,3}?\\?/(?:homes?|Users|media)\\?/[^/\\\s\"':,]+"
    r"|%2F(?:home|Users)%2F[\w.-]+|\\+home\\+[\w.-]+"
)
_EMAIL = re.compile(r"(?<![\w.+%-])[\w.+-]{1,64}(?:@|%40)(?:[\w-]{1,63}\.){1,5}[^\W\d_]{2,24}\b")
_TOKEN = re.compile(
    r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-|AKIA|AIza|npm_|pypi-)[\w-]{16,}"
    r"|(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r"|(?<=://)[^/\s\"]{1,200}(?=@)"
    r"|(?:(?<=\b[Bb]earer )|(?<=['\"]Basic ))[\w.~+/=-]{6,}"
    r"|(?<=PRIVATE KEY-----)[\w\s\\+/=]+"
)
_PUBLIC_KEY = re.compile(r"(?<=ssh-ed25519 )[\w+/=]{20,}")
_HEADER = re.compile(r"""(?i)(\b(?:authorization|cookie): ?\[?)([^\]\n"'\\]{6,})""")
_QUERY = re.compile(r"(https?://[^\s?\"']{1,500}\?)([^\s\"']+)")
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?=(?:(--[\w-]{3,60})(?:['"]?,?\ ['"]?|=)
        | ([\w-]{3,60})(?:\\?['"]?\ {0,40}(?::\ ?\w{1,20}\ =|:=|[=:])\ ? | ',\ (?=b')))
    (?: \[ ((?:\\?['"][^]\n]{1,500}) ) \]
        | (?:b|\w{1,20}\()? \\?(['"]) (.{1,500}?) \\?\4
        | ([^\s"'&,\]\\}]{1,500}) ))""",
    re.VERBOSE,
)
_NO_VALUES = ("none", "null", "true", "false", "bearer", "basic", "token")


class Patterns:
    def __init__(self, directory: str, masks: Masks) -> None:
        self.found: Counter[str] = Counter()
        self.is_learning = True  # While this holds, a value that is found is masked in all text.
        self._masks = masks
        self._homes: dict[str, int] = {}
        places = {directory: ".", str(Path.home()): "~"}
        self._places = {_as_path(place): sign for place, sign in places.items() if len(place) > 3}
        self._names = {
            _as_name(name): stand_in
            for name, stand_in in _names().items()
            if len(name) > 2 and name.lower() not in IMPERSONAL
        }

    def scrub(self, text: str, *, is_code: bool = False) -> str:
        for place, sign in self._places.items():
            text = place.sub(sign, text)
        text = _HOME.sub(self._home, text)
        text = _QUERY.sub(lambda url: url[1] + self._masked("credentials", url[2]), text)
        text = _HEADER.sub(lambda line: line[1] + self._masked("credentials", line[2]), text)
        text = _TOKEN.sub(lambda token: self._masked("credentials", token[0]), text)
        text = _PUBLIC_KEY.sub(lambda key: self._masked("the server's public key", key[0]), text)
        text = self._without_assigned_secrets(text, is_code=is_code)
        text = _EMAIL.sub(lambda address: self._masked("e-mail addresses", address[0]), text)
        for pattern, stand_in in self._names.items():
            text = pattern.sub(stand_in, text)
        return text

    def _without_assigned_secrets(self, text: str, *, is_code: bool) -> str:
        pieces = []
        done = 0
        for found in _ASSIGNMENT.finditer(text):
            name = found[1] or found[2]
            start, end = found.span(found.lastindex or 0)
            value = text[start:end]
            is_quoted = found[4] is not None
            if is_code and not is_quoted and _is_expression(name, value):
                continue
            # The matches can overlap, so one inside a masked value is skipped.
            if start >= done and _is_credential(name, value):
                pieces += [text[done:start], self._masked(f"what follows {code(name)}", value)]
                done = end
        pieces.append(text[done:])
        return "".join(pieces)

    def _home(self, found: re.Match[str]) -> str:
        self.found["home folders"] += 1
        number = self._homes.setdefault(found[0], len(self._homes) + 1)
        return f"~{number}"

    def _masked(self, kind: str, value: str) -> str:
        # A zero is added too, so that the kinds are listed in the order they were first seen.
        self.found[kind] += 0 if is_mask(value) else 1
        if self.is_learning:
            self._masks.watch_for(value)
        return self._masks.mask(value)


def _as_name(name: str) -> re.Pattern[str]:
    """A name that is also one of our words, such as `gpu`, matches only within an address."""
    ours = " ".join([*METRICS, *ROUTES, *built_in(), "request messages synthetic cpu machine"])
    is_ours = name.lower() in re.findall("[a-z]+", ours)
    before = r"(?:(?<=@)|(?<=://)|(?<=host=)|(?<=hostname=))" if is_ours else "(?<![a-z0-9])"
    return re.compile(rf"(?i){before}{re.escape(name)}(?![a-z0-9])")


def _as_path(folder: str) -> re.Pattern[str]:
    in_json = json.dumps(folder)[1:-1]
    return re.compile(rf"(?<![\w.])(?:{re.escape(folder)}|{re.escape(in_json)})(?![\w-])")


def _is_expression(name: str, value: str) -> bool:
    """An inference server's source is full of lines such as `next_token = sample(logits)`."""
    return "(" in value or not re.search("(?i)pass|pwd|secret|credential|api_?key", name)


def _is_credential(name: str, value: str) -> bool:
    """The name alone does not decide, as logs hold `key=general.alignment` and `EOS token = 2`."""
    if not is_secret_name(name):
        return False
    if value.lower() in _NO_VALUES or value.startswith("--") or is_mask(value):
        return False
    if re.fullmatch(r"[\[({]+(-?\d{1,7})?\)?", value):  # The value only opens a list.
        return False
    if is_number(value) and not re.search("(?i)pass.|pwd|secret", name):
        return False
    is_vague = re.fullmatch(
        r"(?i)keys?|token|auth|sig|.*(?:[be]os|pad|unk|add|per|first)_token.*", name
    )
    if not is_vague:
        return True
    # After a vague name, the value itself has to look like a key.
    return re.fullmatch(r"(?=.*\d)[\w+/=-]{16,}|ya29\..*", value) is not None


def _names() -> dict[str, str]:
    host = socket.gethostname()
    names = {host: "HOST", host.partition(".")[0]: "HOST"}
    with suppress(OSError, KeyError):
        names[getpass.getuser()] = "USER"
    return names
