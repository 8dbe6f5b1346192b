"""Servers whose work on the GPU starts at a known time."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from regbisect.artifacts.models.library import export_synthetic
from regbisect.domain.target import Program
from regbisect.domain.workload import Model, ModelFiles
from regbisect.execute.probes.vulkan import Layer, Submissions
from regbisect.execute.runtimes.process import ProcessRuntime
from regbisect.execute.serving import Server
from regbisect.servers import profile
from regbisect.servers.client import connect

KERNEL_SERVER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("kernel_server.py"))]
SECONDS = 0.25  # Such work shows in the longest window, and trips no display's watchdog.
SHORT = 0.02  # A small model's whole reply takes so many seconds on a fast GPU.
PATIENCE = 120  # A driver may take so many seconds to compile the shaders.


class Work(NamedTuple):
    """`request` starts it after a delay, and returns its times by `time.perf_counter`."""

    device: str
    processes: Callable[[], list[psutil.Process]]
    request: Callable[[float], dict[str, float | None]]


class CannotRun(Exception):
    """This machine cannot do the work, for the reason given."""


@contextmanager
def cuda_kernel(seconds=SECONDS):
    """The server notes when it launches its kernel."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*KERNEL_SERVER, "0"], **pipes) as server:

        def request(delay):
            body = {"prompt": "x", "timing": {"wait": delay, "kernel": seconds}}
            sent = time.perf_counter()
            began, ended = client.post("/api/generate", json=body).json()["kernel"]
            return {"sent": sent, "began": began, "output": ended, "finished": time.perf_counter()}

        try:
            port = server.stdout.readline()
            if not port:
                raise CannotRun(server.stderr.read().strip().splitlines()[-1])
            with connect(int(port), PATIENCE) as client:
                yield Work("CUDA", lambda: [psutil.Process(server.pid)], request)
        finally:
            server.kill()


@contextmanager
def llama_cpp(kit, variables):
    """The Vulkan layer notes when the server submits its work."""
    if not kit:
        raise CannotRun("it comes with the kit")
    here = Path.cwd()
    export_synthetic("synthetic", here / "store")
    files = {"model.gguf": here / "store/model.gguf"}
    model = ModelFiles(Model("synthetic", ""), "synthetic", files, "model.gguf")
    program = Program(kit / "llama.cpp", kit / "llama.cpp/bin/llama-server")
    runtime = ProcessRuntime(program, here / "store", here, here)
    variables = variables | Layer(kit / "layer").variables(here / "submissions", {})
    submissions = Submissions(here / "submissions")
    server = Server(profile.load("llama.cpp"), runtime, PATIENCE, variables, model)

    def generate(tokens):
        body = {"prompt": "Hello", "n_predict": tokens, "ignore_eos": True, "stream": True}
        with live.client.stream("POST", "/completion", json=body) as reply:
            lines = reply.raise_for_status().iter_lines()
            return [time.perf_counter() for line in lines if line]

    def request(delay):
        submissions.wait_until_quiet(time.perf_counter() + PATIENCE)
        sent = time.perf_counter()
        time.sleep(delay)
        arrivals = generate(tokens)
        after = submissions.first_within(sent, arrivals[-1])
        began = None if after is None else sent + after
        return {"sent": sent, "began": began, "output": arrivals[0], "finished": arrivals[-1]}

    with server.running(here / "llama.log") as live:
        generate(8)
        arrivals = generate(8)
        tokens = round(8 * SECONDS / (arrivals[-1] - arrivals[0]))
        tokens = min(max(tokens, 2), 1000)
        if not submissions.latest():
            raise CannotRun("it found no GPU that has a Vulkan driver")
        source = submissions.source
        device = f"{source.device}, a software device" if source.is_software else source.device
        yield Work(device, live.process.processes, request)
