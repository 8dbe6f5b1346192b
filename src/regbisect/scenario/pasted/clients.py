"""The request that a call of curl, or of PowerShell's web cmdlets, makes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from regbisect.domain.routes import ROUTES, of_url
from regbisect.scenario.pasted.commands import UNKNOWN

CMDLETS = ("invoke-restmethod", "invoke-webrequest", "irm", "iwr")
_DATA = ("-d", "--data", "--data-ascii", "--data-binary", "--json", "--data-raw")
_HEADERS = ("-H", "--header", "-u", "--user", "-b", "--cookie", "--oauth2-bearer")
_WITH_VALUE = (
    *(*_DATA, *_HEADERS, "-X", "--request", "--url", "-o", "--output", "-w", "--write-out", "-A"),
    *("--user-agent", "-e", "--referer", "-x", "--proxy", "--noproxy", "-m", "--max-time", "-D"),
    *("--connect-timeout", "--retry", "--retry-delay", "--dump-header", "-c", "--cookie-jar"),
    *("--cacert", "--cert", "--key", "--resolve", "--unix-socket", "--trace-ascii", "--stderr"),
    *("--connect-to", "--proxy-user", "-U", "--socks5", "--socks5-hostname", "--doh-url", "-E"),
)
_BEYOND_US = (
    *("-F", "--form", "-T", "--upload-file", "-K", "--config", "-G", "--get", "-:", "--next"),
    *("-Z", "--parallel", "--data-urlencode", "--variable", "--rate"),
)
_USUAL_HEADER = re.compile(r"(?i)\s*(content-type|accept) *:")
_PARAMETERS = (
    "uri",
    "body",
    "method",
    "headers",
    "infile",
    "contenttype",
    "timeoutsec",
    "outfile",
    "websession",
    "useragent",
)


@dataclass
class Call:
    urls: list[str] = field(default_factory=list)
    data: list[tuple[str, str]] = field(default_factory=list)  # curl's flag, and its value
    method: str | None = None
    has_headers: bool = False
    strange: str | None = None  # the first word that we cannot follow


def curl(arguments: Sequence[str]) -> Call:
    call, rest, may_be_a_value = Call(), list(arguments), False
    while rest:
        flag, value = _option(word := rest.pop(0), rest)
        is_value = may_be_a_value and not (flag or _is_url(word) or UNKNOWN in word or "{" in word)
        is_header_name = flag in _HEADERS and value.endswith(":")
        may_be_a_value = is_header_name or (word.startswith("--") and not value)
        if is_value:
            continue
        if flag in _DATA:
            call.data.append((flag, value))
        elif flag in ("-X", "--request", "-I", "--head"):
            call.method = value.upper() or "HEAD"
        elif flag in _HEADERS:
            call.has_headers |= not _USUAL_HEADER.match(value)
        elif (
            flag in ("", "--url")
            and (_is_url(value) if call.urls else re.search(r"[/:]|^localhost$", value))
            and not re.search(r"\[\d+-\d|\{.*,|^\{", value)
        ):
            call.urls.append(value)
        elif flag in ("", "--url", *_BEYOND_US):
            call.strange = call.strange or word
    return call


def _is_url(word: str) -> bool:
    has_host = re.search(
        rf"://|^(localhost|[\w.-]+:\d+|\d+\.\d+\.[\d.]+)(/|$)|^{UNKNOWN}[:/]", word
    )
    return bool(has_host) or of_url(word) in ROUTES


def _option(word: str, rest: list[str]) -> tuple[str, str]:
    """A flag, or none, and its value. Short flags may stand together, and before their value."""
    if word.startswith("--"):
        flag, _, value = word.partition("=")
    elif word.startswith("-"):
        telling = (
            at for at in range(1, len(word)) if f"-{word[at]}" in (*_WITH_VALUE, *_BEYOND_US, "-I")
        )
        flag, value = (f"-{word[at]}", word[at + 1 :]) if (at := next(telling, 0)) else (word, "")
    else:
        return "", word
    if flag not in _WITH_VALUE:
        return flag, ""
    return flag, value or (rest.pop(0) if rest else "")


def cmdlet(arguments: Sequence[str]) -> Call:
    call, rest = Call(method="GET"), iter(arguments)
    for word in rest:
        if not word.startswith("-"):
            # Any other word is the value of a parameter that we do not need.
            if _is_url(word) or (word == UNKNOWN and not call.urls):
                call.urls.append(word)
            continue
        name = next((known for known in _PARAMETERS if known.startswith(word[1:].lower())), None)
        value = next(rest, "") if name else ""
        if name == "uri":
            call.urls.append(value)
        elif name == "body":
            call.data.append(("--data-raw", value))
        elif name == "infile":
            call.data.append(("--data-binary", f"@{value}"))
        elif name == "method":
            call.method = value.upper()
        elif name == "headers":
            call.has_headers = True
    call.strange = UNKNOWN if UNKNOWN in call.urls else None
    return call
