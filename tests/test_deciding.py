"""Jobs whose answer must be no wider than what they measured, under limits that mean one thing."""

import json
import random
import re
import shlex
import threading
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from benchmarks.simulation import Machine, SimulatedLab, compare, normal
from regbisect.cli import terminal
from regbisect.domain.journal import Workload
from regbisect.domain.launch import Outcome
from regbisect.domain.metrics import METRICS
from regbisect.domain.options import DEFAULTS, OPTIONS
from regbisect.domain.typed_in import seconds
from regbisect.jobs.lab.turns import Turns
from regbisect.search.bisection import revert_helps
from regbisect.search.budget import COMPARING, SEARCHING
from regbisect.search.order import balanced
from regbisect.search.trial import Trial
from regbisect.search.until import ends_known
from regbisect.stats.assess import Rules
from tests.support.world import eventually, lines_of, posix, regbisect, server_options, servers
from tests.test_investigate import advice, tagged
from tests.test_verdicts import headline, printing


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_each_target_gets_each_position_and_each_predecessor_equally_often(size):
    rounds = [balanced(range(size), number, seed=7) for number in range(20 * size)]
    launches = [target for order in rounds for target in order]
    positions = Counter(placed for order in rounds for placed in enumerate(order))
    for counts in (positions, Counter(pairwise(launches))):
        assert len(counts) == size**2
        assert all(abs(count - 20) <= (1 if size == 2 else 2) for count in counts.values())


@posix
def test_a_version_that_slows_the_next_launch_is_told_and_is_not_called_faster(tmp_path):
    last = tmp_path / "last"
    last.write_text("a")
    script = f'[ "$(cat {last})" = a ] && echo 1200 || echo 1000; basename "$PWD" > {last}'
    ran = regbisect("run", *servers(a={}, b={}), "--command", script, "--check")
    assert ran.row("value")["verdict"] == "same"
    assert "20% worse `value` after `./a` than after `./b`" in ran.warnings["carry_over"]


def slow_to_load_and_to_finish():
    """The first token comes as early, and tokens come as fast, but there are five times as many."""
    old = {"delay": 0.05, "per_token": 0.005, "tokens": 10, "load": 0.02}
    return [*servers(old=old, new=old | {"tokens": 90, "load": 0.4}), *server_options()]


def test_an_investigation_follows_whatever_is_shown_to_be_worse():
    ran = regbisect("investigate", *slow_to_load_and_to_finish(), "--check", status=1)
    assert not ran.result["investigation"]["is_clear"]
    assert ran.result["culprits"][0]["comparison"]["metric"] == "load"
    assert [step["metric"] for step in ran.result["steps"]] == ["load"]


@pytest.mark.parametrize("job", ["run", "investigate"])
def test_a_worse_row_leads_even_where_the_user_chose_another_metric(job):
    ran = regbisect(job, *slow_to_load_and_to_finish(), "--metric", "ttft", "--margin", "40%")
    assert re.match(r"## `./new` has .* worse model load time than `./old`", headline(ran))
    assert "`--metric load` follows this one" in (ran.folder / "report.md").read_text("utf-8")


@posix
def test_work_that_the_old_end_cannot_do_gets_no_all_clear():
    job = tagged('[ "$X" = a ] && echo 100', "echo 100")
    ran = regbisect(*job, "--versions", "1.0.0..1.1.0", "--vary", "X=a,b")
    assert not ran.result["investigation"]["is_clear"]
    assert "Not sure: 1.0.0 fails with X=b, so nothing was compared with it" in ran.stdout


@posix
def test_an_all_clear_names_the_work_that_neither_end_can_do():
    job = tagged('[ "$X" = a ] && echo 100', '[ "$X" = a ] && echo 101')
    ran = regbisect(*job, "--versions", "1.0.0..1.1.0", "--vary", "X=a,b")
    assert ran.result["investigation"]["is_clear"]
    assert "This says nothing about X=b" in ran.stdout


@pytest.mark.parametrize("default", [COMPARING, SEARCHING])
@pytest.mark.parametrize(
    ("rounds", "time", "played"), [(500, None, 500), (None, 8 * 3600, 480), (7, 8 * 3600, 7)]
)
def test_a_limit_is_the_only_one_that_holds(default, rounds, time, played):
    machine = Machine([1, 1.05], normal(0.5, 0))
    compare(SimulatedLab(machine, seconds=30), 0, ("ttft",), default.limited(rounds, time))
    assert machine.launches == 2 * played


