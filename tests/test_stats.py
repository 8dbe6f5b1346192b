"""Quick, seeded checks of the statistics. `make bench` has the full figures."""

import math
import random
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import constants
from benchmarks.simulation import (
    Machine,
    Numbered,
    SimulatedLab,
    compare,
    history,
    noise,
    normal,
    recorded,
    search,
)
from benchmarks.worlds import WORLDS
from regbisect.domain.launch import Outcome, Timing
from regbisect.domain.metrics import GPU_ONSET, METRICS
from regbisect.search import until
from regbisect.search.budget import SEARCHING
from regbisect.search.trial import Trial
from regbisect.stats import bars
from regbisect.stats.assess import Rules
from regbisect.stats.evidence import exceeds, judge, rounds_to_decide, verdict
from regbisect.stats.functions import Profiles
from regbisect.stats.scale import Scale
from tests.conftest import ROOT

ROWS = recorded("chat_ttft_ms")
differences = st.lists(
    st.floats(-3, 3).map(lambda each: round(each, 3)), min_size=1, max_size=40
).map(np.array)


def gaps(factors, seed, **how):
    found = search(Machine(factors, noise(ROWS, seed)), seed, **how)
    return [step.gap for step in found]


@given(differences)
def test_a_verdict_agrees_with_its_interval(values):
    found, said = judge(values, 0.01, 0.05), verdict(values, 0.01, 0.05)
    assert found.low <= found.estimate <= found.high
    if said == "worse":
        assert found.low >= 0 and found.estimate > 0.05
    if said == "same":
        assert (found.low >= -0.0501 or found.high <= 0) and (
            found.high <= 0.0501 or found.low >= 0
        )


@given(differences)
def test_swapping_the_sides_mirrors_the_verdict(values):
    mirror = {"worse": "better", "better": "worse"}
    forward, backward = judge(values, 0.01, 0.05), judge(-values, 0.01, 0.05)
    said = verdict(values, 0.01, 0.05)
    assert verdict(-values, 0.01, 0.05) == mirror.get(said, said)
    assert backward.estimate == pytest.approx(-forward.estimate)


@pytest.mark.parametrize("shape", ["normal", "heavy tails", "two peaks"])
def test_looking_after_every_round_keeps_the_error_rate(shape):
    chance = np.random.default_rng(0)
    size = (2, 300, 40)
    old, new = {
        "normal": chance.normal(size=size),
        "heavy tails": chance.standard_cauchy(size),
        "two peaks": chance.normal(0, 0.02, size) + (chance.random(size) < 0.4),
    }[shape]

    def is_ever_shown(before, after):
        """It looks after every turn, with both sides' variance, as a trial does."""
        for rounds in range(2, 41, 2):
            spread = rounds * np.var(before[:rounds] + after[:rounds])
            if exceeds(after[:rounds] - before[:rounds], 0, 0.05, spread):
                return True
        return False

    assert np.mean(list(map(is_ever_shown, old, new))) <= 0.05
    shift = np.ptp(np.percentile(new - old, [25, 75])) + 0.5
    assert np.mean(list(map(is_ever_shown, old, new + shift))) > 0.5


@pytest.mark.parametrize("seed", range(12))
def test_a_search_blames_the_culprit(seed):
    culprit = 1 + seed * 23
    assert gaps(history(256, {culprit: 1.6}), seed) == [(culprit - 1, culprit)]


def test_no_change_blames_nothing():
    assert [gaps(history(256, {}), seed) for seed in range(12)] == [[]] * 12


@pytest.mark.parametrize("seed", range(4))
def test_harder_histories(seed):
    assert sorted(gaps(history(128, {30: 2, 90: 2}), seed)) == [(29, 30), (89, 90)]
    assert gaps(history(64, {20: 0.5}), seed, fix=True) == [(19, 20)]
    assert gaps(history(64, {20: math.inf}), seed) == [(19, 20)]
    broken = history(64, {20: 2})
    broken[18:23] = [None] * 5
    assert gaps(broken, seed) == [(17, 23)]


@pytest.mark.parametrize("seed", range(3))
def test_drift_along_the_commits_never_blames_a_single_one(seed):
    assert all(new - old > 1 for old, new in gaps([1.005**at for at in range(128)], seed))


def test_a_machine_that_slows_down_is_no_regression():
    def slowing(seed):
        return (value * 1.02**at for at, value in enumerate(noise(ROWS, seed)))

    for seed in range(10):
        assert compare(SimulatedLab(Machine([1, 1, 1], slowing(seed))), seed).steps == []


