"""Real releases from conda-forge. Only large effects are asserted."""

import json
import re
import signal
import subprocess
import zipfile
from pathlib import Path

import pytest

from regbisect import scenario
from regbisect.artifacts.cache import Cache
from regbisect.artifacts.models import synthetic
from tests.conftest import ROOT
from tests.support.conda import ollama
from tests.support.repos import fingerprint
from tests.support.world import REGBISECT, needs, posix, regbisect, shared_text

pytestmark = [pytest.mark.real, posix]
CHAT = "steps: [{chat: {messages: 7, lines: 2, words: 6}, max_tokens: 8}]"


def conda(command, versions, *options, steps=CHAT):
    Path("chat.yaml").write_text(steps)
    workload = list(options)
    for flag, usual in {"--model": "synthetic", "--scenario": "chat.yaml"}.items():
        if flag not in options:
            workload += [flag, usual]
    return regbisect(command, "--from", "conda", "--versions", versions, *workload)


def test_a_bisection_of_releases_gets_past_one_that_crashes():
    ran = conda("bisect", "0.9.0,0.9.6,0.11.5,0.11.10")
    assert ran.blamed == ["0.9.6"] and ran.result["culprits"][0]["ratio"] > 5
    assert "--good 0.9.0 --bad 0.9.6" in ran.stdout


def test_a_crash_is_reported_with_its_decisive_line():
    (broken,) = conda("run", "0.9.0,0.11.5").result["untestable"]
    assert broken["target"] == "0.11.5" and "GGML_ASSERT" in broken["reason"]


def test_a_version_that_is_not_on_offer_gets_the_nearest():
    said = regbisect("run", "--from", "conda", "--versions", "0.9.1..0.9.5", status=2).stderr
    assert "0.9.0, 0.9.6" in said and "--repo" in said


def test_changed_work_and_a_changed_timer_are_told_for_what_they_are():
    assert (
        "`0.6.4` differs"
        in conda("run", "0.6.3,0.6.4", "--max-rounds", 1).warnings["prompt_tokens"]
    )
    # With one long message the old timer spans nearly all of ttft, so its fall is far beyond noise.
    steps = "steps: [{chat: {messages: 1, lines: 36, words: 6}, max_tokens: 8, repeat: 2}]"
    ran = conda("run", "0.12.4,0.12.5", "--max-rounds", 4, steps=steps)
    assert "prompt timer" in ran.warnings["timer_changed"]


@needs("curl")
def test_recorded_traffic_shows_the_slowdown_and_so_does_the_reproducer():
    import ollama as official  # these two would cost every worker a second
    import openai

    messages = scenario.load("default").requests[2].body["messages"]
    with ollama("0.9.0") as url:
        command = [*REGBISECT, "record", "app.jsonl", "--to", url, "--port", "0"]
        recorder = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        proxy = re.search(r"http://[\d.:]+", recorder.stderr.readline())[0]
        own = official.Client(proxy, headers={"Authorization": "Bearer hunter22"}, trust_env=False)
        assert own.list().models
        chunks = list(own.chat("synthetic", messages, stream=True, options={"num_predict": 8}))
        theirs = openai.OpenAI(base_url=f"{proxy}/v1", api_key="hunter22")
        events = list(
            theirs.chat.completions.create(
                model="synthetic", messages=messages[2:], stream=True, max_tokens=8
            )
        )
        recorder.send_signal(signal.SIGINT)
        assert recorder.wait() == 0 and chunks[-1].done and len(chunks) > 4 < len(events)
    assert "hunter22" not in Path("app.jsonl").read_text()
    assert [each.path for each in scenario.load("app.jsonl").requests] == [
        "/api/chat",
        "/v1/chat/completions",
    ]

    ran = regbisect(
        "run", "--from", "conda", "--versions", "0.9.0,0.9.6", "--scenario", "app.jsonl"
    )
    assert ran.row("ttft")["verdict"] == "worse" and ran.row("ttft")["ratio"] > 3

    zipfile.ZipFile(ran.folder / "report.zip").extractall("attached")
    Path("store-0.9.0").rename("used")
    waits = []
    for version in ("0.9.0", "0.9.6"):
        with ollama(version) as url:
            printed = subprocess.check_output(["sh", "attached/reproduce.sh", url], text=True)
        waits.append(float(re.search(r"001: first byte (\S+)", printed)[1]))
    assert waits[1] > 3 * waits[0]


@needs("perf")
def test_explain_names_the_tokenizer_in_a_stripped_release():
    conda("run", "0.9.0,0.9.6")
    functions = regbisect("explain", "--only", "functions").result["explanation"]["functions"]
    assert functions[0]["name"].endswith(".Encode")


