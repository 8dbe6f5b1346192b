"""Results that the first release wrote: they open whole, say the same, and resume."""

import json
import shutil
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.support.world import regbisect

STORED = ROOT / "tests/fixtures/format-1"
JOBS = ["run", "sweep", "bisection", "interrupted"]


def kept(then, now):
    """`now` without the keys that it has gained."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: kept(then[key], now[key]) for key in then if key in now}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [*map(kept, then, now)]
    return now


@pytest.mark.pictures
@pytest.mark.parametrize("job", JOBS)
def test_a_stored_job_gives_its_golden_result_and_reports(job):
    shutil.copytree(STORED / job, job)
    ran = regbisect("report", job)
    then = json.loads((STORED / job / "result.json").read_bytes())
    assert kept(then, json.loads(Path(job, "result.json").read_bytes())) == then
    assert Path(job, "report.md").read_bytes() == (STORED / job / "report.md").read_bytes()
    assert ran.stdout == (STORED / job / "terminal.txt").read_text("utf-8")