UNDECIDED = {"a": [100, 190, 60, 130, 85, 150, 70], "b": [180, 65, 140, 80, 160, 75, 125, 95, 110]}


@posix
def test_a_time_limit_lifts_the_default_on_rounds():
    ran = regbisect("run", *printing(**UNDECIDED), "--max-time", "5s")
    assert ran.row("value")["rounds"] > COMPARING.rounds


@posix
def test_an_unresolved_investigation_suggests_a_command_that_works(tmp_path):
    costs = [f"echo >> {tmp_path}/n; echo {100 + 4 * step}" for step in range(12)]
    first = regbisect(*tagged(*costs), "--versions", "1.0.0..1.11.0", "--max-rounds", 40)
    journal = first.folder / "journal.jsonl"
    unresolved = {"type": "note", "message": {"code": "unresolved", "names": ["a", "b"]}}
    records = [json.loads(line) for line in lines_of(journal)]
    kept = [record for record in records if record["type"] not in ("blame", "searched")]
    journal.write_text("".join(json.dumps(record) + "\n" for record in [*kept, unresolved]))
    suggested = re.search(r"regbisect (resume .*)", regbisect("report").stdout)[1]
    assert suggested.endswith("--max-rounds 80")
    regbisect(*shlex.split(suggested), "--trust")  # Its first line was rewritten above.


def test_the_speed_of_replies_of_four_tokens_does_not_hold_up_the_answer():
    short = {"delay": 0.05, "tokens": 4, "per_token": 0.0002}
    ran = regbisect("run", *servers(a=short, b=short), *server_options(), "--margin", "30%")
    speed = ran.row("decode_tps")
    assert speed["verdict"] == "same" or speed["below_resolution"]
    assert ran.row("ttft")["verdict"] == "same" and speed["more_rounds"] is None


@posix
def test_two_adjacent_releases_claim_no_fresh_rounds():
    ran = regbisect("investigate", *printing(a=[100, 101], b=[300, 301]))
    assert {launch.stage.phase for launch in ran.launches} == {"ends"}
    report = (ran.folder / "report.md").read_text("utf-8")
    assert "Confirmed in 4 rounds" in report and "fresh" not in report


@posix
def test_copies_that_differ_are_a_false_alarm():
    options = printing(a=[100, 100, 300, 300])  # One copy always gets the slow launches.
    ran = regbisect("investigate", *options, "--versions", "./a,./a")
    assert headline(ran) == "## Not sure: a version differed from itself, which is a false alarm"
    assert "copies_differ" in ran.warnings
    assert ran.result["culprits"] == ran.result["advice"] == []


def test_a_subset_of_settings_does_not_take_the_place_of_a_configuration_with_its_name():
    behaviour = {"delay": 0.015, "settings": {"-np": "1"}, "slow_with": {"-np": "4"}}
    configs = ["--config", "base=", "--config", "base -fa=-fa -np 4"]
    ran = regbisect(
        "bisect",
        *servers(a=behaviour),
        *server_options(),
        *configs,
        "--metric",
        "ttft",
        "--with-prompts",
    )
    assert [culprit["settings"] for culprit in ran.result["culprits"]] == [["-np", "4"]]
    flags = {target.variant: target.configuration.flags for target in ran.journal.targets.values()}
    assert len(flags) == len(ran.journal.targets) and ("-fa",) in flags.values()
    assert len(ran.journal.of(Workload)) == 1


def test_configurations_that_generate_other_numbers_of_tokens_get_a_warning():
    configs = [f"{name}=BEHAVIOUR='{{\"tokens\": {n}}}'" for name, n in (("few", 4), ("many", 9))]
    options = [*servers(a={}), *server_options(), "--config", configs[0], "--config", configs[1]]
    assert "4 → 9" in regbisect("run", *options, "--max-rounds", 2).warnings["output_tokens"]


@posix
def test_a_short_check_of_equal_versions_passes_and_says_what_it_cannot_rule_out():
    ran = regbisect("run", *printing(a=[100, 101], b=[101, 100]), "--check", "--max-rounds", 10)
    assert ran.row("value")["verdict"] == "same"
    assert "Rare stalls were not ruled out" in ran.stdout


