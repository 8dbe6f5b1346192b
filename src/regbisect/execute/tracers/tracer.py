"""What every tracer offers, and how its calls become a trace."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, Protocol

import httpx

from regbisect.domain.launch import Trace
from regbisect.execute.figures import covered
from regbisect.execute.serving import Server

_BRACKETED = re.compile(r"<[^<>]*>|\([^()]*\)")


class Tracer(Protocol):
    def prepared(self, server: Server) -> Server:
        """The same server, started so that it can be traced."""

    def start(self, client: httpx.Client) -> None: ...

    def stop(self, client: httpx.Client) -> Trace:
        """Raises `NoProfiler` if it recorded nothing."""


class Call(NamedTuple):
    """One call of a kernel or an operator. The times are in milliseconds, on any one clock."""

    name: str
    start: float
    end: float


def with_switches(
    server: Server, *, before: Sequence[str] = (), after: Sequence[str] = (), env: Mapping[str, str]
) -> Server:
    """The switches join the profile, so that they may hold its placeholders."""
    profile = server.profile
    changes = {"start": [*before, *profile.start, *after], "env": profile.env | dict(env)}
    return replace(server, profile=profile.model_copy(update=changes))


def of_kernels(kernels: Iterable[Call]) -> Trace:
    calls: Counter[str] = Counter()
    times: dict[str, float] = defaultdict(float)
    spans = []
    for kernel in kernels:
        name = short_name(kernel.name)
        calls[name] += 1
        times[name] += kernel.end - kernel.start
        spans.append((kernel.start, kernel.end))
    return Trace(dict(calls), dict(times), covered(spans))


@cache
def short_name(kernel: str) -> str:
    """Namespaces, templates, arguments and a generated kernel's number change between versions."""
    bare = kernel
    while _BRACKETED.search(bare):
        bare = _BRACKETED.sub("", bare)
    last = bare.removeprefix("void ").rpartition("::")[2].strip()
    return re.sub(r"^(triton_\w+?)_\d+$", r"\1", last) or kernel
