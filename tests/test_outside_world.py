"""Servers, drivers and systems as they really are. The numbers are facts about them."""

import json
import mmap
import os
import plistlib
import sqlite3
import time
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace

import docker
import httpx
import pytest

from regbisect import scenario
from regbisect.artifacts.cache import Cache
from regbisect.artifacts.models import store
from regbisect.artifacts.models.library import LIBRARIES
from regbisect.artifacts.sources import choice, conda, environments, images, installation, versions
from regbisect.artifacts.sources.git.builds import dockerfile_among
from regbisect.artifacts.sources.pypi import PyPI
from regbisect.artifacts.sources.release import Releases
from regbisect.artifacts.sources.source import Context
from regbisect.domain.events import Progress
from regbisect.domain.spec import SourceSpec, Spec
from regbisect.domain.target import Configuration
from regbisect.errors import LaunchFailed
from regbisect.execute import page_cache, probes
from regbisect.execute.probes import nvml, windows
from regbisect.execute.probes.apple import Apple
from regbisect.execute.probes.fdinfo import Fdinfo
from regbisect.execute.profilers import stacks
from regbisect.execute.serving import Server
from regbisect.jobs.lab.launcher import ServerLauncher
from regbisect.jobs.planning.workloads import preview
from regbisect.servers import environment, profile
from regbisect.servers.engine import engine_errors
from regbisect.servers.protocols import PROTOCOLS, as_sent
from tests.support.github import TGZ, packed
from tests.support.repos import Repo
from tests.support.world import linux, posix, regbisect, server_options, servers
from tests.test_probes import card, opened
from tests.test_pypi import index  # noqa: F401 (a fixture)
from tests.test_servers import Store

# ruff: noqa: F811
FAST, SLOW = {"delay": 0.015}, {"delay": 0.09}


class Heard(Progress):
    def __init__(self):
        self.kinds = []

    def tell(self, event):
        self.kinds.append(getattr(event, "code", None))


def context(server, gpu=None, **spec):
    return Context(profile.load(server), Cache(), Heard(), gpu, SourceSpec(**spec))


def own_model(template=b"{{ .Tools }}", **config):
    own = Store()
    layers = [own.blob(b"GGUF", "model"), own.blob(template, "template")]
    own.name("mine", {"config": own.blob(config), "layers": layers})


def on_path(monkeypatch, name, said):
    Path("bin").mkdir(exist_ok=True)
    Path("bin", name).write_text(f"#!/bin/sh\ncat <<END\n{said}\nEND\n")
    Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=os.pathsep)


def test_an_investigation_starts_at_the_release_that_the_model_requires():
    own_model(requires="1.1.0")
    repo = Repo(files={"README": ""})
    for number, behaviour in enumerate([{"fault": "crash"}, FAST, SLOW]):
        repo.git(
            "tag", f"v1.{number}.0", repo.commit("x", {"behaviour.json": json.dumps(behaviour)})
        )
    options = ["investigate", "--repo", repo.path, *server_options(), "--metric", "ttft"]
    ran = regbisect(*options, "--versions", "1.0.0..1.2.0", "--max-rounds", 6)
    assert ran.row("ttft")["baseline"] == "1.1.0" and not ran.result["untestable"]
    assert "needs release `1.1.0`" in ran.warnings["too_old"]
    assert "older model" in regbisect(*options, "--versions", "1.0.0..1.1.0", status=2).stderr


@posix
@pytest.mark.parametrize("refused", ["folder", "blob"])
def test_a_closed_store_is_not_taken_for_an_empty_one(refused, monkeypatch, tmp_path):
    """tests/test_ordinary_user.py meets a real one."""
    own_model()
    closed = {"folder": tmp_path, "blob": next(tmp_path.glob("own-models/blobs/*"))}[refused]
    allowed = os.access
    monkeypatch.setattr(os, "access", lambda path, how: path != closed and allowed(path, how))
    monkeypatch.setattr(store, "models_in", lambda folder: [])
    said = regbisect("run", *servers(a={}, b={}), *server_options(), status=2).stderr
    assert "You may not read" in said and "sudo setfacl" in said and "synthetic one" not in said
    library = LIBRARIES["ollama"](profile.load("ollama"), Cache(), heard := Heard())
    library.choose("gemma3:1b", scenario.load("default"))
    assert heard.kinds == ["closed_store"]


