"""The second net, for free text and logs: what looks like a home, a name or a credential."""

import getpass
import json
import re
import socket
from collections import Counter
from contextlib import suppress
from pathlib import Path

from regbisect.domain.metrics import METRICS
from regbisect.domain.routes import ROUTES
from regbisect.domain.secrets import REMOVED, is_number, is_secret_name
from regbisect.report.masks import Masks
from regbisect.scenario import built_in

# Accounts and hosts of these names identify nobody, and the words are all over the logs.
IMPERSONAL = {
    *("root", "user", "admin", "administrator", "ubuntu", "debian", "runner", "ollama", "llama"),
    *("localhost", "server", "test", "docker", "linux", "build", "model", "vllm", "main"),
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
    r"|(?<=ssh-ed25519 )[\w+/=]{20,}"
    r"|(?<=PRIVATE KEY-----)[\w\s\\+/=]+"
)
_HEADER = re.compile(r"""(?i)(\b(?:authorization|cookie): ?\[?)([^\]\n"'\\]{6,})""")
_QUERY = re.compile(r"(https?://[^\s?\"']{1,500}\?)([^\s\"']+)")
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?=(?:(--[\w-]{3,60})(?:['"]?,?\ ['"]?|=)
        | ([\w-]{3,60})(?:\\?['"]?\ {0,40}[=:]\ ? | ',\ (?=b')))
    (?: \[ ((?:\\?['"][^]\n]{1,500}) ) \]
        | (?:b|\w{1,20}\()? \\?(['"]) (.{1,500}?) \\?\4
        | ([^\s"'&,\]\\}]{1,500}) ))""",
    re.VERBOSE,
)
_NO_VALUES = ("none", "null", "true", "false", "bearer", "basic", "token")


class Patterns:
    def __init__(self, directory: str, masks: Masks) -> None:
        self.found: Counter[str] = Counter()
        self._masks, self._homes = masks, dict[str, int]()
        places = {directory: ".", str(Path.home()): "~"}
        self._places = {_as_path(place): sign for place, sign in places.items() if len(place) > 3}
        self._names = {
            _as_name(name): stand_in
            for name, stand_in in _names().items()
            if len(name) > 2 and name.lower() not in IMPERSONAL
        }

    def scrub(self, text: str) -> str:
        for place, sign in self._places.items():
            text = place.sub(sign, text)
        text = _HOME.sub(self._home, text)
        text = _QUERY.sub(lambda url: url[1] + self._masked("credentials", url[2]), text)
        text = _HEADER.sub(lambda line: line[1] + self._masked("credentials", line[2]), text)
        text = self.without_tokens(text)
        pieces, done = [], 0
        for found in _ASSIGNMENT.finditer(text):
            start, end = found.span(found.lastindex or 0)
            if start >= done and _is_credential(found[1] or found[2], text[start:end]):
                pieces += [text[done:start], self._masked("credentials", text[start:end])]
                done = end
        text = "".join([*pieces, text[done:]])
        text = _EMAIL.sub(lambda address: self._masked("e-mail addresses", address[0]), text)
        for pattern, stand_in in self._names.items():
            text = pattern.sub(stand_in, text)
        return text

    def without_tokens(self, text: str) -> str:
        return _TOKEN.sub(lambda token: self._masked("credentials", token[0]), text)

    def _home(self, found: re.Match[str]) -> str:
        self.found["home folders"] += 1
        return f"~{self._homes.setdefault(found[0], len(self._homes) + 1)}"

    def _masked(self, kind: str, value: str) -> str:
        self.found[kind] += not value.startswith(REMOVED[:-1])
        return self._masks.mask(value)


def _as_name(name: str) -> re.Pattern[str]:
    """A host called `gpu` or `api` is that only where an address stands."""
    ours = " ".join([*METRICS, *ROUTES, *built_in(), "request", "messages", "synthetic", "cpu"])
    is_ours = name.lower() in re.findall("[a-z]+", ours)
    before = r"(?:(?<=@)|(?<=://)|(?<=host=)|(?<=hostname=))" if is_ours else "(?<![a-z0-9])"
    return re.compile(rf"(?i){before}{re.escape(name)}(?![a-z0-9])")


def _as_path(folder: str) -> re.Pattern[str]:
    spellings = "|".join(map(re.escape, (folder, json.dumps(folder)[1:-1])))
    return re.compile(rf"(?<![\w.])(?:{spellings})(?![\w-])")


def _is_credential(name: str, value: str) -> bool:
    """Ollama logs `key=general.alignment`, and llama.cpp `EOS token = 2`, which are none."""
    if (
        not is_secret_name(name)
        or value.lower() in _NO_VALUES
        or value.startswith(("--", REMOVED[:-1]))
    ):
        return False
    if is_number(value) and not re.search("(?i)pass.|pwd|secret", name):
        return False
    is_vague = re.fullmatch(
        r"(?i)keys?|token|auth|sig|.*(?:[be]os|pad|unk|add|per|first)_token.*", name
    )
    return not is_vague or re.fullmatch(r"(?=.*\d)[\w+/=-]{16,}|ya29\..*", value) is not None


def _names() -> dict[str, str]:
    host = socket.gethostname()
    names = {host: "HOST", host.partition(".")[0]: "HOST"}
    with suppress(OSError, KeyError):
        names[getpass.getuser()] = "USER"
    return names
