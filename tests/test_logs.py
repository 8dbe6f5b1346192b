"""`diagnose` on logs, as people save and paste them."""

import json
import re
import shutil
import subprocess
import tracemalloc
from pathlib import Path

import pytest

from regbisect.findings import logged
from regbisect.servers import profile, user_logs
from tests.conftest import ROOT
from tests.support.world import REGBISECT, processes, regbisect, shared_text

LOGS = ROOT / "tests/fixtures/logs"
OLD, NEW = ((LOGS / f"ollama-{version}.log").read_text("utf-8") for version in ("0.9.6", "0.11.4"))


def prefixed(prefix):
    return lambda log: "".join(prefix + line for line in log.splitlines(keepends=True)).encode()


def as_docker_keeps_it(log):
    rows = ({"log": line, "stream": "stderr"} for line in log.splitlines(keepends=True))
    return "\n".join(map(json.dumps, rows)).encode()


def changes(ran):
    found = [one for one in ran.result["diagnoses"] if one["code"] == "setup_changed"]
    return {diagnosis["cause"]: diagnosis["values"] for diagnosis in found}


def in_colour(log):
    """Servers colour a line's level, its time, its status or its method."""
    return re.sub(r"\b(POST|INFO|WARNING|srv|slot| 200 )", "\x1b[97;46m\\1\x1b[0m", log)


FORMS = {
    "plain": str.encode,
    "PowerShell": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "Notepad": lambda log: log.replace("\n", "\r\n").encode("utf-8-sig"),
    "journal": prefixed("Aug 12 09:15:02 desktop ollama[1234]: "),
    "Compose": prefixed("ollama-1  | "),
    "Docker": as_docker_keeps_it,
    "colour": lambda log: in_colour(log).encode(),
    "colour in Docker": lambda log: as_docker_keeps_it(in_colour(log)),
}


@pytest.mark.parametrize("saved", FORMS.values(), ids=FORMS)
def test_two_real_logs_give_the_change_in_slots_without_a_launch(saved):
    Path("old.txt").write_bytes(saved(OLD))
    Path("new.txt").write_bytes(saved(NEW))
    ran = regbisect("diagnose", "old.txt", "new.txt")
    assert changes(ran)["parallel slots"] == ["2", "1"]
    assert changes(ran)["version"] == ["0.9.6", "0.11.4"]
    assert ran.result["launches"] == 0 and "OLLAMA_NUM_PARALLEL=2" in ran.stdout
    assert not any(diagnosis["measured"] for diagnosis in ran.result["diagnoses"])


def test_one_log_that_spans_an_update_says_the_same():
    Path("server.log").write_text(OLD + OLD + NEW + NEW, "utf-8")
    assert changes(regbisect("diagnose", "server.log"))["parallel slots"] == ["2", "1"]


def test_two_logs_of_one_setup_get_no_diagnosis():
    Path("new.log").write_text(NEW, "utf-8")
    shutil.copy("new.log", "newer.log")
    assert regbisect("diagnose", "new.log", "newer.log").result["diagnoses"] == []


def test_nothing_of_a_log_is_shared_but_its_facts():
    Path("server.log").write_text(f"{OLD}The password is Zanzibar.\n{NEW}", "utf-8")
    assert "Zanzibar" not in shared_text(regbisect("diagnose", "server.log").folder)


@pytest.mark.parametrize("filler", ["[GIN] 200 | POST /api/tags\n", "no end of line "])
def test_a_long_log_is_read_in_bounded_memory(filler, monkeypatch):
    monkeypatch.setattr(user_logs, "_BLOCK", 10_000)
    file, ollama = Path("server.log"), profile.load("ollama")
    file.write_text(f"{OLD}{filler * 200_000}\n{NEW}", "utf-8")
    tracemalloc.start()
    setups = logged.of_files([logged.read("", user_logs.blocks_of(file), ollama)], ollama).logs
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [setup.facts["parallel slots"] for setup in setups] == ["2", "1"]
    assert peak < file.stat().st_size / 5


@pytest.mark.parametrize("content", [b"", b"Dear diary", bytes(range(256)) * 9])
def test_a_file_that_is_no_log_is_refused(content):
    Path("server.log").write_bytes(content)
    assert "does not look like a log" in regbisect("diagnose", "server.log", status=2).stderr


def test_vllms_real_log_is_known_and_read():
    (setup,) = regbisect("diagnose", LOGS / "vllm-0.32.0.log").result["logs"]
    wanted = {"version": "0.32.0", "engine": "V1", "backend": "cpu", "context size": "512"}
    assert setup["facts"].items() >= (wanted | {"quantisation": "bfloat16"}).items()


