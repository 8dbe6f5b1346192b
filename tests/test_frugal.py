"""Where a launch is dear, an investigation spends few."""

import json
import os
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import frugal
from regbisect import findings
from regbisect.domain.launch import Outcome, Timing, processes
from regbisect.domain.result import Conclusion
from regbisect.report.pictures.within import timeline_of
from regbisect.report.result import worded
from regbisect.report.text.no_change import no_change
from regbisect.search import scouting
from regbisect.stats.counts import COUNTS
from tests.support.github import install, release
from tests.support.world import lines_of, posix, regbisect

pytestmark = posix
FAST = {"delay": 0.2, "per_token": 0.02, "load": 20, "tokens": 8, "reads": 2000, "help": "usage"}
SLOW = FAST | {"delay": 0.6}
CONTEXT = 'msg="starting llama server" cmd="ollama runner --ctx-size 4096 --parallel 1"'


def investigate(github, *behaviours, own=None, options=()):
    release(github, *behaviours)
    versions = f"0.1.0..0.{own or len(behaviours)}.0"
    return regbisect("investigate", "--from", "release", "--versions", versions, *options)


def blamed(ran):
    return [culprit["target"] for culprit in ran.result["culprits"]]


def advice(ran):
    return [(remedy["action"], remedy["target"]) for remedy in ran.result["advice"]]


def of_kind(ran, kind):
    journal = ran.journal
    return [launch for launch in ran.launches if journal.kind_of_work(launch.target) == kind]


def test_a_large_step_among_twelve_releases_takes_one_fresh_trial(github):
    ran = investigate(github, *[FAST] * 7, *[SLOW] * 5)
    assert blamed(ran) == ["0.8.0"] and advice(ran) == [("stay", "0.7.0"), ("report", "0.8.0")]
    assert processes(ran.launches) == 2 + 4 + 3 * 4
    stay = ran.result["advice"][0]
    assert (len(stay["checked"]), stay["unchecked"], stay["answers"]) == (10, ["cold-load"], "same")
    assert not of_kind(ran, "cold-load")
    assert not any("passes" in launch.outcome.gauges for launch in ran.launches)
    # No launch that gave the hint counts in the verdict.
    assert ran.result["culprits"][0]["comparison"]["rounds"] == 4
    assert {launch.stage.kind for launch in ran.journal.planned_launches} == {"confirm"}
    assert "From 0.1.0 to 0.7.0, single launches showed no large slowdown" in ran.stdout
    assert ran.stderr.index("a launch takes 2") < ran.stderr.index("versions left")


def test_a_long_load_leaves_the_requests_room_in_the_timeline(github):
    ran = investigate(github, FAST, SLOW)
    result = findings.of(ran.journal).result
    sides = [ran.journal.rounds(ran.journal.plan.stage, side)[0] for side in result.lead.sides]
    left, right = timeline_of(result, result.lead, sides).axes[-1].get_xlim()
    assert right - left < 10 and left < sides[0].outcome.timings[0].sent < right


def test_equal_releases_are_cleared_of_a_size_and_the_closer_look_works(github):
    ran = investigate(github, FAST, FAST)
    headline = ran.stdout.strip().splitlines()[0]
    assert headline.startswith("Nothing got steadily slower from 0.1.0 to 0.2.0 by more than ")
    assert processes(ran.launches) <= 16 and "freezes" in ran.stdout
    assert of_kind(ran, "long-decode")[-1].outcome.gauges["passes"] > 1
    (closer,) = [line for line in ran.stdout.splitlines() if "regbisect resume" in line]
    again = regbisect(*shlex.split(closer)[1:])
    assert "Nothing got slower" in again.stdout and "frugal" not in again.warnings


def test_one_noisy_metric_does_not_hide_what_the_others_rule_out(github):
    journal = investigate(github, FAST, FAST).journal
    result = worded(findings.of(journal), journal)
    (load,) = [row for row in result.deciding if row.metric == "load"]
    noisy = replace(load, interval=(0.2, 5), verdict="inconclusive", more_rounds=20)
    rows = [noisy if row == load else row for row in result.comparisons]
    unsure = replace(result, comparisons=rows, conclusion=Conclusion("unsure", "noise", noisy))
    _, (_, ruled_out, left_open, _) = no_change(unsure)
    assert "in time to first token" in ruled_out and "load" not in ruled_out
    assert left_open == "In model load time, even a large one is still possible."


