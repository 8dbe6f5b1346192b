"""Each cause is found where it is, and not where it is not."""

import json
import sys
from itertools import count
from pathlib import Path

import pytest

from regbisect import scenario
from regbisect.domain.launch import Outcome, Timing
from regbisect.domain.result import Machine
from regbisect.domain.workload import Request
from regbisect.findings.symptoms import Examination
from regbisect.scenario import habits, prefixes
from regbisect.scenario.prose import prose
from regbisect.servers import profile
from tests.conftest import ROOT
from tests.support import ailments
from tests.support.github import release
from tests.support.world import (
    SERVER,
    lines_of,
    posix,
    processes,
    regbisect,
    server_options,
    servers,
    shared_text,
)

INPUTS = ROOT / "tests/fixtures/inputs"
TEXT = prose(200, 1, "text")
ONE = [{"prompt": "Hi"}]
SLOW_TOKENS = {"tokens": 9, "per_token": 0.012}
SIZED = {"per_word": 0, "context": 100, "settings": {"CONTEXT": "100"}}
SIZED |= {"with": {"CONTEXT=1024": {"context": 1024}}}
QUEUE = {"delay": 0.08, "slots": 1, "settings": {"SLOTS": "1"}, "with": {"SLOTS=4": {"slots": 4}}}
THINKER = {"thoughts": 8, "tokens": 9, "per_token": 0.01}
SPLIT = SLOW_TOKENS | {"log": "offloaded 3/7", "settings": {"LAYERS": "3"}}
SPLIT |= {"with": {"LAYERS=7": {"per_token": 0.002, "log": "offloaded 7/7"}}}
CROWDED = SLOW_TOKENS | {"settings": {"THREADS": "64"}, "with": {"THREADS=2": {"per_token": 0.002}}}


def sized(*contexts):
    return [{"prompt": "Hi", "options": {"num_ctx": context}} for context in contexts]


def diagnose(behaviour, bodies, *more, status=0):
    return regbisect("diagnose", *ailments.options(behaviour, bodies), *more, status=status)


def codes(ran):
    return [diagnosis["code"] for diagnosis in ran.result["diagnoses"]]


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr("regbisect.execute.probes.machine.usable_cores", lambda: 2)


@pytest.mark.parametrize(
    ("code", "cause", "behaviour", "bodies"),
    [
        ("reloads", "num_ctx", {"load": 0.08}, sized(1, 2, 3)),
        ("reloads", "keep_alive", {"load": 0.08}, [{"prompt": "Hi", "keep_alive": 0}] * 3),
        (
            "prompt_cache_missed",
            "prompt",
            {"per_word": 0.0004},
            [{"prompt": f"It is 12:0{minute}. {TEXT} Question {minute}"} for minute in range(3)],
        ),
        ("queueing", "SLOTS", QUEUE, [{"prompt": "Hi", "overlap": True}] * 4),
        ("thinking", "think", THINKER, ONE),
        ("layers_on_cpu", "LAYERS", SPLIT, ONE),
        ("threads", "THREADS", CROWDED, ONE),
    ],
)
def test_a_cause_is_found_and_its_remedy_measured(code, cause, behaviour, bodies):
    ran = diagnose(behaviour, bodies, "--check", status=1)
    (found,) = ran.result["diagnoses"]
    assert (found["code"], found["cause"], found["measured"]) == (code, cause, True)
    assert found["ratio"] > 1.5 and f"{found['ratio']:.1f}× as fast" in ran.stdout
    assert "# It is slow because of" in (ran.folder / "report.md").read_text()


@pytest.mark.parametrize(
    ("behaviour", "bodies"),
    [
        ({"load": 0.08}, sized(2, 2, 2)),
        ({"per_word": 0.0004}, [{"prompt": f"{TEXT} It is 12:0{minute}."} for minute in range(3)]),
        (SIZED, [{"prompt": prose(20, 1, "short")}]),
        (QUEUE, ONE * 4),
        (THINKER, [{"prompt": "Hi", "think": True}]),
        (SLOW_TOKENS | {"log": "offloaded 7/7, loaded CPU backend"}, ONE),
        (SLOW_TOKENS | {"settings": {"THREADS": "2"}}, ONE),
    ],
)
def test_healthy_traffic_gets_no_diagnosis_from_one_launch(behaviour, bodies):
    ran = diagnose(behaviour, bodies, "--check")
    assert (codes(ran), ran.result["launches"]) == ([], 1) and "No known cause" in ran.stdout


def test_a_remedy_that_gains_nothing_is_ruled_out():
    ran = diagnose({"delay": 0.1}, [{"prompt": f"{number} {TEXT}"} for number in range(2)])
    assert codes(ran) == [] and ran.result["ruled_out"][0]["code"] == "prompt_cache_missed"


