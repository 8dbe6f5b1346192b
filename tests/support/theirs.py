"""A server as a user runs it: off the PATH, on a port and a store that only it knows."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil

from regbisect.artifacts.models.library import export_synthetic
from tests.support.conda import install
from tests.support.world import eventually


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def store():
    folder = Path("their-store").absolute()
    if not folder.exists():
        export_synthetic("synthetic", folder)
    return folder


@contextmanager
def started(argv, variables, port, ready, log=Path("their.log")):
    env = {"HOME": str(Path.cwd()), "PATH": os.defpath} | variables
    url = f"http://127.0.0.1:{port}"
    with (
        log.open("w") as output,
        subprocess.Popen([*map(str, argv)], env=env, stdout=output, stderr=output) as process,
        httpx.Client(base_url=url, trust_env=False, timeout=120) as client,
    ):

        def answers():
            assert process.poll() is None, log.read_text()
            listens = psutil.Process(process.pid).net_connections()
            with suppress(httpx.HTTPError):
                return listens and client.get(ready).is_success

        try:
            eventually(answers, 120)
            yield SimpleNamespace(
                process=psutil.Process(process.pid), client=client, url=url, log=log
            )
        finally:
            for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                with suppress(psutil.Error):
                    each.kill()


def ollama(version="0.12.10", **variables):
    port = free_port()
    own = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_MODELS": str(store())}
    own |= {"OLLAMA_NO_CLOUD": "1", "OLLAMA_NOPRUNE": "1"}
    return started([install(version).binary, "serve"], own | variables, port, "/api/version")


@contextmanager
def holding(**variables):
    """A stand-in for Ollama holds a model that is larger than any machine's memory."""
    stand_in = Path(__file__).with_name("holding.py")
    Path("ollama").write_text(f"#!{sys.executable}\n{stand_in.read_text()}")
    Path("ollama").chmod(0o755)
    port = free_port()
    variables |= {"OLLAMA_HOST": f"127.0.0.1:{port}"}
    with started(["./ollama", "serve"], variables, port, "/api/version") as server:
        server.held = lambda: server.client.get("/api/ps").json()["models"]
        server.load = lambda: server.client.post(
            "/api/generate", json={"options": {"num_ctx": 999}}
        )
        server.load()
        yield server


def llama_cpp(version, *flags, **variables):
    port, model = free_port(), store().relative_to(Path.cwd()) / "model.gguf"
    argv = [install(version, "llama.cpp").binary, "-m", model, "--port", port, "-t", 1, *flags]
    return started(argv, {"GGML_VK_VISIBLE_DEVICES": " "} | variables, port, "/health")


def generate(server, prompt="Hello", keep_alive=None, **options):
    options = {"num_predict": 4, "num_thread": 1} | options
    body = {"model": "synthetic", "prompt": prompt, "stream": False, "options": options}
    body |= {"keep_alive": keep_alive} if keep_alive else {}
    return server.client.post("/api/generate", json=body).raise_for_status().json()


def chat(server, *texts, tokens=4):
    roles = ["system", "user"][-len(texts) :]
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    body = {"messages": messages, "max_tokens": tokens}
    return server.client.post("/v1/chat/completions", json=body).raise_for_status().json()


@contextmanager
def clients(count, send, most=200):
    """So many clients send one request after another."""
    is_over = threading.Event()

    def work():
        for _ in range(most):
            if not is_over.is_set():
                send()

    threads = [threading.Thread(target=work) for _ in range(count)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        is_over.set()
        for thread in threads:
            thread.join()
