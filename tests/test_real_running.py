"""The user's own server is a real Ollama or llama.cpp, which these tests start and provoke."""

import json
import time
from pathlib import Path

import pytest

from regbisect.scenario.prose import prose
from regbisect.servers.own.api import Model
from tests.support import theirs, vulkan
from tests.support.conda import install
from tests.support.world import eventually, interrupt, regbisect, start

pytestmark = pytest.mark.real
RUN = ["run", "--from", "conda", "--max-rounds", 1, "--scenario", "one.yaml"]


@pytest.fixture(autouse=True)
def only_the_server_knows_its_store(monkeypatch):
    monkeypatch.delenv("OLLAMA_MODELS")
    Path("one.yaml").write_text("steps: [{generate: Hello, max_tokens: 4}]")


def signs(ran):
    print(ran.stdout)
    return {diagnosis["code"]: diagnosis["sign"] for diagnosis in ran.result["diagnoses"]}


def named_both_ways(server):
    live = signs(regbisect("diagnose", "--live"))
    assert signs(regbisect("diagnose", server.log)) == live
    return live


def held(server):
    return server.client.get("/api/ps").json()["models"]


@pytest.mark.parametrize("version", ["0.9.6", "0.12.10", "0.24.0"])
def test_a_healthy_ollama_is_examined_and_left_as_it_was(version):
    with theirs.ollama(version) as server:
        theirs.generate(server, keep_alive="1h", num_ctx=3000, num_batch=256)
        # Ollama fixes the expiry only just after its reply, and until then it moves with the clock.
        eventually(lambda: held(server) == held(server))
        before = held(server), server.process.children()
        ran = regbisect("diagnose", "--live", "--check")
        assert (held(server), server.process.children()) == before
    assert signs(ran) == {} and ran.result["launches"] == 0
    wanted = {"version": version, "url": server.url, "loaded": ["synthetic:latest"]}
    assert ran.result["installation"].items() >= wanted.items()
    assert ran.result["live"]["values"].keys() >= {"ttft", "decode_tps"}
    assert "tokens a second" in ran.stdout
    assert ran.result["installation"]["prefix"] == str(install(version).binary.parent.parent)


def test_a_run_takes_their_ollamas_binary_variables_and_model():
    with theirs.ollama(OLLAMA_NUM_PARALLEL="3") as server:
        theirs.generate(server)
        ran = regbisect(*RUN, "--versions", "as-installed,0.13.0")
        assert held(server)
    assert ran.row("ttft")["baseline"] == "as-installed" and "room_beside" in ran.warnings
    assert ran.result["workloads"][0]["model"] == "synthetic:latest"
    assert {setup["facts"]["parallel slots"] for setup in ran.result["setups"]} == {"3"}
    logs = [log.read_text() for log in ran.folder.glob("logs/0*as-installed.log")]
    assert logs and all("(version 0.12.10)" in log for log in logs)


def test_their_llama_server_is_examined_and_gives_a_run_its_flags_and_model():
    with theirs.llama_cpp("8224", "-c", 3072, "-np", 2, "--api-key", "sesame-1") as server:
        live = regbisect("diagnose", "--live", "--check")
        ran = regbisect(*RUN, "--versions", "as-installed,9222")
    assert signs(live) == {} and live.result["live"]["cached_tokens"]
    assert live.result["installation"].items() >= {"version": "8224", "url": server.url}.items()
    assert ran.result["server"] == "llama.cpp" and ran.row("ttft")["target"] == "9222"
    assert ran.result["workloads"][0]["model"] == str(theirs.store() / "model.gguf")
    for setup in ran.result["setups"]:
        assert (setup["facts"]["context size"], setup["facts"]["parallel slots"]) == ("3072", "2")
    assert "sesame" not in (ran.folder / "journal.jsonl").read_text()


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_an_unloaded_model_comes_back_as_it_was(is_interrupted):
    with theirs.ollama() as server:
        options = {"num_ctx": 3000, "num_batch": 256, "num_thread": 3}
        theirs.generate(server, keep_alive="1h", **options)
        (before,) = held(server)
        rounds = ["--max-rounds", 100 if is_interrupted else 1, "--margin", "0.1%"]
        job = start(*RUN, *rounds, "--versions", "0.12.10,0.13.0", "--unload")
        eventually(lambda: not held(server))
        if is_interrupted:
            eventually(lambda: [*Path().glob("regbisect-results/*/logs/0002*")])
            assert not held(server)
            interrupt(job)
        said = job.communicate()[0]
        assert job.returncode == (130 if is_interrupted else 0), said
        (after,) = held(server)
        runner = server.process.children()
        theirs.generate(server, **options)
        assert server.process.children() == runner
        assert signs(regbisect("diagnose", server.log)) == {}
    assert after | {"expires_at": ""} == before | {"expires_at": ""}
    assert after["expires_at"][:13] >= before["expires_at"][:13]


