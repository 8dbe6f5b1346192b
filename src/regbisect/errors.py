"""Errors that name their cause and the next step."""

import difflib
from collections.abc import Iterable


class RegbisectError(Exception):
    exit_code = 4

    def __init__(self, cause: str, next_step: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.next_step = next_step


class InputError(RegbisectError):
    """The options or files that the user gave cannot work."""

    exit_code = 2


class Changed(InputError):
    """Old and new launches of a resumed job would not be comparable."""

    def __init__(self, what: str) -> None:
        next_step = "Restore it, or start a new job. `regbisect report` still opens this one."
        super().__init__(f"{what} has changed since this job began.", next_step)


class MachineError(RegbisectError):
    """The disk, the network or a tool failed. It says nothing about any target."""


class Untestable(RegbisectError):
    """This target cannot be measured, however often we try."""


class LaunchFailed(RegbisectError):
    """This launch yields no sample, though the next one may."""


class TimedOut(LaunchFailed):
    """We gave up waiting, which is evidence of slowness."""


class NoProfiler(RegbisectError):
    """No profile can be taken here. All else goes on."""


class OutOfTime(Exception):
    """A launch was ended for the job's sake. That says nothing about its target."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    options = sorted(choices)
    if close := difflib.get_close_matches(word, options, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(options)}."