TROUBLES = {
    "ollama-discovery-failed": (
        "gpu_unused",
        "failed or timed out, and 0 of the model's 29 layers",
    ),
    "ollama-embedder-last": ("layers_on_cpu", "18 of the model's 49 layers run on the CPU"),
    "ollama-idle-unload": (
        "unloads",
        "4 times for 8 requests, for 38 s each, after pauses of over 5",
    ),
    "ollama-context-shift": (
        "context_shift",
        "One reply overran the context, which shifted 9 times",
    ),
    "llamacpp-reprocessing": (
        "cache_lost",
        "4 of 5 requests read about 11,597 cached tokens again",
    ),
    "llamacpp-experts-on-cpu": ("layers_on_cpu", "The experts of 33 of the model's 49 layers"),
    "llamacpp-draft-rejected": ("draft_rejected", "Only 7% of 1,660 drafted tokens"),
    "vllm-queue": ("queueing", "Up to 90 requests wait, and the cache is full"),
    "vllm-0.6.3-preempted": ("preemption", "preempted 101 times for lack of cache"),
}
CONTROLS = ["llamacpp-healthy", "ollama-healthy", "ollama-no-gpu", "vllm-healthy"]


def sample(name):
    return (LOGS / f"{name}.log").read_text("utf-8")


HEALTHY, NO_GPU = sample("control-ollama-healthy"), sample("control-ollama-no-gpu")
NO_GPU = NO_GPU.replace("0.13.0", "0.20.7")
STARTED, LOADED = re.split(r'(?m)^(?=.*msg="starting runner")', HEALTHY)
CHAT = '[GIN] 2026/05/20 - 09:{} | 200 | {:>13} |       127.0.0.1 | POST     "/api/chat"\n'.format


def diagnosed(*logs, saved=str.encode, status=0):
    names = [f"{number}.txt" for number in range(len(logs))]
    for name, log in zip(names, logs, strict=True):
        Path(name).write_bytes(saved(log))
    return regbisect("diagnose", *names, "--check", status=status)


def signs(ran):
    return [one["sign"] for one in ran.result["diagnoses"] if one["sign"]]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", TROUBLES)
def test_a_known_trouble_is_named_with_its_evidence(name, form):
    code, evidence = TROUBLES[name]
    first, *others = diagnosed(sample(name), saved=FORMS[form], status=3).result["diagnoses"]
    assert first["code"] == code and evidence in first["message"]
    assert [one["code"] for one in others] == ["queueing"] * (code == "preemption")


@pytest.mark.parametrize("form", ["plain", "journal", "colour in Docker"])
@pytest.mark.parametrize("name", CONTROLS)
def test_a_healthy_log_gets_no_finding(name, form):
    assert "shows nothing amiss" in diagnosed(sample(f"control-{name}"), saved=FORMS[form]).stdout


def test_layers_that_the_user_keeps_off_a_real_gpu_are_not_blamed_on_the_context():
    log = sample("ollama-0.17.0-cuda")
    ran = diagnosed(log, status=3)
    (asked,) = ran.result["diagnoses"]
    assert "7 of the model's 13 layers run on the CPU, because `num_gpu`" in asked["message"]
    assert not asked["remedy"] and "num_ctx" not in ran.stdout
    wanted = {"backend": "CUDA", "GPU": "NVIDIA H100 80GB HBM3", "layers on the GPU": "6/13"}
    assert ran.result["logs"][0]["facts"].items() >= wanted.items()

    (spilt,) = diagnosed(log.replace("requested=6", "requested=-1"), status=3).result["diagnoses"]
    assert spilt["remedy"]["settings"] == ["num_ctx=16384"]


def test_unloads_come_with_the_variable_that_ends_them():
    (unloads,) = diagnosed(sample("ollama-idle-unload"), status=3).result["diagnoses"]
    assert unloads["remedy"]["settings"] == ["OLLAMA_KEEP_ALIVE=-1"]


def test_loads_within_the_keep_alive_are_reloads_and_not_unloads():
    log = sample("ollama-idle-unload").replace("KEEP_ALIVE:5m0s", "KEEP_ALIVE:1h0m0s")
    log = re.sub(r"(?m)^.* 1\.900000000s .*\n", "", log)
    assert signs(diagnosed(log, status=3)) == ["reloads"]


def test_three_models_that_are_each_loaded_once_are_no_reloads():
    load = LOADED.partition("[GIN]")[0] + CHAT("00:06", "0.2s")
    loads = [load.replace("sha256-8bf1", f"sha256-000{number}") for number in range(3)]
    assert diagnosed(STARTED + "".join(loads)).result["diagnoses"] == []


def test_the_facts_are_those_of_the_chat_model_and_not_of_the_embedder():
    (setup,) = diagnosed(sample("ollama-embedder-last"), status=3).result["logs"]
    assert (setup["facts"]["context size"], setup["facts"]["layers on the GPU"]) == (
        "4096",
        "31/49",
    )


