"""Which functions take longer on one side than on the other, from pairs of profiles."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from regbisect.domain.launch import Stacks
from regbisect.domain.result import Function
from regbisect.stats.evidence import Floats, evidence

_MOST = 5
_WORTH_TESTING = 0.03  # A function is tested if it has this share of both sides' processor time.
_WORTH_NAMING = 0.08  # A function is named if it explains this share of the slowdown.
_MOST_OF_IT = 0.6  # A callee with this share of a function's rise takes that function's place.
_SPINS = re.compile(
    r"(?i)ggml_barrier|gomp_\w*barrier|kmp_\w*(barrier|wait)|poll_for_work|sched_yield|spin_?wait"
)
_ENTRIES = re.compile(r"main(\.main| \(.*\))?|<module> .*|_start|__libc_start\w*")


class Profiles:
    """The two sides' stacks, round by round. A thread that spins is waiting, and is left out."""

    def __init__(self, before: Sequence[Stacks], after: Sequence[Stacks]) -> None:
        seen = dict.fromkeys(stack for profile in (*before, *after) for stack in profile)
        self.stacks = [stack for stack in seen if not _SPINS.search(stack)]
        self._times = np.array([self._table(before), self._table(after)], float)
        self.means: Floats = self._times.mean(1)  # The axes are the side and the stack.

    @property
    def rise(self) -> float:
        """The rise in the program's own work. A collector's threads delay nothing."""
        own = sorted({at for stacks in self._holding.values() for at in stacks}) or slice(None)
        return float(self.means[1, own].sum() - self.means[0, own].sum())

    def risen(self, slowdown: float, alpha: float) -> list[tuple[Function, float]]:
        """The deepest few that rose significantly, each with the milliseconds that it explains."""
        significant = [
            name
            for name, strength in self._evidence.items()
            if strength > -math.log(alpha / len(self._evidence))
        ]
        left = self.means[1] - self.means[0]
        named: list[tuple[Function, float]] = []
        least = _WORTH_NAMING * max(slowdown, self.rise)
        while significant and len(named) < _MOST:
            rises = {name: float(left[self._holding[name]].sum()) for name in significant}
            top = max(rises, key=rises.__getitem__)
            if rises[top] < least:
                break
            name = self._deepest(top, significant, left)
            significant.remove(name)
            own = self._holding[name]
            if not _ENTRIES.fullmatch(name):
                before, after = (round(float(side[own].sum()), 1) for side in self.means)
                named.append((Function(name, before, after), float(left[own].sum())))
                left[own] = 0
        return sorted(named, key=lambda one: one[0].before_ms - one[0].after_ms)

    def caller(self, name: str, is_own: Callable[[str], bool]) -> str | None:
        """The innermost own function through which most of this one's rise comes."""
        rises: dict[str, float] = defaultdict(float)
        for place in self._holding[name]:
            frames = self.stacks[place].split(";")
            if callers := list(filter(is_own, frames[: frames.index(name)])):
                rises[callers[-1]] += self.means[1, place] - self.means[0, place]
        return max(rises, key=rises.__getitem__, default=None)

    def _table(self, side: Sequence[Stacks]) -> list[list[float]]:
        return [[profile.get(stack, 0) for stack in self.stacks] for profile in side]

    def _deepest(self, name: str, significant: Sequence[str], rises: Floats) -> str:
        own, seen = self._holding[name], {name}
        while True:
            below: dict[str, float] = defaultdict(float)
            for at in own:
                frames = self.stacks[at].split(";")
                callees = set(frames[frames.index(name) + 1 :])
                for callee in callees.intersection(significant) - seen:
                    below[callee] += rises[at]
            callee = max(sorted(below), key=below.__getitem__, default=name)
            share = 0.15 if _ENTRIES.fullmatch(name) else _MOST_OF_IT
            if callee == name or below[callee] < share * rises[own].sum():
                return name
            name, own = callee, self._holding[callee]
            seen.add(name)

    @cached_property
    def _holding(self) -> dict[str, list[int]]:
        """The positions of the stacks in which each of the program's own functions stands."""
        holding = defaultdict(list)
        for at, stack in enumerate(self.stacks):
            for name in dict.fromkeys(stack.split(";")):
                if not name.startswith("["):
                    holding[name].append(at)
        return holding

    @cached_property
    def _evidence(self) -> dict[str, float]:
        """Which are tested goes by both sides together, so it says nothing about a difference."""
        whole, found = float(self.means.sum()), {}
        for name, own in self._holding.items():
            if self.means[:, own].sum() >= _WORTH_TESTING * whole:
                before, after = np.log(self._times[:, :, own].sum(-1) + 0.02 * whole)
                spread = float(np.var(after + before)) * len(after)
                found[name] = float(evidence(after - before, spread))
        return found