@posix
def test_an_upgrade_from_few_rounds_says_what_it_cannot_rule_out():
    job = tagged("echo 100", "echo 300", "echo 100")
    ran = regbisect(*job, "--versions", "1.0.0..1.1.0", "--max-rounds", 8)
    assert advice(ran) == [("upgrade", "1.2.0")]
    assert "Rare stalls were not ruled out in 8 rounds" in ran.stdout


def test_a_number_in_quotes_in_a_scenario_is_that_number():
    Path("s.yaml").write_text('options: {num_ctx: "4096", top_p: "0.5"}\nsteps: [{generate: x}]')
    options = [*servers(a={}, b={}), *server_options()[:2], "--scenario", "s.yaml"]
    ran = regbisect("run", *options, "--max-rounds", 1)
    sent = (ran.folder / ran.launches[0].log).read_text()
    assert '"num_ctx": 4096' in sent and '"top_p": 0.5' in sent


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("1m30", 90), ("1h30", 5400), ("1h 30m 5", 5405), ("90", 90), ("2min", 120)],
)
def test_a_time_as_people_type_it(typed, meant):
    assert seconds(typed) == meant


@pytest.mark.parametrize("typed", ["30s5", "1.5.5", "m", "0", "1d", "1 30"])
def test_what_is_no_time_is_refused(typed):
    with pytest.raises(ValueError, match="not a time"):
        seconds(typed)


@posix
def test_a_benchmarks_key_named_commit_is_judged():
    chosen = servers(a={}, b={})
    for name, time in (("a", 100), ("b", 300)):
        Path(name, "out").write_text(json.dumps({"insert": 100, "commit": time}))
    ran = regbisect("run", *chosen, "--command", "cat out", "--check", status=1)
    assert ran.row("commit")["verdict"] == "worse"


@posix
@pytest.mark.parametrize("new", [5, 6])
def test_numbers_too_coarse_for_the_margin_get_a_warning_and_no_verdict(new):
    ran = regbisect("run", *printing(a=[5], b=[new]), "--check", status=3)
    assert ran.row("value")["verdict"] == "inconclusive"
    assert "steps of 20%" in ran.warnings["coarse"] and "too few digits" in headline(ran)


@posix
def test_coarse_numbers_still_show_a_change_of_several_steps():
    regbisect("run", *printing(a=[5], b=[7]), "--check", status=1)


@posix
def test_two_equal_steps_of_which_one_was_undone_are_both_named():
    costs = {"a": 100, "b": 200, "c": 200, "d": 400, "e": 200}
    ran = regbisect("bisect", *printing(**{name: [cost] for name, cost in costs.items()}))
    (culprit,) = ran.result["culprits"]
    assert culprit["target"] is None
    assert [Path(name).name for name in culprit["candidates"]] == ["b", "d"]
    assert "either may be the cause" in ran.warnings["ambiguous"]


def test_every_field_of_a_job_is_described_as_an_option():
    assert OPTIONS.keys() == DEFAULTS.keys()


def test_a_revert_is_proved_in_few_rounds_on_a_server_that_crashes_at_random():
    rounds = []
    for seed in range(20):
        chance = random.Random(seed)

        def crashing(commit, outcome, chance=chance):
            return Outcome(failure="crashed") if chance.random() < 0.12 else outcome

        machine = Machine([1, 3, 1], normal(0.1, seed))
        trial = Trial(SimulatedLab(machine, mishap=crashing), "search", SEARCHING, seed)
        rules = Rules(("ttft",), METRICS.get, 0.05)
        step = trial.settle(trial.stage("ends", 0, 1), rules, ends_known()).lead("worse")
        before = machine.launches
        assert revert_helps(trial, trial.stage("revert", 1, 2, 0), step, rules)
        rounds.append((machine.launches - before) / 3)
    assert max(rounds) <= 12


def test_a_job_that_waits_for_the_machine_keeps_saying_so(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "_PATIENCE", 0.01)
    lines, said = terminal.Lines(), []

    def take_a_turn():
        with Turns(lines.tell).take():
            lines.fall_silent()

    waiting = threading.Thread(target=take_a_turn)
    with Turns(lines.tell).take():
        waiting.start()
        eventually(lambda: said.append(capsys.readouterr().err) or "still has" in "".join(said), 5)
    waiting.join()
