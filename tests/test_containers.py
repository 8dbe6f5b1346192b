"""A real engine and registry, with images made from real Ollama. Run by `make test-containers`."""

import io
import os
import re
import subprocess
import tarfile
from pathlib import Path

import docker
import pytest

from regbisect.execute.runtimes.container import gpu_options
from tests.support.conda import install
from tests.support.repos import Repo
from tests.support.world import REGBISECT, eventually, regbisect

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
    assert engine.containers.list(all=True) == []


@pytest.mark.engine
def test_a_container_is_private_and_does_not_outlive_a_kill(engine):
    options = ["run", "--image", IMAGE, "--versions", "0.9.6,0.9.6", "--model", "synthetic"]
    job = subprocess.Popen([*REGBISECT, *options])
    (container,) = eventually(engine.containers.list, seconds=60)
    job.kill()
    job.wait()
    assert [port["HostIp"] for port in container.ports["8000/tcp"]] == ["127.0.0.1"]
    models = [each["RW"] for each in container.attrs["Mounts"] if "models" in each["Destination"]]
    assert models and not any(models)
    eventually(lambda: not engine.api.containers(all=True), seconds=10)


@pytest.mark.engine
def test_a_commit_is_built_from_its_dockerfile(engine):
    repo = Repo(files={"Dockerfile": f"FROM {IMAGE}:0.9.0\n"})
    repo.commit("Break it", {"Dockerfile": f"FROM {IMAGE}:0.9.0\nCOPY absent /\n"})
    repo.commit("Upgrade", {"Dockerfile": f"FROM {IMAGE}:0.9.6\n"})
    ran = regbisect("run", "--repo", repo.path, "--versions", "main~2,main~1,main", *WORKLOAD)
    assert ran.row("ttft")["verdict"] == "worse" and ran.result["builds"] == 3
    assert "image build failed" in ran.result["untestable"][0]["reason"]


def test_each_gpu_is_asked_for_in_the_way_that_its_engine_honours():
    (for_docker,) = gpu_options("nvidia", podman=False)["device_requests"]
    (for_podman,) = gpu_options("nvidia", podman=True)["device_requests"]
    assert (for_docker["Capabilities"], for_podman["Driver"]) == ([["gpu"]], "cdi")
    assert gpu_options("amd", podman=False)["devices"] == ["/dev/kfd", "/dev/dri"]
