"""`diagnose` on logs, as people save and paste them."""

import json
import shutil
import tracemalloc
from pathlib import Path

import pytest

from regbisect.servers import profile, user_logs
from tests.conftest import ROOT
from tests.support.world import regbisect, shared_text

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


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda log: log.replace("\n", "\r\n").encode("utf-16"),
        lambda log: log.replace("\n", "\r\n").encode("utf-8-sig"),
        prefixed("Aug 12 09:15:02 desktop ollama[1234]: "),
        prefixed("ollama-1  | "),
        as_docker_keeps_it,
    ],
)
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
    setups = user_logs.setups(file.name, user_logs.blocks_of(file), ollama)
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
