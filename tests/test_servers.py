"""What the profiles know of today's servers. Log lines are written here in their shapes."""

import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from regbisect import scenario
from regbisect.artifacts.cache import Cache
from regbisect.artifacts.models import store
from regbisect.artifacts.models.library import LIBRARIES
from regbisect.domain.events import Progress
from regbisect.files import stock
from regbisect.jobs.planning.workloads import preview
from regbisect.servers import environment, profile
from regbisect.servers.ollama import Ollama
from regbisect.servers.reply import Reply
from tests.support.world import posix, processes, regbisect, server_options, servers

RUNNER = 'msg="starting llama-server" cmd="/x/llama-server --model /m --port 1 -c 4096 -np 1 {}"\n'
BUFFER = "load_tensors: {:>12} model buffer size = 1.00 MiB\n".format
DEVICES = """0.00.033.068 I log_info: verbosity = 3 (adjust with the `-lv N` CLI arg)
0.00.033.070 I device_info:
{}0.00.033.150 I   - CPU     : Some processor (7951 MiB, 7951 MiB free)
0.00.033.190 I system_info: n_threads = 2 (n_threads_batch = 2) / 2 | CPU : SSE3 = 1 |
""".format
VULKAN = "0.00.033.140 I   - Vulkan0 : llvmpipe (LLVM 15.0.6, 256 bits) (7951 MiB, 7951 MiB free)\n"


@pytest.mark.parametrize(
    ("server", "log", "fact", "value"),
    [
        ("llama.cpp", BUFFER("CPU_Mapped") + BUFFER("MTL0_Mapped"), "backend", "Metal"),
        ("llama.cpp", BUFFER("CPU_Mapped") + BUFFER("Metal_Mapped"), "backend", "Metal"),
        ("llama.cpp", BUFFER("CPU_Mapped"), "backend", "CPU"),
        ("llama.cpp", DEVICES(VULKAN), "backend", "Vulkan"),
        ("llama.cpp", DEVICES(""), "backend", "CPU"),
        ("ollama", BUFFER("CUDA0"), "backend", "CUDA"),
        ("ollama", "loaded CUDA backend from a\nloaded CPU backend from b", "backend", "CUDA"),
        ("ollama", 'msg="MLX engine initialized" device=gpu', "engine", "MLX"),
        ("ollama", RUNNER.format("--flash-attn off"), "flash attention", "off"),
        ("ollama", RUNNER.format("--flash-attn on"), "flash attention", "on"),
        ("ollama", RUNNER.format("--flash-attn auto"), "flash attention", "auto"),
        ("ollama", "runner --flash-attn --port 1", "flash attention", "on"),
        ("ollama", "{FlashAttention:Enabled}", "flash attention", "on"),
        ("ollama", RUNNER.format(""), "model loads", "1"),
        (
            "vllm",
            "Using FLASH_ATTN attention backend\nUsing TRITON MoE backend",
            "attention",
            "FLASH_ATTN",
        ),
    ],
)
def test_one_setup_has_one_name_in_every_version(server, log, fact, value):
    assert profile.load(server).read_facts(log)[fact] == value


def test_timers_that_overflowed_are_not_kept():
    timers = {"prompt_eval_duration": -(2**63), "eval_duration": 2**63 - 1}
    Ollama().read(reply := Reply("/api/chat", 0, 1), {"done": True, **timers}, 1)
    assert reply.ended and reply.server_ms == {}


def test_a_scenario_with_tools_switches_them_on_in_vllm():
    vllm = profile.load("vllm")
    assert "--enable-auto-tool-choice" in vllm.flags(preview("tools", None, vllm))
    assert "--enable-auto-tool-choice" not in vllm.flags(preview("default", None, vllm))


