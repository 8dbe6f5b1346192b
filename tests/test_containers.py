"""Real engines and a registry, with images made from real Ollama. Run by `make test-containers`."""

import io
import os
import re
import shutil
import subprocess
import tarfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import docker
import httpx
import pytest

from regbisect.artifacts.sources import installation
from regbisect.domain.target import Image
from regbisect.errors import MachineError
from regbisect.execute.runtimes import Command
from regbisect.execute.runtimes.container import ContainerRuntime, gpu_options
from regbisect.servers import installs, profile
from regbisect.servers.engine import connect
from tests.support import theirs
from tests.support.conda import install
from tests.support.repos import Repo
from tests.support.world import REGBISECT, eventually, linux, posix, regbisect, shared_text

IMAGE = "127.0.0.1:5000/test/ollama"
WORKLOAD = ["--model", "synthetic", "--scenario", "one.yaml"]


def file_system(program):
    """The package with its libraries, and those of the system that they need."""
    needed = subprocess.check_output(
        ["ldd", program.binary, *program.folder.glob("lib/ollama/*.so")], text=True
    )
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", dereference=True) as archive:
        archive.add(program.binary, "bin/ollama")
        archive.add(program.folder / "lib/ollama", "lib/ollama")
        libraries = map(Path, re.findall(r"(/\S+) \(0x", needed))
        for library in {each.name: each for each in libraries}.values():
            archive.add(
                library, library if library.name.startswith("ld-") else f"lib/{library.name}"
            )
        archive.add(program.folder, "tmp", recursive=False)
    return buffer.getvalue()


@pytest.fixture
def engine():
    if "REGBISECT_TEST_ENGINE" not in os.environ:
        pytest.skip("needs a private container engine: run `make test-containers`")
    client = docker.from_env()
    if not Path(os.environ["REGBISECT_TEST_ENGINE"], "registry").exists():
        for version in ("0.9.0", "0.9.6"):
            client.api.import_image_from_data(file_system(install(version)), repository="imported")
            client.images.get("imported").tag(IMAGE, version)
            assert "error" not in client.images.push(IMAGE, version)
            client.images.remove(client.images.get("imported").id, force=True)
    Path("one.yaml").write_text("steps: [{chat: {messages: 7, lines: 2, words: 6}, max_tokens: 4}]")
    return client


@pytest.mark.engine
def test_images_are_listed_pulled_compared_and_leave_no_container(engine):
    assert engine.images.list(IMAGE) == []
    ran = regbisect(
        "run", "--from", "docker", "--image", IMAGE, "--versions", "0.9.0..0.9.6", *WORKLOAD
    )
    assert "Pulling" in ran.stderr and "2 downloads" in ran.stderr
    assert ran.row("ttft")["verdict"] == "worse" and ran.row("ttft")["ratio"] > 3
    assert ran.result["targets"]["0.9.6"]["digest"].startswith(f"{IMAGE}@sha256:")
    assert ran.row("rss")["target_value"] > 20
    assert engine.containers.list(all=True) == engine.volumes.list() == []


@pytest.mark.engine
def test_a_container_is_private_and_does_not_outlive_a_kill(engine):
    options = ["run", "--image", IMAGE, "--versions", "0.9.6,0.9.6", "--model", "synthetic"]
    job = subprocess.Popen([*REGBISECT, *options])
    (container,) = eventually(engine.containers.list, seconds=60)
    job.kill()
    job.wait()
    assert [port["HostIp"] for port in container.ports["8000/tcp"]] == ["127.0.0.1"]
    models = [one["RW"] for one in container.attrs["Mounts"] if "models/" in one["Destination"]]
    assert models and not any(models)
    eventually(lambda: not (engine.api.containers(all=True) or engine.volumes.list()), seconds=10)


@pytest.mark.engine
def test_a_commit_is_built_from_its_dockerfile(engine):
    repo = Repo(files={"Dockerfile": f"FROM {IMAGE}:0.9.0\n"})
    repo.commit("Break it", {"Dockerfile": f"FROM {IMAGE}:0.9.0\nCOPY absent /\n"})
    repo.commit("Upgrade", {"Dockerfile": f"FROM {IMAGE}:0.9.6\n"})
    ran = regbisect("run", "--repo", repo.path, "--versions", "main~2,main~1,main", *WORKLOAD)
    assert ran.row("ttft")["verdict"] == "worse" and ran.result["builds"] == 3
    (broken,) = ran.result["untestable"]
    podman = connect().is_podman  # Docker builds through its command line
    assert broken["reason"].startswith("the image build failed" if podman else "the build exited")
    assert "absent" in broken["reason"]