def test_a_spill_that_a_later_load_of_the_model_mended_is_not_told():
    spilt = LOADED.replace("29/29", "20/29").replace("09:0", "08:5")
    assert diagnosed(STARTED + spilt + LOADED).result["diagnoses"] == []


@pytest.mark.parametrize("after", [NO_GPU, NO_GPU.partition('msg="starting runner"')[0]])
def test_a_restart_that_finds_no_gpu_has_lost_it(after):
    ran = diagnosed(HEALTHY + after.replace("T09:", "T11:"), status=3)
    assert signs(ran) == ["lost"] and "2026-05-20 11:00:00" in ran.stdout
    facts = ran.result["logs"][-1]["facts"]
    assert ("layers on the GPU" in facts) == (facts["backend"] == "CUDA")


def test_a_restart_that_finds_the_gpu_again_ends_that():
    assert diagnosed(HEALTHY + NO_GPU + HEALTHY).result["diagnoses"] == []


@pytest.mark.parametrize(
    ("new", "sign"), [(NO_GPU, "lost"), (HEALTHY.replace("29/29", "0/29"), "no_layer")]
)
def test_a_second_log_without_layers_on_the_gpu_is_not_the_same_setup(new, sign):
    assert signs(diagnosed(HEALTHY, new, status=3)) == [sign]


@pytest.mark.parametrize("logs", [(HEALTHY, STARTED), (STARTED, HEALTHY), (STARTED,)])
def test_a_log_that_loads_no_model_is_no_all_clear(logs):
    ran = diagnosed(*logs, status=3)
    assert "not say enough" in ran.stdout and "the set-up" in ran.result["unseen"]


def test_a_log_says_what_it_cannot_show_unless_debugging_was_on():
    assert "regbisect record" in diagnosed(HEALTHY).stdout
    assert diagnosed(HEALTHY.replace("DEBUG:INFO", "DEBUG:DEBUG")).result["unseen"] == {}


def test_an_integrated_gpu_that_is_dropped_gets_the_variable_that_admits_it():
    dropped = 'source=runner.go:1 msg="dropping integrated GPU; to enable, set X"\n'
    (unused,) = diagnosed(NO_GPU + dropped, status=3).result["diagnoses"]
    assert unused["remedy"]["settings"] == ["OLLAMA_IGPU_ENABLE=1"]


@pytest.mark.parametrize("is_held_to_one", [False, True])
def test_requests_that_overlap_beyond_the_slots_queue(is_held_to_one):
    warning = 'msg="model architecture does not currently support parallel requests"\n'
    requests = [CHAT("10:20", "20.1s"), CHAT("10:40", "39.5s"), CHAT("11:00", "59.9s")]
    log = HEALTHY + warning * is_held_to_one + "".join(requests)
    (queue,) = diagnosed(log, status=3).result["diagnoses"]
    assert queue["seen"] == {"at_once": 3, "slots": 1}
    assert (queue["remedy"] is None) == is_held_to_one


def test_requests_that_follow_each_other_closely_do_not_queue():
    requests = [CHAT(f"10:{second}", "2.95s") for second in range(10, 60, 3)]
    assert diagnosed(HEALTHY + "".join(requests)).result["diagnoses"] == []


def test_unrelated_prompts_that_are_read_whole_lost_no_cache():
    log = re.sub(r"n_past = \d+", "n_past = 3", sample("llamacpp-reprocessing"))
    ran = diagnosed(log.replace("/ 11800 tokens", "/ 9000 tokens"))
    assert ran.result["diagnoses"] == [] and "5 of them read 500 tokens or more" in ran.stdout


def test_a_growing_chat_that_is_read_whole_each_time_misses_the_cache():
    log = re.sub(r"n_past = \d+", "n_past = 3", sample("llamacpp-reprocessing"))
    (missed,) = diagnosed(log, status=3).result["diagnoses"]
    assert missed["code"] == "prompt_cache_missed"
    assert missed["seen"] == {"rereads": 4, "requests": 5, "tokens": 12000}


@pytest.mark.parametrize(("reused", "told"), [(12, ["growing_reads"]), (None, [])])
def test_the_few_tokens_that_a_template_keeps_are_no_working_cache(reused, told):
    log = HEALTHY.replace("DEBUG:INFO", "DEBUG:DEBUG")
    for turn, prompt in enumerate(range(2000, 2500, 100)):
        used = reused or prompt - 90
        log += f'msg="loading cache slot" id=0 cache={prompt - 90} prompt={prompt} used={used}'
        log += f" remaining={prompt - used}\n{CHAT(f'1{turn}:00', '0.5s')}"
    assert signs(diagnosed(log, status=3 if told else 0)) == told


