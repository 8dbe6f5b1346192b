"""A server with known timings and faults. It reads behaviour.json from its working folder."""

import json
import os
import random
import socket
import struct
import sys
import threading
import time
from contextlib import suppress

with open("behaviour.json") as file:  # noqa: PTH123 (pathlib is slow to import)
    HOW = json.load(file) | json.loads(os.environ.get("BEHAVIOUR", "{}"))
FAULT = HOW.get("fault") if random.random() < HOW.get("fault_chance", 1) else None
FAULT = random.choice(FAULT) if isinstance(FAULT, list) else FAULT
LEAKED, RESIDENT, PRIMED, CACHED = [], [], [], []
GIVEN = dict(os.environ) | dict(zip(sys.argv, [*sys.argv[1:], ""], strict=True))
SETTINGS = {name: GIVEN.get(name, default) for name, default in HOW.get("settings", {}).items()}
if "slow_with" in HOW and HOW["slow_with"].items() <= SETTINGS.items():
    HOW["delay"] *= 6
for setting, behaviour in HOW.get("with", {}).items():
    if setting in (f"{name}={value}" for name, value in SETTINGS.items()):
        HOW |= behaviour
SLOTS = threading.Semaphore(HOW.get("slots", 10**6))
if HOW.keys() & {"compiles_into", "converts"}:
    from pathlib import Path  # slow to import


def work_on_gpu(seconds):
    """Tells the stand-in NVML library, and the test, when the GPU is busy."""
    now = time.monotonic()
    with open(os.environ["GPU_SCHEDULE"], "ab") as schedule:  # noqa: PTH123
        schedule.write(struct.pack("ddq", now, now + seconds, os.getpid()))
    time.sleep(seconds)


def run_kernels():
    """Each has its calls and their microseconds, which it prints as ggml's logger does."""
    lines = [f"{name}: {calls} x {mean} us" for name, (calls, mean) in HOW["kernels"].items()]
    time.sleep(sum(calls * mean for calls, mean in HOW["kernels"].values()) / 1e6)
    if "GGML_VK_PERF_LOGGER" in os.environ:
        print("Vulkan Timings:", *lines, sep="\n", flush=True)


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


def is_named(key, body):
    """Whether the request holds one of the texts under this key."""
    texts = HOW.get(key) or []
    return any(text in json.dumps(body) for text in ([texts] if isinstance(texts, str) else texts))


def usual_delay(body):
    is_slow = is_named("slow_when", body) and not is_named("fast_when", body)
    return HOW.get("delay", 0.002) * (10 if is_slow else 1)


def read_prompt(body):
    """Takes time for each word beyond the opening that it has cached, and counts the words."""
    words = body.get("prompt", "").split()[: HOW.get("context")]
    cached = len(os.path.commonprefix([words, CACHED]))  # noqa: RUF071 (these are no paths)
    time.sleep(HOW["per_word"] * (len(words) - cached))
    CACHED[:] = words
    return len(words)


def word(body, number):
    """`says` picks its words, and with `says_when` only for the requests that hold that text."""
    if "says" not in HOW:
        return HOW.get("text", "word\u2028")
    is_its_own = "says_when" not in HOW or is_named("says_when", body)
    if HOW.get("unsteady") and "num_batch" in body.get("options", {}):
        return f" rounded{number}"
    return f" {HOW['says'] if is_its_own else 'usual'}{number}"


def logprobs(body, token):
    if not (body.get("logprobs") and "logprob" in HOW):
        return None
    choices = [{"token": token, "logprob": HOW["logprob"]}, {"token": "?", "logprob": -9}]
    return [{"token": token, "top_logprobs": choices}]


def generate(path, body):
    with SLOTS:
        yield from reply(path, body)


def reply(path, body):
    prompt = read_prompt(body) if "per_word" in HOW else HOW.get("prompt_tokens", 10)
    obeys = body.get("think") is False and not HOW.get("must_think")
    thoughts = 0 if obeys else HOW.get("thoughts", 0)
    if HOW.keys() & {"compiles_into", "converts"}:
        keep_files()
    if FAULT == "killed":
        os.kill(os.getpid(), 9)
    delay = usual_delay(body)
    mute = is_named("mute_when", body)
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
    if "kernels" in HOW:
        run_kernels()
    tokens, began = 0 if mute else HOW.get("tokens", 4), time.perf_counter()
    native = path.startswith("/api/")
    for number in range(10**9 if FAULT == "endless" else tokens):
        while (left := began + number * HOW.get("per_token", 0.002) - time.perf_counter()) > 0:
            time.sleep(left)
        text = {"thinking" if number < thoughts else "content": word(body, number)}
        chances = logprobs(body, *text.values())
        choice = {"delta": text, "logprobs": {"content": chances}}
        yield {"message": text, "logprobs": chances} if native else {"choices": [choice]}
        if FAULT == "hang":
            time.sleep(600)
        if FAULT in ("garbage", "error", "truncated"):
            yield from {
                "garbage": [b"<html>"],
                "error": [{"error": HOW.get("error", "no more memory")}],
            }.get(FAULT, [])
            return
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
    """As Ollama does: on demand, and again after another model, another context or an unload."""
    wanted = body.get("model"), body.get("options", {}).get("num_ctx")
    if [wanted] != RESIDENT:
        time.sleep(HOW.get("load", 0))
        os.write(1, b"loading the model\n") if "load" in HOW else None
    is_kept = body.get("keep_alive") != 0 and os.environ.get("OLLAMA_KEEP_ALIVE") != "0"
    RESIDENT[:] = [wanted] * is_kept


def answer(connection, path, body):
    if is_named("fail_when", body):
        connection.sendall(b"HTTP/1.1 500 Failed\r\nContent-Length: 0\r\n\r\n")
        return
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
        time.sleep(usual_delay(body))
        vector = HOW.get("vector", [0.5])
        parts = [{"embeddings": [vector], "data": [{"embedding": vector}]}]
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
        # The client has left. Its socket would linger, and slow every search for a port's owner.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def main():
    print(HOW.get("log", ""), flush=True)
    if "--help=all" in sys.argv:
        sys.exit(HOW["full_help"])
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
        import subprocess  # slow to import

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
