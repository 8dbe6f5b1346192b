"""Results that earlier releases wrote: they open whole, say the same, and resume."""

import json
import shutil
from pathlib import Path

import pytest

from regbisect.execute.probes import machine
from tests.conftest import ROOT
from tests.support.repos import Repo, fingerprint, slowed_by_a_default, tangled
from tests.support.world import kept, portable_server_options, posix, regbisect

STORED = ROOT / "tests/fixtures/format-1"
JOBS = ["run", "sweep", "bisection", "interrupted"]
FORMAT_2 = ROOT / "tests/fixtures/format-2"
FORMAT_3 = ROOT / "tests/fixtures/format-3"
FORMAT_2_JOBS = [
    "investigation",
    "interrupted",
    "explanation",
    "verification",
    "settings",
    "packages",
]


def moved_here(stored, lines=None):
    """Copies a stored job to `out`, as if it had run here. Returns when its launches began."""
    shutil.copytree(stored, "out")
    text = Path("out/journal.jsonl").read_text().replace("/tmp/example", str(Path.cwd()))
    records = [*map(json.loads, text.splitlines())][:lines]
    records[0]["machine"] = vars(machine.describe([]))
    Path("out/journal.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return [record["started"] for record in records if record["type"] == "launch"]


@pytest.mark.pictures
@pytest.mark.parametrize(
    "stored",
    [*(STORED / job for job in JOBS), *(FORMAT_2 / job for job in FORMAT_2_JOBS), FORMAT_3 / "run"],
    ids=lambda stored: f"{stored.parent.name}/{stored.name}",
)
def test_a_stored_job_gives_its_golden_result_and_reports(stored):
    job = stored.name
    shutil.copytree(stored, job)
    ran = regbisect("report", job)
    then = json.loads((stored / "result.json").read_bytes())
    now = json.loads(Path(job, "result.json").read_bytes())
    if job in ("bisection", "interrupted") and stored.parent == STORED:
        then["command"][then["command"].index("main")] = "63c6cbab41"  # A branch moves on.
    assert without_sentences(kept(then, now)) == without_sentences(then)
    assert Path(job, "report.md").read_bytes() == (stored / "report.md").read_bytes()
    assert ran.stdout == (stored / "terminal.txt").read_text("utf-8")


def without_sentences(result):
    """The golden reports hold the wording, which may change. Keys and figures may not."""
    warnings = [(warning["code"], warning["target"]) for warning in result["warnings"]]
    return result | {"warnings": warnings}


def verdicts(result):
    rows = [*result["comparisons"], *result["steps"], *result["requests"]]
    culprits = [(each["target"], each["confirmed"]) for each in result["culprits"]]
    return [(row["verdict"], row["interval"]) for row in rows], culprits


@pytest.mark.parametrize("stored", [*JOBS, "ollama", "run/report.zip"])
def test_verdicts_outlast_a_change_in_the_statistics(stored, monkeypatch):
    monkeypatch.setattr("regbisect.stats.assess.Contrast.verdict", "inconclusive")
    then = json.loads((STORED / stored.partition("/")[0] / "result.json").read_bytes())
    now = json.loads(regbisect("report", STORED / stored, "--out", "out", "--json").stdout)
    again = json.loads(regbisect("report", "out/report.zip", "--out", "again", "--json").stdout)
    assert verdicts(then) == verdicts(now) == verdicts(again)


@pytest.mark.parametrize("job", JOBS)
def test_a_journal_without_its_result_is_judged_from_its_launches(job):
    shutil.copytree(STORED / job, job, ignore=shutil.ignore_patterns("result.json"))
    then = json.loads((STORED / job / "result.json").read_bytes())
    now = json.loads(regbisect("report", job, "--json").stdout)
    assert verdicts(now)[1] == verdicts(then)[1]
    for key in ("baseline", "target", "variant", "metric", "verdict", "rounds"):
        assert now["steps"][0][key] == then["steps"][0][key]
    reverts = [[each["revert"]["recovered"] for each in one["culprits"]] for one in (then, now)]
    assert reverts[0] == reverts[1]


@posix
@pytest.mark.parametrize(
    ("job", "lines"), [("interrupted", None), *(("bisection", at) for at in (5, 9, 60, -6))]
)
def test_an_interrupted_job_resumes_and_keeps_its_launches(job, lines):
    _, culprit = tangled()
    before = moved_here(STORED / job, lines)
    ran = regbisect("resume", "out", "--trust")
    assert ran.blamed == [culprit] and ran.result["culprits"][0]["revert"]["recovered"] > 0.9
    assert [launch.started for launch in ran.launches[: len(before)]] == before
    assert sum(launch.stage.phase == "ends" for launch in ran.launches) <= 10  # not made again
    assert [each["code"] for each in ran.result["warnings"]].count("merged_branch") == 1


def advised(result):
    return [
        (advice["action"], advice["target"], *advice["settings"]) for advice in result["advice"]
    ]


def test_a_zip_of_format_2_says_what_its_folder_says():
    then = json.loads((FORMAT_2 / "investigation/result.json").read_bytes())
    archive = FORMAT_2 / "investigation/report.zip"
    now = json.loads(regbisect("report", archive, "--out", "out", "--json").stdout)
    assert verdicts(now) == verdicts(then)
    assert advised(now) == advised(then)


@posix
def test_an_interrupted_investigation_of_format_2_ends_as_the_whole_one_did(monkeypatch):
    portable_server_options(monkeypatch)
    _, culprit = slowed_by_a_default()
    before = moved_here(FORMAT_2 / "interrupted")
    ran = regbisect("resume", "out", "--trust")
    whole = json.loads((FORMAT_2 / "investigation/result.json").read_bytes())
    assert ran.blamed == [culprit]
    *earlier, (patch, _) = advised(ran.result)
    assert earlier == advised(whole) and patch == "patch"
    assert [launch.started for launch in ran.launches[: len(before)]] == before
    assert sum(launch.stage.phase == "ends" for launch in ran.launches) == 8


@posix
@pytest.mark.parametrize("job", ["explanation", "verification", "settings"])
def test_other_jobs_of_format_2_resume(job, monkeypatch):
    portable_server_options(monkeypatch)
    slowed_by_a_default()
    before = moved_here(FORMAT_2 / job, lines=-4)
    ran = regbisect("resume", "out", "--trust")
    then = json.loads((FORMAT_2 / job / "result.json").read_bytes())
    assert [launch.started for launch in ran.launches[: len(before)]] == before
    assert ran.result["verified"] == then["verified"]
    assert ran.result["steps"][0]["verdict"] == "worse"
    assert [culprit["settings"] for culprit in ran.result["culprits"]] == [
        culprit["settings"] for culprit in then["culprits"]
    ]
    assert (ran.folder / "undo.patch").exists() == (job == "explanation")


def test_a_zip_of_format_3_says_what_its_folder_says():
    then = json.loads((FORMAT_3 / "run/result.json").read_bytes())
    archive = FORMAT_3 / "run/report.zip"
    now = json.loads(regbisect("report", archive, "--out", "out", "--json").stdout)
    assert verdicts(now) == verdicts(then) and now["conclusion"]["outcome"] == "worse"


@posix
def test_a_history_of_format_1_goes_on_and_keeps_its_alert():
    repo = Repo()
    repo.cost("slow", 30)
    shutil.copytree(FORMAT_3 / "history", "history")
    before = fingerprint("history/nights")
    regbisect("watch", "--history", "history", "--repo", repo.path, "--trust", "--check")
    culprit = repo.cost("slower", 100)
    ran = regbisect("watch", "--history", "history", "--check", "--json", status=1)
    (alert,) = json.loads(ran.stdout)["alerts"]
    assert (alert["number"], alert["target"]) == (2, culprit)
    assert "2 open alerts" in Path("history/site/index.html").read_text()
    assert before.items() < fingerprint("history/nights").items()