@pytest.mark.parametrize("shift", [0, 0.15])
def test_the_forecast_of_rounds_is_of_the_right_size(shift):
    forecasts, actual = [], []
    for values in np.random.default_rng(0).normal(shift, 0.15, (20, 600)):
        forecasts.append(8 + (rounds_to_decide(values[:8], 0.004, 0.05) or 0))
        sizes = range(8, 600, 4)
        actual.append(next(n for n in sizes if verdict(values[:n], 0.004, 0.05) != "inconclusive"))
    assert 1 / 3 < np.median(forecasts) / np.median(actual) < 3


def test_a_search_descends_into_a_branch_and_looks_past_a_revert():
    class Branch(Numbered):
        def target(self, position):
            return 64 + position

    class Mainline(Numbered):
        def branches(self, position):
            return [Branch(16)] if position == 50 else []

        def undone_at(self, position):
            return 40 if position == 5 else None

    factors = history(64, {5: 2, 40: 0.5, 50: 2}) + history(16, {9: 2})
    steps = search(Machine(factors, noise(ROWS, 0)), 0, axis=Mainline(64))
    assert [(step.proof.old, step.proof.new) for step in steps] == [(72, 73)]


@pytest.mark.parametrize(
    ("name", "key", "low", "high"),
    [
        ("Build offsets of 5%, no step", "wrong %", 0, 5),
        ("Offsets of 2%, a 1.25× step", "right %", 90, 100),
        ("A fixed 1.2× beside a 1.2× step: idle", "right %", 90, 100),
        ("A fixed 0.5× beside a 1.2× step: no reverts", "right %", 90, 100),
        ("20% of launches failing", "same %", 0, 15),
        ("Empty replies", "better %", 0, 0),
        ("A 10% step at noise of 1%", "launches", 8, 8.5),
        ("300 s a launch, noise 5%, a 20% step", "right %", 90, 100),
        ("The first launch of a round is 10% slower", "wrong %", 0, 0),
        ("The launch after the old one is 20% slower", "wrong %", 0, 0),
        ("The launch after the old one is 20% slower", "carry-over told %", 90, 100),
        ("A 10% step slows the next launch by 20%", "right %", 90, 100),
        ("Nine fast requests halve, and a slow one gains 50%", "right %", 95, 100),
        ("The newest release is slow in one launch of four", "wrong %", 0, 5),
        ("The newest release crashes in one of four", "wrong %", 0, 5),
        ("A 10× slowdown is fixed to within 14%", "right %", 90, 100),
        ("Whole numbers, truly 4.6 and 5.3", "warned %", 95, 100),
        ("Whole numbers, truly 10.45 and 10.55", "wrong %", 0, 0),
    ],
)
def test_a_few_trials_of_the_harder_worlds(name, key, low, high):
    assert low <= np.mean([WORLDS[name][0](seed)[key] for seed in range(20)]) <= high


def test_both_sides_variance_narrows_an_obvious_change():
    old, new = np.log([[22.5, 27.1, 24.0, 20.9], [281, 255, 290, 268]])
    both = judge(new - old, 0.004, 0.05, 4 * np.var(old + new))
    paired = judge(new - old, 0.004, 0.05)
    assert both.high - both.low < math.log(3) < (paired.high - paired.low) / 2


def test_an_early_cost_stays_a_culprit_beside_a_larger_one_that_adds_to_it():
    costs = {3: 1, 8: 5}
    factors = [1 + sum(cost for at, cost in costs.items() if at <= commit) for commit in range(12)]

    class Adding(Numbered):
        def without(self, position, end):
            factors.append(factors[end] - costs.get(position, 0) * (position <= end))
            return len(factors) - 1

    steps = search(Machine(factors, normal(0.01, 0)), 0, axis=Adding(12))
    assert [step.gap for step in steps] == [(2, 3), (7, 8)]


def stalling(side, rate, factor, seed, metric="ttft"):
    """In a lab of two targets, of which the second is steadily `factor` times as slow."""
    chance = random.Random(seed)

    def befall(commit, outcome):
        stall = 8 if commit == side and chance.random() < rate else 1
        return Outcome({metric: 100 * stall * outcome.values["ttft"]})

    return SimulatedLab(Machine([1, factor], normal(0.01, seed)), mishap=befall)


def test_the_end_of_stalls_hides_no_steady_loss():
    found = [compare(stalling(0, 0.4, 1.12, seed), seed, ("ttft",)) for seed in range(12)]
    shown = [one.overall[0] for one in found if one.overall[0].differences.max() > 0]
    assert len(shown) > 10 and "better" not in {pair.verdict for pair in shown}


