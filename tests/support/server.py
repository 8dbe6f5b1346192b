"""A server with known timings and faults. It reads behaviour.json from its working folder.

`Server` never waits by itself: it yields the seconds to wait, so a simulation can drive it too.
"""

import json
import os
import random
import socket
import struct
import sys
import threading
import time
from contextlib import suppress

LONGEST_LOGGED = 4000  # Real servers do not log an agent's whole opening with each turn.


class Killed(Exception):
    pass


class Server:
    def __init__(self, how, env, argv, log, now=time.perf_counter, chance=random):
        self.env, self.argv, self.log, self.now = env, argv, log, now
        self.how = how = how | json.loads(env.get("BEHAVIOUR", "{}"))
        fault = how.get("fault") if chance.random() < how.get("fault_chance", 1) else None
        self.fault = chance.choice(fault) if isinstance(fault, list) else fault
        given = dict(env) | dict(zip(argv, [*argv[1:], ""], strict=True))
        defaults = how.get("settings", {})
        self.settings = {name: given.get(name, default) for name, default in defaults.items()}
        if "slow_with" in how and how["slow_with"].items() <= self.settings.items():
            how["delay"] *= 6
        for setting, behaviour in how.get("with", {}).items():
            if setting in (f"{name}={value}" for name, value in self.settings.items()):
                how |= behaviour
        self.leaked, self.queue, self.cached = [], [], []
        self.resident, self.is_primed = None, False

    def start(self):
        how, flags = self.how, self.argv[1:]
        self.log(how.get("log", ""))
        if "--help=all" in flags:
            sys.exit(how["full_help"])
        if "--help" in flags and "help" in how:
            sys.exit(how["help"])
        if self.settings:
            self.log(" ".join(f"{name}={value}" for name, value in self.settings.items()))
        if "--bogus" in flags:
            sys.exit("flag provided but not defined: --bogus\n" + "usage: a long text\n" * 9)
        if flags:
            self.log(" ".join(["flags:", *flags]))
        if how.get("print_environment"):
            self.log(json.dumps(dict(self.env)))
        if how.get("orphan"):
            leave_an_orphan(how["orphan"])
        if self.fault == "crash":
            sys.exit(
                "lots of noise\nGGML_ASSERT(prev != ggml_uncaught_exception) failed\nmore noise"
            )

    def note(self, method, path, content):
        if "wire" in self.how and path not in ("/api/ps", "/health"):
            with open(self.how["wire"], "ab") as wire:  # noqa: PTH123
                wire.write(b"%f %s %s %s\n" % (self.now(), method.encode(), path.encode(), content))

    def answer(self, path, body):
        """Yields waits, and the lines of the reply as bytes."""
        streams = body.get("stream", path.startswith("/api/"))
        whole = {}
        for part in self.parts(path, body):
            if isinstance(part, int | float):
                yield part
            elif streams:
                line = part if isinstance(part, bytes) else encoded(part)
                yield line + b"\n" if path.startswith("/api/") else b"data: %s\n\n" % line
            elif part != b"[DONE]":
                whole = part | whole
        if not streams:
            yield encoded(whole) + b"\n"

    def parts(self, path, body):
        how = self.how
        if path in ("/api/ps", "/api/version", "/health"):
            yield {"models": how.get("loaded", [])}
        elif path in ("/api/show", "/api/tags", "/tokenize"):
            yield how.get("delay", 0.002)
            yield {"details": {}}
        elif any(map(body.get, ("prompt", "messages", "input", "content", "query"))):
            yield from self.load(body)
            yield from self.work(path, body)
        elif body.get("keep_alive") == 0:
            self.resident = None
            yield {"done": True}
        else:
            yield from self.load(body)
            yield {"done": True}

    def load(self, body):
        """As Ollama does: on demand, and again after another model or context, or an unload."""
        wanted = body.get("model"), body.get("options", {}).get("num_ctx")
        if wanted != self.resident and "load" in self.how:
            yield self.how["load"]
            self.log("loading the model")
        is_kept = body.get("keep_alive") != 0 and self.env.get("OLLAMA_KEEP_ALIVE") != "0"
        self.resident = wanted if is_kept else None

    def work(self, path, body):
        if self.fault == "detail":
            yield {"detail": "out of memory"}
        elif path in ("/v1/responses", "/v1/messages"):
            yield self.how.get("delay", 0.002)
            yield from typed_events(path, body)
        elif body.keys() & {"input", "content", "query"}:
            yield self.usual_delay(body)
            vector = self.how.get("vector", [0.5])
            yield {"embeddings": [vector], "data": [{"embedding": vector}]}
        else:
            sent = json.dumps(body)
            if len(sent) > LONGEST_LOGGED:
                sent = sent[: LONGEST_LOGGED // 2] + " ... " + sent[-LONGEST_LOGGED // 2 :]
            self.log(f"request {path} {sent}")
            self.queue.append(ticket := object())
            try:
                while self.queue.index(ticket) >= self.how.get("slots", 10**6):
                    yield 0.001
                yield from self.generate(path, body)
            finally:
                self.queue.remove(ticket)

    def generate(self, path, body):
        how, prompt = self.how, self.how.get("prompt_tokens", 10)
        if "per_word" in how:  # Only the words beyond the cached opening take time.
            words = body.get("prompt", "").split()[: how.get("context")]
            cached = len(os.path.commonprefix([words, self.cached]))  # noqa: RUF071 (no paths)
            yield how["per_word"] * (len(words) - cached)
            self.cached, prompt = words, len(words)
        slowing, reused = 1, None
        if "reads" in how:  # It reads chats too, at so many words a second, and counts its cache.
            words = " ".join(texts_in(body)).split()
            reused = len(os.path.commonprefix([words, self.cached]))  # noqa: RUF071
            yield (len(words) - reused) / how["reads"]
            self.cached, prompt = [] if how.get("forgets") else words, len(words)
            slowing = 3 if prompt > how.get("slow_beyond", prompt) else 1
        if how.keys() & {"compiles_into", "converts"}:
            yield from self.keep_files()
        if self.fault == "killed":
            raise Killed
        yield self.delay(body)
        if "busy" in how:
            tell_the_gpu(self.env["GPU_SCHEDULE"], how["busy"])
            yield how["busy"]
        if "kernels" in how:
            yield from self.run_kernels()
        tokens = 0 if self.is_named("mute_when", body) else how.get("tokens", 4)
        began = self.now()
        for number in range(10**9 if self.fault == "endless" else tokens):
            due = began + number * slowing * how.get("per_token", 0.002)
            while (left := due - self.now()) > 0:
                yield left
            yield self.token(path, body, number)
            if self.fault == "hang":
                yield 600
            if self.fault == "garbage":
                yield b"<html>"
            if self.fault == "error":
                yield {"error": how.get("error", "no more memory")}
            if self.fault in ("garbage", "error", "truncated"):
                return
        yield from self.ending(path, prompt, tokens, reused)

    def delay(self, body):
        how = self.how
        delay = 0 if self.is_named("mute_when", body) else self.usual_delay(body)
        if (len(self.leaked) + 1) % how.get("stall_every", 10**9) == 0:
            delay *= how.get("stall", 10)
        if self.is_primed:
            delay *= 10
        self.is_primed = how.get("primed_by", "\0") in json.dumps(body)
        if not self.leaked:
            delay += how.get("first", 0)
        self.leaked.append(b"x" * how.get("leak", 0))
        return delay + how.get("creep", 0) * len(self.leaked)

    def usual_delay(self, body):
        is_slow = self.is_named("slow_when", body) and not self.is_named("fast_when", body)
        return self.how.get("delay", 0.002) * (10 if is_slow else 1)

    def is_named(self, key, body):
        """Whether the request holds one of the texts under this key."""
        texts = self.how.get(key) or []
        texts = [texts] if isinstance(texts, str) else texts
        return any(text in json.dumps(body) for text in texts)

    def token(self, path, body, number):
        obeys = body.get("think") is False and not self.how.get("must_think")
        is_thought = not obeys and number < self.how.get("thoughts", 0)
        word, chances = self.word(body, number), None
        if body.get("logprobs") and "logprob" in self.how:
            likeliest = {"token": word, "logprob": self.how["logprob"]}
            chances = [{"token": word, "top_logprobs": [likeliest, {"token": "?", "logprob": -9}]}]
        text = {"thinking" if is_thought else "content": word}
        if path.startswith("/api/"):
            return {"message": text, "logprobs": chances}
        return {"choices": [{"delta": text, "logprobs": {"content": chances}}]}

    def word(self, body, number):
        """`says` picks the words, and with `says_when` only for requests that hold that text."""
        how = self.how
        if "says" not in how:
            return how.get("text", "word\u2028")
        if how.get("unsteady") and "num_batch" in body.get("options", {}):
            return f" rounded{number}"
        is_its_own = "says_when" not in how or self.is_named("says_when", body)
        return f" {how['says'] if is_its_own else 'usual'}{number}"

    def ending(self, path, prompt, tokens, reused):
        if path.startswith("/api/"):
            counted = {} if reused is None else {"prompt_eval_cached_count": reused}
            yield counted | {
                "done": True,
                "done_reason": "length",
                "eval_count": tokens,
                "prompt_eval_count": prompt,
                "prompt_eval_duration": self.how.get("timer", 0.001) * 1e9,
                "load_duration": self.how.get("load_timer", 0) * 1e9,
            }
        elif self.how.get("no_done"):
            yield {"choices": [{"delta": {}, "finish_reason": "length"}]}
        else:
            yield {"choices": [], "usage": {"completion_tokens": tokens, "prompt_tokens": prompt}}
            yield b"[DONE]"

    def run_kernels(self):
        """Each kernel has its calls and their microseconds, printed as ggml's logger does."""
        kernels = self.how["kernels"]
        yield sum(calls * mean for calls, mean in kernels.values()) / 1e6
        if "GGML_VK_PERF_LOGGER" in self.env:
            lines = [f"{name}: {calls} x {mean} us" for name, (calls, mean) in kernels.items()]
            self.log("\n".join(["Vulkan Timings:", *lines]))

    def keep_files(self):
        """As a driver compiles kernels once, and as a server converts a model in the background."""
        from pathlib import Path  # The import is slow.

        if "compiles_into" in self.how:
            kernel = Path(self.env[self.how["compiles_into"]], "k")
            if not kernel.exists():
                yield 1
                kernel.touch()
        if "converts" in self.how:
            converted = Path(self.env["OLLAMA_MODELS"], "converted")
            if converted.exists():
                self.log("loaded the converted model")
            else:
                (partial := converted.with_name("partial")).write_bytes(bytes(2_000_000))
                threading.Timer(self.how["converts"], partial.rename, [converted]).start()


def texts_in(body):
    return [body.get("prompt", ""), *(message["content"] for message in body.get("messages", ()))]


def encoded(message):
    return json.dumps(message, ensure_ascii=False).encode()


def typed_events(path, body):
    """The Responses and Messages APIs."""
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


def tell_the_gpu(schedule, seconds):
    """Tells the stand-in NVML library, and the test, when the GPU is busy."""
    now = time.monotonic()
    with open(schedule, "ab") as file:  # noqa: PTH123 (pathlib is slow to import)
        file.write(struct.pack("ddq", now, now + seconds, os.getpid()))


def leave_an_orphan(mark):
    import subprocess  # The import is slow.

    sleeper = [sys.executable, "-c", "import time; time.sleep(600)", mark]
    starter = f"import subprocess; subprocess.Popen({sleeper!r}, start_new_session=True)"
    subprocess.run([sys.executable, "-c", starter], check=True)


def send_answer(server, connection, path, body):
    if server.is_named("fail_when", body):
        connection.sendall(b"HTTP/1.1 500 Failed\r\nContent-Length: 0\r\n\r\n")
        return
    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    try:
        for step in server.answer(path, body):
            if isinstance(step, bytes):
                connection.sendall(head + b"%x\r\n%s\r\n" % (len(step), step))
                head = b""
            else:
                time.sleep(step)
    except Killed:
        os.kill(os.getpid(), 9)
    connection.sendall(head + b"0\r\n\r\n")


def serve(server, connection):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with connection, connection.makefile("rb") as stream, suppress(ConnectionError):
        while first := stream.readline():
            headers = dict(line.lower().split(b":", 1) for line in iter(stream.readline, b"\r\n"))
            content = stream.read(int(headers.get(b"content-length", 0)))
            method, path, _ = first.split()
            server.note(method.decode(), path.decode(), content)
            send_answer(server, connection, path.decode(), json.loads(content or "{}"))
        # The client has left. Its socket would linger, and slow every search for a port's owner.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def log(line):
    """One write keeps a line whole among threads."""
    sys.stdout.buffer.write(f"{line}\n".encode())
    sys.stdout.buffer.flush()


def main():
    with open("behaviour.json") as file:  # noqa: PTH123
        server = Server(json.load(file), os.environ, sys.argv, log)
    server.start()
    if server.fault == "port" and not os.path.exists("tried"):  # noqa: PTH110
        os.mkdir("tried")  # noqa: PTH102
        sys.exit("bind: address already in use")
    while server.fault == "flood":
        log("x" * 10**6)
    if server.fault == "never ready":
        time.sleep(600)
    flags = dict(zip(sys.argv, sys.argv[1:], strict=False))
    address = os.environ.get("OLLAMA_HOST") or f"{flags['--host']}:{flags['--port']}"
    host, port = address.split(":")
    listener = socket.create_server((host, int(port)), backlog=1024)
    while True:
        connection, _ = listener.accept()
        threading.Thread(target=serve, args=(server, connection), daemon=True).start()


if __name__ == "__main__":
    main()
