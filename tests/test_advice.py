"""Advice that holds on all the work, and that a user can carry out."""

import json
import os
import re
import socket
import time
from pathlib import Path

import httpx
import pytest

from regbisect.artifacts.sources import installation
from regbisect.domain.metrics import METRICS
from regbisect.domain.result import Container, Installation
from regbisect.domain.spec import Spec
from regbisect.jobs.tools import single
from regbisect.report.summary import MOST_LINES
from regbisect.servers import profile, tuning
from tests.support import github as github_support
from tests.support.github import release
from tests.support.repos import Repo, fingerprint
from tests.support.world import (
    PAST_HICCUPS,
    eventually,
    interrupt,
    lines_of,
    posix,
    regbisect,
    server_options,
    servers,
    start,
)
from tests.test_investigate import advice, tagged

pytestmark = posix
JSON, TOOLS, EMBEDDINGS = '"format"', '"tools"', '"input"'
FAST = {"delay": 0.012, "help": "usage"}
SLOW = FAST | {"slow_when": "messages"}
OLLAMA = profile.load("ollama")


def investigate(versions, *options):
    return regbisect("investigate", "--from", "release", "--versions", versions, *options)


def chat():
    Path("chat.yaml").write_text("steps: [{chat: A question}]")
    return ["--scenario", "chat.yaml", "--metric", "ttft"]


def costs(remedy):
    return {row["variant"].split()[0].removeprefix("scenario=") for row in remedy["costs"]}


def install(version, monkeypatch, history=()):
    monkeypatch.setenv("PATH", str(github_support.install(version, history)), prepend=os.pathsep)


