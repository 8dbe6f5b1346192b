"""Each tuned number in `stats` and `search`, switched off in the world that needs it."""

import importlib
import io
import math
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import cache, partial
from statistics import fmean, stdev

import click
import pytest
from tabulate import tabulate

from benchmarks import accuracy, minimiser, worlds
from benchmarks.simulation import Machine, SimulatedLab, compare, noise, recorded
from benchmarks.workbench import ROOT

NEVER = math.inf
A_LOOK = 25  # trials
ANSWERS = "What counts as other answers, which `benchmarks.answers` checks"
NIGHTS = "When a night raises a suspicion, which `benchmarks.years` checks"
# A stated constant is a choice of policy or a fact of arithmetic, which no world could tune.
STATED = {
    "stats.agreement._ROUNDS": ANSWERS,
    "stats.answers._TIMES_HARMLESS": ANSWERS,
    "stats.answers._ONE_TOKEN": ANSWERS,
    "stats.answers._ALPHA": ANSWERS,
    "stats.answers._REJOINED": ANSWERS,
    "stats.answers._LONG_PROMPT": "What counts as a truncated prompt",
    "stats.answers._REPEATING": "What counts as nonsense",
    "stats.answers._FEWEST_PIECES": "What counts as nonsense",
    "stats.answers._SHOWN": "How much a report lists",
    "stats.answers._EXCERPT": "How much a report lists",
    "stats.assess.ALPHA": "The error rate of a job",
    "stats.assess.PRIMARY_SHARE": "How the error rate is shared",
    "stats.assess._OTHER_SHARE": "How the error rate is shared",
    "stats.assess.DETAIL_ALPHA": "The error rate of the rows that detail a change",
    "stats.bars.LARGE": "What is called fixed",
    "stats.bars._FIXED": "What is called fixed",
    "stats.bars._TRACE": "What is called fixed",
    "stats.builds._MEDIAN_ERROR": "Arithmetic",
    "stats.evidence.TINY": "Arithmetic",
    "stats.functions._MOST": "How much a report lists",
    "stats.kernels._AS_MANY": "What counts as the same calls",
    "stats.scale.STILL_CACHED": "What counts as a cold load",
    "stats.subsets._BEAM": "A budget",
    "stats.trend._SUSPECT": NIGHTS,
    "stats.trend._SUSPECT_GAIN": NIGHTS,
    "stats.trend._POOLED": NIGHTS,
    "stats.trend._REMEMBERED": NIGHTS,
    "stats.trend._MOVED": NIGHTS,
    "stats.trend._MOVED_WITH_CAUSE": NIGHTS,
    "stats.trend._FEWEST_NIGHTS": NIGHTS,
    "stats.trend._LEAST_MOVE": NIGHTS,
    "stats.work._SAME": "What counts as the same work",
    "search.bisection._FRUGAL_SECONDS": "A budget",
    "search.bisection._MOST": "A budget",
    "search.budget.COMPARING": "A budget",
    "search.budget.SEARCHING": "A budget",
    "search.budget.BRIEF": "A budget",
    "search.budget.FRUGAL_SEARCH": "A budget",
    "search.builds._MOST_SAMPLES": "A budget",
    "search.lab._MOST_PASSES": "A budget",
    "search.lab._MOST_STRIKES": "A budget",
    "search.line._BUILDS_A_HALVING": "A budget",
    "search.line._PATIENCE": "A budget",
    "search.line._MOST_DOWNLOADS": "A budget",
    "search.line._MOST_PROBES": "A budget",
    "search.line._PROBING_BUILDS": "A budget",
    "search.line._PROBING_RELEASES": "A budget",
    "search.night._QUIET_LAUNCHES": "A budget",
    "search.night._QUIET_SECONDS": "A budget",
    "search.night._FEWEST_ROUNDS": "A budget",
    "search.order.TURN": "Arithmetic",
    "search.scouting._MOST": "Which work is followed",
    "search.scouting._EARLY": "Which of two steps is followed",
    "search.survey._TO_CATCH_UP": "A budget",
    "search.survey._STILL_SUSPECT": "A budget",
    "search.survey.FEWEST_TO_CHECK": "What a check of the advice rules out",
    "search.survey.WIDEST": "What an all-clear rules out",
    "search.trial.BARREN": "A budget",
}
# A tuned constant has the value that switches it off, and then a world with its figure, or a test.
TUNED = {
    "stats.assess._SUSPECT_REQUESTS": (0, "Nine fast requests halve", "right %"),
    "stats.assess._FEWEST_TOKENS": (0, "test_the_speed_of_replies_of_four_tokens"),
    "stats.bars.QUIET_ROUNDS": (0, "The newest release is slow", "wrong %"),
    "stats.bars._LIKELY": (0.5, "Bisection: 1.25×", "right %"),
    "stats.bars._FIRM": (0.5, "Smallest set: Two matter, 1.25× in all", "wrong %"),
    "stats.belief.SUSPECT": (0, "Bisection: 1.5×", "launches"),
    "stats.belief.TAIL": (30, "Bisection: 1.3×, two narrow peaks", "launches"),
    "stats.belief.CLEAREST": (1000, "Bisection: 1.5×", "builds"),
    "stats.belief._DRIFT": (1e-6, "Bisection: 1.25×", "builds"),
    "stats.belief._WASTE": (1, "Bisection: 1.5×", "builds"),
    "stats.belief._HOPELESS": (NEVER, "100 commits around a 2× step", "builds"),
    "stats.builds._SPREADS": ((0.002, 0.003), "Build offsets of 3%", "wrong %"),
    "stats.builds._RARE_SPREAD": (NEVER, "Bisection: 1.25×", "launches"),
    "stats.builds._RARE": (1, "Bisection: 1.25×", "launches"),
    "stats.builds._DEVIATIONS": (1, "Build offsets of 3%", "wrong %"),
    "stats.builds._REAL_STEPS": (0, "Two 1.5× steps", "launches"),
    "stats.builds._REAL_SIZE": (1e-9, "Two 1.5× steps", "launches"),
    "stats.contrast.FEWEST_FOR_SAME": (0, "20% of launches slow", "same %"),
    "stats.contrast._STALL_SHARE": (1e-99, "20% of launches slow", "worse %"),
    "stats.contrast._SUSPICIOUS": (NEVER, "Run: 1.25×", "right %"),
    "stats.contrast._STALL_TIMES_USUAL": (0, "A steady 1.5× step", "right %"),
    "stats.contrast._STALL_MARGINS": (0, "No step, at noise of 1%", "launches"),
    "stats.contrast._USUAL": (0.9, "20% of launches slow", "worse %"),
    "stats.contrast._ROUNDS_A_HICCUP": (NEVER, "No step, and a hiccup", "right %"),
    "stats.evidence._PRECISION": (10, "Run: 10×", "launches"),
    "stats.evidence._BETS": (((0, 1, 1),), "Bisection: 1.3×, two narrow peaks", "launches"),
    "stats.evidence._FEWEST_TO_POOL": (0, "Bisection: 1.3×, two narrow peaks", "right %"),
    "stats.evidence._BIAS": (0.5, "20% of launches slow", "worse %"),
    "stats.functions._WORTH_TESTING": (0, "test_many_small_functions_do_not_hide"),
    "stats.functions._WORTH_NAMING": (0, "test_a_small_rise_is_not_named"),
    "stats.functions._MOST_OF_IT": (NEVER, "test_the_callee_that_holds_most"),
    "stats.suspects._UNMARKED": (-NEVER, "test_many_clues_leave_room_for_a_culprit_without_any"),
    "stats.suspects._FLOOR": (0, "test_no_clue_rules_a_commit_out"),
    "stats.suspects._BY_CHANCE": (1e-9, "test_one_weak_clue_makes_nobody_likely"),
    "stats.work._MUCH_LESS": (0, "test_other_work_is_no_change_of_throughput"),
    "stats.scale._MISSED": (0.99, "Bisecting 64 commits for 25% slow", "right %"),
    "stats.scale._TIMEOUT_MARGINS": (0, "test_a_side_that_always_times_out"),
    "stats.subsets._WAYS": ((1 / 3,) * 3, "Smallest set: Two matter only together", "launches"),
    "stats.subsets._ONE_MORE": (1, "Smallest set: None matters", "launches"),
    "stats.subsets._FAR_BEHIND": (-NEVER, "Smallest set: Three make 3×", "right %"),
    "stats.subsets._DRAWN": ((), "Smallest set: Three make 3×", "launches"),
    "search.bisection._ALIKE": (0, "A fixed 1.5× beside a 1.2× step: no reverts", "right %"),
    "search.bisection._SMALL": (0, "test_a_culprit_is_told_at_once"),
    "search.until._ROUNDS_FOR_RARE": (0, "test_a_rare_stall_is_not_ruled_out"),
    "search.line._REFUTED": (1, "Bisection: 1.25×", "right %"),
    "search.line._TO_SHOW": (NEVER, "Bisection: 1.5×", "launches"),
    "search.builds._SURE": (0.5, "Build offsets of 5%", "wrong %"),
    "search.minimise._SURE": (0.3, "Smallest set: Two matter only together", "launches"),
    "search.minimise._SURE_OF_NONE": (0.6, "Smallest set: One matters", "right %"),
    "search.minimise._NEARER_ALL": (NEVER, "Smallest set: Two matter, 1.25× in all", "right %"),
    "search.order._DRAWS": (1, "test_each_target_gets_each_position"),
    "search.lab._NOISE_SPLIT": (1 / 20, "One noisy request", "minutes"),
    "search.trail._WORTH_A_TEST": (0, "Bisection: 1.5×", "launches"),
}


