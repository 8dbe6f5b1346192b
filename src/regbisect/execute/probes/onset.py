"""When the GPU started on a request: a pure function of samples and request times."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from regbisect.execute.probes.probe import Window

_DESKTOP_NOISE = 0.05  # A whole device is seldom quite idle.
NOT_IDLE = (
    "the GPU was never idle before a request: another program uses it, or the driver holds it"
    " at 100%, as ROCm can (try --env GPU_MAX_HW_QUEUES=1)"
)
NOT_SEEN = "the GPU showed no activity during a request"
_SILENT = (
    "the probe saw no GPU activity while the server generated. Either the server runs on the CPU,"
    " or the probe shows its work too late or not at all, as it can with very short replies"
)
_LATE = (
    "the probe saw the GPU start only after the first token. Either the probe lags, or the server"
    " runs on the CPU and something else used the GPU"
)


class Sample(NamedTuple):
    """The driver was read between `asked` and `answered`."""

    asked: float
    answered: float
    busy: float
    basis: int = 0


def is_idle(sample: Sample, *, windowed: bool) -> bool:
    return sample.busy <= (_DESKTOP_NOISE if windowed else 0)


def is_at_rest(sample: Sample, since: float, lag: float, *, windowed: bool) -> bool:
    """A faint reading may be earlier work, until a whole window has begun and ended after it."""
    windows = 2 if sample.busy else 1
    return sample.asked > since + windows * lag and is_idle(sample, windowed=windowed)


def lag(samples: Sequence[Sample], window: Window | None) -> float:
    """How long work can go on before a reading shows it.

    A windowed reading changes only when its window ends, so no window is longer than the time
    between two changes. Work below the noise can hide in the window before.
    """
    if not window:
        return 0.0
    alike = (pair for pair in pairwise(samples) if pair[0].basis == pair[1].basis)
    changes = [pair for pair in alike if pair[0].busy != pair[1].busy]
    gaps = [later[1].answered - earlier[0].asked for earlier, later in pairwise(changes)]
    return max(window.shortest, min([window.longest, *gaps])) * (1 + _DESKTOP_NOISE)


def onset(
    samples: Sequence[Sample], sent: float, finished: float, lag: float, *, windowed: bool
) -> tuple[float, float] | str:
    """The interval, in seconds after `sent`, or why it is unknown."""
    first = bisect_right(samples, sent, key=lambda sample: sample.answered)
    if first == 0 or not is_idle(samples[first - 1], windowed=windowed):
        return NOT_IDLE
    faint = None
    for index in range(first, len(samples)):
        earliest = samples[index - 1].asked - lag
        if earliest > finished:
            break
        interval = max(0.0, earliest - sent), samples[index].answered - sent
        if not is_idle(samples[index], windowed=windowed):
            return interval
        if samples[index].busy and not faint:
            faint = interval
    # A small model's work can stay below the noise, and still shows on a GPU that rests at zero.
    return faint if faint and not samples[first - 1].busy else NOT_SEEN


def objection(found: tuple[float, float] | str, output: float | None, slack: float) -> str:
    """Why a reading cannot be true of a server on the GPU, whose work precedes its output.

    `output` is in seconds after the request was sent, and None for an empty reply. The interval
    already allows for the probe's window.
    """
    if output is None:
        return ""
    if isinstance(found, str):
        return _SILENT if found == NOT_SEEN else ""
    return _LATE if found[0] > output + slack else ""