@pytest.fixture
def vllm(index, monkeypatch):
    """PyPI has the user's release, and conda-forge lags behind."""
    days = {"0.19.1": 300, "0.30.0": 200, "0.35.0": 10}
    for version, age in days.items():
        index.publish("vllm", version, date.today() - timedelta(age), "")
    old = {version: {"flavour": "cuda", "date": "2026-01-01"} for version in ("0.18.0", "0.19.1")}
    monkeypatch.setattr(conda.Conda, "_list", lambda self, ends: old)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{Path('no.sock').absolute()}")
    on_path(monkeypatch, "vllm", "0.35.0")


@posix
@pytest.mark.parametrize("gpu", ["nvidia", None])
def test_a_source_that_lacks_the_installed_version_is_not_chosen(vllm, gpu):
    source = choice.choose(asked := context("vllm", gpu, since="recent"))
    assert source.name == "pypi"
    assert source.spelt_out(versions.wanted(asked.spec)) == (versions.Span("0.30.0", "0.35.0"),)


@posix
def test_a_named_source_that_lacks_the_installed_version_says_so(monkeypatch):
    repo = Repo(files={"behaviour.json": "{}"})
    for number in range(2):
        repo.git("tag", f"v1.{number}.0", repo.idle(1)[0])
    on_path(monkeypatch, "mine", "version 1.5.0")
    options = ["--repo", repo.path, "--from", "git", *server_options(binary="mine")]
    ran = regbisect("investigate", *options, "--max-rounds", 1)
    assert "Your version, 1.5.0, is not on offer" in ran.stderr
    assert "`1.5.0`, is not on offer" in (ran.folder / "report.md").read_text("utf-8")


@pytest.fixture
def tags(monkeypatch):
    engine = SimpleNamespace(passable=lambda gpu: gpu)
    monkeypatch.setattr(images, "connect", lambda: engine)
    monkeypatch.setattr(images.Images, "_local_tags", lambda self: [])
    monkeypatch.setattr(images.Registry, "tags", lambda self: ["v0.19.1", "v0.35.0"])


@posix
def test_images_borrow_their_dates_from_pypi(vllm, tags):
    dates = images.Images(context("vllm", "nvidia")).dates()
    assert dates["0.35.0"] == str(date.today() - timedelta(10))


@posix
@pytest.mark.parametrize(("driver", "suffix"), [((12, 8), "-cu129"), ((13, 0), "")])
def test_an_older_driver_gets_the_builds_for_cuda_12(vllm, tags, monkeypatch, driver, suffix):
    monkeypatch.setattr(nvml, "cuda_version", lambda: driver)
    tagged = images.Images(context("vllm", "nvidia"))
    assert tagged._reference("0.35.0") == f"vllm/vllm-openai:v0.35.0{suffix}"
    assert tagged._reference("0.19.1") == "vllm/vllm-openai:v0.19.1"
    monkeypatch.setattr(environments, "install", lambda context, label, needs, *_: " ".join(needs))
    wheels = PyPI(context("vllm", "nvidia"))
    old, new = (
        wheels.obtain(one, None, None) for one in wheels.resolve(versions.parse("0.19.1,0.35.0"))
    )
    assert "cu129" not in old and ("wheels.vllm.ai/0.35.0/cu129" in new) == bool(suffix)


def test_an_image_that_is_too_new_for_the_driver_costs_only_that_version():
    refusal = "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.0, please"
    with pytest.raises(LaunchFailed, match=r"driver for CUDA 13\.0"), engine_errors("start"):
        raise docker.errors.APIError("500", explanation=refusal)


@pytest.mark.parametrize(
    "frame", ["\t    1234 [unknown] (/o/llama)", "\t55d0c0001234 [unknown] (/o/llama+0x1234)"]
)
def test_both_forms_of_perfs_output_give_the_offset_in_the_file(frame, monkeypatch):
    stacks._named.cache_clear()
    monkeypatch.setattr(stacks, "go_names", lambda file: {0x1234: "model.Encode"}.get)
    assert stacks.of_perf([" 1.5: ", frame], 1, None) == {"model.Encode": 1}
    stacks._named.cache_clear()


@pytest.mark.parametrize("name", ["structured-output", "tools"])
def test_schemas_and_tools_are_measured_without_thinking(name):
    for request in scenario.load(name).requests:
        assert as_sent(PROTOCOLS["ollama"], request, "m", 0)[1]["think"] is False
        sent = as_sent(PROTOCOLS["openai"], request, "m", 0)[1]
        assert sent["chat_template_kwargs"] == {"enable_thinking": False}


@pytest.mark.parametrize(("thoughts", "is_told"), [(99, True), (1, False)])
def test_replies_that_never_get_past_their_thinking_clear_nothing(thoughts, is_told):
    thinking = FAST | {"thoughts": thoughts, "must_think": True}
    options = [*servers(a=thinking, b=thinking), *server_options()[:2], "--model", "synthetic"]
    ran = regbisect("run", *options, "--scenario", "tools", "--max-rounds", 1)
    assert ("only_thinking" in ran.warnings) == is_told


