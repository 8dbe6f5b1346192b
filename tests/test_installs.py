"""The commands that keep a piece of advice, and what they must leave as it was."""

import os
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from regbisect.artifacts.models import store
from regbisect.artifacts.sources import environments, pypi
from regbisect.domain.result import Compose, Container, Installation
from regbisect.domain.settings import Change
from regbisect.execute.probes import nvml
from regbisect.report.text.remedies import where_to_set
from regbisect.servers import installs, profile
from tests.support.github import release
from tests.support.world import posix, regbisect, shared_text
from tests.test_advice import FAST, SLOW, chat, install
from tests.test_outside_world import context, own_model
from tests.test_servers import Store

pytestmark = posix
OLLAMA, VLLM = profile.load("ollama"), profile.load("vllm")
SLOTS = [Change.of(["OLLAMA_NUM_PARALLEL=2"])]
SCRIPT = "curl -fsSL https://ollama.com/install.sh | OLLAMA_VERSION=0.9.0 sh"
WAYS = {
    "script": SCRIPT,
    "mac-app": SCRIPT,
    "windows-app": '$env:OLLAMA_VERSION="0.9.0"; irm https://ollama.com/install.ps1 | iex',
    "homebrew": "brew version-install ollama@0.9.0",
    "conda": "conda install -c conda-forge ollama==0.9.0",
}
CONTAINER = Container("docker", "llm", "ollama/ollama", options=("--env=OLLAMA_NUM_PARALLEL=1",))


def typed(commands, **programs):
    """Runs them in a shell whose programs of these names are the given scripts."""
    Path("bin").mkdir(exist_ok=True)
    for name, script in programs.items():
        Path("bin", name).write_text(f'#!/bin/sh\necho {name} "$@" >> calls\n{script}')
        Path("bin", name).chmod(0o755)
    env = {"PATH": f"{Path('bin').absolute()}:{os.defpath}"}
    subprocess.run(["sh", "-c", "\n".join(commands)], env=env, check=False)
    return Path("calls").read_text().splitlines()


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_installing_has_its_command_and_a_way_back(way):
    steps = installs.to_release(OLLAMA, Installation(way, "0.12.10"), "0.9.0")
    assert WAYS[way] in steps.commands
    assert steps.undo and steps.undo != steps.commands
    assert bool(installs.ways(OLLAMA)[way].updates) == way.endswith("-app")
    assert not installs.to_release(OLLAMA, Installation(way), "1; rm -rf ~").commands


@pytest.mark.parametrize(
    ("own", "unit"),
    [(Installation("script"), "ollama"), (Installation("conda", unit="llm"), "llm")],
)
def test_a_services_variable_gets_a_file_of_its_own_that_the_way_back_removes(own, unit):
    steps = installs.to_variables(OLLAMA, own, SLOTS, {})
    file = shlex.split(steps.commands[1])[-1]
    assert (
        "Environment=OLLAMA_NUM_PARALLEL=2" in steps.commands[1] and f"/{unit}.service.d/" in file
    )
    assert steps.undo == (f"sudo rm {file}", steps.commands[-1])
    assert steps.undo[-1].endswith(f"restart {unit}")


def test_the_lines_of_their_unit_survive_the_install_script():
    Path("ollama.service").write_text("Environment=OLLAMA_MODELS=/big\n")
    steps = installs.to_release(OLLAMA, Installation("script", "0.12.10"), "0.9.0")
    commands = [command.replace("/etc/systemd/system/", "") for command in steps.commands]
    script = "echo 'echo new > ollama.service'"
    calls = typed(commands, sudo='exec "$@"', curl=script, systemctl="")
    assert "OLLAMA_MODELS" in Path("ollama.service").read_text()
    assert calls[-1] == "systemctl restart ollama"


@pytest.mark.parametrize("builds", [True, False])
def test_homebrew_unlinks_and_moves_the_service_only_once_the_other_release_is_there(builds):
    steps = installs.to_release(OLLAMA, Installation("homebrew", "0.12.10"), "0.9.0")
    brew = (
        f'[ "$1" = services ] && echo "ollama started"; [ "$1" != list ] || {str(builds).lower()}'
    )
    calls = typed(steps.commands, brew=brew)
    assert calls[0] == "brew tap --force homebrew/core"
    assert (
        ("brew unlink ollama" in calls) == ("brew services start ollama@0.9.0" in calls) == builds
    )


def test_the_mac_app_is_ended_as_its_installer_does():
    steps = installs.to_variables(OLLAMA, Installation("mac-app"), SLOTS, {})
    assert steps.commands[-1].startswith("pkill -x Ollama;")


def test_a_variable_that_the_app_overrides_is_set_in_the_app():
    own = Installation("mac-app", set_by_app=("OLLAMA_CONTEXT_LENGTH",))
    changes = [Change.of(["OLLAMA_CONTEXT_LENGTH=8192"])]
    assert not installs.to_variables(OLLAMA, own, changes, {}).commands
    assert "the app's own settings" in where_to_set(changes, own)


def test_under_compose_only_the_services_image_changes_and_the_way_back_is_their_release():
    compose = Compose("webui", "llm", ("/srv/web ui/compose.yaml",))
    own = Installation("docker", "0.12.10", container=replace(CONTAINER, compose=compose))
    steps = installs.to_release(OLLAMA, own, "0.9.0")
    assert steps.commands == (
        "# In /srv/web ui/compose.yaml, in the service llm, set image: ollama/ollama:0.9.0",
        "docker compose -p webui -f '/srv/web ui/compose.yaml' up -d --no-deps llm",
    )
    assert steps.undo[0].endswith("image: ollama/ollama:0.12.10")


