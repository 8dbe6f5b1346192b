"""A history, step by step."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from regbisect.execute.probes import machine
from regbisect.jobs.runner import Runner
from regbisect.jobs.storage.histories import HistoryFolder
from regbisect.jobs.tools import watch as watching
from tests.support.github import release
from tests.support.repos import BENCH, Repo
from tests.support.world import posix, regbisect, server_options, servers, start

pytestmark = posix
HISTORY = Path("regbisect-history")


def step(*options, status=0):
    return json.loads(regbisect("watch", *options, "--check", "--json", status=status).stdout)


def told(result):
    return [(alert["kind"], alert["target"]) for alert in result["alerts"]]


def nights():
    return [json.loads(file.read_text()) for file in sorted(HISTORY.glob("nights/*.json"))]


def page():
    return (HISTORY / "site/index.html").read_text()


@pytest.fixture
def repo():
    repo = Repo()
    assert told(step("--repo", repo.path, "--branch", "main", "--command", BENCH)) == []
    return repo


def test_a_step_is_told_once_and_its_fix_closes_it(repo):
    repo.idle(3)
    quiet = step()
    assert told(quiet) == [] and quiet["launches"] <= 40
    repo.idle(2)
    culprit = repo.cost("<b>slow", 30)
    repo.idle(2)
    assert told(step(status=1)) == [("step", culprit)]
    assert culprit in (HISTORY / "site/alerts/1/report.md").read_text()
    assert 'href="alerts/1/report.html"' in page() and "<b>" not in page()
    (entry,) = ElementTree.parse(HISTORY / "site/feed.xml").iterfind("{*}entry")
    assert "Change <b>slow" in entry.findtext("{*}title")
    repo.idle(1)
    assert told(step()) == [] and "1 open alert" in page()
    repo.cost("<b>slow", 0)
    assert "Alert 1 is fixed." in regbisect("watch").stdout and "no open alert" in page()


def test_with_nothing_new_nothing_is_launched(repo):
    assert step()["launches"] == 0 and len(nights()) == 1
    assert "Nothing is new" in regbisect("watch").stdout


def test_small_changes_are_told_as_a_creep(repo):
    for cost in range(2, 16, 2):
        repo.cost("creep", cost)
        if alerts := json.loads(regbisect("watch", "--json").stdout)["alerts"]:
            break
    (alert,) = alerts
    assert (alert["kind"], alert["previous"]["commit"]) == ("creep", repo.first) and cost < 12


def test_an_accepted_slowdown_is_the_new_anchor(repo):
    repo.cost("slow", 30)
    step(status=1)
    assert "no open alert 7" in regbisect("watch", "--accept", 7, status=2).stderr
    regbisect("watch", "--accept", 1)
    second = repo.cost("slower", 30)
    assert told(step(status=1)) == [("step", second)]
    assert "It was accepted." in page() and "1 open alert" in page()


def test_every_metric_gets_its_culprit():
    repo = Repo(files={"out": '{"a": 10.01, "b": 10.01}'})
    step("--repo", repo.path, "--command", "cat out")
    first = repo.commit("Slow a", {"out": '{"a": 20.01, "b": 10.01}'})
    second = repo.commit("Slow b", {"out": '{"a": 20.01, "b": 20.01}'})
    alerts = step(status=1)["alerts"]
    assert [(one["metric"], one["target"]) for one in alerts] == [("a", first), ("b", second)]


def test_a_changed_machine_blames_no_commit_and_diagnose_tells_of_it(monkeypatch, tmp_path):
    repo, outside = Repo(), tmp_path / "driver.txt"
    outside.write_text("0\n")
    monkeypatch.setattr(machine, "conditions", lambda probes: {"GPU and driver": "550"})
    step("--repo", repo.path, "--command", BENCH.replace("costs/*", f"costs/* {outside}"))
    outside.write_text("50\n")
    monkeypatch.setattr(machine, "conditions", lambda probes: {"GPU and driver": "560"})
    (alert,) = step()["alerts"]
    assert (alert["kind"], alert["changes"]) == ("machine", {"GPU and driver": ["550", "560"]})
    repo.idle(1)
    assert told(step()) == [] and "The machine changed" in page()
    said = regbisect("diagnose", *servers(a={}), *server_options()).stdout
    assert "The GPU and driver changed from 550 to 560" in said and "alert 1" in said


def test_a_broken_head_is_passed_and_a_lost_cache_is_rebuilt(repo, cache):
    repo.commit("Break it", {"costs/base": None})
    step("--command", f"test -d costs && {BENCH}", status=1)
    assert "not measurable" in page() and told(step(status=3)) == []
    shutil.rmtree(cache)
    repo.commit("Repair it", {"costs/base": "100\n"})
    culprit = repo.cost("slow", 30)
    assert told(step("--trust", status=1)) == [("step", culprit)]


def test_a_force_push_tells_no_slowdown_twice(repo, cache):
    repo.cost("slow", 30)
    step(status=1)
    repo.git("reset", "--hard", repo.first)
    repo.idle(1)
    repo.cost("slow", 30)
    repo.git("reflog", "expire", "--expire=now", "--all")
    repo.git("gc", "--prune=now")
    shutil.rmtree(cache)
    assert told(step("--trust")) == [] and nights()[-1]["notes"] == ["rewritten"]


def test_a_changed_benchmark_is_told_for_what_it_is():
    repo = Repo(files={"bench.sh": "echo 100.01"})
    step("--repo", repo.path, "--command", "sh bench.sh")
    repo.commit("Do more", {"bench.sh": "echo 200.01"})
    assert "If they are the benchmark itself" in regbisect("watch").stdout
    repo.idle(1)
    assert told(step("--command", "echo 900.01")) == [] and nights()[-1]["notes"] == [
        "new_benchmark"
    ]


def die_before_telling(monkeypatch):
    with monkeypatch.context() as dying:
        dying.setattr(watching, "publish", lambda history: exit(9))
        regbisect("watch", status=9)


def test_a_step_that_dies_before_it_has_told_is_finished_by_the_next(repo, monkeypatch):
    culprit = repo.cost("slow", 30)
    die_before_telling(monkeypatch)
    assert told(step(status=1)) == [("step", culprit)]
    assert told(step()) == [] and len(nights()) == 2


def interrupt_after_the_last_launch(patch):
    work = Runner.work

    def interrupted(*arguments):
        work(*arguments)
        raise KeyboardInterrupt

    patch.setattr(Runner, "work", interrupted)


def test_an_interrupted_step_leaves_its_alert_to_the_next(repo, monkeypatch):
    culprit = repo.cost("slow", 30)
    with monkeypatch.context() as patch:
        interrupt_after_the_last_launch(patch)
        assert regbisect("watch", "--json", status=130).stdout == ""
    assert told(step(status=1)) == [("step", culprit)]


def test_a_step_whose_deadline_passes_after_its_last_launch_tells_its_alert_once(repo, monkeypatch):
    culprit = repo.cost("slow", 30)
    with monkeypatch.context() as patch:
        interrupt_after_the_last_launch(patch)
        patch.setattr("regbisect.cli.results._EARLY", 3600)
        assert told(step("--deadline", "1h", status=1)) == [("step", culprit)]
    assert told(step()) == []


def test_two_steps_at_once_make_one_night(repo):
    repo.cost("slow", 30)
    jobs = [start("watch", "--check") for _ in range(2)]
    outputs = [job.communicate()[0] for job in jobs]
    assert sorted(job.returncode for job in jobs) == [0, 1], outputs
    assert len(nights()) == 2


def test_releases_are_followed_past_one_that_crashes(github):
    usual = {"delay": 0.01, "says": "usual"}
    release(github, usual, {"fault": "crash"}, usual | {"says": "other"}, usual | {"delay": 0.1})
    work = [*server_options(requests=3)[2:], "--metric", "ttft", "--answers", "--margin", "30%"]
    step("--from", "release", "--versions", "0.1.0", *work)
    assert told(step("--versions", "0.2.0", status=1)) == []
    assert step("--versions", "0.3.0", status=1)["alerts"][0]["metric"] == "answers"
    assert told(step(status=1)) == [("step", "0.4.0")] and nights()[-1]["fixed"] == [1]


def test_a_secret_is_not_kept_and_no_prompts_holds_for_the_page(monkeypatch):
    repo = Repo()
    step("--repo", repo.path, "--command", BENCH, "--env", "API_KEY=hunter22", "--no-prompts")
    repo.cost("Zanzibar", 30)
    assert "does not keep API_KEY" in regbisect("watch", status=2).stderr
    monkeypatch.setenv("API_KEY", "hunter22")
    step(status=1)
    texts = {file: file.read_text() for file in HISTORY.rglob("*.*") if file.is_file()}
    assert not any("hunter22" in text for text in texts.values())
    assert not any("Zanzibar" in text for file, text in texts.items() if "site" in file.parts)


def test_a_damaged_night_or_a_strange_folder_is_refused(repo):
    assert "is no history" in regbisect("watch", "--history", repo.path, status=2).stderr
    (HISTORY / "nights/000001.json").write_text("<<<<<<< HEAD")
    assert "000001.json is damaged" in regbisect("watch", status=2).stderr


def test_the_users_own_ignore_file_is_kept():
    HISTORY.mkdir()
    (HISTORY / ".gitignore").write_text("mine\n")
    step("--repo", Repo().path, "--command", BENCH)
    assert (HISTORY / ".gitignore").read_text() == "mine\n"


def test_the_number_of_an_alert_is_never_used_again(repo):
    first = repo.cost("slow", 30)
    step(status=1)
    (HISTORY / "nights/000002.json").unlink()
    repo.cost("slower", 60)
    assert min(alert["number"] for alert in step(status=1)["alerts"]) == 2
    assert first in (HISTORY / "site/alerts/1/report.md").read_text()


def test_a_corrected_command_is_measured_and_remembered():
    repo = Repo()
    step("--repo", repo.path, "--command", "no-such-benchmark", status=1)
    step(status=3)
    assert step("--command", BENCH)["launches"] > 0
    culprit = repo.cost("slow", 30)
    assert told(step(status=1)) == [("step", culprit)]


def test_an_open_creep_grows_and_is_told_once(repo):
    alerts = []
    for night in range(1, 11):
        repo.cost("creep", round(100 * 1.03**night) - 100)
        alerts += json.loads(regbisect("watch", "--json").stdout)["alerts"]
    assert [alert["kind"] for alert in alerts] == ["creep"] and "1 open alert" in page()
    grown = [alert for night in nights() for alert in night.get("grown", ())]
    assert grown[-1]["number"] == 1 and grown[-1]["comparison"]["ratio"] > 1.2


def test_the_head_that_came_after_a_killed_step_is_measured_too(repo, monkeypatch):
    repo.idle(1)
    die_before_telling(monkeypatch)
    culprit = repo.cost("slow", 30)
    assert told(step(status=1)) == [("step", culprit)] and len(nights()) == 3


@pytest.mark.parametrize("moment", ["begin", "publish"])
def test_an_alert_outlives_a_kill_on_the_way_to_the_next_head(repo, monkeypatch, moment):
    first = repo.cost("slow", 30)
    die_before_telling(monkeypatch)
    second = repo.cost("slower", 60)
    works = getattr(watching, moment)

    def dies_after_the_first_step(*arguments, **named):
        if moment == "begin" or len(nights()) == 3:
            exit(9)
        works(*arguments, **named)

    with monkeypatch.context() as dying:
        dying.setattr(watching, moment, dies_after_the_first_step)
        regbisect("watch", status=9)
    assert told(step(status=1)) == [("step", first), ("step", second)]
    assert told(step()) == [] and len(nights()) == 3


def test_an_alert_fails_the_gate_though_the_deadline_cuts_the_next_head_short(repo, monkeypatch):
    first = repo.cost("slow", 30)
    die_before_telling(monkeypatch)
    second = repo.cost("slower", 60)
    work = Runner.work

    def late_for_the_next_head(*arguments):
        if len(history.pending) == 2:
            raise KeyboardInterrupt
        work(*arguments)

    history = HistoryFolder(HISTORY)
    with monkeypatch.context() as patch:
        patch.setattr(Runner, "work", late_for_the_next_head)
        patch.setattr("regbisect.cli.results._EARLY", 3600)
        assert told(step("--deadline", "1h", status=1)) == [("step", first)]
    assert told(step(status=1)) == [("step", second)]


def test_a_history_goes_on_past_a_damaged_note_of_its_pending_step(repo):
    (HISTORY / ".pending").write_bytes(b"\xff\xfe\x00no path")
    culprit = repo.cost("slow", 30)
    ran = regbisect("watch", "--check", status=1)
    assert "an unfinished step that cannot go on" in ran.stderr and culprit[:7] in ran.stdout


def test_a_head_that_does_other_work_is_told_once_and_becomes_the_anchor():
    repo = Repo(files={"out": '{"ms": 10.1}'})
    step("--repo", repo.path, "--command", "cat out")
    repo.commit("Add a case", {"out": '{"ms": 10.1}\n{"ms": 900.1}'})
    assert told(step(status=3)) == [] and nights()[-1]["notes"] == ["other_work"]
    repo.idle(1)
    assert told(step()) == []
    culprit = repo.commit("Slow", {"out": '{"ms": 20.1}\n{"ms": 1800.1}'})
    assert told(step(status=1)) == [("step", culprit)]


@pytest.mark.parametrize(("other_key", "status"), [("", 1), (', "b_ms": 5.01', 3)])
def test_a_head_that_prints_zero_is_no_reference_for_the_next(other_key, status):
    printed = ('{{"a_ms": {}' + other_key + "}}").format
    repo = Repo(files={"out": printed(100.1)})
    step("--repo", repo.path, "--command", "cat out")
    repo.commit("Break it", {"out": printed(0)})
    assert told(step(status=status)) == told(step(status=3)) == []
    repo.commit("Repair it", {"out": printed(100.1)})
    assert told(step()) == []


def test_a_key_that_stays_away_stops_being_missed():
    repo = Repo(files={"out": '{"a_ms": 100.1, "b_ms": 5.01}'})
    step("--repo", repo.path, "--command", "cat out")
    repo.commit("Drop a key", {"out": '{"b_ms": 5.01}'})
    for status in (3, 3, 0):
        assert told(step(status=status)) == []
        repo.idle(1)


def test_out_may_name_the_home_folder_where_no_shell_expands_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "own"))
    step("--repo", Repo().path, "--command", BENCH, "--out=~/night")
    assert (tmp_path / "own/night/result.json").exists() and not Path("~").exists()