def test_two_models_of_which_one_is_a_modelfile():
    Path("Modelfile").write_text('FROM synthetic\nPARAMETER num_ctx 1024\nSYSTEM """Be\nbrief"""')
    ran = conda(
        "run", "0.9.0,0.9.6", "--scenario", "two-models", "--model", "Modelfile", "--max-rounds", 1
    )
    assert [one.outcome.lost for one in ran.launches] == [0, 0]
    assert ran.result["setups"][0]["facts"]["model loads"] == "2"
    assert "--ctx-size 2048" in next((ran.folder / "logs").glob("*0.9.0.log")).read_text()


def test_every_short_scenario_runs():
    ran = regbisect(
        "run", "--from", "conda", "--versions", "0.9.0,0.9.0", "--survey", "--max-rounds", 1
    )
    kinds = len(scenario.SURVEY) - len(scenario.DEEP)
    assert [each.outcome.failure for each in ran.launches] == [None] * 2 * kinds
    assert len({row["variant"] for row in ran.result["comparisons"] if row["primary"]}) == kinds


def test_a_gguf_file_is_imported_and_cold_steps_reload_it():
    regbisect("synthetic", "store")
    before = fingerprint("store")
    steps = "steps: [{generate: Hello, max_tokens: 4, repeat: 2, cold: true}]"
    ran = conda("run", "0.9.0,0.9.6", "--model", "store/model.gguf", "--max-rounds", 1, steps=steps)
    assert [each["facts"]["model loads"] for each in ran.result["setups"]] == ["3", "3"]
    assert fingerprint("store") == before
    imported = Cache().root.glob("models/*-settings/blobs/*")
    assert max(blob.stat().st_size for blob in imported) < 10_000


def test_two_llama_cpp_builds():
    ran = conda(
        "run", "b5649,7423", "--server", "llama.cpp", "--max-rounds", 2, "--scenario", "default"
    )
    assert ran.row("decode_tps")["rounds"] == 2 and ran.row("ttft")["target"] == "7423"
    assert [each["facts"]["context size"] for each in ran.result["setups"]] == ["4096", "4096"]
    assert ran.result["untestable"] == []


def test_two_setups_of_one_llama_cpp_build():
    configs = ["one=-np 1", "four=-np 4 -ctk q8_0", "bad=--no-such-flag"]
    options = [word for config in configs for word in ("--config", config)]
    ran = conda("run", "9222", "--server", "llama.cpp", "--max-rounds", 2, *options)
    assert [each["facts"]["parallel slots"] for each in ran.result["setups"]] == ["1", "4"]
    assert [each["facts"]["KV cache"] for each in ran.result["setups"]] == ["f16", "q8_0"]
    assert "invalid argument: --no-such-flag" in ran.result["untestable"][0]["reason"]


@pytest.mark.parametrize(
    ("server", "version", "recording", "codes"),
    [
        ("ollama", "0.12.10", "context-varies", ["reloads"]),
        ("ollama", "0.12.10", "context-fixed", []),
        ("llama.cpp", "7700", "changing-first-line", ["prompt_cache_missed"]),
        ("llama.cpp", "7700", "steady-first-line", []),
    ],
)
def test_a_clients_habit_is_diagnosed_and_its_control_is_not(server, version, recording, codes):
    named = ["--server", server, "--versions", version, "--from", "conda", "--model", "synthetic"]
    ran = regbisect("diagnose", ROOT / f"tests/fixtures/inputs/{recording}.jsonl", *named)
    found = [(one["code"], one["measured"]) for one in ran.result["diagnoses"]]
    assert found == [(code, True) for code in codes]


@pytest.mark.parametrize("options", [[], ["--metric", "answers"]])
def test_a_release_that_breaks_a_model_with_scaled_rope_is_told_as_other_answers(options):
    writer = synthetic._generator(Path("rope.gguf"), 10_240, 64)
    writer.add_rope_scaling_factor(8)
    synthetic._save(writer)
    versions = ["--from", "conda", "--versions", "0.11.11,0.12.0", "--max-rounds", 2]
    ran = regbisect("run", *versions, "--model", "rope.gguf", *options, "--check", status=1)
    assert ran.result["conclusion"]["outcome"] == "other_answers"


def test_a_private_report_of_the_users_own_chat_is_verified_without_trust(
    monkeypatch, tmp_path_factory
):
    turns = [f"The Zanzibar merger closes in week {week}.\nTell nobody." for week in range(7)]
    roles = ["user", "assistant"] * 4
    messages = [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]
    ran = conda(
        "run", "0.9.0,0.9.6", steps=json.dumps({"steps": [{"chat": messages, "max_tokens": 8}]})
    )
    assert ran.result["look_alike"]["answer"] == "reproduced"
    assert "Zanzibar" not in shared_text(ran.folder)
    monkeypatch.chdir(tmp_path_factory.mktemp("maintainer"))
    assert regbisect("verify", ran.folder / "report.zip").result["verified"] == "reproduced"