class Store:
    def __init__(self):
        self.path = Path("own-models").absolute()

    def blob(self, content, kind="x"):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(data).hexdigest()
        (self.path / "blobs").mkdir(parents=True, exist_ok=True)
        (self.path / f"blobs/sha256-{digest}").write_bytes(data)
        return {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"}

    def manifest(self, kind):
        return {"config": self.blob({}), "layers": [self.blob(kind.encode() * 10**6, kind)]}

    def name(self, model, manifest):
        (file := self.path / f"manifests-v2/ollama.com/library/{model}/latest").parent.mkdir(
            parents=True
        )
        file.write_text(json.dumps(manifest))


def test_a_model_in_the_new_layout_is_given_to_old_versions_too_with_copied_manifests():
    own = Store()
    children = {
        "mlx": own.blob(own.manifest("tensor")),
        "llamacpp": own.blob(gguf := own.manifest("model")),
    }
    children["ggml"] = {"digest": "sha256:" + "0" * 64}  # never pulled
    own.name("both", {"manifests": [child | {"runner": name} for name, child in children.items()]})
    model = store.find("both", [own.path])
    stock(private := Path("private"), model.files)
    old_style = private / "manifests/registry.ollama.ai/library/both/latest"
    assert json.loads(old_style.read_bytes()) == gguf and not old_style.is_symlink()
    assert (private / "manifests-v2/ollama.com/library/both/latest").is_file()
    assert (private / model.weights).samefile(own.path / model.weights)


def test_an_mlx_model_is_found_and_refused_by_a_server_that_takes_gguf():
    (own := Store()).name("fast", own.manifest("tensor"))
    options = [*servers(a={}, b={}), *server_options(), "--max-rounds", 1]
    assert regbisect("run", *options).result["workloads"][0]["model"] == "fast:latest"
    Path("fake.yaml").write_text(
        Path("fake.yaml").read_text().replace('"protocol"', '"store": "file", "protocol"')
    )
    assert "is an MLX model" in regbisect("run", *options, status=2).stderr


@posix
def test_the_settings_of_the_service_and_of_the_app_are_the_users_too(
    monkeypatch, tmp_path, service
):
    service('Environment="OLLAMA_NUM_PARALLEL=3" OLLAMA_HOST=h OLLAMA_DEBUG=1')
    Path("Ollama").mkdir()
    with closing(sqlite3.connect("Ollama/db.sqlite")) as database, database:
        database.execute(
            "CREATE TABLE settings AS SELECT ? models, 8192 context_length", [str(tmp_path / "big")]
        )
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path))
    monkeypatch.setenv("OLLAMA_DEBUG", "2")
    monkeypatch.delenv("OLLAMA_MODELS")
    tuning = environment.tuning(profile.load("ollama"))
    assert {name: value for name, value in tuning.items() if name.startswith("OLLAMA")} == {
        "OLLAMA_NUM_PARALLEL": "3",
        "OLLAMA_CONTEXT_LENGTH": "8192",
        "OLLAMA_DEBUG": "1",
    }
    assert store.user_stores() == [tmp_path / "big"]


@pytest.mark.parametrize("place", ["HOME", "TMPDIR"])
def test_a_server_that_compiles_into_its_home_on_first_use_is_not_slower(place):
    targets = servers(a={"delay": 0.02}, b={"delay": 0.02, "compiles_into": place})
    ran = regbisect("run", *targets, *server_options(), "--max-rounds", 3)  # too few to stop early
    assert max(launch.outcome.values["ttft"] for launch in ran.launches) < 1000
    assert len(ran.launches) == 6 and ran.stderr.count("filled its caches") == 1


@processes
def test_a_conversion_in_the_background_finishes_once_and_stays_with_its_version():
    targets = servers(a={}, b={"converts": 0.5})
    ran = regbisect("run", *targets, *server_options(), "--max-rounds", 2)
    logs = {
        (launch.target, (ran.folder / launch.log).read_text().count("converted"))
        for launch in ran.launches
    }
    assert logs == {(1, 0), (2, 1)}
    assert (
        "`./b` wrote into" in ran.warnings["store_changed"]
        and "./a" not in ran.warnings["store_changed"]
    )


def test_a_changed_backend_comes_before_any_blame():
    old, new = {"log": "loaded CUDA backend"}, {"log": "loaded CPU backend", "delay": 0.1}
    ran = regbisect("bisect", *servers(a=old, b=new), *server_options())
    assert (
        (ran.folder / "report.md")
        .read_text()
        .startswith("## The loaded backend changes from `CUDA` to `CPU` at `./b`")
    )
    assert "Confirmed" not in ran.stderr


def test_a_stream_may_end_on_its_finish_reason_and_the_model_loads_before_the_first_request():
    lazy = {"first": 1, "no_done": True}
    options = [*servers(a=lazy, b=lazy), *server_options("openai"), "--max-rounds", 1]
    Path("fake.yaml").write_text(
        Path("fake.yaml").read_text().replace("{", '{"loads_on_request": true, ', 1)
    )
    for launch in regbisect("run", *options).launches:
        assert launch.outcome.values["load"] > 1000 > launch.outcome.values["ttft"]


def test_a_cache_hit_does_not_pass_for_prompt_speed():
    options = [
        *servers(a={}, b={}),
        *server_options()[:2],
        "--scenario",
        "s.yaml",
        "--max-rounds",
        1,
    ]
    Path("s.yaml").write_text("steps: [{generate: same, repeat: 2}, {generate: other}]")
    timings = regbisect("run", *options).launches[0].outcome.timings
    assert ["prefill_tps" in timing.values for timing in timings] == [True, False, True]


def test_a_model_in_the_users_hugging_face_cache_is_not_fetched_again(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    (snapshot := Path("models--Qwen--Qwen3-0.6B/snapshots/abc")).mkdir(parents=True)
    Path("models--Qwen--Qwen3-0.6B/refs").mkdir()
    Path("models--Qwen--Qwen3-0.6B/refs/main").write_text("abc")
    library = LIBRARIES["file"](vllm := profile.load("vllm"), Cache(), Progress())
    name = library.choose(None, scenario.load("default"))
    for file in ("config.json", "tokenizer_config.json", "model.safetensors"):
        assert library.obtain(name, None).files == {}
        (snapshot / file).touch()
    assert library.obtain(name, None).files == {"model": snapshot.absolute()}
    for damaged in ('{"weight_map": {', "{}"):
        (snapshot / "model.safetensors.index.json").write_text(damaged)
        assert library.obtain(name, None).files == {}
    assert environment.for_downloads(vllm)["HF_TOKEN"] == "hf_secret"
    assert "HF_TOKEN" not in environment.tuning(vllm)
