"""The other ways to bisect. Each takes a `Machine` and returns the commits that it blames."""

from statistics import fmean, median

import numpy as np
from scipy.stats import ks_2samp, mannwhitneyu


def threshold(machine, repeats=10):
    """`git bisect run` with a threshold midway between the ends."""

    def level(commit):
        return median(machine.measure(commit) for _ in range(repeats))

    good, bad = 0, len(machine.factors) - 1
    limit = (level(good) + level(bad)) / 2
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if level(middle) > limit else (middle, bad)
    return [bad]


def asv_find(machine, repeats=10):
    """Follow the larger jump among low, middle and high, with no test."""
    known = {}

    def level(commit):
        if commit not in known:
            known[commit] = median(machine.measure(commit) for _ in range(repeats))
        return known[commit]

    low, high = 0, len(machine.factors) - 1
    while high - low > 1:
        middle = (low + high) // 2
        first_half = level(middle) - level(low) >= level(high) - level(middle)
        low, high = (low, middle) if first_half else (middle, high)
    return [high]


def pinpoint(machine):
    """Split every pair of neighbours that differs; add ten attempts while undecided."""
    same_above = {10: 0.571, 20: 0.086, 30: 0.0095}
    samples = {}

    def attempts(commit, count):
        known = samples.setdefault(commit, [])
        known += [machine.measure(commit) for _ in range(count - len(known))]
        return known

    def differ(old, new):
        for count, limit in same_above.items():
            pair = attempts(old, count), attempts(new, count)
            p = min(mannwhitneyu(*pair).pvalue, ks_2samp(*pair).pvalue)
            if p <= 0.01 or p > limit:
                return p <= 0.01
        return False

    def culprits(old, new):
        if not differ(old, new):
            return []
        if new - old == 1:
            return [new]
        middle = (old + new) // 2
        return culprits(old, middle) + culprits(middle, new)

    return culprits(0, len(machine.factors) - 1)


def bayesect(machine, most_launches=1000):
    """The real git-bayesect, fed pass or fail against a threshold from ten launches of each end."""
    from git_bayesect import Bisector  # Only `make bench` installs it.

    newest = len(machine.factors) - 1
    limit = fmean(median(machine.measure(end) for _ in range(10)) for end in (0, newest))
    bisector = Bisector(np.ones(newest + 1))
    while machine.launches < most_launches:
        if bisector.distribution.max() >= 0.95:
            return [newest - int(bisector.distribution.argmax())]
        index = bisector.select()
        bisector.record(index, machine.measure(newest - index) > limit)
    return []