@posix
def test_homebrews_service_and_an_environment_file_are_the_users_settings(
    monkeypatch, tmp_path, service
):
    agents = tmp_path / "Library/LaunchAgents"
    agents.mkdir(parents=True)
    variables = {"OLLAMA_FLASH_ATTENTION": "1", "OLLAMA_KV_CACHE_TYPE": "q8_0"}
    plist = plistlib.dumps({"EnvironmentVariables": variables})
    (agents / "homebrew.mxcl.ollama.plist").write_bytes(plist)
    Path("defaults").write_text('# OLLAMA_DEBUG=1\nOLLAMA_NUM_PARALLEL="4"\n')
    files = f"EnvironmentFiles={tmp_path}/defaults (ignore_errors=yes)"
    service(files, "Environment=OLLAMA_NUM_PARALLEL=2")
    monkeypatch.setenv("HOME", str(tmp_path))
    tuning = environment.tuning(profile.load("ollama"))
    own = {name: value for name, value in tuning.items() if name.startswith("OLLAMA")}
    assert own == variables | {"OLLAMA_NUM_PARALLEL": "4"}


def test_the_apps_own_choices_override_the_environment(monkeypatch, tmp_path):
    Path("Ollama").mkdir()
    with closing(sqlite3.connect("Ollama/db.sqlite")) as database, database:
        database.execute("CREATE TABLE settings AS SELECT '' models, 8192 context_length")
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path))
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "2048")
    assert environment.tuning(profile.load("ollama"))["OLLAMA_CONTEXT_LENGTH"] == "8192"


@posix
@pytest.mark.parametrize(
    "said",
    [
        "version: 0.5.0-dev (build 11146, commit 1a2b3c4d)\nbuilt with GNU 13.3.0 for Linux",
        "version: 11146 (1a2b3c4d)\nbuilt with Apple clang version 17.0.0 for arm64",
    ],
)
def test_llama_cpps_installed_version_is_its_build(said, monkeypatch):
    on_path(monkeypatch, "llama-server", said)
    assert installation.version(profile.load("llama.cpp")) == "11146"


@linux
def test_a_model_larger_than_memory_is_evicted():
    with Path("huge").open("wb") as file:
        file.truncate(2**40)
    assert 0 <= page_cache.evict([Path("huge")]) <= 1


@linux
def test_a_disk_that_answers_at_once_is_not_taken_for_the_page_cache(monkeypatch):
    Path("model").write_bytes(os.urandom(8 << 20))
    monkeypatch.setattr(os, "RWF_NOWAIT", 0)
    assert page_cache.evict([Path("model")]) == 0


@linux
def test_pages_that_another_program_holds_are_seen_to_stay():
    Path("model").write_bytes(bytes(8 << 20))
    with Path("model").open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as held:
        held.read()
        assert page_cache.evict([Path("model")]) == 1


@pytest.fixture
def builds(github):
    """Forty daily builds of llama.cpp, of which GitHub lists only the newest four."""
    for number in range(40):
        names = [
            f"llama-b{9000 + number}-bin-ubuntu-{kind}-x64.tar.gz"
            for kind in ("vulkan", "cuda-12.8")
        ]
        archive = packed(TGZ, {"llama-server": b""})
        github.publish(f"b{9000 + number}", dict.fromkeys(names, archive))
        github.more[f"b{9000 + number}"] = {
            "published_at": str(date.today() - timedelta(40 - number))
        }
    github.most_pages = 2
    return github


def calls(github):
    return [path for path, _ in github.seen if path.startswith("/repos")]


def test_a_search_among_old_builds_lists_the_releases_once(builds):
    source = Releases(context("llama.cpp", "nvidia", versions="9000..9030"))
    source.resolve(versions.parse("9000..9030"))
    listing = len(calls(builds))
    for step in ("9015", "9007", "9011"):
        source.obtain(*source.resolve(versions.parse(step)), None, None)
    assert len(calls(builds)) == listing + 3


def test_a_date_before_the_listing_is_looked_up(builds):
    asked = context("llama.cpp", "nvidia", since=str(date.today() - timedelta(30)))
    assert Releases(asked).spelt_out(versions.wanted(asked.spec)) == (
        versions.Span("9010", "9039"),
    )
    assert len(calls(builds)) < 12