def bisection(case, seed):
    rows = recorded(case.column or "chat_ttft_ms")
    figures = accuracy.bisect_once("regbisect", case, rows, seed)
    return dict(zip(("right %", "wrong %", "launches", "builds"), figures, strict=False))


def run(factor, seed):
    is_worse, _, rounds = accuracy.run_once([1, factor], recorded("chat_ttft_ms"), seed)
    return {"right %": 100 * is_worse, "launches": 2 * rounds}


def steady_step(seed):
    machine = Machine([1, 1.5], noise(recorded("chat_ttft_ms"), seed))
    (found,) = compare(SimulatedLab(machine), seed, ("ttft",)).overall
    return {"right %": 100 * (found.verdict == "worse" and not found.intermittent)}


WORLDS = {
    "A steady 1.5× step is not called a stall": steady_step,
    **{name: world for name, (world, _) in worlds.WORLDS.items()},
    **{f"Bisection: {case.name}": partial(bisection, case) for case in accuracy.CASES},
    **{f"Smallest set: {case}": partial(minimiser.outcome, case) for case in minimiser.CASES},
    **{f"Run: {factor}×": partial(run, factor) for factor in (1.25, 10)},
}


def switch_off(constant):
    """Other modules may have imported the constant by name, so their copies change too."""
    path, name = constant.rsplit(".", 1)
    owner = importlib.import_module(f"regbisect.{path}")
    usual = getattr(owner, name)
    ours = [module for key, module in sys.modules.items() if key.startswith("regbisect.")]
    for module in [owner] if name.startswith("_") else ours:
        if vars(module).get(name) is usual:
            setattr(module, name, TUNED[constant][0])