def test_truncation_is_shown_by_the_tokens_that_a_larger_context_gains():
    ran = diagnose(SIZED, [{"prompt": TEXT}])
    (found,) = ran.result["diagnoses"]
    assert found["code"] == "prompt_truncated" and "100 tokens in place of 200" in found["message"]
    assert found["remedy"]["commands"][0].endswith("--env CONTEXT=1024")
    assert codes(diagnose(SIZED, [{"prompt": "verylongword " * 50}])) == []


def test_the_advised_context_holds_a_prompt_of_many_short_tokens():
    behaviour = SIZED | {"with": {f"CONTEXT={size}": {"context": size} for size in (1024, 2048)}}
    (found,) = diagnose(behaviour, [{"prompt": "a " * 1500}]).result["diagnoses"]
    assert found["remedy"]["settings"] == ["CONTEXT=2048"] and "of 1,500" in found["message"]


def test_a_keep_alive_of_the_users_is_not_pinned_away(monkeypatch):
    monkeypatch.setenv("OLLAMA_KEEP_ALIVE", "0")
    env = {"OLLAMA_HOST": "{host}:{port}", "OLLAMA_KEEP_ALIVE": "-1"}
    options = ailments.options({"load": 0.08}, ONE * 2, env=env, settings=["OLLAMA_KEEP_ALIVE"])
    (found,) = regbisect("diagnose", *options).result["diagnoses"]
    assert found["cause"] == "OLLAMA_KEEP_ALIVE" and found["measured"]


@pytest.mark.parametrize("backend", ["CUDA", "CPU"])
def test_an_unused_gpu_is_measured_only_where_a_setting_brings_it_back(backend, monkeypatch):
    machine = Machine("Linux", "x86_64", "a processor", 2, 8, ("a GPU",))
    monkeypatch.setattr("regbisect.execute.probes.machine.describe", lambda probes: machine)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    behaviour = {"tokens": 9, "log": f"loaded {backend} backend"}
    behaviour["settings"] = {"CUDA_VISIBLE_DEVICES": "0"}
    behaviour["with"] = {"CUDA_VISIBLE_DEVICES=-1": SLOW_TOKENS | {"log": "loaded CPU backend"}}
    (found,) = diagnose(behaviour, ONE).result["diagnoses"]
    assert (found["code"], found["measured"]) == ("gpu_unused", backend == "CUDA")
    assert (found["ratio"] is None) == ("A suspicion" in found["message"]) == (backend == "CPU")


@processes
def test_swapping_is_a_suspicion(monkeypatch):
    readings = count(step=900_000_000)
    monkeypatch.setattr("regbisect.execute.probes.machine.swapped_in", lambda: next(readings))
    ran = diagnose({}, ONE, "--check", status=3)
    assert codes(ran) == ["swapping"] and "900 MB" in ran.result["diagnoses"][0]["message"]


def install(monkeypatch, behaviour):
    """Puts an `ollama` 0.1.0 on the PATH."""
    servers(installed=behaviour)
    script = Path("installed/ollama")
    answer = '[ "$1" = --version ] && exec echo "ollama version is 0.1.0"'
    script.write_text(f"#!/bin/sh\n{answer}\nexec {sys.executable} -IS {SERVER}\n")
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(script.parent.absolute()), prepend=":")
    return server_options()[2:]


@posix
@pytest.mark.parametrize(("delay", "expected"), [(0.3, ["install_differs"]), (0.05, [])])
def test_the_installation_is_held_against_a_fresh_copy(delay, expected, github, monkeypatch):
    release(github, {"delay": 0.05})
    ran = regbisect("diagnose", *install(monkeypatch, {"delay": delay}), "--from", "release")
    assert codes(ran) == expected and len(ran.result["ruled_out"]) == 1 - len(expected)
    assert ("regbisect serve 0.1.0" in ran.stdout) == bool(expected)


@posix
def test_without_a_fresh_copy_the_installation_is_still_examined(github, monkeypatch):
    ran = regbisect("diagnose", *install(monkeypatch, {}), "--from", "release")
    assert "no_fresh_copy" in ran.warnings and ran.result["setups"][0]["target"] == "as-installed"


@posix
def test_as_installed_is_the_users_very_program(github, monkeypatch):
    release(github, {"delay": 0.01})
    options = [*install(monkeypatch, {"delay": 0.1}), "--from", "release", "--metric", "ttft"]
    ran = regbisect("run", "--versions", "installed,as-installed", *options)
    row, issue = ran.row("ttft"), (ran.folder / "report.md").read_text("utf-8")
    assert "regbisect verify" not in issue and "regbisect run" in issue  # It has two sources.
    assert (row["baseline"], row["target"], row["verdict"]) == ("0.1.0", "as-installed", "worse")


def test_a_server_that_does_not_run_exits_with_4():
    assert "GGML_ASSERT" in diagnose({"fault": "crash"}, ONE, status=4).stdout