@pytest.mark.parametrize("old_has_cuda", [True, False])
def test_ends_beyond_the_listing_are_looked_up_before_their_archives_are_chosen(
    builds, old_has_cuda
):
    if not old_has_cuda:
        del builds.releases["b9010"]["llama-b9010-bin-ubuntu-cuda-12.8-x64.tar.gz"]
    asked = context("llama.cpp", "nvidia", since=str(date.today() - timedelta(30)))
    source = Releases(asked)
    source.resolve(source.spelt_out(versions.wanted(asked.spec)))
    assert source.uses_gpu("9039") == old_has_cuda


def test_a_pre_release_is_not_the_latest(github):
    for tag in ("v0.9.0", "v0.9.1"):
        github.publish(tag, {TGZ: b""})
    github.more["v0.9.1"] = {"prerelease": True}
    source = Releases(context("ollama"))
    assert source.spelt_out(versions.parse("latest")) == versions.parse("0.9.0")
    assert source.resolve(versions.parse("0.9.1"))


@pytest.mark.parametrize("server", ["ollama", "vllm"])
def test_open_webuis_route_goes_to_the_one_that_every_server_has(server):
    body = json.dumps({"messages": [{"role": "user", "content": "Hello"}]})
    request = {"method": "POST", "url": "http://x/api/chat/completions", "postData": {"text": body}}
    Path("chat.har").write_text(json.dumps({"log": {"entries": [{"request": request}]}}))
    sent = regbisect("scenarios", "chat.har", "--server", server, "--model", "synthetic", "--json")
    assert json.loads(sent.stdout)["path"] == "/v1/chat/completions"


def test_a_reference_to_an_earlier_reply_is_refused():
    body = {"input": "And then?", "previous_response_id": "resp_1"}
    Path("chat.jsonl").write_text(json.dumps({"path": "/v1/responses", "body": body}))
    assert "a fresh server never gave" in regbisect("scenarios", "chat.jsonl", status=2).stderr


def test_a_survey_leaves_out_what_the_model_cannot_do_and_compiles_kernels_once_for_each_model():
    own_model(template=b"{{ .Prompt }}")
    compiling = {"compiles_into": "HOME"}
    options = [*servers(a=compiling, b=compiling), *server_options()[:2], "--max-rounds", 1]
    ran = regbisect("run", *options, "--survey")
    assert (
        ran.warnings["left_out"] == "The job skips tool calls, because your model takes no tools."
    )
    assert "scenario=tools" not in {row["variant"] for row in ran.result["comparisons"]}
    assert ran.stderr.count("filled its caches") == 2


def test_vllms_survey_leaves_out_what_it_cannot_do_or_afford():
    vllm = profile.load("vllm")
    launcher = ServerLauncher(Spec.of("run"), vllm, Cache(), Progress())
    kept = [
        name for name in scenario.SURVEY if not launcher.why_unsuited(preview(name, None, vllm))
    ]
    assert kept == ["default", "long-prompt", "structured-output", "concurrency", *scenario.DEEP]
    assert vllm.env["VLLM_HOST_IP"] == "127.0.0.1"


def test_the_help_that_lists_every_flag_is_read():
    assert "--help=all" in profile.load("vllm").help
    usage = "  --chunks N   how many (default: {})\n".format
    old = FAST | {"help": "groups", "full_help": usage(4), "settings": {"--chunks": "4"}}
    new = old | {
        "full_help": usage(2),
        "settings": {"--chunks": "2"},
        "slow_with": {"--chunks": "2"},
    }
    options = [*servers(a=old, b=new), *server_options(help=["--help=all", "--help"])]
    ran = regbisect("investigate", *options, "--metric", "ttft", "--max-rounds", 6)
    assert ["--chunks", "4"] in ran.result["investigation"]["tried"]


def test_an_adapter_that_was_taken_out_does_not_count(monkeypatch):
    registry = {
        (r"Enum\PCI\VEN_1002", "Driver"): r"{class}\0001",
        (r"Control\Class\{class}\0000", "DriverDesc"): "NVIDIA GeForce RTX 3060",
        (r"Control\Class\{class}\0001", "DriverDesc"): "AMD Radeon RX 7900",
        (r"Control\Class\{class}\0001", "DriverVersion"): "32.0",
    }
    assert isinstance(windows._present_devices(), list)  # Under Wine, this is the real call.
    monkeypatch.setattr(windows, "_present_devices", lambda: [r"PCI\VEN_1002"])
    monkeypatch.setattr(windows, "_registry", lambda *place: registry[place])
    assert windows.Windows(lambda path: list).gpus == ("AMD Radeon RX 7900, driver 32.0",)