def test_an_all_clear_sets_no_limit_for_a_metric_without_an_interval(github):
    """A row has none where the older release stalled again and again."""
    journal = investigate(github, FAST, FAST).journal
    result = worded(findings.of(journal), journal)
    (wait,) = [row for row in result.deciding if row.variant == "scenario=long-prompt"]
    stalling = replace(wait, interval=None, verdict="inconclusive", baseline_stalls=3)
    rows = [stalling if row == wait else row for row in result.comparisons]
    _, lines = no_change(replace(result, comparisons=rows))
    assert lines[1].startswith("This says nothing about time to first token (`ttft`) in long")


@pytest.fixture
def warm(monkeypatch):
    monkeypatch.setattr("regbisect.execute.page_cache.evict", lambda paths: 1.0)


@pytest.mark.parametrize("load", [20, 0.1], ids=["dear", "cheap"])
def test_an_all_clear_says_nothing_about_loads_that_stayed_warm(github, warm, load):
    ran = investigate(github, *[FAST | {"load": load}] * 2)
    assert ran.result["conclusion"]["reason"] == "cleared"
    assert ran.row("load", variant="scenario=cold-load")["interval"] is None
    assert "% in model load time" not in ran.stdout
    assert ran.stdout.count("This says nothing about model load time") == 1


def test_warm_loads_alone_clear_nothing(github, warm):
    ran = investigate(github, FAST, FAST, options=["--scenario", "cold-load"])
    assert ran.result["conclusion"]["outcome"] == "unsure"
    assert "loads were warm" in (ran.folder / "report.md").read_text()


def test_warm_loads_check_no_advice_and_rule_nothing_out(github, warm):
    ran = investigate(github, FAST | {"load": 0.1}, FAST | {"load": 0.1, "per_token": 0.06})
    assert ran.result["advice"][0]["unchecked"] == ["cold-load"]
    (answer,) = [line for line in ran.stderr.splitlines() if line.startswith("Which work got")]
    assert "is ruled out in" in answer and "loads from disk" not in answer


def test_the_time_of_further_rounds_leaves_out_the_newest_release(github):
    alone = investigate(github, FAST, SLOW).result["seconds_a_round"]
    beside = investigate(github, FAST, SLOW, FAST, own=2).result["seconds_a_round"]
    assert beside == pytest.approx(alone, rel=0.1)


def test_a_step_of_a_tenth_is_no_all_clear_on_a_quiet_machine(github):
    ran = investigate(github, FAST, FAST | {"per_token": 0.022})
    assert ran.result["conclusion"]["outcome"] == "worse"


def test_a_bare_job_finds_a_slowdown_that_shows_only_beyond_5000_tokens(github, monkeypatch):
    release(github, FAST, FAST, *[FAST | {"slow_beyond": 5000}] * 3, FAST)
    monkeypatch.setenv("PATH", str(install("0.4.0", ["0.1.0"])), prepend=os.pathsep)
    ran = regbisect("investigate", "--from", "release")
    assert blamed(ran) == ["0.3.0"] and advice(ran) == [("upgrade", "0.6.0")]
    assert "in replies deep in a context" in ran.stdout.strip().splitlines()[0]
    assert processes(ran.launches) == 4 + 2 + 4 * 4


def test_the_opening_is_read_once_in_a_launch(github):
    ran = investigate(github, FAST, FAST)
    first, *turns = of_kind(ran, "agent")[0].outcome.timings
    (reply,) = of_kind(ran, "deep-decode")[0].outcome.timings
    assert first.prompt_tokens > 8000 and first.cached_tokens < 10
    assert all(timing.cached_tokens >= 8000 for timing in (*turns, reply))
    assert "The longest prompt had 8,0" in ran.stdout


@pytest.mark.parametrize(
    ("limit", "fewest", "most"), [({"log": CONTEXT}, 3200, 4000), ({"timer": 4}, 3000, 4500)]
)
def test_the_opening_fits_the_context_and_the_speed(github, limit, fewest, most):
    """A timer of 4 s for 400 words is 100 tokens a second, and two loads take 40 s."""
    ran = investigate(github, FAST, FAST | limit)
    depths = {timing.prompt_tokens for timing in of_kind(ran, "agent")[0].outcome.timings}
    assert fewest < min(depths) and max(depths) < most
    assert f"The longest prompt had {max(depths):,} tokens" in ran.warnings["depth"]