def test_a_gpu_figure_is_not_given_up_as_too_coarse_before_a_stall_could_show():
    for seed in range(10):
        lab = stalling(1, 1 / 3, 1, seed, GPU_ONSET)
        assert compare(lab, seed, (GPU_ONSET,)).overall[0].verdict == "worse"


def test_the_speed_of_replies_of_four_tokens_costs_no_launches():
    def launches(tokens):
        timings = (Timing("chat", 0, {}, output_tokens=tokens),)
        lab = SimulatedLab(Machine([1, 1], normal(0.01, 0)), decode_noise=normal(0.5, 1))
        lab.mishap = lambda commit, outcome: replace(outcome, timings=timings)
        compare(lab, 0)
        return lab.machine.launches

    assert launches(4) < launches(64)


@pytest.mark.parametrize(
    ("throughput", "prompt", "reply", "said", "less_work"),
    [
        (0.5, 100, 10, "inconclusive", True),
        (2, 100, 1000, "inconclusive", False),
        (2, 10, 100, "inconclusive", True),
        (1, 10, 100, "inconclusive", True),  # So much less work can hide a slowdown.
        (0.05, 100, 10, "worse", False),  # The replies shrank too little to explain that.
        (0.5, 100, 1000, "worse", False),
        (2, 100, 100, "better", False),
    ],
)
def test_other_work_is_no_change_of_throughput(throughput, prompt, reply, said, less_work):
    sides, jitter = [(1, 100, 100), (throughput, prompt, reply)], normal(0.01, 0)

    def work(commit, outcome):
        speed, *tokens = sides[commit]
        timings = (Timing("chat", 0, {}, *tokens),)
        return Outcome({"throughput": speed * next(jitter)}, timings=timings)

    lab = SimulatedLab(Machine([1, 1], jitter), mishap=work)
    (found,) = compare(lab, 0, ("throughput",)).overall
    assert (found.verdict, found.less_work, found.open) == (said, less_work, False)


def test_a_rare_stall_is_not_ruled_out_by_fifteen_quiet_rounds():
    claim = SimpleNamespace(verdict="worse", ratio=5, size=1.6, metric="ttft", intermittent=True)
    trial, check = Trial(stalling(1, 0, 1, 0), "ends", SEARCHING, 0), until.Check(claim)
    group = {(0, 1): Rules(("ttft",), METRICS.get, 0.05)}
    (found,) = trial.settle_all(trial.stage("ends"), group, check.settled)
    assert check.answer(found) == "not_reproduced" and len(found.rounds[0]) == 30


def risen(before, after, rounds=8):
    """The names of the functions that are blamed, where each stack has these milliseconds."""
    noise = normal(0.05, 0)

    def profiles(stacks):
        return [{stack: ms * next(noise) for stack, ms in stacks.items()} for _ in range(rounds)]

    slowdown = sum(after.values()) - sum(before.values())
    found = Profiles(profiles(before), profiles(after)).risen(slowdown, 0.01)
    return [function.name for function, _ in found]


def test_the_callee_that_holds_most_of_a_rise_is_named():
    before = {"serve;encode": 10, "serve;parse": 10}
    assert risen(before, {"serve;encode": 100, "serve;parse": 12}) == ["encode"]


def test_a_small_rise_is_not_named():
    before = {"encode": 10, "log": 40}
    assert risen(before, {"encode": 1000, "log": 80}) == ["encode"]


def test_many_small_functions_do_not_hide_a_large_one():
    small = {f"helper{number}": 0.01 for number in range(2000)}
    assert risen(small | {"encode": 10}, small | {"encode": 100}, rounds=4) == ["encode"]


def test_each_constant_of_the_statistics_names_its_reason():
    defined = set()
    for file in (*ROOT.glob("src/regbisect/stats/*.py"), *ROOT.glob("src/regbisect/search/*.py")):
        for names in re.findall(r"(?m)^([A-Z_, ]+) = (?!re\.|range)[^#\n]*\d", file.read_text()):
            defined |= {f"{file.parent.name}.{file.stem}.{name}" for name in names.split(", ")}
    assert defined == constants.STATED.keys() | constants.TUNED.keys()


def test_a_side_that_always_times_out_is_slower():
    trial = Trial(SimulatedLab(Machine([1, math.inf], normal(0.01, 0))), "ends", SEARCHING, 0)
    scale = Scale(METRICS["ttft"], None, True, 0.05)
    assert trial.ask(0, 1, scale, bars.step_of(1, scale)).answer == "above"
