"""What users type, paste and record is read as they meant it, or refused with the next step."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from regbisect import scenario
from regbisect.artifacts.cache import parse_size
from regbisect.artifacts.models import store
from regbisect.artifacts.sources import installation, versions
from regbisect.domain import typed_in
from regbisect.domain.result import Installation
from regbisect.domain.settings import Change
from regbisect.domain.target import Configuration
from regbisect.domain.workload import Remark, Request, Workload
from regbisect.errors import InputError
from regbisect.execute import figures
from regbisect.execute.replay import Exchange
from regbisect.execute.runtimes.watchdog import MARK
from regbisect.report.sharing import attachments
from regbisect.report.text import remarks
from regbisect.servers import environment, installs, profile
from regbisect.servers.ollama import Ollama
from regbisect.servers.reply import Reply
from tests.conftest import ROOT
from tests.support import ailments
from tests.support.world import posix, regbisect, server_options, servers

INPUTS = ROOT / "tests/fixtures/inputs"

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


def own_variables():
    return {
        name: value
        for name, value in environment.tuning(OLLAMA).items()
        if name.startswith("OLLAMA")
    }


@pytest.fixture
def running(monkeypatch):
    """Returns a function that starts a stand-in `ollama`, which ends with the test."""
    put_on_path(monkeypatch, "ollama", "print(flush=True); input()")
    with ExitStack() as stack:

        def start(verb, **variables):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = subprocess.Popen(["bin/ollama", verb], env=variables, **pipes)
            stack.enter_context(process)
            stack.callback(process.kill)
            process.stdout.readline()
            return process

        yield start


@posix
def test_the_running_servers_variables_are_measured_and_not_the_shells(
    running, service, monkeypatch
):
    monkeypatch.setenv("OLLAMA_NUM_PARALLEL", "1")
    monkeypatch.setenv("OLLAMA_FLASH_ATTENTION", "1")
    service("ActiveState=active", "Environment=OLLAMA_NUM_PARALLEL=2")
    running("serve", OLLAMA_NUM_PARALLEL="3", OLLAMA_MODELS="/models")
    assert own_variables() == {"OLLAMA_NUM_PARALLEL": "3"}
    assert store.user_stores() == [Path("/models")]


@posix
def test_of_several_servers_the_one_that_the_shell_names_counts(running, monkeypatch):
    running("serve", OLLAMA_NUM_PARALLEL="2")
    running("serve", OLLAMA_NUM_PARALLEL="3", OLLAMA_HOST="second")
    assert own_variables() == {"OLLAMA_NUM_PARALLEL": "2"}
    monkeypatch.setenv("OLLAMA_HOST", "second")
    assert own_variables() == {"OLLAMA_NUM_PARALLEL": "3"}


@posix
def test_neither_our_launch_nor_a_client_is_the_users_server(running, monkeypatch):
    monkeypatch.setenv("OLLAMA_NUM_PARALLEL", "1")
    running("serve", OLLAMA_NUM_PARALLEL="2", **{MARK: "another job"})
    running("ps", OLLAMA_NUM_PARALLEL="3")
    assert own_variables() == {"OLLAMA_NUM_PARALLEL": "1"}


@posix
def test_a_server_outside_the_named_process_tree_is_not_seen(running, monkeypatch):
    running("serve", OLLAMA_NUM_PARALLEL="2")
    monkeypatch.setenv("REGBISECT_PROCESSES_UNDER", str(running("ps").pid))
    assert own_variables() == {}


@posix
@pytest.mark.parametrize(
    ("state", "of_the_shell"), [("active", {}), ("inactive", {"OLLAMA_FLASH_ATTENTION": "1"})]
)
def test_a_service_has_the_variables_that_systemd_shows(state, of_the_shell, service, monkeypatch):
    monkeypatch.setenv("OLLAMA_NUM_PARALLEL", "1")
    monkeypatch.setenv("OLLAMA_FLASH_ATTENTION", "1")
    Path("more settings").write_text("OLLAMA_KV_CACHE_TYPE=q8\\\n_0\n")
    service(
        'Environment=OLLAMA_NUM_PARALLEL=2 "OLLAMA_NOTE=a b" OLLAMA_DEBUG=1',
        f"EnvironmentFiles={Path.cwd()}/missing (ignore_errors=yes)",
        f"EnvironmentFiles={Path.cwd()}/more settings (ignore_errors=no)",
        "UnsetEnvironment=OLLAMA_DEBUG",
        f"ActiveState={state}",
    )
    shown = {"OLLAMA_NUM_PARALLEL": "2", "OLLAMA_NOTE": "a b", "OLLAMA_KV_CACHE_TYPE": "q8_0"}
    assert own_variables() == shown | of_the_shell


@pytest.mark.parametrize("prompt", ["$", "%", "❯", "me@box:~$"])
def test_a_command_may_follow_its_prompt_without_a_space(prompt):
    pasted = (INPUTS / "paste-dollar.txt").read_text().replace("$", prompt)
    Path("paste.txt").write_text(f"{prompt}sleep 2\n{pasted}", "utf-8")
    (request,) = scenario.load("paste.txt").requests
    assert (request.path, request.pause) == ("/api/embed", 2)
    assert request.body == {"input": "A short note on rivers."}


@pytest.mark.parametrize(
    ("pasted", "line"),
    [
        ((INPUTS / "paste-backticks.txt").read_text(), 3),
        ('`{"prompt": "Hi"}`', 1),
        ('I send {\n  "prompt": "Hi"\n} and wait.', 1),
        ('See:\n> {\n>   "prompt": "Hi"\n> }', 2),
        ('Slow:\nI send `{"model": "m", "prompt": "Hi"}` to it.', 2),
        ("I send {'messages': [{'role': 'user', 'content': 'Hi'}]}", 1),
    ],
)
def test_a_body_among_sentences_is_not_taken_for_prompts(pasted, line):
    Path("paste.txt").write_text(pasted)
    said = regbisect("scenarios", "paste.txt", status=2).stderr
    assert f"line {line}: JSON stands among other text" in said


def test_a_prompt_may_quote_json_that_is_no_request():
    Path("prompts.txt").write_text('Explain `{"model": "Civic"}`.\nWhat does {x} mean?')
    assert len(scenario.load("prompts.txt").requests) == 2


CHAINED = {"input": "And then?", "previous_response_id": "resp_1"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bare.jsonl", CHAINED),
        ("raw.yaml", {"steps": [{"raw": {"path": "/v1/responses", "body": CHAINED}}]}),
    ],
)
def test_a_request_that_needs_an_earlier_reply_is_refused_before_a_download(name, content, github):
    Path(name).write_text(json.dumps(content))
    options = ["--versions", "0.1.0,0.2.0", "--from", "release", "--scenario", name]
    said = regbisect("run", *options, status=2).stderr
    assert "line 1: previous_response_id" in said and "earlier turns into `input`" in said


def test_the_remark_of_a_stored_journal_on_an_earlier_reply_keeps_its_words():
    assert "never gave" in remarks.worded([Remark("earlier_reply", (2,))])[0]


WORD = " word"
CALL = [{"function": {"name": "look_up", "arguments": {"city": "Oslo"}}}]


def singly(first, last):
    return [(number, WORD) for number in range(first, last + 1)]


@pytest.mark.parametrize(
    ("messages", "speed"),
    [
        pytest.param(singly(1, 32), 100, id="a token a chunk"),
        pytest.param([(1, " extraordinarily"), *singly(2, 32)], 100, id="a long first token"),
        pytest.param([(1, " Certainly"), *singly(2, 9), *singly(13, 32)], 100, id="some held back"),
        pytest.param([(3, WORD * 3), *singly(4, 32)], 100, id="a few merged at first"),
        pytest.param([(at, WORD * 4) for at in range(4, 33, 4)], 100, id="four a chunk"),
        pytest.param([(1, WORD), (32, WORD * 31)], 100, id="the rest in one chunk"),
        pytest.param([(16, WORD)] * 16 + singly(17, 32), 100, id="half arrive together"),
        pytest.param([(16, WORD * 16), *singly(17, 32)], None, id="half in one message"),
        pytest.param([(16, CALL), (32, CALL)], None, id="two whole calls"),
    ],
)
def test_decode_speed_counts_only_the_tokens_after_the_first_chunk(messages, speed):
    """The server makes 100 tokens a second. Each message has the number of its last token."""
    reply = Reply("/api/chat", sent=1, finished=2)
    for number, output in messages:
        key = "content" if isinstance(output, str) else "tool_calls"
        Ollama().read(reply, {"message": {key: output}}, 1 + number / 100)
    Ollama().read(reply, {"done": True, "eval_count": 32}, 2)
    exchange = Exchange(Request("", "/api/chat", {}), reply, {})
    assert figures.timing(exchange, None, 0).values.get("decode_tps") == speed


HI = {"model": "a", "prompt": "Hi"}


def record(*requests, name="recorded.jsonl"):
    """Each request is its start and its body."""
    rows = [
        {"path": "/api/generate", "body": body, "start": start, "end": start + 0.01}
        for start, body in requests
    ]
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return scenario.load(name)


def expiries(recorded, keep_alive=None, **env):
    workload = Workload(Configuration(env=env), (), recorded, keep_alive=keep_alive)
    return [request.expired for request in workload.requests]


def test_a_long_pause_is_shortened_and_keeps_its_true_length_in_a_shared_file():
    recorded = record((0, HI), (400.01, HI))
    assert [(one.pause, one.idle) for one in recorded.requests] == [(0, 0), (10, 400)]
    Path("shared.jsonl").write_text(attachments.as_file(recorded)[1])
    assert expiries(scenario.load("shared.jsonl")) == [False, True]


@pytest.mark.parametrize(
    ("pause", "asked", "the_servers", "is_unloaded"),
    [
        (400, None, None, True),
        (200, None, None, False),
        (400, "1h", None, False),
        (400, -1, None, False),
        (100, 60, "-1", True),
        (400, None, "24h", False),
        (400, None, "-1m", False),
        (100, None, "1m30s", True),
    ],
)
def test_a_pause_unloads_only_beyond_the_keep_alive(pause, asked, the_servers, is_unloaded):
    recorded = record((0, HI | {"keep_alive": asked}), (1, HI), (pause, HI))
    assert expiries(recorded, the_servers) == [False, False, is_unloaded]


def test_each_model_idles_on_its_own_and_a_configuration_may_keep_them_all():
    other = HI | {"model": "b"}
    recorded = record((0, HI), (200, other), (400, other), (401, HI))
    assert expiries(recorded) == [False, False, False, True]
    assert not any(expiries(recorded, OLLAMA_KEEP_ALIVE="-1"))


def test_a_load_that_keeps_the_model_for_ever_is_not_passed_over():
    recorded = record((0, {"model": "a", "keep_alive": -1}), (1, HI), (400, HI))
    assert expiries(recorded) == [False, False, False]


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr("regbisect.scenario.traffic.LONGEST_PAUSE", 0.01)


@pytest.mark.parametrize(("protocol", "loads"), [("ollama", "2"), ("openai", "1")])
def test_an_idle_model_is_loaded_again_where_the_server_unloads(protocol, loads, short_waits):
    facts = {"model loads": ailments.FACTS["model loads"]}
    options = [*servers(a={"load": 0}, b={"load": 0}), *server_options(protocol, facts=facts)]
    record((0, {"prompt": "Hi"}), (400, {"prompt": "Hi"}), name="requests.jsonl")
    ran = regbisect("run", *options, "--max-rounds", 1)
    assert {launch.outcome.facts["model loads"] for launch in ran.launches} == {loads}


def test_an_unload_after_idling_is_diagnosed_with_a_measured_remedy(short_waits):
    options = ailments.options({"load": 0.1}, [])
    record(*((400 * at, {"prompt": "Hi"}) for at in range(3)), name="requests.jsonl")
    (found,) = regbisect("diagnose", *options).result["diagnoses"]
    assert found["measured"] and found["ratio"] > 2
    assert found["remedy"]["settings"] == ["OLLAMA_KEEP_ALIVE=-1"]
    assert "outlast its keep-alive" in found["message"]


@pytest.mark.parametrize(("stray", "cause"), [("\xa0", "a space of"), ("\x1b[32m", "colour codes")])
def test_an_invisible_character_in_a_pasted_body_is_named(stray, cause):
    pasted = (INPUTS / "paste-dollar.txt").read_text().replace('"input"', f'{stray}"input"')
    Path("paste.txt").write_text(pasted, "utf-8")
    assert cause in regbisect("scenarios", "paste.txt", status=2).stderr


@pytest.mark.parametrize("is_an_option", [False, True])
def test_a_server_that_keeps_its_model_is_not_blamed_for_idling(
    is_an_option, short_waits, monkeypatch
):
    options = ailments.options({"load": 0.1}, [], settings=["OLLAMA_KEEP_ALIVE"])
    if is_an_option:
        options += ["--env", "OLLAMA_KEEP_ALIVE=24h"]
    else:
        pinned = json.loads(Path("fake.yaml").read_text())
        pinned["env"]["OLLAMA_KEEP_ALIVE"] = "-1"
        Path("fake.yaml").write_text(json.dumps(pinned))
        monkeypatch.setenv("OLLAMA_KEEP_ALIVE", "24h")
    record((0, {"prompt": "Hi"}), (400, {"prompt": "Hi"}), name="requests.jsonl")
    assert regbisect("diagnose", *options).result["diagnoses"] == []