def test_prompts_stay_out_of_a_report_without_them():
    bodies = [{"prompt": f"Zanzibar{number} {TEXT}"} for number in range(2)]
    ran = diagnose({"per_word": 0.0004}, bodies, "--no-prompts")
    assert "Zanzibar0" in ran.stdout and "Zanzibar" not in shared_text(ran.folder)


@posix
def test_an_all_clear_goes_on_to_the_diagnoses_and_a_much_faster_release(github):
    # Beside a request of a few milliseconds, every hiccup of the machine would be a stall.
    slow = {"delay": 0.06, "load": 0.3}
    release(github, slow, slow, slow | {"load": 0.01})
    work = [*ailments.options({}, sized(1, 2))[4:], "--metric", "ttft", "--margin", "15%"]
    ran = regbisect("investigate", "--from", "release", "--versions", "0.1.0..0.2.0", *work)
    assert "Nothing got slower" in ran.stdout and "because num_ctx changes" in ran.stdout
    assert [(one["action"], one["target"]) for one in ran.result["advice"]] == [
        ("upgrade", "0.3.0")
    ]


@pytest.mark.parametrize(
    ("name", "told"),
    [
        ("context-varies", "because num_ctx changes"),
        ("changing-first-line", "because system[0].text changes"),
        ("context-fixed", None),
        ("steady-first-line", None),
    ],
)
def test_scenarios_points_out_what_shows_without_a_launch(name, told):
    said = regbisect("scenarios", INPUTS / f"{name}.jsonl").stdout
    assert told in said if told else "regbisect diagnose" not in said


def test_no_built_in_scenario_has_a_bad_habit():
    for name in scenario.built_in():
        assert habits.of(scenario.load(name).requests, can_reload=True) == [], name


@pytest.mark.parametrize("text", [TEXT, "山川河流" * 9 + "".join(map(chr, range(0x4E00, 0x4F00)))])
def test_the_changing_words_move_to_the_end_and_none_is_lost(text):
    def request(time):
        body = {"messages": [{"role": "user", "content": "Why?"}], "system": f"At {time} : {text}"}
        return Request("", "/v1/messages", body)

    requests = [request("noon"), request("five past one")]
    first, second = prefixes.with_changes_last(requests, prefixes.partings(requests))
    assert first.body["system"] == second.body["system"] == f"At : {text}"
    assert json.dumps(second.body["messages"]).endswith('Why? five past one"}]')


def symptoms_of_ollamas(log, bodies=({"prompt": "Hi"},), **gauges):
    """Those of one launch that wrote this log, on a machine with a GPU."""
    ollama = profile.load("ollama")
    timings = [Timing(str(number), 0, {"latency": 1000}) for number in range(len(bodies))]
    outcome = Outcome(timings=tuple(timings), facts=ollama.read_facts(log), gauges=gauges)
    requests = [
        Request(one.request, "/api/generate", body, overlap=True)
        for one, body in zip(timings, bodies, strict=True)
    ]
    examination = Examination(outcome, requests, ollama, {}, has_gpu=True)
    return [*examination.of_the_traffic(), *examination.of_the_installation()]


def test_a_full_count_of_layers_does_not_hide_a_spill():
    full = "load_tensors: offloaded 49/49 layers to GPU"
    (experts,) = symptoms_of_ollamas(f"- CUDA0 (RTX): 49 layers (33 overflowing)\n{full}")
    (spill,) = symptoms_of_ollamas(full, claimed_mb=20_000, claimed_vram_mb=12_000)
    assert (experts.suspicion.seen["on_cpu"], spill.suspicion.seen["on_cpu_mb"]) == (33, 8000)
    assert not symptoms_of_ollamas(full, claimed_mb=20_000, claimed_vram_mb=20_000)


def test_an_integrated_gpu_that_ollama_drops_is_tried_with_the_variable_that_admits_it():
    (unused,) = symptoms_of_ollamas('msg="dropping integrated GPU; to enable"', claimed_vram_mb=0)
    assert [change.words for change in unused.changes] == [("OLLAMA_IGPU_ENABLE=1",)]


def test_a_queue_stays_a_finding_where_more_slots_cannot_help():
    log = 'msg="model architecture does not currently support parallel requests" Parallel:1'
    (queue,) = symptoms_of_ollamas(log, [{"prompt": "Hi"}] * 3)
    assert (queue.suspicion.code, queue.changes) == ("queueing", ())


def test_a_job_that_stops_while_it_tries_a_remedy_still_names_the_suspicion():
    file = diagnose({"load": 0.08}, sized(1, 2, 3)).folder / "journal.jsonl"
    lines = lines_of(file)
    launches = [at for at, line in enumerate(lines) if json.loads(line)["type"] == "launch"]
    file.write_text("".join(lines[: launches[3]]))
    said = regbisect("report").stdout
    assert "A suspicion: Requests reload the model" in said and "No known cause" not in said