def test_a_server_that_refuses_tools_still_gets_the_agents_session(github):
    refusing = FAST | {"fail_when": '"tools"'}
    ran = investigate(github, refusing, refusing)
    assert not any(launch.outcome.failure for launch in of_kind(ran, "agent"))


def test_a_lost_cache_steers_the_search_and_is_named(github):
    """A prompt is read so fast that the timings alone would give no hint."""
    quick = FAST | {"reads": 80_000}
    ran = investigate(github, *[quick] * 5, *[quick | {"forgets": True}] * 7)
    assert blamed(ran) == ["0.6.0"] and "narrowed" in ran.warnings
    assert 1.05 < ran.result["culprits"][0]["ratio"] < 1.4
    assert "reads again what its cache should keep" in ran.stdout


def test_a_false_hint_blames_nothing_and_the_job_goes_back_to_its_ends(github, monkeypatch):
    monkeypatch.setattr(scouting, "WIDEST", -100)
    monkeypatch.setattr(scouting, "_MOST", 0)
    monkeypatch.setattr(scouting.Hint, "shows_in", lambda hint, outcome: False)
    ran = investigate(github, FAST, FAST, FAST, FAST)
    fresh = [launch for launch in ran.launches if launch.stage.kind == "confirm"]
    assert processes(fresh) == 4 and not blamed(ran) and "narrowed" not in ran.warnings
    assert "Nothing got steadily slower from 0.1.0 to 0.4.0" in ran.stdout


def test_the_fresh_rounds_of_a_false_hint_are_kept_where_the_ends_stay(github, monkeypatch):
    monkeypatch.setattr(scouting, "WIDEST", -100)
    monkeypatch.setattr(scouting, "_MOST", 0)
    ran = investigate(github, FAST, FAST)
    assert "Nothing got steadily slower" in ran.stdout and processes(ran.launches) <= 16
    assert all(launch.round == 0 for launch in ran.launches if launch.stage.kind == "ends")
    assert "suspects" not in ran.stderr
    assert regbisect("resume", "--max-rounds", 16).result["conclusion"]["outcome"] == "same"


def test_a_hint_between_two_copies_of_a_release_is_not_followed(github, monkeypatch):
    monkeypatch.setattr(scouting, "WIDEST", -100)
    monkeypatch.setattr(scouting, "_MOST", 0)
    release(github, FAST)
    ran = regbisect("investigate", "--from", "release", "--versions", "0.1.0,0.1.0")
    assert {launch.stage.kind for launch in ran.launches} == {"ends"}


def test_replies_that_differ_get_the_advice_its_own_test_of_the_answers(github):
    ran = investigate(github, FAST | {"says": "old"}, SLOW | {"says": "new"})
    assert ran.result["advice"][0]["answers"] == "worse"


def test_a_suspect_that_fresh_launches_acquit_is_not_blamed(github, monkeypatch):
    monkeypatch.setattr(scouting.Hint, "shows_in", lambda hint, outcome: True)
    assert blamed(investigate(github, *[FAST] * 4, SLOW, SLOW)) == ["0.5.0"]


def test_of_two_steps_the_first_is_confirmed_and_the_second_left_for_resume(github):
    ran = investigate(github, FAST, FAST, SLOW, SLOW, SLOW, *[FAST | {"delay": 1.5}] * 2)
    assert blamed(ran) == ["0.3.0"] and advice(ran)[0] == ("stay", "0.2.0")
    assert "remainder" in ran.warnings and processes(ran.launches) <= 18
    assert set(blamed(regbisect("resume"))) == {"0.3.0", "0.6.0"}


def test_releases_that_crash_widen_the_blame(github):
    ran = investigate(github, FAST, FAST, FAST | {"fault": "crash"}, SLOW, SLOW)
    assert ran.result["culprits"][0]["candidates"] == ["0.3.0", "0.4.0"]


@pytest.mark.parametrize("kept", [3, 8, 30, 90])
def test_a_resumed_job_launches_nothing_twice(github, kept):
    ran = investigate(github, *[FAST] * 7, *[SLOW] * 5)
    file = ran.folder / "journal.jsonl"
    lines = lines_of(file)
    launches = [at for at, line in enumerate(lines) if json.loads(line)["type"] == "launch"]
    file.write_text("".join(lines[: launches[kept]]))
    again = regbisect("resume")
    assert blamed(again) == ["0.8.0"] and advice(again)[0] == ("stay", "0.7.0")
    assert processes(again.launches) <= 18 + 3  # A round that was cut short is played again.


