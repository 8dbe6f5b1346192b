"""A server with known timings and faults. It reads behaviour.json from its working folder."""

import json
import os
import random
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress

with open("behaviour.json") as file:  # noqa: PTH123 (pathlib is slow to import)
    HOW = json.load(file) | json.loads(os.environ.get("BEHAVIOUR", "{}"))
FAULT = HOW.get("fault") if random.random() < HOW.get("fault_chance", 1) else None
FAULT = random.choice(FAULT) if isinstance(FAULT, list) else FAULT
LEAKED, RESIDENT, PRIMED = [], [], []
GIVEN = dict(os.environ) | dict(zip(sys.argv, [*sys.argv[1:], ""], strict=True))
SETTINGS = {name: GIVEN.get(name, default) for name, default in HOW.get("settings", {}).items()}
if "slow_with" in HOW and HOW["slow_with"].items() <= SETTINGS.items():
    HOW["delay"] *= 6
if HOW.keys() & {"compiles_into", "converts"}:
    from pathlib import Path  # slow to import


def work_on_gpu(seconds):
    """Tells the stand-in NVML library, and the test, when the GPU is busy."""
    now = time.monotonic()
    with open(os.environ["GPU_SCHEDULE"], "ab") as schedule:  # noqa: PTH123
        schedule.write(struct.pack("ddq", now, now + seconds, os.getpid()))
    time.sleep(seconds)


def keep_files():
    """As a driver compiles kernels once, and as a server converts a model in the background."""
    if (
        "compiles_into" in HOW
        and not (kernel := Path(os.environ[HOW["compiles_into"]], "k")).exists()
    ):
        time.sleep(1)
        kernel.touch()
    if "converts" in HOW:
        converted = Path(os.environ["OLLAMA_MODELS"], "converted")
        if converted.exists():
            print("loaded the converted model", flush=True)
        else:
            (partial := converted.with_name("partial")).write_bytes(bytes(2_000_000))
            threading.Timer(HOW["converts"], partial.rename, [converted]).start()


def generate(path, body):
    if HOW.keys() & {"compiles_into", "converts"}:
        keep_files()
    if FAULT == "killed":
        os.kill(os.getpid(), 9)
    slow = HOW.get("slow_when")
    delay = HOW.get("delay", 0.002) * (10 if slow and slow in json.dumps(body) else 1)
    mute = HOW.get("mute_when") and HOW["mute_when"] in json.dumps(body)
    delay *= (
        0
        if mute
        else HOW.get("stall", 10)
        if (len(LEAKED) + 1) % HOW.get("stall_every", 10**9) == 0
        else 1
    )
    delay *= 10 if PRIMED else 1
    PRIMED[:] = [True] * (HOW.get("primed_by", "\0") in json.dumps(body))
    delay += 0 if LEAKED else HOW.get("first", 0)
    LEAKED.append(b"x" * HOW.get("leak", 0))
    time.sleep(delay + HOW.get("creep", 0) * len(LEAKED))
    if "busy" in HOW:
        work_on_gpu(HOW["busy"])
    tokens, began = 0 if mute else HOW.get("tokens", 4), time.perf_counter()
    native = path.startswith("/api/")
    for number in range(10**9 if FAULT == "endless" else tokens):
        while (left := began + number * HOW.get("per_token", 0.002) - time.perf_counter()) > 0:
            time.sleep(left)
        text = {"thinking" if number < HOW.get("thoughts", 0) else "content": "word\u2028"}
        yield {"message": text} if native else {"choices": [{"delta": text}]}
        if FAULT == "hang":
            time.sleep(600)
        if FAULT in ("garbage", "error", "truncated"):
            yield from {
                "garbage": [b"<html>"],
                "error": [{"error": HOW.get("error", "no more memory")}],
            }.get(FAULT, [])
            return
    prompt = HOW.get("prompt_tokens", 10)
    if native:
        timers = {
            "prompt_eval_duration": HOW.get("timer", 0.001) * 1e9,
            "load_duration": HOW.get("load_timer", 0) * 1e9,
        }
        yield {
            "done": True,
            "done_reason": "length",
            "eval_count": tokens,
            "prompt_eval_count": prompt,
        } | timers
    elif HOW.get("no_done"):
        yield {"choices": [{"delta": {}, "finish_reason": "length"}]}
    else:
        yield {"choices": [], "usage": {"completion_tokens": tokens, "prompt_tokens": prompt}}
        yield b"[DONE]"


