"""Which tools are taken from conda-forge, and in what versions."""

import os
import shutil
from pathlib import Path

import pytest

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.sources import conda
from regbisect.artifacts.sources.git import recipes
from regbisect.artifacts.sources.git.toolchains import Toolchains
from regbisect.artifacts.sources.source import Context
from regbisect.domain.events import Progress
from regbisect.domain.spec import SourceSpec
from regbisect.errors import MachineError
from regbisect.servers import profile
from tests.support.world import linux

pytestmark = linux
C = "cxx-compiler *"


class Asking(Progress):
    def __init__(self, answer):
        self.answer, self.questions = answer, []

    def confirm(self, question):
        self.questions.append(question)
        return self.answer


@pytest.fixture
def installed(monkeypatch):
    """It lists the first spec of each installation."""
    specs = []

    def install(context, key, label, wanted):
        specs.append(wanted[0])
        return Path(key).absolute()

    monkeypatch.setattr(conda, "install", install)
    return specs


def equipped(files, monkeypatch, present=(), progress=None):
    monkeypatch.setattr(shutil, "which", lambda name, path=None: name in present and name)
    server, spec = profile.load("ollama"), SourceSpec(toolchain=not progress)
    read = lambda file: files.get(file, "")  # noqa: E731
    instructions = recipes.choose(files, read, server, spec, None)
    context = Context(server, Cache(), progress or Progress(), None, spec)
    return Toolchains(context).equip(instructions, files, read)


@pytest.mark.parametrize(
    ("files", "present", "taken"),
    [
        ({"go.mod": "go 1.24.1\n"}, ["go"], []),
        ({"go.mod": "go 1.24.1\n"}, [], ["go-nocgo >=1.24.1,1.24.*"]),
        ({"go.mod": "go 1.22\r\ntoolchain go1.23.4\r\n"}, [], ["go-nocgo >=1.23.4,1.23.*"]),
        ({"go.mod": "go 1.9\n", "a.c": ""}, [], ["go-nocgo >=1.18,1.18.*", C]),
        (
            {"CMakeLists.txt": "cmake_minimum_required(VERSION 3.14...3.28)"},
            ["cc", "make"],
            ["cmake >=3.14"],
        ),
        ({"CMakeLists.txt": "CMAKE_MINIMUM_REQUIRED(VERSION 2.8)"}, [], ["cmake <4", "make *", C]),
        ({"Cargo.toml": 'rust-version = "1.80"'}, ["cc"], ["rust >=1.80"]),
        ({"Cargo.toml": "", "rust-toolchain": "1.81.0\n"}, [], ["rust >=1.81.0,1.81.*", C]),
        ({"Cargo.toml": "", "rust-toolchain.toml": 'channel = "stable"'}, ["cc"], ["rust *"]),
    ],
)
def test_only_what_is_missing_is_taken(files, present, taken, installed, monkeypatch):
    path = equipped(files, monkeypatch, present).env.get("PATH", os.environ["PATH"])
    assert installed == taken and path.startswith(os.environ["PATH"])


def test_nothing_is_taken_unasked_and_the_user_is_asked_once(installed, monkeypatch):
    files = {"go.mod": "go 1.24\n"}
    with pytest.raises(MachineError, match="needs go"):
        equipped(files, monkeypatch, progress=Asking(False))
    assert not installed
    user = Asking(True)
    for _ in range(2):
        equipped(files, monkeypatch, progress=user)
    assert len(user.questions) == 1 and "conda-forge" in user.questions[0] and installed


@pytest.mark.parametrize(
    ("variable", "shapes"), [("CCACHE_DIR", False), ("CCACHE_COMPILER", True), ("CXXFLAGS", True)]
)
def test_where_ccache_keeps_its_files_shapes_no_build(variable, shapes, monkeypatch):
    before = recipes.conditions("", recipes.VARIABLES), recipes.toolchain()
    monkeypatch.setenv(variable, "other")
    after = recipes.conditions("", recipes.VARIABLES), recipes.toolchain()
    assert (after != before) == shapes
