"""Which kernels take longer on one side than on the other, from pairs of traces."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from statistics import fmean, median

from regbisect.domain.launch import Stacks, Trace
from regbisect.domain.result import Kernel, KernelCause
from regbisect.stats.functions import Profiles

HOST = "(host)"  # The name stands for the time in which the device had no work.
_AS_MANY = 0.02  # Counts of calls that differ by less than this share are equal.
Group = tuple[str, ...]


class Traces:
    """The two sides' traces, round by round. A renamed or fused kernel joins its old self."""

    def __init__(self, before: Sequence[Trace], after: Sequence[Trace]) -> None:
        self._sides = before, after
        rounds = zip(before, after, strict=True)
        self.slowdown = median(new.whole_ms - old.whole_ms for old, new in rounds)
        self._calls = [_mean_calls(side) for side in self._sides]

    @cached_property
    def kernels(self) -> list[Kernel]:
        """All the kernels, the largest rise first."""
        found = map(self._kernel, _groups(*self._calls))
        return sorted(found, key=lambda kernel: kernel.before_ms - kernel.after_ms)

    def risen(self, margin: float, alpha: float) -> dict[str, float]:
        """The milliseconds by which some rose significantly. `HOST` may be among them."""
        before, after = ([self._stacks(trace) for trace in side] for side in self._sides)
        noticeable = margin * fmean(trace.whole_ms for trace in self._sides[0])
        risen = Profiles(before, after).risen(max(self.slowdown, noticeable), alpha)
        return {function.name: rise for function, rise in risen}

    def left_the_device(self) -> list[Kernel]:
        """The kernels that the same graphs ran less often, with no other in their place."""
        old, new = (side[0] for side in self._sides)
        if not old.graphs or new.graphs < old.graphs or not _are_as_many(old.tokens, new.tokens):
            return []
        # Fused kernels have fewer calls too.
        whole = [kernel for kernel in self.kernels if not kernel.includes]
        changed = [one for one in whole if not _are_as_many(one.before_calls, one.after_calls)]
        if any(not kernel.before_calls for kernel in changed):
            return []
        fewer = [kernel for kernel in changed if kernel.after_calls < kernel.before_calls]
        return sorted(fewer, key=lambda kernel: kernel.after_ms - kernel.before_ms)

    def _stacks(self, trace: Trace) -> Stacks:
        stacks = {HOST: trace.idle_ms}
        for kernel in self.kernels:
            stacks[kernel.name] = _total(trace.times, (kernel.name, *kernel.includes))
        return stacks

    def _kernel(self, group: Group) -> Kernel:
        def mean_ms(side: Sequence[Trace], names: Group) -> float:
            return round(fmean(_total(trace.times, names) for trace in side), 2)

        before, after = self._sides
        name = max(group, key=lambda name: (mean_ms(after, (name,)), mean_ms(before, (name,))))
        times = mean_ms(before, group), mean_ms(after, group)
        old_calls, new_calls = (round(_total(calls, group)) for calls in self._calls)
        others = tuple(other for other in group if other != name)
        cause = _cause(*times, old_calls, new_calls)
        return Kernel(name, *times, old_calls, new_calls, cause, others)


def _cause(before_ms: float, after_ms: float, before_calls: int, after_calls: int) -> KernelCause:
    if not before_calls:
        return "new"
    for_further_calls = (after_calls - before_calls) * before_ms / before_calls
    return "more_calls" if for_further_calls > max(0, after_ms - before_ms) / 2 else "slower"


def _mean_calls(side: Sequence[Trace]) -> dict[str, float]:
    names = dict.fromkeys(name for trace in side for name in trace.calls)
    return {name: fmean(trace.calls.get(name, 0) for trace in side) for name in names}


def _total(by_name: Mapping[str, float], names: Group) -> float:
    return sum(by_name.get(name, 0) for name in names)


def _are_as_many(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=_AS_MANY)


def _groups(before: Mapping[str, float], after: Mapping[str, float]) -> list[Group]:
    groups = {name: {name} for name in (*before, *after)}

    def join(first: str, second: str) -> None:
        joined = groups[first] | groups[second]
        groups.update(dict.fromkeys(joined, joined))

    for whole, part in _fusions(before, after):
        join(whole, part)
    gone = [name for name in before if name not in after and len(groups[name]) == 1]
    come = [name for name in after if name not in before and len(groups[name]) == 1]
    for old in gone:
        for new in come:
            if _are_as_many(before[old], after[new]):
                join(old, new)
    return sorted({tuple(sorted(group)) for group in groups.values()})


def _fusions(before: Mapping[str, float], after: Mapping[str, float]) -> Iterator[tuple[str, str]]:
    """One name holds the other, and one of the two gained calls as the other lost some."""
    names = {*before, *after}
    gains = {}
    for name in names:
        old, new = before.get(name, 0), after.get(name, 0)
        gains[name] = 0 if _are_as_many(old, new) else new - old
    for whole in names:
        opposed = [name for name in names if gains[name] * gains[whole] < 0]
        for part in _parts(whole, opposed):
            yield whole, part


def _parts(whole: str, names: Collection[str]) -> list[str]:
    """The longest name wins, so that MUL_MAT_ADD holds MUL_MAT and ADD, and not MUL."""
    longest_first = sorted(names, key=len, reverse=True)
    choices = "|".join(map(re.escape, longest_first))
    return re.findall(rf"(?<![^_:])(?:{choices})(?![^_:])", whole) if names else []
