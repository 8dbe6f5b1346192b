"""ggml's Vulkan backend can print the device time of each operator after every graph."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import httpx

from regbisect.domain.launch import Trace
from regbisect.errors import NoProfiler
from regbisect.execute.serving import Server
from regbisect.execute.tracers.tracer import with_switches

_GRAPH = "Vulkan Timings:"
_LINE = re.compile(r"([A-Z][A-Z\d_]*)\b.*: (\d+) x (\d[\d.e+-]*) us")
# A server may pass on the output of its runner, and an engine that of a container.
_LOG_DELAY = 0.2


class VulkanLogger:
    def __init__(self, log: Path) -> None:
        self._log = log
        self._began_at = 0

    def prepared(self, server: Server) -> Server:
        return with_switches(server, env={"GGML_VK_PERF_LOGGER": "1"})

    def start(self, client: httpx.Client) -> None:
        time.sleep(_LOG_DELAY)
        self._began_at = self._log.stat().st_size

    def stop(self, client: httpx.Client) -> Trace:
        time.sleep(_LOG_DELAY)
        with self._log.open("rb") as log:
            log.seek(self._began_at)
            trace = read(line.decode(errors="replace") for line in log)
        if not trace.calls:
            raise NoProfiler(
                "the server printed no Vulkan timings",
                "llama.cpp has them from about build 5510, and Ollama from 0.12.6.",
            )
        return trace


def read(lines: Iterable[str]) -> Trace:
    """A label starts with its operator or its fused group. Its types and shapes are left out."""
    calls: Counter[str] = Counter()
    times: dict[str, float] = defaultdict(float)
    graphs = 0
    for line in lines:
        if _GRAPH in line:
            graphs += 1
        elif timing := _LINE.match(line):
            # Versions differ in how many columns they still call a vector.
            name = timing[1].removesuffix("_VEC")
            calls[name] += int(timing[2])
            times[name] += int(timing[2]) * float(timing[3]) / 1000
    return Trace(dict(calls), dict(times), sum(times.values()), graphs)