def typed_events(path, body):
    """The Responses and Messages APIs."""
    time.sleep(HOW.get("delay", 0.002))
    usage = {"input_tokens": 10, "output_tokens": 2}
    if path == "/v1/responses":
        output = [{"type": "message", "content": [{"type": "output_text", "text": "a b"}]}]
        whole = {"status": "completed", "output": output, "usage": usage}
        delta, last = {"type": "response.output_text.delta", "delta": "a"}, "response.completed"
    else:
        whole = {"content": [{"type": "text", "text": "a b"}], "stop_reason": "end", "usage": usage}
        delta, last = {"type": "content_block_delta", "delta": {"text": "a"}}, "message_stop"
    end = {"type": last} | ({"response": whole} if path == "/v1/responses" else {"usage": usage})
    return [delta, delta, end] if body.get("stream") else [whole]


def load(body):
    """As Ollama does: on demand, and again after another model or an unload."""
    if [body.get("model")] != RESIDENT:
        time.sleep(HOW.get("load", 0))
    RESIDENT[:] = [body.get("model")] * (body.get("keep_alive") != 0)


def answer(connection, path, body):
    if path in ("/api/ps", "/api/version", "/health"):
        parts = [{"models": HOW.get("loaded", [])}]
    elif path in ("/api/show", "/api/tags", "/tokenize"):
        time.sleep(HOW.get("delay", 0.002))
        parts = [{"details": {}}]
    elif not any(map(body.get, ("prompt", "messages", "input", "content", "query"))):
        RESIDENT.clear() if body.get("keep_alive") == 0 else load(body)
        parts = [{"done": True}]
    elif load(body) or FAULT == "detail":
        parts = [{"detail": "out of memory"}]
    elif path in ("/v1/responses", "/v1/messages"):
        parts = typed_events(path, body)
    elif body.keys() & {"input", "content", "query"}:
        parts = [{"embeddings": [[0.5]], "data": [{"embedding": [0.5]}]}]
    else:
        os.write(1, f"request {path} {json.dumps(body)}\n".encode())  # whole, among threads
        parts = generate(path, body)
    streams = body.get("stream", path.startswith("/api/"))
    if not streams:
        parts = [
            {
                key: value
                for part in [*parts][::-1]
                if part != b"[DONE]"
                for key, value in part.items()
            }
        ]
    connection.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
    for part in parts:
        line = part if isinstance(part, bytes) else json.dumps(part, ensure_ascii=False).encode()
        line = b"data: %s\n\n" % line if streams and path[:5] != "/api/" else line + b"\n"
        connection.sendall(b"%x\r\n%s\r\n" % (len(line), line))
    connection.sendall(b"0\r\n\r\n")


def serve(connection):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with connection, connection.makefile("rb") as stream, suppress(ConnectionError):
        while first := stream.readline():
            headers = dict(line.lower().split(b":", 1) for line in iter(stream.readline, b"\r\n"))
            content = stream.read(int(headers.get(b"content-length", 0)))
            method, path, _ = first.decode().split()
            if "wire" in HOW and path not in ("/api/ps", "/health"):
                with open(HOW["wire"], "ab") as wire:  # noqa: PTH123
                    wire.write(
                        b"%f %s %s %s\n" % (time.time(), method.encode(), path.encode(), content)
                    )
            answer(connection, path, json.loads(content or "{}"))


def main():
    print(HOW.get("log", ""), flush=True)
    if "--help" in sys.argv and "help" in HOW:
        sys.exit(HOW["help"])
    print(
        *(f"{name}={value}" for name, value in SETTINGS.items()), flush=True
    ) if SETTINGS else None
    if "--bogus" in sys.argv:
        sys.exit("flag provided but not defined: --bogus\n" + "usage: a long text\n" * 9)
    print("flags:", *sys.argv[1:], flush=True) if sys.argv[1:] else None
    if HOW.get("print_environment"):
        print(json.dumps(dict(os.environ)), flush=True)
    if HOW.get("orphan"):
        sleeper = [sys.executable, "-c", "import time; time.sleep(600)", HOW["orphan"]]
        starter = f"import subprocess; subprocess.Popen({sleeper!r}, start_new_session=True)"
        subprocess.run([sys.executable, "-c", starter], check=True)
    if FAULT == "crash":
        sys.exit("lots of noise\nGGML_ASSERT(prev != ggml_uncaught_exception) failed\nmore noise")
    if FAULT == "port" and not os.path.exists("tried"):  # noqa: PTH110
        os.mkdir("tried")  # noqa: PTH102
        sys.exit("bind: address already in use")
    while FAULT == "flood":
        sys.stdout.write("x" * 10**6 + "\n")
    time.sleep(600 if FAULT == "never ready" else 0)
    host, port = os.environ["OLLAMA_HOST"].split(":")
    listener = socket.create_server((host, int(port)), backlog=1024)
    while True:
        threading.Thread(target=serve, args=listener.accept()[:1], daemon=True).start()


main()
