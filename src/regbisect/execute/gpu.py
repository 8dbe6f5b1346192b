"""Follows the GPU through one launch. A probe that fails costs its metrics, not the launch."""

import os
import random
import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from regbisect.domain.launch import OnsetSource
from regbisect.execute.probes import onset
from regbisect.execute.probes.onset import Sample
from regbisect.execute.probes.probe import Memory, MemoryOnly, Pids, Probe
from regbisect.execute.probes.vulkan import Submissions

NO_GPU = "no GPU was found on this machine"
_NO_WORK = ", and the server submitted no work to Vulkan"
_NEVER_QUIET = "the server went on submitting work to Vulkan between the requests"
_IDLE_WAIT = 5.0
_COST_SHARE = 0.02  # The readings of activity and memory together may take so much of one core.
_MEMORY_SHARE = 0.01  # The readings of memory alone may take so much of one core.
_MEMORY_SECONDS = 0.05
T = TypeVar("T")


class GpuWatch:
    """A watch is made before the server starts. Onsets come from `submissions`, if it has any."""

    def __init__(
        self, probes: Sequence[Probe], *, keep_samples: bool, submissions: Submissions | None = None
    ) -> None:
        self._submissions = submissions
        self._is_exact = False
        self._probes = list(probes)
        self._keep_samples = keep_samples
        self._samples: list[Sample] = []
        self._lock = threading.Lock()
        self._cost, self._memory_cost = 0.0, 0.0
        self._polls, self._polling_seconds, self._pausing_seconds = 0, 0.0, 0.0
        self._never_idle = False
        self.why_absent = NO_GPU
        self.why_no_activity = ""  # The probe still gives memory, if this is set.
        for probe in probes:
            probe.begin()

    @property
    def probe(self) -> Probe | None:
        return next(iter(self._probes), None)

    @property
    def interval(self) -> float:
        share = _COST_SHARE - self._memory_cost / self.memory_interval
        return max(probe.interval, self._cost / share) if (probe := self.probe) else 1.0

    @property
    def memory_interval(self) -> float:
        return max(_MEMORY_SECONDS, self._memory_cost / _MEMORY_SHARE)

    def poll(self, pids: Pids) -> float | None:
        asked, spent = time.perf_counter(), cpu_seconds()
        try:
            busy = self._ask(lambda probe: probe.busy(pids))
        except MemoryOnly as reason:
            self.why_no_activity = str(reason)
            return None
        self.why_no_activity = ""
        if busy is not None and self.probe:
            answered = time.perf_counter()
            self._polls += 1
            self._polling_seconds += answered - asked
            self._pausing_seconds += asked - self._samples[-1].answered if self._samples else 0
            self._cost += (cpu_seconds() - spent - self._cost) / 8
            self._remember(Sample(asked, answered, busy, self.probe.basis))
        return busy

    def memory(self, pids: Pids) -> Memory:
        spent = cpu_seconds()
        memory = self._ask(lambda probe: probe.memory(pids))
        self._memory_cost += (cpu_seconds() - spent - self._memory_cost) / 8
        return memory or Memory(why_absent=self.why_absent)

    def wait_until_idle(self, since: float) -> None:
        """Waits for an idle reading that covers only time after `since`."""
        deadline = time.perf_counter() + _IDLE_WAIT
        if self._submissions and self._submissions.latest():
            self._never_idle = self._never_idle or not self._submissions.wait_until_quiet(deadline)
            return
        while (probe := self.probe) and not (self._never_idle or self.why_no_activity):
            samples = self._samples[-200:]
            lag = onset.lag(samples, probe.window)
            if samples and onset.is_at_rest(samples[-1], since, lag, windowed=bool(probe.window)):
                # A random pause keeps requests from all starting at one point of the window.
                time.sleep(random.uniform(0, lag or self.interval))
                return
            self._never_idle = time.perf_counter() > deadline
            time.sleep(self.interval)

    def onsets(self, spans: Sequence[tuple[float, float]]) -> list[tuple[float, float] | str]:
        submitted = []
        if self._submissions:
            submitted = [self._submissions.first_within(*span) for span in spans]
        self._is_exact = any(moment is not None for moment in submitted)
        if self._is_exact and self._never_idle:
            return [_NEVER_QUIET] * len(spans)
        if self._is_exact:
            return [onset.NOT_SEEN if moment is None else (moment, moment) for moment in submitted]
        if not (probe := self.probe):
            return [self.why_absent + (_NO_WORK if self._submissions else "")] * len(spans)
        if self._never_idle or self.why_no_activity:
            return [self.why_no_activity or onset.NOT_IDLE] * len(spans)
        lag, windowed = onset.lag(self._samples, probe.window), bool(probe.window)
        return [onset.onset(self._samples, *span, lag, windowed=windowed) for span in spans]

    def objection(self, found: tuple[float, float] | str, output: float | None) -> str:
        """Why this onset disqualifies the probe, if it does."""
        return onset.objection(found, output, slack=0 if self._is_exact else self.interval)

    @property
    def source(self) -> OnsetSource | None:
        """What gave the onsets."""
        if self._is_exact and self._submissions:
            return self._submissions.source
        return OnsetSource(self.probe.name) if self.probe else None

    def resolution(self) -> float:
        """An onset lies between the start of one call and the end of the next."""
        if self._is_exact:
            return 0
        lag = onset.lag(self._samples, self.probe.window if self.probe else None)
        pause = max(self.interval, self._pausing_seconds / max(1, self._polls - 1))
        return lag + pause + 2 * self._polling_seconds / max(1, self._polls)

    def _ask(self, question: Callable[[Probe], T]) -> T | None:
        with self._lock:
            while probe := self.probe:
                try:
                    return question(probe)
                except MemoryOnly:
                    raise
                except Exception as error:
                    self.why_absent = f"the {probe.name} probe failed: {error}"
                    # Another vendor's GPU is not the one that the server uses.
                    self._probes = [
                        other for other in self._probes[1:] if other.vendor == probe.vendor
                    ]
                    self._samples = []
        return None

    def _remember(self, sample: Sample) -> None:
        """Of a run of equal readings only the first and the last say anything."""
        recent = self._samples[-2:]
        repeats = len(recent) == 2 and all(
            (last.busy, last.basis) == (sample.busy, sample.basis) for last in recent
        )
        if repeats or (recent and not self._keep_samples):
            self._samples[-1] = sample
        else:
            self._samples.append(sample)


def cpu_seconds() -> float:
    """The processor time of this thread, and of the programs that ran for us, such as `ioreg`."""
    times = os.times()
    return time.thread_time() + times.children_user + times.children_system
