"""A server that is built on PyTorch can save that library's profile between two requests to it."""

import gzip
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import httpx

from regbisect.domain.launch import Trace
from regbisect.domain.text import file_size
from regbisect.errors import NoProfiler
from regbisect.execute.figures import covered
from regbisect.execute.serving import Server
from regbisect.execute.tracers.tracer import Call, of_kernels, with_switches
from regbisect.servers.profile import TorchSwitch

_ON_THE_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
_LARGEST = 50_000_000  # Unpacked and parsed, such a file takes a few gigabytes.


class TorchProfiler:
    def __init__(self, switch: TorchSwitch, folder: Path) -> None:
        self._switch = switch
        self._folder = folder

    def prepared(self, server: Server) -> Server:
        place = "{downloads}/" + self._folder.name
        flags = [flag.replace("{traces}", place) for flag in self._switch.flags]
        env = {name: value.replace("{traces}", place) for name, value in self._switch.env.items()}
        return with_switches(server, after=flags, env=env)

    def start(self, client: httpx.Client) -> None:
        _post(client, "/start_profile")

    def stop(self, client: httpx.Client) -> Trace:
        _post(client, "/stop_profile")
        traces = [read(file) for file in self._folder.rglob("*.pt.trace.json.gz")]
        # The front end saves a trace too, and so does each GPU. The busiest sets the pace.
        busiest = max(traces, key=lambda one: (not one.is_on_cpu, one.busy_ms), default=None)
        if not (busiest and busiest.calls):
            raise NoProfiler("the server saved no operators in its torch profile")
        return busiest


def _post(client: httpx.Client, path: str) -> None:
    try:
        client.post(path).raise_for_status()
    except httpx.HTTPStatusError as error:
        raise NoProfiler(f"{path} answered HTTP {error.response.status_code}") from None
    except httpx.HTTPError as error:
        raise NoProfiler(f"{path} failed with {type(error).__name__}") from None


def read(file: Path) -> Trace:
    """Returns the kernels, or the operators where a CPU build ran none."""
    if file.stat().st_size > _LARGEST:
        cause = f"the torch profile is larger than {file_size(_LARGEST)}"
        raise NoProfiler(cause, "Explain a run of fewer or shorter requests.")
    try:
        with gzip.open(file, "rt", encoding="utf-8", errors="replace") as text:
            events = json.load(text, object_hook=_without_arguments, strict=False)["traceEvents"]
    except (OSError, EOFError, ValueError, KeyError):
        raise NoProfiler("the server saved a damaged torch profile") from None
    kernels = [_call(event) for event in events if event.get("cat") in _ON_THE_DEVICE]
    if kernels:
        return of_kernels(kernels)
    threads = defaultdict(list)
    for event in events:
        if event.get("cat") == "cpu_op":
            threads[event["tid"]].append(_call(event))
    return _of_operators(threads.values())


def _without_arguments(event: dict[str, Any]) -> dict[str, Any]:
    event.pop("args", None)
    return event


def _call(event: dict[str, Any]) -> Call:
    return Call(event["name"], event["ts"] / 1000, (event["ts"] + event["dur"]) / 1000)


def _of_operators(threads: Iterable[Sequence[Call]]) -> Trace:
    """An operator's time leaves out that of the operators that it calls."""
    calls: Counter[str] = Counter()
    times: dict[str, float] = defaultdict(float)
    spans = []
    for thread in threads:
        callers: list[Call] = []
        for call in sorted(thread, key=lambda call: (call.start, -call.end)):
            while callers and callers[-1].end <= call.start:
                callers.pop()
            calls[call.name] += 1
            times[call.name] += call.end - call.start
            if callers:
                times[callers[-1].name] -= call.end - call.start
            callers.append(call)
            spans.append((call.start, call.end))
    own_times = {name: max(0, time) for name, time in times.items()}
    return Trace(dict(calls), own_times, covered(spans), is_on_cpu=True)
