"""Where a launch's device time goes, by ggml's logger, torch's profiler or Nsight Systems."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import httpx

from regbisect.domain.launch import Terms, Trace, TracerName
from regbisect.execute.launch import Work
from regbisect.execute.replay import Replay
from regbisect.execute.serving import Server
from regbisect.execute.tracers.ggml import VulkanLogger
from regbisect.execute.tracers.nsight import Nsight
from regbisect.execute.tracers.torch import TorchProfiler
from regbisect.execute.tracers.tracer import Tracer
from regbisect.execute.waiting import interruptibly
from regbisect.files import logs
from regbisect.servers.profile import Profile
from regbisect.servers.protocols import PROTOCOLS


def ways(name: TracerName, profile: Profile, folder: Path, log: Path) -> Iterator[Tracer]:
    """A server may know only one of them. `folder` lies within the server's downloads."""
    if name == "vulkan":
        yield VulkanLogger(log)
    elif name == "nsys":
        yield Nsight(folder)
    else:
        for switch in profile.torch_profiler:
            yield TorchProfiler(switch, folder)


def trace(server: Server, work: Work, tracer: Tracer, terms: Terms) -> Trace:
    """Raises `LaunchFailed` with the lines of the log that say most."""
    with tracer.prepared(server).running(terms.log, terms) as live:
        taken = interruptibly(lambda: _replayed(server.profile, live.client, work, tracer))
    logs.trim(terms.log)
    return taken


def _replayed(profile: Profile, client: httpx.Client, work: Work, tracer: Tracer) -> Trace:
    requests = work.workload.requests
    replay = Replay(client, PROTOCOLS[profile.protocol], work.model)
    replay.load(requests, on_request=profile.loads_on_request)
    tracer.start(client)
    began = time.perf_counter()
    exchanges = replay.play(requests)
    milliseconds = 1000 * (time.perf_counter() - began)
    taken = tracer.stop(client)
    replies = [exchange.reply for exchange in exchanges]
    tokens = sum((reply.prompt_tokens or 0) + (reply.output_tokens or 0) for reply in replies)
    return replace(taken, whole_ms=milliseconds, tokens=tokens)