def test_a_port_that_is_slow_to_refuse_does_not_delay_the_moment_of_readiness():
    opens = time.perf_counter() + 0.05

    def as_windows(request):
        if time.perf_counter() < opens:
            time.sleep(min(2, request.extensions["timeout"]["connect"]))
            raise httpx.ConnectTimeout("")
        return httpx.Response(200)

    running = SimpleNamespace(
        started=time.perf_counter(), listens=lambda: True, ending=lambda: None
    )
    client = httpx.Client(base_url="http://127.0.0.1", transport=httpx.MockTransport(as_windows))
    _, ready = Server(profile.load("ollama"), None, 60).wait_until_ready(running, client)
    assert ready - opens < 1


@pytest.mark.parametrize(("named", "decides"), [((), False), (("first_gpu_activity",), True)])
def test_a_coarse_onset_decides_only_if_it_is_asked_for(named, decides, monkeypatch):
    def ioreg(kind):
        time.sleep(0.02)
        return plistlib.dumps([{"model": "Apple M3"}])

    monkeypatch.setattr(probes, "detect", lambda: [Apple(ioreg)])
    spec = Spec.of("run", model="synthetic", metrics=named)
    launcher = ServerLauncher(spec, profile.load("ollama"), Cache(), Progress())
    (draft,) = launcher.draft([Configuration()], {})
    assert ("first_gpu_activity" in draft.primary) == decides


def test_a_saved_hugging_face_token_reaches_a_server_that_downloads(monkeypatch, tmp_path):
    for name in ("HF_TOKEN", "HF_HOME", "HF_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    Path("huggingface").mkdir()
    Path("huggingface/token").write_text("hf_saved\n")
    assert environment.for_downloads(profile.load("vllm"))["HF_TOKEN"] == "hf_saved"
    assert "HF_TOKEN" not in environment.for_downloads(profile.load("ollama"))


@posix
def test_an_exiting_helper_does_not_end_the_probe(tmp_path, monkeypatch):
    card(0, "0x1002")
    opened(7, 3, "/dev/dri/renderD128", "drm-client-id:\t1\ndrm-memory-vram:\t1000 KiB\n")
    probe, listing = Fdinfo(tmp_path), Path.iterdir

    def refusing(path):
        if path.parent.name == "8":
            raise PermissionError
        return listing(path)

    monkeypatch.setattr(Path, "iterdir", refusing)
    assert probe.memory([7, 8]).used_mb == 1.024


@pytest.mark.parametrize(
    ("driver", "builds"), [((13, 0), ["cuda_129"] * 2), ((11, 8), ["cuda_118"] * 2)]
)
def test_both_ends_take_one_cuda_from_conda_forge(driver, builds, monkeypatch):
    offered = {"1.0": ["cuda_118", "cuda_129"], "2.0": ["cuda_118", "cuda_129", "cuda_130"]}
    offers = {name: {"flavour": "cuda", "cuda": cuda} for name, cuda in offered.items()}
    monkeypatch.setattr(conda.Conda, "_list", lambda self, ends: offers)
    monkeypatch.setattr(nvml, "cuda_version", lambda: driver)
    source = conda.Conda(context("ollama", "nvidia", versions="1.0..2.0"))
    assert [
        source._flavour(one.name) for one in source.resolve(versions.parse("1.0..2.0"))
    ] == builds


@pytest.mark.real
def test_conda_forges_cpu_builds_of_llama_cpp_stay_off_vulkan():
    source = conda.Conda(context("llama.cpp"))
    program = source.obtain(*source.resolve(versions.parse("9222")), None, None).artifact
    assert not program.env["GGML_VK_VISIBLE_DEVICES"].strip()
    options = ["--server", "llama.cpp", "--from", "conda", "--versions", "9222,9222"]
    ran = regbisect("run", *options, "--model", "synthetic", "--max-rounds", 1)
    assert ran.result["setups"][0]["facts"]["backend"] == "CPU"


@pytest.mark.parametrize(
    ("gpu", "files", "chosen"),
    [
        ("nvidia", [".devops/cpu.Dockerfile", ".devops/cuda.Dockerfile"], 1),
        (None, [".devops/cpu.Dockerfile", ".devops/cuda.Dockerfile"], 0),
        ("nvidia", [".devops/llama-server.Dockerfile", ".devops/llama-server-cuda.Dockerfile"], 1),
        ("amd", ["Dockerfile", ".devops/rocm.Dockerfile"], 0),
    ],
)
def test_the_dockerfile_for_this_machines_backend_is_found(gpu, files, chosen):
    assert dockerfile_among(files, gpu, "llama-server") == files[chosen]