def test_a_bare_investigation_measures_the_users_update_and_says_how_to_go_back(
    github, monkeypatch
):
    release(github, FAST, FAST, FAST, SLOW, SLOW, SLOW)
    install("0.5.0", monkeypatch, history=["0.2.0"])
    monkeypatch.setenv("COLUMNS", "80")
    ran = regbisect("investigate", "--from", "release")
    assert "You have 0.5.0, and it is compared with 0.2.0, which you had until" in ran.stderr
    stay = ran.result["advice"][0]
    assert stay["commands"][0].startswith("regbisect serve 0.3.0 --from release")
    assert stay["commands"][1].endswith("install -c conda-forge ollama==0.3.0")
    assert stay["undo"][0].endswith("ollama==0.5.0") and "default" in stay["checked"]
    assert "Go back to 0.3.0." in ran.stdout and ran.stdout.rstrip().endswith("report.html")
    lines = ran.stdout.splitlines()
    assert sum(max(1, -(-len(line) // 80)) for line in lines) <= MOST_LINES
    steps = re.findall(r"(?m)^Step (\d) of 6: ", ran.stderr)
    assert steps == list("123456") and not re.search("(?m)^Round", ran.stderr)
    assert ran.stderr.index("First figures in ordinary chat, unconfirmed") < ran.stderr.index(
        "round 1"
    )


def test_the_look_back_starts_from_the_date_of_the_installed_release(github, monkeypatch):
    release(github, FAST, FAST, SLOW, SLOW, SLOW)
    for number, day in enumerate(["2020-01", "2020-05", "2020-09", "2020-12", "2024-01"], 1):
        github.more[f"v0.{number}.0"] = {"published_at": f"{day}-01T00:00:00Z"}
    install("0.4.0", monkeypatch)
    ran = regbisect("investigate", "--from", "release", *chat(), "--max-rounds", 1)
    assert "You have 0.4.0, and it is compared with 0.2.0, from May 2020" in ran.stderr


def test_the_job_starts_at_the_oldest_release_that_can_load_the_model(github):
    too_old = FAST | {"fail_when": "model"}
    release(github, too_old, too_old, too_old, FAST, FAST, SLOW, SLOW)
    ran = investigate("0.1.0..0.7.0", *chat())
    assert (
        "`0.1.0` could not run your work, so the job starts at `0.4.0`"
        in ran.warnings["starts_later"]
    )
    assert ran.blamed == ["0.6.0"] and advice(ran)[0] == ("stay", "0.5.0")
    journal = ran.folder / "journal.jsonl"
    journal.write_text("".join(lines_of(journal)[:-3]))
    assert len(regbisect("resume").launches) == len(ran.launches)


def test_a_release_that_leaves_a_little_of_a_huge_slowdown_is_an_upgrade_with_that_cost():
    job = tagged("echo 100", "echo 100000", "echo 140")
    remedies = regbisect(*job, "--versions", "1.0.0..1.1.0").result["advice"]
    (upgrade,) = [remedy for remedy in remedies if remedy["action"] == "upgrade"]
    assert upgrade["target"] == "1.2.0" and upgrade["costs"][0]["ratio"] == pytest.approx(1.4)


def test_an_upgrade_that_breaks_other_work_is_not_the_first_advice(github):
    newest = FAST | {"fail_when": TOOLS, "slow_when": EMBEDDINGS}
    release(github, FAST, FAST | {"slow_when": JSON}, newest)
    stay, upgrade = investigate("0.1.0..0.2.0").result["advice"]
    assert (stay["action"], stay["target"], upgrade["action"]) == ("stay", "0.1.0", "upgrade")
    assert upgrade["fails"] == ["tools", "agent"] and "embeddings" in costs(upgrade)
    assert "tools" not in upgrade["checked"] and "default" in upgrade["checked"]


def test_work_that_a_thinking_model_never_reaches_is_not_listed_as_checked(github):
    thinking = FAST | {"thoughts": 99, "must_think": True}
    release(github, thinking, thinking | {"slow_when": EMBEDDINGS})
    stay = investigate("0.1.0..0.2.0").result["advice"][0]
    assert "default" in stay["checked"] and "tools" in stay["unchecked"]


@pytest.mark.parametrize("failing", range(1, 13, 2))
def test_one_failed_launch_does_not_move_the_advice_to_an_older_release(failing, tmp_path):
    count = f"echo >> {tmp_path}/n; [ $(wc -l < {tmp_path}/n) != {failing} ]"
    job = tagged("echo 100", "echo 100", f"{count} && echo 100", "echo 300", "echo 300")
    assert advice(regbisect(*job, "--versions", "1.0.0..1.4.0"))[0] == ("stay", "1.2.0")


def test_going_back_names_what_the_release_before_the_step_had_lost_already(github):
    early = FAST | {"fail_when": TOOLS, "slow_when": EMBEDDINGS}
    late = early | {"slow_when": [EMBEDDINGS, JSON]}
    release(github, FAST, early, early, late)
    ran = investigate("0.1.0..0.4.0")
    best = ran.result["advice"][0]
    assert (best["action"], best["target"], best["fails"]) == ("stay", "0.1.0", [])
    for other in ran.result["advice"][1:]:
        assert other["action"] == "report" or other["fails"] == ["tools"]
    assert {"metric": "lost_replies", "variant": "scenario=tools"} in ran.result["unexplained"]


def test_a_setting_names_the_other_work_that_it_slows(github):
    old = FAST | {"settings": {"OLLAMA_FAST_JSON": "1"}}
    new = FAST | {"settings": {"OLLAMA_FAST_JSON": "0"}, "slow_when": JSON}
    release(github, old, new | {"with": {"OLLAMA_FAST_JSON=1": {"slow_when": EMBEDDINGS}}})
    ran = investigate("0.1.0..0.2.0")
    (setting,) = [remedy for remedy in ran.result["advice"] if remedy["action"] == "set"]
    assert setting["settings"] == ["OLLAMA_FAST_JSON=1"] and "embeddings" in costs(setting)
    assert setting["commands"][0].endswith("--env OLLAMA_FAST_JSON=1")
    assert advice(ran)[0] == ("stay", "0.1.0")


@pytest.mark.parametrize("command", ["investigate", "bisect"])
def test_a_second_metric_that_got_worse_elsewhere_gets_its_own_culprit(command):
    printed = """echo '{{"parse_ms": {}, "render_ms": {}, "sort_ms": {}}}'""".format
    _, *job = tagged(printed(100, 100, 100), printed(100, 200, 100), printed(900, 200, 300))
    ran = regbisect(command, *job, "--good", "v1.0.0", "--bad", "v1.2.0")
    metrics = [culprit["comparison"]["metric"] for culprit in ran.result["culprits"]]
    assert metrics == ["parse_ms", "render_ms"] and len(set(ran.blamed)) == 2
    assert [row["metric"] for row in ran.result["also"]] == ["sort_ms"]
    assert ran.result["unexplained"] == [] and "made render_ms 2.00× worse" in ran.stdout


def test_a_variable_and_a_request_option_each_go_where_they_work(github):
    old = FAST | {"settings": {"OLLAMA_SLOTS": "2"}, "log": "--ctx-size 4096"}
    new = FAST | {"settings": {"OLLAMA_SLOTS": "1"}, "log": "--ctx-size 8192"}
    new |= {"slow_when": "question", "with": {"OLLAMA_SLOTS=2": {"fast_when": '"num_ctx": 4096'}}}
    release(github, old, new)
    said = " ".join(investigate("0.1.0..0.2.0", *chat(), *PAST_HICCUPS).stdout.split())
    assert "OLLAMA_SLOTS=2 in the server's environment" in said
    assert "end num_ctx=4096 among the options of each request" in said


def test_a_flag_that_the_server_rejects_by_name_is_launched_only_once():
    usage = "  --chunks N   how many (default: {})\n".format
    old = FAST | {"settings": {"--chunks": "4"}, "help": usage(4)}
    new = FAST | {"settings": {"--chunks": "2"}, "slow_with": {"--chunks": "2"}}
    new["help"] = usage(2) + "  --bogus      cache more\n  --other   something"
    ran = regbisect("investigate", *servers(old=old, new=new), *server_options()[:2], *chat())
    flags = [ran.journal.targets[launch.target].configuration.flags for launch in ran.launches]
    assert sum("--bogus" in own for own in flags) <= 1
    assert advice(ran)[0][2:] == ("--chunks", "4")


NEW_FLAGS = """
--draft N                               this has been removed (default: 16)
--cache-layers N                        a number, or auto (default: auto)
--checkpoint-every N                    make a checkpoint every N tokens (default: 1)
-cram, --cache-ram N                    the most memory for the cache (default: 8192, 0 - disable)
--cache-idle-slots, --no-cache-idle-slots
                                        save idle slots in the cache (default: enabled)
"""


def test_candidates_are_ranked_by_their_bearing_and_numbers_are_no_switches():
    fillers = "".join(
        f"--{letter}x, --no-{letter}x                 a nicety (default: enabled)\n"
        for letter in "abcdefghijklmnopqrst"
    )
    known = "--threads N                 how many (default: 2)\n"
    old = tuning.SelfDescription({}, "", known)
    new = tuning.SelfDescription({}, "", known + fillers + NEW_FLAGS)
    found = tuning.candidates(profile.load("llama.cpp"), old, new, METRICS["rss_growth"])
    first, second, *rest = (" ".join(words) for words in found)
    assert {first, second} == {"--cache-ram 0", "--no-cache-idle-slots"}
    assert all(words.endswith("x") for words in rest)


def test_a_variable_of_the_users_that_is_newly_read_is_a_suspect_and_less_context_a_cost(github):
    old = FAST | {"settings": {"OLLAMA_DEBUG": "0"}, "log": "--ctx-size 2048"}
    new = old | {"settings": {"OLLAMA_DEBUG": "0", "OLLAMA_CONTEXT_LENGTH": "2048"}}
    large = {"delay": 0.09, "log": "--ctx-size 8192"}
    release(github, old, new | {"with": {"OLLAMA_CONTEXT_LENGTH=8192": large}})
    Path("unpinned.yaml").write_text("steps: [{generate: Hello}]")
    work = ["--scenario", "unpinned.yaml", "--metric", "ttft"]
    ran = investigate("0.1.0..0.2.0", *work, "--env", "OLLAMA_CONTEXT_LENGTH=8192")
    best = ran.result["advice"][0]
    assert best["settings"] == ["without", "OLLAMA_CONTEXT_LENGTH"]
    assert ran.result["investigation"]["tried"] == [best["settings"]]
    assert best["shrinks"] == {"context size": ["8192", "2048"]}
    assert "reads `OLLAMA_CONTEXT_LENGTH`" in ran.warnings["newly_read"]
    assert "report" not in [remedy["action"] for remedy in ran.result["advice"]]
    assert "without OLLAMA_CONTEXT_LENGTH" in (ran.folder / "report.md").read_text()


def test_an_interrupted_search_keeps_its_suspect_and_advises_nothing_unmeasured(github):
    release(github, FAST, FAST, SLOW, SLOW, FAST)
    journal = investigate("0.1.0..0.4.0", *chat()).folder / "journal.jsonl"
    lines = lines_of(journal)
    confirming = '"phase":"search","kind":"confirm"'
    cut = next(place for place, line in enumerate(lines) if confirming in line)
    journal.write_text("".join(lines[: cut + 1]))
    ran = regbisect("report")
    assert re.search(r"The search suspects 0.3.0 \(\d+%\).*, which is not confirmed", ran.stdout)
    assert "What to do" not in ran.stdout


def test_an_upgrade_is_told_and_kept_before_the_first_good_release_is_sought(github):
    release(github, FAST, SLOW, SLOW, FAST, FAST)
    ran = investigate("0.1.0..0.2.0", *chat(), *PAST_HICCUPS)
    assert ran.stderr.index("Upgrade to 0.5.0.") < ran.stderr.index("Upgrade to 0.4.0.")
    journal = ran.folder / "journal.jsonl"
    lines = lines_of(journal)
    cut = next(place for place, line in enumerate(lines) if "newest so far" in line)
    journal.write_text("".join(lines[: cut + 4]))
    said = regbisect("report").stdout
    assert "Upgrade to 0.5.0." in said and "Rare stalls were not ruled out" in said


def test_a_hint_stands_once_and_only_where_it_can_be_the_cause(github):
    attends = {"log": "FlashAttention:true"}
    release(
        github, FAST, FAST | attends, SLOW | attends | {"log": "FlashAttention:true NumThreads:2"}
    )
    variants = ["--vary", "top_k=1,2", "--max-rounds", 6]
    ran = regbisect("run", "--from", "release", "--versions", "0.1.0..0.3.0", *chat(), *variants)
    told = [warning["message"] for warning in ran.result["warnings"]]
    (attention,) = [message for message in told if "flash attention" in message]
    assert "OLLAMA_FLASH_ATTENTION" not in attention


def test_the_deadline_ends_a_job_with_what_it_knows():
    options = [*servers(a={"delay": 0.3}, b={"delay": 0.3}), *server_options(), "--margin", "0.01%"]
    job, began = (
        start("investigate", *options, "--max-rounds", 2000, "--deadline", "8s"),
        time.time(),
    )
    said = job.communicate()[0]
    assert job.returncode in (0, 4) and time.time() - began < 60
    assert "The deadline has passed" in said and "regbisect resume" in said


def test_the_apps_logs_tell_which_version_ran_before(monkeypatch):
    binary = Path("Ollama.app/Contents/Resources/ollama").absolute()
    binary.parent.mkdir(parents=True)
    binary.write_text("#!/bin/sh\necho ollama version is 0.12.10")
    binary.chmod(0o755)
    monkeypatch.setenv("PATH", str(binary.parent), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(Path.cwd()))
    Path(".ollama/logs").mkdir(parents=True)
    for age, (name, version) in enumerate([("", "0.12.10"), ("-1", "0.11.4"), ("-2", "0.9.0")]):
        log = Path(f".ollama/logs/server{name}.log")
        log.write_text(f'msg="Listening on 127.0.0.1:11434 (version {version})"')
        os.utime(log, (1e9 - age, 1e9 - age))
    own = installation.of(OLLAMA)
    assert (own.way, own.version, own.previous) == ("mac-app", "0.12.10", "0.11.4")


def test_serve_runs_a_release_with_the_users_settings_and_leaves_their_store(github, monkeypatch):
    release(github, FAST | {"settings": {"OLLAMA_SLOTS": "1"},
                            "with": {"OLLAMA_SLOTS=3": {"tokens": 3}}})  # fmt: skip
    regbisect("synthetic", "own-models")
    before = fingerprint("own-models")
    monkeypatch.setenv("OLLAMA_SLOTS", "3")
    job = start("serve", "0.1.0", "--from", "release", "--port", 0)
    address = eventually(lambda: re.search(r"ready at (\S+?)/?\. ", job.stdout.readline()))[1]
    reply = httpx.post(f"{address}/api/generate", json={"prompt": "Hi"}, trust_env=False)
    interrupt(job)
    assert job.wait() == 0 and json.loads(reply.text.split("\n")[-2])["eval_count"] == 3
    assert fingerprint("own-models") == before


def test_serve_never_takes_the_port_of_a_running_server():
    with socket.create_server(("127.0.0.1", 0)) as running:
        port = running.getsockname()[1]
        said = regbisect("serve", "0.1.0", "--from", "release", "--port", port, status=2).stderr
    assert f"already running on port {port}" in said


def test_a_date_that_is_none_does_not_break_the_advice(github, monkeypatch):
    release(github, FAST, SLOW)
    install("0.2.0", monkeypatch)
    journal = investigate("0.1.0..0.2.0", *chat()).folder / "journal.jsonl"
    journal.write_text(journal.read_text().replace('"date":null', '"date":"last spring"'))
    assert "last spring" in journal.read_text() and "Go back to 0.1.0" in regbisect("report").stdout


def test_serve_knows_the_server_from_its_repository():
    repo = Repo(files={"CMakeLists.txt": 'project("llama.cpp" C CXX)\n'})
    spec = Spec.of("run", versions="main", repo=str(repo.path))
    assert single.profile_for(spec).name == "llama.cpp"


def test_a_container_is_advised_its_replacement_and_the_way_back(github, monkeypatch):
    release(github, FAST, SLOW)
    own = Installation("docker", "0.2.0", container=Container("docker", "mine", "ollama/ollama"))
    monkeypatch.setattr(installation, "of", lambda profile: own)
    said = investigate("0.1.0..0.2.0", *chat()).stdout
    assert "rename mine mine-before" in said and "rename mine-before mine" in said
    assert "regbisect serve" not in said