def test_a_containers_variable_takes_the_place_of_its_old_value():
    own = Installation("docker", "0.12.10", container=CONTAINER)
    calls = typed(installs.to_variables(OLLAMA, own, SLOTS, {}).commands, docker="")
    options = "--name llm --restart=no --env=OLLAMA_NUM_PARALLEL=2"
    assert calls[-1] == f"docker run -d {options} ollama/ollama:0.12.10"


def test_a_way_back_that_is_typed_too_early_removes_nothing():
    steps = installs.to_release(OLLAMA, Installation("docker", container=CONTAINER), "0.9.0")
    assert len(typed(steps.undo, docker='[ "$1" != inspect ]')) == 1


@pytest.mark.parametrize("container", [None, replace(CONTAINER, is_replaceable=False)])
def test_a_container_that_cannot_be_copied_is_only_told_its_image(container):
    steps = installs.to_release(OLLAMA, Installation("docker", container=container), "0.9.0")
    assert steps.commands == ("docker pull ollama/ollama:0.9.0",)


def test_going_back_names_the_models_the_security_fix_and_the_months_that_it_costs(
    github, monkeypatch
):
    release(github, *[FAST] * 16, SLOW, SLOW)
    github.more |= {
        "v0.16.0": {"published_at": "2026-01-01"},
        "v0.18.0": {"published_at": "2026-04-05"},
    }
    install("0.18.0", monkeypatch)
    own_model(requires="0.17.0")
    options = ["--versions", "0.16.0..0.18.0", "--model", "synthetic", *chat()]
    ran = regbisect("investigate", "--from", "release", *options)
    said = " ".join(ran.stdout.split())
    assert "cannot load your mine:latest (from 0.17.0)" in said and "3 months of fixes" in said
    assert "CVE-2026-7482" in said and ran.result["advice"][0]["lacks_fixes"] == ["0.17.1"]
    assert "mine:latest" not in shared_text(ran.folder)


def test_an_older_driver_is_advised_the_builds_that_were_measured():
    older = VLLM.cuda_12
    image = installs.to_release(VLLM, Installation("docker", gpu="nvidia"), "0.21.0", older)
    assert image.commands == ("docker pull vllm/vllm-openai:v0.21.0-cu129",)
    indexes = {"vllm==0.21.0": older.installer_options("0.21.0")}
    wheel = installs.to_packages({"vllm": "0.21.0"}, {"vllm": "0.19.0"}, indexes)
    assert wheel.commands[0].endswith("0.21.0/cu129 --torch-backend cu129")
    assert wheel.undo == ("pip install vllm==0.19.0",)


@pytest.mark.parametrize(("driver", "variant"), [((12, 8), "/cu129"), ((13, 0), "")])
def test_a_commits_wheel_suits_the_driver(driver, variant, monkeypatch):
    def files_of(package, index):
        name = "vllm-1-py3-none-any.whl"
        return [SimpleNamespace(package_type="wheel", filename=name, url=f"{index}/{name}")]

    monkeypatch.setattr(nvml, "cuda_version", lambda: driver)
    monkeypatch.setattr(environments, "files_of", files_of)
    monkeypatch.setattr(environments, "install", lambda context, label, needs, *_: needs[0])
    commit = SimpleNamespace(commit="abc", label="abc", date=None)
    assert f"/abc{variant}/vllm-1" in pypi.commit_wheel(
        context("vllm", "nvidia"), VLLM.pypi, commit, None
    )


def test_ollamas_hidden_copies_are_no_models_and_embedding_gemma_embeds():
    own = Store()
    layers = [own.blob(b"GGUF", "model")]
    own.name("vectors", {"config": own.blob({"model_family": "gemma-embedding"}), "layers": layers})
    hidden = own.path / store.manifest_path(f"llamacpp:{'a' * 64}")
    store.write_manifest(
        own.path, f"llamacpp:{'a' * 64}", {"config": own.blob({}), "layers": layers}, {}
    )
    assert hidden.exists()
    assert [(one.name, one.embeds) for one in store.models_in(own.path)] == [
        ("vectors:latest", True)
    ]


@pytest.mark.parametrize("is_exported", [False, True])
def test_no_container_is_replaced_without_its_key(is_exported):
    container = replace(CONTAINER, options=("--env=LLAMA_API_KEY",))
    steps = installs.to_release(OLLAMA, Installation("docker", container=container), "0.9.0")
    Path("calls").touch()
    calls = typed([*["export LLAMA_API_KEY=k"] * is_exported, *steps.commands], docker="")
    assert bool(calls) == is_exported and "First export" in steps.commands[0]


def test_a_release_is_installed_into_the_servers_environment_and_not_the_shells():
    steps = installs.to_release(OLLAMA, Installation("conda", "0.12.10", prefix="/my env"), "0.9.0")
    assert steps.undo == ("conda install -p '/my env' -c conda-forge ollama==0.12.10",)
    wheel = installs.to_packages({"vllm": "0.19.0"}, {}, {}, "/venv")
    assert wheel.commands == ("uv pip install vllm==0.19.0 --python /venv",)
