"""What users type, paste and record is read as they meant it, or refused with the next step."""

import os
import sys
from pathlib import Path

import pytest

from regbisect import scenario
from regbisect.artifacts.cache import parse_size
from regbisect.artifacts.sources import installation, versions
from regbisect.domain import typed_in
from regbisect.domain.result import Installation
from regbisect.domain.settings import Change
from regbisect.errors import InputError
from regbisect.servers import installs, profile
from tests.support.world import posix, regbisect

OLLAMA = profile.load("ollama")


def put_on_path(monkeypatch, name, code):
    program = Path("bin", name).absolute()
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!{sys.executable}\n{code}")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)


@pytest.mark.parametrize(
    ("typed", "choice"), [("0.9", "0.9% or 90%"), ("1", "1% or 100%"), (".5", "0.5% or 50%")]
)
def test_a_margin_that_may_be_a_share_or_a_percentage_is_refused(typed, choice):
    assert choice in regbisect("run", "--margin", typed, status=2).stderr


def test_a_margin_beside_the_ambiguous_ones_is_read():
    margins = [typed_in.share(typed) for typed in ("0.49", "1%", "0.5%", "1.5")]
    assert margins == [0.49, 0.01, 0.005, 0.015]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[("500ms", 0.5), ("1m30s", 90), ("1h", 3600), ("1m30", 90), ("2 min", 120)],
        *[("1.s", 1), (".5S", 0.5), ("1s500ms", 1.5)],
    ],
)
def test_options_and_scenarios_read_the_same_times(typed, meant):
    Path("s.yaml").write_text(f"slo: {{ttft: {typed}}}\nsteps: [{{chat: Hi, pause: {typed}}}]")
    read = scenario.load("s.yaml")
    assert typed_in.seconds(typed) == read.requests[0].pause == read.slo["ttft"] / 1000 == meant


@pytest.mark.parametrize("typed", ["500", "5ms3", "-1s", "1,5s", "soon"])
def test_a_scenario_refuses_a_time_that_is_unclear(typed):
    Path("s.yaml").write_text(f"steps: [{{chat: Hi, pause: '{typed}'}}]")
    with pytest.raises(InputError, match="not a time"):
        scenario.load("s.yaml")


def test_a_size_is_binary_only_where_its_unit_says_so():
    sizes = {"1GiB": 2**30, "1.5 ki": 1536, "20G": 20 * 10**9, "500m": 500 * 10**6, "7": 7}
    assert {typed: parse_size(typed) for typed in sizes} == sizes
    with pytest.raises(InputError, match="not a size"):
        parse_size("1,5GB")


def test_three_dots_are_no_range_but_may_be_part_of_a_path():
    said = regbisect("run", "--versions", "0.9...0.12", "--from", "release", status=2).stderr
    assert "Write 0.9..0.12." in said
    assert versions.parse("./a...b") == (versions.Span("./a...b", "./a...b"),)


def test_no_built_in_fact_says_twice_how_it_is_set():
    facts = [fact for one in profile.all_built_in() for fact in one.facts.values()]
    assert not [fact for fact in facts if fact.pin and fact.set]


def test_the_advised_container_listens_on_this_machine_alone():
    steps = installs.to_release(OLLAMA, Installation("docker", "0.12.10"), "0.9.0")
    assert " -p 127.0.0.1:11434:11434 " in steps.commands[-1]
    assert "127.0.0.1 alone" in installs.ways(OLLAMA)["docker"].before


RESTORING = {
    "mac-app": "launchctl setenv OLLAMA_NUM_PARALLEL 2",
    "windows-app": "SetEnvironmentVariable('OLLAMA_NUM_PARALLEL', '2', 'User')",
    "script": "nEnvironment=OLLAMA_NUM_PARALLEL=2",
}


@pytest.mark.parametrize("way", RESTORING)
@pytest.mark.parametrize("words", [["OLLAMA_NUM_PARALLEL=4"], ["without", "OLLAMA_NUM_PARALLEL"]])
def test_undoing_a_variable_restores_its_earlier_value(way, words):
    def steps(earlier):
        present = {"OLLAMA_NUM_PARALLEL": earlier}
        return installs.to_variables(OLLAMA, Installation(way), [Change.of(words)], present)

    assert RESTORING[way] in "\n".join(steps("2").undo)
    assert steps("2'; echo") == installs.Steps()


ASKS_ITS_SERVER = """
import os, socket, psutil
host, port = os.environ["OLLAMA_HOST"].split(":")
assert (host, int(port)) in [one.laddr for one in psutil.Process().parent().net_connections()]
assert socket.create_connection((host, int(port)), timeout=10).recv(1) == b""
print("Warning: client version is 0.12.10")
"""


@posix
def test_the_installed_program_is_pointed_at_a_port_of_ours(monkeypatch):
    put_on_path(monkeypatch, "ollama", ASKS_ITS_SERVER)
    assert installation.version(OLLAMA) == "0.12.10"