@pytest.mark.engine
def test_a_model_folders_links_lead_somewhere_in_the_container(engine, tmp_path):
    (tmp_path / "blobs").mkdir()
    (tmp_path / "blobs/1234").write_text("weights")
    (snapshot := tmp_path / "snapshots/main").joinpath("part").mkdir(parents=True)
    (snapshot / "part/model.safetensors").symlink_to("../../../blobs/1234")
    (snapshot / "config.json").write_text("{}")
    image = Image(engine.images.pull(IMAGE, "0.9.0").id, None)
    command = Command(["/bin/ollama", "serve"], {})
    runtime = ContainerRuntime(image, tmp_path)
    with runtime, runtime.start(lambda place: command, {"model": snapshot}, Path("log")) as server:
        seen = Path(f"/proc/{server.processes()[0].pid}/root/regbisect/models/model")
        assert (seen / "part/model.safetensors").read_text() == "weights"
        assert (seen / "config.json").read_text() == "{}"


@pytest.mark.engine
def test_a_target_keeps_its_home_and_its_store_and_no_other_sees_them(engine, tmp_path):
    image = Image(engine.images.pull(IMAGE, "0.9.0").id, None)

    def finds_its_marks(runtime):
        with runtime.start(lambda _: Command(["/bin/ollama", "serve"], {}), {}, Path("log")) as on:
            root = Path(f"/proc/{on.processes()[0].pid}/root")
            marks = [root / "tmp/kernel", root / "regbisect/models/converted"]
            found = [mark.exists() for mark in marks]
            for mark in marks:
                mark.touch()
        return found

    with ContainerRuntime(image, tmp_path) as one, ContainerRuntime(image, tmp_path) as other:
        assert [*map(finds_its_marks, (one, other, one))] == [[False] * 2, [False] * 2, [True] * 2]


@pytest.fixture
def their_container(engine, monkeypatch):
    """Ollama 0.9.6 on a network of its own, with a loaded model that lies in a volume."""
    monkeypatch.delenv("OLLAMA_MODELS")
    engine.images.pull(IMAGE, "0.9.6")
    volume, network = engine.volumes.create("their-models"), engine.networks.create("their-net")
    shutil.copytree(theirs.store(), Path(volume.attrs["Mountpoint"], "models"))
    port = theirs.free_port()
    engine.containers.run(
        f"{IMAGE}:0.9.6",
        ["serve"],
        entrypoint=["/bin/ollama"],
        name="theirs",
        environment={"OLLAMA_HOST": "0.0.0.0", "OLLAMA_NUM_PARALLEL": "3", "HOME": "/root"},
        ports={"11434/tcp": ("127.0.0.1", port)},
        volumes=["their-models:/root/.ollama"],
        network="their-net",
        restart_policy={"Name": "unless-stopped"},
        detach=True,
    )
    limits = httpx.Limits(max_keepalive_connections=0)
    with httpx.Client(
        base_url=f"http://127.0.0.1:{port}", trust_env=False, limits=limits
    ) as client:

        def version():
            with suppress(httpx.HTTPError):
                return client.get("/api/version").json()["version"]

        server = SimpleNamespace(client=client, version=version, url=f"http://127.0.0.1:{port}")
        try:
            eventually(version)
            theirs.generate(server, num_ctx=3000, num_batch=256, num_thread=None)
            yield server
        finally:
            for container in engine.containers.list(all=True):
                container.remove(force=True)
            volume.remove()
            network.remove()
            for image in engine.images.list(IMAGE):
                image.remove(force=True)


@pytest.mark.engine
@pytest.mark.parametrize("may_read_the_volume", [True, False])
def test_their_container_is_examined_and_gives_a_run_its_image_and_model(
    their_container, engine, may_read_the_volume, monkeypatch
):
    if not may_read_the_volume:
        monkeypatch.setenv("REGBISECT_CACHE", "without-a-copy")
        allowed, closed = os.access, engine.volumes.get("their-models").attrs["Mountpoint"]
        monkeypatch.setattr(
            os, "access", lambda path, how: closed not in str(path) and allowed(path, how)
        )
    live = regbisect("diagnose", "--live", "--check")
    wanted = {"version": "0.9.6", "way": "docker", "url": their_container.url}
    assert live.result["installation"].items() >= wanted.items()
    assert live.result["live"]["values"]["decode_tps"] and not live.result["warnings"]
    assert engine.containers.get("theirs").logs().count(b"runner started") == 1
    ran = regbisect(
        "run", "--versions", "as-installed,0.9.0", "--from", "docker", "--scenario", "one.yaml"
    )
    assert (
        ran.row("ttft")["verdict"] == "better" and ("copied" in ran.stderr) != may_read_the_volume
    )
    assert ran.result["workloads"][0]["model"] == "synthetic:latest"
    assert {setup["facts"]["parallel slots"] for setup in ran.result["setups"]} == {"3"}
    assert "their-" not in shared_text(ran.folder)