@pytest.mark.parametrize(("slots", "has_changed"), [(1, True), (2, False)])
def test_reloads_name_a_context_that_keeps_changing(slots, has_changed):
    load = LOADED.partition("[GIN]")[0] + CHAT("00:06", "0.2s")
    load += 'msg=load request="{Operation:commit LoraPath:[] SIZE}"\n'
    sizes = "Parallel:1 KvSize:4096", f"Parallel:{slots} KvSize:8192"
    loads = [load.replace("SIZE", size) for size in sizes * 2]
    (reloads,) = diagnosed(STARTED + "".join(loads), status=3).result["diagnoses"]
    assert ("between 4,096 and 8,192 tokens" in reloads["message"]) == has_changed


def test_the_advised_context_holds_the_prompt_that_was_cut():
    cut = 'msg="truncating input prompt" limit=4096 prompt=20000 keep=4 new=4096\n'
    log = HEALTHY + 2 * cut + cut.replace("20000", "600000")
    (truncated,) = diagnosed(log, status=3).result["diagnoses"]
    assert truncated["remedy"]["settings"][0].endswith("=32768")


@processes
def test_a_log_can_be_piped_in():
    command = [*REGBISECT, "diagnose", "-", "--json"]
    printed = subprocess.check_output(command, input=sample("ollama-idle-unload").encode())
    assert [one["code"] for one in json.loads(printed)["diagnoses"]] == ["unloads"]


def test_a_larger_default_context_is_not_advised_for_requests_that_name_their_own():
    log = sample("ollama-context-shift").replace("CONTEXT_LENGTH:4096", "CONTEXT_LENGTH:32768")
    (shift,) = diagnosed(log, status=3).result["diagnoses"]
    assert shift["remedy"]["settings"] == ["num_ctx=8192"]


def test_a_prompt_that_quotes_a_log_is_no_part_of_it():
    quoted = json.dumps(sample("ollama-context-shift") + sample("ollama-discovery-failed"))
    line = f'level=DEBUG source=routes.go:1 msg="chat request" prompt={quoted}\n'
    ran = diagnosed(HEALTHY + line)
    assert ran.result["diagnoses"] == [] and ran.result["logs"][0]["facts"]["version"] == "0.20.7"


@pytest.mark.parametrize("server", profile.all_built_in(), ids=lambda server: server.name)
def test_no_pattern_can_run_along_a_whole_line(server):
    """Such a one takes quadratic time in a prompt that repeats its start."""
    facts = [fact.pattern for fact in (server.facts | server.log_facts).values()]
    events = [pattern for patterns in server.log_events.values() for pattern in patterns]
    assert not [one for one in (*facts, *events) if re.search(r"(?<!\\)\.[*+]", one)]


@pytest.mark.parametrize(("day", "told"), [("20", ["layers"]), ("25", [])])
def test_an_earlier_models_spill_is_named_as_that_until_it_is_days_old(day, told):
    other = LOADED.replace("sha256-8bf1", "sha256-0000").replace("09:0", "10:0")
    other = other.replace("05-20", f"05-{day}").replace("05/20", f"05/{day}")
    ran = diagnosed(STARTED + LOADED.replace("29/29", "20/29") + other, status=3 if told else 0)
    assert signs(ran) == told and ("8bf140db34c3 was loaded before" in ran.stdout) == bool(told)


def test_the_strict_report_hides_the_name_of_a_logs_model():
    for name in ("heron", "egret"):
        Path(f"{name}.log").write_text(sample("control-llamacpp-healthy").replace("heron", name))
    ran = regbisect("diagnose", "heron.log", "egret.log", "--no-prompts")
    assert "egret" in ran.stdout and not re.search("heron|egret", shared_text(ran.folder))


def test_the_strict_report_hides_the_name_of_an_earlier_model_that_spilt():
    other = LOADED.replace("8bf140db34c3", "0123456789ab")
    Path("server.log").write_text(STARTED + LOADED.replace("29/29", "20/29") + other)
    ran = regbisect("diagnose", "server.log", "--no-prompts")
    assert "8bf140db34c3 was loaded before" in ran.stdout
    assert "8bf140db34c3" not in shared_text(ran.folder)


def test_ever_longer_results_of_tools_between_short_turns_are_no_missed_cache():
    log, cached = HEALTHY.replace("DEBUG:INFO", "DEBUG:DEBUG"), 1000
    for turn, new in enumerate([600, 40, 700, 30, 850, 25, 1000, 51, 1200]):
        log += f'msg="loading cache slot" id=0 cache={cached} prompt={cached + new} used={cached}'
        log += f" remaining={new}\n{CHAT(f'1{turn}:00', '0.5s')}"
        cached += new
    assert signs(diagnosed(log)) == []
