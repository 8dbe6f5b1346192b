"""Results that the first release wrote: they open whole, say the same, and resume."""

import json
import shutil
from pathlib import Path

import pytest

from regbisect.execute.probes import machine
from tests.conftest import ROOT
from tests.support.repos import tangled
from tests.support.world import kept, posix, regbisect

STORED = ROOT / "tests/fixtures/format-1"
JOBS = ["run", "sweep", "bisection", "interrupted"]


@pytest.mark.pictures
@pytest.mark.parametrize("job", JOBS)
def test_a_stored_job_gives_its_golden_result_and_reports(job):
    shutil.copytree(STORED / job, job)
    ran = regbisect("report", job)
    then = json.loads((STORED / job / "result.json").read_bytes())
    now = Path(job, "result.json").read_text("utf-8").replace(" This hint is untested.", "")
    assert kept(then, json.loads(now)) == then
    assert Path(job, "report.md").read_bytes() == (STORED / job / "report.md").read_bytes()
    assert ran.stdout == (STORED / job / "terminal.txt").read_text("utf-8")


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
    shutil.copytree(STORED / job, "out")
    text = Path("out/journal.jsonl").read_text().replace("/tmp/example", str(Path.cwd()))
    records = [*map(json.loads, text.splitlines())][:lines]
    records[0]["machine"] = vars(machine.describe([]))
    Path("out/journal.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    before = [each["started"] for each in records if each["type"] == "launch"]
    ran = regbisect("resume", "out")
    assert ran.blamed == [culprit] and ran.result["culprits"][0]["revert"]["recovered"] > 0.9
    assert [launch.started for launch in ran.launches[: len(before)]] == before
    assert sum(launch.stage.phase == "ends" for launch in ran.launches) <= 10  # not made again
    assert [each["code"] for each in ran.result["warnings"]].count("merged_branch") == 1
