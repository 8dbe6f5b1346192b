"""Finding the user's running server, and keeping out of its way. Stand-ins play that server."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from regbisect.artifacts.sources import installation
from regbisect.cli import terminal
from regbisect.domain.spec import LaunchSpec
from regbisect.execute.probes import nvml
from regbisect.execute.probes.probe import Memory
from regbisect.jobs.lab import journalled, memory
from regbisect.jobs.lab.room import Room
from regbisect.servers import own, profile
from regbisect.servers.own.api import Model
from regbisect.servers.own.server import OwnServer, split, url_of
from tests.support import theirs
from tests.support.github import release
from tests.support.world import (
    eventually,
    linux,
    regbisect,
    server_options,
    servers,
    shared_text,
    start,
)
from tests.test_advice import FAST, SLOW, chat, install

pytestmark = linux
OLLAMA, LLAMA_CPP, VLLM = map(profile.load, ("ollama", "llama.cpp", "vllm"))


@pytest.fixture
def run():
    """Returns a function that starts a program which only waits, under any name."""
    with ExitStack() as stack:

        def started(name, *arguments, **variables):
            program = Path(name).absolute()
            program.write_text(f"#!{sys.executable}\nprint(flush=True); input()")
            program.chmod(0o755)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = subprocess.Popen([f"./{name}", *arguments], env=variables, **pipes)
            stack.enter_context(process)
            stack.callback(process.kill)
            process.stdout.readline()
            return process

        yield started


@pytest.fixture
def ollama():
    with theirs.holding() as server:
        yield server


def job(*more):
    Path("mine.gguf").write_bytes(b"GGUF")
    options = [*servers(a={}, b={}), *server_options(store="file"), "--model", "mine.gguf"]
    return ["run", *options, "--max-rounds", 2, *more]


@pytest.mark.parametrize(
    ("server", "command", "arguments"),
    [
        (OLLAMA, "/usr/bin/ollama serve", ()),
        (OLLAMA, "Ollama.exe start", ()),
        (OLLAMA, "ollama run gemma3", None),
        (OLLAMA, "sudo ollama serve", None),
        (LLAMA_CPP, "./llama-server -m a.gguf", ("-m", "a.gguf")),
        (LLAMA_CPP, "less llama-server", None),
        (VLLM, "python3.12 /venv/bin/vllm serve m", ("m",)),
        (VLLM, "python -u -m vllm.entrypoints.openai.api_server --model m", ("--model", "m")),
    ],
)
def test_a_server_is_known_by_its_command(server, command, arguments):
    parts = split(command.split(), server)
    assert (parts and parts[1]) == arguments


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":8000", "http://127.0.0.1:8000"),
        ("::", "http://127.0.0.1:11434"),
        ("[::1]:9", "http://[::1]:9"),
        ("https://box/llm/v1/", "https://box:443/llm"),
    ],
)
def test_an_address_is_completed_as_clients_do(typed, url):
    assert url_of(typed, 11434) == url


def test_a_copy_gets_their_flags_with_whole_paths_but_not_their_place_or_key(run):
    Path("draft.gguf").touch()
    flags = "-m a.gguf --port 9 --api-key k -c 8192 -md draft.gguf --log-file x.log --temp 0.6"
    run("llama-server", *flags.split())
    server = own.find(LLAMA_CPP)
    assert server.flags(LLAMA_CPP) == (
        "-c",
        "8192",
        "-md",
        f"{Path.cwd()}/draft.gguf",
        "--temp",
        "0.6",
    )
    assert server.binary == Path("llama-server").absolute()
    assert server.url is None  # It does not listen, so that port may be anyone's.


def test_the_kind_that_runs_is_the_default_and_later_jobs_keep_it(run, github):
    Path("mine.gguf").write_bytes(b"GGUF")
    run("llama-server", "-m", "mine.gguf", "-c", "8192", "-np", "2")
    servers(a={}, b={})
    for side in "ab":
        Path(side, "llama-server").touch(0o755)
    ran = regbisect("run", "--versions", "./a,./b", "--server-args", "-c 512", "--max-rounds", 1)
    launch = ran.journal.start.spec.launch
    assert (launch.server, launch.server_args) == ("llama.cpp", ("-np", "2", "-c", "512"))
    assert ran.result["workloads"][0]["model"] == str(Path("mine.gguf").absolute())


def test_a_service_whose_process_is_hidden_is_found_wherever_its_binary_lies(service, monkeypatch):
    binary = Path("usr/bin/ollama").absolute()
    binary.parent.mkdir(parents=True)
    binary.write_text("#!/bin/sh\necho ollama version is 0.12.10")
    binary.chmod(0o755)
    service(
        "ActiveState=active",
        f"ExecStart={{ path={binary} ; argv[]={binary} serve ; ignore_errors=no }}",
        "Environment=OLLAMA_HOST=0.0.0.0:4321",
    )
    Path("service/journalctl").write_text('#!/bin/sh\necho "journal of $2"')
    Path("service/journalctl").chmod(0o755)
    monkeypatch.setattr(own.Api, "state", lambda api: None)  # That port is not ours.
    found = installation.of(OLLAMA)
    assert (found.way, found.unit, found.version) == ("systemd", "ollama", "0.12.10")
    assert found.url == "http://127.0.0.1:4321"
    assert list(installation.logged(OLLAMA)) == ["journal of ollama\n"]


def test_the_apps_log_is_not_taken_for_that_of_a_server_in_a_terminal(run, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    for folder in ("Ollama.app", ".ollama/logs"):
        Path(folder).mkdir(parents=True)
    (log := Path(".ollama/logs/server.log")).write_text("a line")
    run("Ollama.app/ollama", "serve")
    os.utime(log, (1e9, 1e9))
    assert not list(installation.logged(OLLAMA))
    os.utime(log, (1e10, 1e10))
    assert list(installation.logged(OLLAMA)) == ["a line"]


def test_a_containers_paths_lead_through_its_mounts():
    mounts = {"/root/.ollama": Path("/volume"), "/root/.ollama/models/big": Path("/disk")}
    server = OwnServer(container=object(), folder=Path("/root"), mounts=mounts)
    paths = [".ollama/models", "/root/.ollama/models/big/a", "/models"]
    assert [*map(server.outside, paths)] == [Path("/volume/models"), Path("/disk/a"), None]


def test_a_setting_that_only_the_shell_has_is_named(ollama, monkeypatch):
    monkeypatch.setenv("OLLAMA_FLASH_ATTENTION", "1")
    assert "OLLAMA_FLASH_ATTENTION" in regbisect("diagnose", "--live").warnings["only_in_shell"]


def test_the_port_of_an_installed_llama_cpp_is_the_one_in_its_help(monkeypatch):
    Path("llama-server").write_text(
        "#!/bin/sh\necho '--port PORT   port to listen (default: 9931)'"
    )
    Path("llama-server").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    assert installation.port(LLAMA_CPP) == 9931


def test_a_job_without_a_terminal_names_unload_before_it_makes_anything(ollama):
    ran = regbisect(*job(), status=2)
    assert "Add --unload" in ran.stderr and not ran.folder and ollama.held()


def test_a_bare_job_gives_its_first_answer_before_it_refuses(ollama):
    Path("mine.gguf").write_bytes(b"GGUF")
    said = regbisect("investigate", "--from", "release", "--model", "mine.gguf", status=2).stderr
    assert said.index("has huge loaded") < said.index("Add --unload")


@pytest.mark.parametrize("asks", [False, True])
def test_with_leave_it_measures_alone_and_loads_the_model_again(ollama, asks, monkeypatch):
    monkeypatch.setattr(terminal.Lines, "confirm", lambda self, question: "huge" in question)
    before, during, make = ollama.held(), [], Room.make
    monkeypatch.setattr(Room, "make", lambda room: (make(room), during.append(ollama.held())))
    regbisect(*job(*["--unload"] * (not asks)))
    assert during and not any(during) and ollama.held() == before


def test_a_model_that_returns_within_a_stage_stops_the_job_and_resume_goes_on(ollama, monkeypatch):
    ollama.client.post("/api/generate", json={"keep_alive": 0})
    monkeypatch.setattr(journalled, "_LOOK_AGAIN", -1)
    with monkeypatch.context() as patch:
        make = Room.make
        patch.setattr(Room, "make", lambda room: (make(room), ollama.load()))
        assert len(regbisect(*job(), status=2).launches) == 2
    assert len(regbisect("resume", "--unload").launches) == 4 and ollama.held()


def test_after_a_kill_the_next_command_tells_of_the_unloaded_model(ollama):
    killed = start(*job("--unload", "--max-rounds", 2000, "--margin", "0.01%"))
    eventually(lambda: not ollama.held())
    killed.kill()
    killed.communicate()
    assert "had unloaded huge" in regbisect("cache").stderr
    assert "had unloaded" not in regbisect("cache").stderr


def test_a_server_that_cannot_unload_must_be_stopped_unless_the_user_insists(run, monkeypatch):
    theirs = run("llama-server")
    assert "room_beside" in regbisect(*job()).warnings
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(available=10**8, total=10**9)
    )
    assert "Stop that server" in regbisect(*job("--unload"), status=2).stderr
    assert str(theirs.pid) in regbisect(*job("--beside-server")).warnings["other_server"]


@pytest.mark.parametrize(
    ("free_mb", "is_tiny", "fits"),
    [(30_000, False, True), (4000, False, False), (4000, True, True), (None, True, False)],
)
def test_our_copy_needs_as_much_of_the_gpu_as_theirs_has(free_mb, is_tiny, fits):
    probe = SimpleNamespace(vendor="nvidia", memory=lambda pids: Memory(free_mb=free_mb))
    loaded = [Model(name="m", size=20 * 10**9, size_vram=20 * 10**9)]
    launcher = SimpleNamespace(probes=[probe], models={})
    assert (memory.shortage(launcher, [], loaded, is_tiny=is_tiny) is None) == fits


def test_vllm_is_refused_a_gpu_that_is_taken_and_told_of_an_idle_one(monkeypatch, github):
    monkeypatch.setattr(nvml, "free_shares", lambda: [0.08, 0.99])
    ran = regbisect("run", "--server", "vllm", "--versions", "1,2", "--from", "release", status=2)
    assert "--env CUDA_VISIBLE_DEVICES=1" in ran.stderr and not github.seen
    assert not memory.refusal_of_the_gpu(VLLM, LaunchSpec(env={"CUDA_VISIBLE_DEVICES": "1"}))
    assert not memory.refusal_of_the_gpu(
        VLLM, LaunchSpec(server_args=("--gpu-memory-utilization=0.05",))
    )


def test_memory_that_an_unloading_has_freed_is_seen(monkeypatch):
    gpu = SimpleNamespace(free=8, total=100)
    monkeypatch.setattr(nvml.pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(nvml.pynvml, "nvmlDeviceGetCount", lambda: 1)
    monkeypatch.setattr(nvml.pynvml, "nvmlDeviceGetHandleByIndex", lambda index: index)
    monkeypatch.setattr(nvml.pynvml, "nvmlDeviceGetMemoryInfo", lambda handle: gpu)
    assert memory.refusal_of_the_gpu(VLLM, LaunchSpec())
    gpu.free = 99
    assert not memory.refusal_of_the_gpu(VLLM, LaunchSpec())


def test_a_strangers_zip_cannot_make_us_unload(ollama):
    options = [*servers(a=FAST, b=SLOW | {"slow_when": "question"}), *server_options(store="file")]
    Path("mine.gguf").write_bytes(b"GGUF")
    folder = regbisect("run", *options, "--model", "mine.gguf", "--unload").folder
    own_choices = [*options, "--model", "mine.gguf", "--trust"]
    assert (
        "Add --unload" in regbisect("verify", folder / "report.zip", *own_choices, status=2).stderr
    )


@pytest.mark.parametrize(("first", "blamed"), [(FAST, ["0.2.0"]), (SLOW, [])])
def test_a_release_before_theirs_that_is_no_faster_clears_nothing(
    first, blamed, github, monkeypatch
):
    release(github, first, SLOW, SLOW, SLOW, SLOW)
    for number, day in enumerate(["01-01", "05-01", "06-01", "09-01", "09-04"], 1):
        github.more[f"v0.{number}.0"] = {"published_at": f"2020-{day}T00:00:00Z"}
    install("0.5.0", monkeypatch, history=["0.4.0"])
    ran = regbisect("investigate", "--from", "release", *chat())
    assert (
        "compared with 0.4.0" in ran.stderr
        and "looks back to `0.1.0`" in ran.warnings["looked_back"]
    )
    assert ran.blamed == blamed and ran.row("ttft")["baseline"] == "0.1.0"
    assert "0.1.0..0.5.0" in ran.result["command"]
    journal = ran.folder / "journal.jsonl"
    lines = journal.read_text().split("\n")
    wider = next(at for at, line in enumerate(lines) if json.loads(line).get("phase") == "wider")
    for cut in (wider + 1, wider + 8):
        journal.write_text("\n".join([*lines[:cut], ""]))
        resumed = regbisect("resume")
        assert resumed.blamed == blamed and resumed.row("ttft")["baseline"] == "0.1.0"


def test_a_running_llama_cpp_takes_over_no_job_that_is_plainly_ollamas(run, github):
    release(github, FAST, FAST)
    options = ["--from", "release", "--versions", "0.1.0,0.2.0", *chat(), "--model", "synthetic"]
    regbisect("run", *options, "--max-rounds", 1)
    run("llama-server")
    assert regbisect("resume", "--max-rounds", 2).result["server"] == "ollama"
    assert regbisect("run", *options, "--max-rounds", 1).result["server"] == "ollama"


def test_of_several_kinds_the_one_with_a_model_counts_and_the_other_is_named(ollama, run):
    run("llama-server")
    assert "--server llama.cpp" in regbisect("diagnose", "--live").stderr


def test_a_binary_that_was_upgraded_under_its_server_is_not_taken_for_it(ollama):
    time.sleep(1.1)  # The system gives a process's start only roughly.
    Path("ollama").write_text("#!/bin/sh\necho ollama version is 0.21.0")
    ran = regbisect(
        "run", "--versions", "as-installed,as-installed", "--model", "synthetic", status=2
    )
    assert "Your running server is 0.20.0, but" in ran.stderr


def test_the_command_to_try_a_release_has_what_only_their_running_server_knows(github):
    release(github, FAST, SLOW)
    store = theirs.store()
    variables = {"OLLAMA_MODELS": str(store), "OLLAMA_NUM_PARALLEL": "3"}
    with theirs.holding(**variables) as server:
        ends = ["--versions", "0.1.0..0.2.0", "--from", "release"]
        ran = regbisect("investigate", *ends, *chat(), "--model", "synthetic", "--unload")
    port = server.url.rpartition(":")[2]
    assert ran.result["advice"][0]["commands"][0] == (
        f"env OLLAMA_MODELS={store} regbisect serve 0.1.0 --from release --model synthetic"
        f" --env OLLAMA_NUM_PARALLEL=3 --port {port}"
    )
    assert "their-store" not in shared_text(ran.folder)


def test_a_stopped_service_still_gives_its_port(service):
    service("ActiveState=inactive", "Environment=OLLAMA_HOST=0.0.0.0:4321")
    assert installation.port(OLLAMA) == 4321


def test_a_recording_goes_on_to_the_server_that_runs(ollama, run):
    run("llama-server")
    client = (
        "import os, urllib.request as web;"
        "web.urlopen(os.environ['OLLAMA_HOST'] + '/api/generate', b'{\"prompt\": \"Hi\"}')"
    )
    ran = regbisect("record", "--", sys.executable, "-c", client)
    assert "Recorded 1 request" in ran.stdout and ollama.url.removeprefix("http://") in ran.stderr


def test_a_port_that_is_hidden_is_not_to_be_waited_for(run, monkeypatch):
    def deny(*arguments):
        raise psutil.AccessDenied

    run("ollama", "serve")
    monkeypatch.setattr(psutil.Process, "environ", deny)
    monkeypatch.setattr(psutil.Process, "net_connections", deny)
    said = regbisect("diagnose", "--live", status=2).stderr
    assert "runs as another user" in said and "--url 127.0.0.1:11434" in said
