"""What measuring itself costs, on a test server with known timings and a stand-in NVML."""

import ctypes
import gc
import os
import socket
import subprocess
import time
import tracemalloc
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median

from tabulate import tabulate

from benchmarks.workbench import workbench
from regbisect.domain.target import Program
from regbisect.domain.workload import Model, ModelFiles, Request
from regbisect.execute import figures, probes
from regbisect.execute.gpu import GpuWatch
from regbisect.execute.replay import Replay
from regbisect.execute.runtimes.process import ProcessRuntime
from regbisect.execute.sampler import Sampler
from regbisect.execute.serving import Server
from regbisect.servers import profile
from regbisect.servers.protocols import PROTOCOLS
from tests.support.world import SERVER, regbisect, server_options, servers


@contextmanager
def replaying(**behaviour):
    servers(server=behaviour)
    here = Path.cwd()
    runtime = ProcessRuntime(Program(here / "server", None), here, here, here)
    server = Server(profile.load("fake.yaml"), runtime, 60)
    with server.running(here / "log") as (running, client, *_):
        gpu = GpuWatch(probes.detect(), keep_samples=False)
        with Sampler(running.processes, gpu, running.started) as sampler:
            yield Replay(
                client,
                PROTOCOLS["ollama"],
                ModelFiles(Model("model", ""), "model"),
                sampler,
                from_idle=False,
            )


def play(replay, repeat):
    return replay.play([Request("only", "/api/generate", {"prompt": "x"}, repeat)])


def typical(replay, metric, repeat):
    return median(figures.timing(each, None, 0).values[metric] for each in play(replay, repeat))


def bare_ttft(connection):
    sent = time.perf_counter()
    connection.sendall(b'POST /api/generate HTTP/1.1\r\nContent-Length: 14\r\n\r\n{"prompt":"x"}')
    received = b""
    while b"word" not in received:
        received += connection.recv(65536)
    first = time.perf_counter()
    while not received.endswith(b"0\r\n\r\n"):
        received += connection.recv(65536)
    return 1000 * (first - sent)


def ttft_error():
    with replaying(delay=0.02) as replay:
        bare = socket.create_connection(("127.0.0.1", replay.client.base_url.port))
        pairs = [(typical(replay, "ttft", 1), bare_ttft(bare)) for _ in range(150)]
    ours, theirs = map(median, zip(*pairs, strict=True))
    return abs(ours - theirs)


def decode_error():
    with replaying(per_token=1 / 5000, tokens=1000) as replay:
        return 100 * abs(typical(replay, "decode_tps", 15) / 5000 - 1)


def sampling_cost():
    with replaying():
        spent = time.process_time()
        time.sleep(5)
        return 100 * (time.process_time() - spent) / 5


def own_time_per_launch():
    """From one launch's start to the next, less what the server took. Statistics are in it."""
    options = [*servers(a={}, b={}), *server_options(), "--metric", "ttft", "--margin", "0.01%"]
    launches = regbisect("run", *options, "--max-rounds", 20).launches
    served = [
        sum(each.outcome.values[name] for name in ("ready", "load", "latency")) for each in launches
    ]
    gaps = [1000 * (later.started - earlier.started) for earlier, later in pairwise(launches)]
    return (sum(gaps) - sum(served[:-1])) / len(gaps)


def soak(requests):
    """Kilobytes held with the per-request figures, and without them."""
    with replaying(delay=0, tokens=1) as replay:
        tracemalloc.start()
        answers = play(replay, requests)
        gc.collect()
        everything = tracemalloc.get_traced_memory()[0]
        del answers
        rest = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    return everything / 1000, rest / 1000


def main():
    with workbench() as folder:
        server_options()
        without_gpu = sampling_cost()
        library = folder / "nvml.so"
        flags = ["-shared", "-fPIC", "-Wl,-soname,libnvidia-ml.so.1", "-o", library]
        subprocess.run(["cc", *flags, SERVER.with_name("nvml.c"), "-lm"], check=True)
        os.environ["GPU_SCHEDULE"] = str(folder / "schedule")
        ctypes.CDLL(str(library))
        rows = [
            ("`ttft` against a bare socket's, ms", ttft_error(), 1),
            ("`decode_tps` error at 5,000 tokens/s, %", decode_error(), 2),
            ("Sampling without a GPU, % of a core", without_gpu, 3),
            ("Sampling two stand-in GPUs, % of a core", sampling_cost(), 3),
            ("Our own time per launch, ms", own_time_per_launch(), 50),
        ]
        # Last, since its closed sockets linger, and slow down the check of who holds a port.
        (_, short), (everything, long) = soak(1000), soak(10_000)
        rows.append(("Memory gained from 1,000 to 10,000 requests, kB", long - short, 500))
    cells = [
        (what, f"{value:.2f}", limit, "met" if value < limit else "missed")
        for what, value, limit in rows
    ]
    print(
        tabulate(cells, ("What", "Measured", "Target: under", ""), "github", disable_numparse=True)
    )
    print(f"\nThe per-request figures take {(everything - long) / 10_000:.1f} kB each.")


if __name__ == "__main__":
    main()