def test_a_deadline_without_time_for_a_search_is_spent_on_the_ends(github):
    ran = investigate(github, *[FAST] * 7, *[SLOW] * 5, options=["--deadline", "4m"])
    assert "no time to find the release first" in ran.stderr
    assert {launch.stage.kind for launch in ran.launches[:20]} == {"ends"}


def test_limits_of_the_users_own_ask_for_the_closer_look(github):
    ran = investigate(github, FAST, FAST, options=["--max-rounds", 8])
    assert "frugal" not in ran.warnings and "Nothing got" not in ran.stdout


def test_a_setting_is_tried_after_the_first_advice_and_then_comes_first(github):
    usage = "  --chunks N   how many (default: {})\n".format
    old = FAST | {"settings": {"--chunks": "4"}, "help": usage(4)}
    new = FAST | {"settings": {"--chunks": "2"}, "help": usage(2), "slow_with": {"--chunks": "2"}}
    ran = investigate(github, old, new)
    assert ran.result["advice"][0]["settings"] == ["--chunks", "4"]
    assert any(ran.journal.workload(launch.target).asks_for_answers for launch in ran.launches)
    assert ran.stderr.index("Go back to 0.1.0") < ran.stderr.index("trying settings")

    file = Path(ran.folder, "journal.jsonl")
    lines = lines_of(file)
    tried = next(at for at, line in enumerate(lines) if json.loads(line)["type"] == "tuned")
    file.write_text("".join(lines[: tried + 1]))
    assert "--chunks 4" in regbisect("report").stdout


def outcome(facts=None, gauges=None, **counted):
    return Outcome(
        timings=(Timing("", 0, {}, 100, **counted),), facts=facts or {}, gauges=gauges or {}
    )


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("reused_tokens", outcome(cached_tokens=90), outcome(cached_tokens=0)),
        ("accepted_drafts", outcome(drafts=(8, 10)), outcome(drafts=(2, 10))),
        ("model loads", outcome({"model loads": "1"}), outcome({"model loads": "2"})),
        (
            "gpu_share",
            outcome(gauges={"claimed_mb": 10, "claimed_vram_mb": 10}),
            outcome(gauges={"claimed_mb": 10, "claimed_vram_mb": 9}),
        ),
    ],
)
def test_a_count_is_trouble_in_one_direction_and_only_where_both_sides_give_it(name, good, bad):
    worsened = COUNTS[name].worsened
    assert worsened(good, bad)
    assert not (worsened(bad, good) or worsened(good, good) or worsened(good, outcome()))


@pytest.mark.parametrize("step", ["no step", "a 10% step", "a 3× step"])
def test_the_frugal_plan_claims_nothing_false_on_recorded_noise(step):
    world = frugal.WORLDS[f"12 releases, {step}, recorded noise"]
    assert sum(world(seed)["wrong %"] for seed in range(30)) == 0


def stopped_after(ran, is_last):
    """Cuts the journal after its last such record, and reports it."""
    file = ran.folder / "journal.jsonl"
    lines = lines_of(file)
    last = max(at for at, line in enumerate(lines) if is_last(json.loads(line)))
    file.write_text("".join(lines[: last + 1]))
    return regbisect("report", ran.folder).stdout


def test_a_job_that_stops_before_its_fresh_trial_keeps_its_first_figures_and_its_suspect(github):
    ran = investigate(github, *[FAST] * 7, *[SLOW] * 5)
    said = stopped_after(ran, lambda record: record["type"] == "plan" and record.get("guests"))
    assert said.startswith("Not sure yet: 0.12.0 has about") and "suspects 0.8.0" in said
    assert "What to do" not in said


def test_a_large_estimate_is_never_called_no_change(github):
    result = findings.of(investigate(github, FAST, SLOW).journal).result
    row = replace(result.lead, verdict="inconclusive", ratio=4.35, interval=(1e-9, 1e9))
    title, _ = no_change(replace(result, conclusion=Conclusion("unsure", "noise", row), steps=()))
    assert "has about 4.35× worse" in title


def test_a_release_that_fails_while_scouting_is_named(github):
    ran = investigate(github, FAST, FAST | {"fault": "crash"}, SLOW)
    assert "0.2.0 failed to run, so a neighbour is tried" in ran.stderr