def workers(constant):
    return ProcessPoolExecutor(initializer=partial(switch_off, constant) if constant else None)


@cache
def play(world, seeds, without=None):
    with workers(without) as pool:
        return list(pool.map(WORLDS[world], seeds))


def world_named(start):
    return next(name for name in WORLDS if name.startswith(start))


def in_world(constant, start, figure, trials):
    """A world fails if its figure gets worse by over two standard errors, on the same seeds.

    Four standard errors end the trials early, since every look is a further chance to be wrong.
    """
    world, kept, dropped = world_named(start), [], []
    counts_detections = figure == "worse %" and not world.startswith("No step")
    direction = -1 if figure in worlds.AT_LEAST or counts_detections else 1
    for first in range(0, trials, A_LOOK):
        seeds = range(first, min(trials, first + A_LOOK))
        kept += [trial[figure] for trial in play(world, seeds)]
        dropped += [trial[figure] for trial in play(world, seeds, constant)]
        losses = [direction * (after - before) for before, after in zip(kept, dropped, strict=True)]
        error = stdev(losses) / math.sqrt(len(losses))
        if fmean(losses) > 4 * error:
            break
    change = f"{figure} {fmean(kept):.1f} → {fmean(dropped):.1f} in {len(kept)} trials"
    return world, change, fmean(losses) > 2 * error


def run_test(name):
    files = [str(file) for file in ROOT.glob("tests/*.py") if f"def {name}" in file.read_text()]
    with redirect_stdout(io.StringIO()):
        return pytest.main(["-x", "-k", name, *files])


def in_test(constant, name):
    with workers(None) as usual, workers(constant) as changed:
        endings = [pool.submit(run_test, name).result() for pool in (usual, changed)]
    return name, "", endings == [pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED]


@click.command()
@click.option("--trials", default=400, show_default=True)
@click.argument("names", nargs=-1)
def main(trials, names):
    """NAMES are the ends of the constants to try. The default is all of them."""
    rows = []
    for constant, (_, *check) in TUNED.items():
        if names and not constant.endswith(names):
            continue
        is_test = len(check) == 1
        *shown, fails = in_test(constant, *check) if is_test else in_world(constant, *check, trials)
        rows.append((constant, *shown, "needed" if fails else "not shown to be needed"))
        print(*rows[-1], file=sys.stderr)
    print(tabulate(rows, ("Constant", "World or test", "With it → without", ""), "github"))


if __name__ == "__main__":
    main()