def test_a_probe_that_reloads_a_remote_ollama_gives_the_model_its_time_back(monkeypatch):
    with theirs.ollama() as server:
        theirs.generate(server, keep_alive="2h", num_ctx=3000, num_thread=3)
        monkeypatch.setenv("REGBISECT_PROCESSES_UNDER", str(server.process.pid))
        ran = regbisect("diagnose", "--live", "--url", server.url)
        after = Model(**held(server)[0])
    assert "probe_reloaded" in ran.warnings
    assert after.context_length == 3000 and after.seconds_left > 7000


def test_a_router_is_asked_for_the_model_that_it_holds_and_loads_no_other():
    Path("models").mkdir()
    for name in "ab":
        Path(f"models/{name}.gguf").symlink_to(theirs.store() / "model.gguf")
    port = theirs.free_port()
    argv = [
        install("9222", "llama.cpp").binary,
        "--models-dir",
        "models",
        "--port",
        port,
        "-c",
        2048,
    ]
    with theirs.started(argv, {"GGML_VK_VISIBLE_DEVICES": " "}, port, "/health") as server:
        body = {"model": "b", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
        server.client.post("/v1/chat/completions", json=body).raise_for_status()
        assert regbisect("diagnose", "--live").result["live"]["model"] == "b"
        assert "does not hold a" in regbisect("diagnose", "--live", "--model", "a", status=2).stderr
        ran = regbisect(*RUN, "--versions", "as-installed,8224")
    assert ran.result["workloads"][0]["model"].endswith("b.gguf")


def test_ollamas_unloads_are_named():
    with theirs.ollama(OLLAMA_KEEP_ALIVE="1s") as server:
        for _ in range(3):
            theirs.generate(server)
            eventually(lambda: not held(server))
            time.sleep(0.2)
        assert named_both_ways(server) == {"unloads": "idle_loads"}


def test_ollamas_lost_cache_and_context_shift_are_named():
    with theirs.ollama(OLLAMA_DEBUG="1") as server:
        for number in range(4):
            theirs.generate(server, f"{prose(400, 1, 'steady')} {prose(20, 1, str(number))}")
        assert named_both_ways(server) == {"cache_lost": "nothing_reused"}
        theirs.generate(server, num_ctx=128, num_predict=400)
        assert named_both_ways(server)["context_shift"] == "shifts"


def test_ollamas_queue_is_named():
    with theirs.ollama() as server:
        theirs.generate(server)
        with theirs.clients(3, lambda: theirs.generate(server, num_predict=1500)):
            assert "queueing" in signs(regbisect("diagnose", "--live"))
        assert named_both_ways(server) == {"queueing": "overlaps"}


def test_llama_cpps_lost_cache_is_named():
    with theirs.llama_cpp("5649", "-c", 8192) as server:
        for number in range(3):
            theirs.chat(server, prose(6, 200, "steady"), prose(6, 60, str(number)))
        assert named_both_ways(server) == {"cache_lost": "sliding_window"}


def test_the_full_window_is_measured_as_the_remedy_for_llama_cpps_lost_cache():
    step = {"system": {"lines": 100, "words": 6, "seed": 1}, "chat": {"lines": 30, "words": 6}}
    Path("steady.yaml").write_text(json.dumps({"max_tokens": 4, "steps": [step] * 3}))
    job = ["diagnose", "steady.yaml", "--from", "conda", "--server", "llama.cpp"]
    job += ["--versions", "5649", "--model", "synthetic", "--max-rounds", 2]
    (lost,) = regbisect(*job).result["diagnoses"]
    assert (lost["code"], lost["remedy"]["settings"]) == ("cache_lost", ["--swa-full"])
    assert lost["comparison"] and lost["seen"]["read"] > 3 * lost["seen"]["read_with_remedy"]
    assert not regbisect(*job, "--server-args=--swa-full").result["diagnoses"]


def test_llama_cpp_without_its_cache_is_found_out_by_the_probes():
    with theirs.llama_cpp("9222", "-c", 8192, "-np", 1, "--no-cache-prompt"):
        assert signs(regbisect("diagnose", "--live")) == {"cache_lost": "counted_reuse"}


def test_llama_cpps_context_shift_is_named_also_in_a_coloured_log():
    flags = ["--context-shift", "--swa-full", "--log-colors", "on", "--log-prefix"]
    with theirs.llama_cpp("9222", "-c", 256, "-np", 1, *flags) as server:
        theirs.chat(server, "Hello", tokens=700)
        assert named_both_ways(server) == {"context_shift": "shifts"}
    assert "\x1b[" in server.log.read_text()


def test_llama_cpps_sleep_is_named_and_not_disturbed():
    with theirs.llama_cpp("8224", "-c", 2048, "--sleep-idle-seconds", 1) as server:
        for _ in range(3):
            theirs.chat(server, "Hello")
            eventually(lambda: server.client.get("/props").json()["is_sleeping"])
        assert named_both_ways(server) == {"unloads": "idle_loads"}
        assert server.client.get("/props").json()["is_sleeping"]


def test_llama_cpps_queue_is_named():
    with (
        theirs.llama_cpp("8224", "-c", 4096, "-np", 1, "--metrics", "--threads-http", 9) as server,
        theirs.clients(4, lambda: theirs.chat(server, "Hello", tokens=300)),
    ):
        assert "queueing" in signs(regbisect("diagnose", "--live"))
    with theirs.llama_cpp("8224", "-c", 4096, "-np", 1, "--verbose") as server:
        with theirs.clients(4, lambda: theirs.chat(server, "Hello", tokens=50), most=2):
            time.sleep(1)
        assert named_both_ways(server) == {"queueing": "deferred"}


def test_layers_that_a_software_gpu_lacks_are_named():
    on_vulkan = {"GGML_VK_VISIBLE_DEVICES": "0", "VK_DRIVER_FILES": str(vulkan.SOFTWARE_DRIVER)}
    with theirs.llama_cpp("8224", "-c", 512, "-ngl", 3, "--no-warmup", **on_vulkan) as server:
        live = regbisect("diagnose", "--live")
        assert (
            signs(live) == signs(regbisect("diagnose", server.log)) == {"layers_on_cpu": "layers"}
        )
    (spill,) = live.result["diagnoses"]
    assert spill["seen"] == {"on_cpu": 4, "layers": 7}
    assert spill["remedy"]["settings"] == ["without", "-ngl"]


def test_growing_turns_that_ollama_reads_again_are_diagnosed():
    messages, rows = [], []
    for turn in range(5):
        messages += [{"role": "user", "content": prose(12 if turn else 900, 1, str(turn))}]
        body = {"max_tokens": 4, "stream": True, "messages": list(messages)}
        rows.append(json.dumps({"path": "/v1/messages", "body": body}))
        messages += [{"role": "assistant", "content": prose(8, 1, f"reply {turn}")}]
    Path("turns.jsonl").write_text("\n".join(rows))
    options = ["--from", "conda", "--versions", "0.24.0", "--model", "synthetic"]
    assert "cache_lost" in signs(regbisect("diagnose", "turns.jsonl", *options))
