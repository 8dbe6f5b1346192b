"""Logs of servers and builds: kept small, and searched for what went wrong."""

import re
from contextlib import suppress
from pathlib import Path

from regbisect.domain.text import printable

LIMIT = 256_000_000  # A process that logs more bytes is stopped.
_KEPT_AT_EACH_END = 500_000
REFUSAL = (
    r"\b(unknown|unrecognized|invalid|unexpected) (flag|option|argument)|flag provided but not"
    r"|error while handling argument"
)
_CLUES = (  # the most telling first
    r"assert|^panic:|^fatal error|out of memory|segmentation fault|illegal instruction",
    REFUSAL,
    r"\berror:|^\w*(Error|Exception)\b|^\S+\.go:\d+:\d+: |not found|no such file|undefined",
    r"error|fail|fatal|abort",
)


def trim(log: Path) -> str:
    """Cuts the middle out of a long log, and returns what is left."""
    try:
        with log.open("r+b") as file:
            size = log.stat().st_size
            content = file.read(min(size, 2 * _KEPT_AT_EACH_END + 100))
            if len(content) < size:
                file.seek(size - _KEPT_AT_EACH_END)
                gap = b"\n[%d bytes left out]\n" % (size - 2 * _KEPT_AT_EACH_END)
                content = content[:_KEPT_AT_EACH_END] + gap + file.read(_KEPT_AT_EACH_END)
                file.seek(0)
                file.write(content)
                file.truncate()
    except FileNotFoundError:
        return ""
    return content.decode(errors="replace")


def so_far(log: Path) -> str:
    """The start of a log that is still being written."""
    with suppress(FileNotFoundError), log.open("rb") as file:
        return file.read(2 * _KEPT_AT_EACH_END).decode(errors="replace")
    return ""


def last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 1000))
        return file.read().rstrip().rpartition(b"\n")[2].decode(errors="replace")


def explain(cause: str, log: str) -> str:
    """The cause, and below it the lines of the log that say most."""
    lines = [line.strip()[:300] for line in printable(log).splitlines() if line.strip()]
    for clue in _CLUES:
        if found := [line for line in lines if re.search(clue, line, re.IGNORECASE)]:
            return "\n".join([cause, *list(dict.fromkeys(found))[:3]])
    return "\n".join([cause, *lines[-3:]])


def shows_full_disk(log: str) -> bool:
    return "no space left on device" in log.lower()