@pytest.mark.engine
def test_the_advice_keeps_their_containers_name_port_network_and_models(their_container, engine):
    def settings():
        seen = engine.containers.get("theirs").attrs
        host, networks = seen["HostConfig"], set(seen["NetworkSettings"]["Networks"])
        variables = {one for one in seen["Config"]["Env"] if one.startswith("OLLAMA")}
        return host["PortBindings"], host["RestartPolicy"]["Name"], networks, variables

    ollama, before = profile.load("ollama"), settings()
    steps = installs.to_release(ollama, installation.of(ollama), "0.9.0")
    for commands, version in ((steps.commands, "0.9.0"), (steps.undo, "0.9.6")):
        # Podman's command would use this machine's own storage, and not the test's engine.
        podman = 'podman() { command podman --url "$DOCKER_HOST" "$@"; }'
        subprocess.run(["sh", "-c", "\n".join([podman, *commands])], check=True)
        assert eventually(their_container.version) == version and settings() == before
        assert theirs.generate(their_container)["eval_count"] == 4


@pytest.fixture
def stand_in(monkeypatch, tmp_path):
    """In place of every engine's client, so that nothing is called."""
    client = MagicMock()
    client.version.return_value, client.info.return_value = {"Version": "28"}, {}
    for name in ("from_env", "DockerClient"):
        monkeypatch.setattr(docker, name, lambda *_: client)
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    Path("config.json").write_text("{}")
    connect.cache_clear()
    yield client
    connect.cache_clear()


@pytest.mark.parametrize(
    ("host", "remote"),
    [
        ("ssh://me@other.invalid", True),
        ("tcp://localhost.invalid:2375", True),
        ("tcp://127.0.0.1:1", False),
        ("unix:///absent.sock", False),
    ],
)
def test_a_context_on_another_machine_is_refused(stand_in, host, remote):
    docker.ContextAPI.create_context("chosen", host=host)
    Path("config.json").write_text('{"currentContext": "chosen"}')
    if remote:
        with pytest.raises(MachineError, match="context names another machine"):
            connect()
    else:
        assert connect().client is stand_in


@posix
@pytest.mark.parametrize(
    ("files", "info", "route"),
    [
        (["nvidia-container-runtime-hook"], {}, "hook"),
        ([], {"Runtimes": {"nvidia": {}}}, "hook"),
        (["nvidia.yaml"], {"CDISpecDirs": ["."]}, "cdi"),
        (["nvidia.yaml"], {"CDISpecDirs": []}, None),
    ],
)
def test_docker_passes_an_nvidia_gpu_by_its_hook_or_by_cdi(stand_in, files, info, route):
    for name in files:
        Path(name).touch(0o755)
    stand_in.info.return_value = info
    assert connect().nvidia == route


@linux
@pytest.mark.parametrize(("security", "user"), [([], "1000:100"), (["name=rootless"], "0:0")])
def test_a_store_is_written_as_the_user_who_is_us(stand_in, security, user, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "getuid", lambda: 1000)
    monkeypatch.setattr(os, "getgid", lambda: 100)
    stand_in.info.return_value = {"SecurityOptions": security}
    stand_in.containers.create.side_effect = docker.errors.DockerException
    runtime = ContainerRuntime(Image("id", None), tmp_path, tmp_path)
    with pytest.raises(MachineError), runtime.start(lambda _: Command(["x"], {}), {}, Path("log")):
        pass
    assert stand_in.containers.create.call_args.kwargs["user"] == user


def test_each_gpu_is_asked_for_in_the_way_that_its_engine_honours():
    (for_docker,) = gpu_options("nvidia", cdi=False)["device_requests"]
    (for_podman,) = gpu_options("nvidia", cdi=True)["device_requests"]
    assert (for_docker["Capabilities"], for_podman["Driver"]) == ([["gpu"]], "cdi")
    assert gpu_options("amd", cdi=False)["devices"] == ["/dev/kfd", "/dev/dri"]


def test_an_unreachable_registry_is_a_failure_and_no_missing_tag(stand_in, closed_port):
    image = f"127.0.0.1:{closed_port}/ollama"
    stand_in.api.images.return_value = [{"RepoTags": [f"{image}:latest"]}]
    said = regbisect("versions", "--image", image, status=4).stderr
    assert "Cannot reach" in said and "Going on" not in said
