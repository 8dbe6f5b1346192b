"""Turns whatever goes wrong, a closed or full output included, into a message and an exit code."""

import atexit
import errno
import gc
import io
import os
import signal
import sys
import traceback
from threading import Timer
from types import FrameType
from typing import Any

import click

from regbisect.domain.text import printable
from regbisect.errors import MachineError, RegbisectError

BUG, INTERRUPTED = 70, 130
ABORT = 128  # `git bisect run` would take any smaller code for a verdict.
_LEAST_ADDRESS_SPACE = 1_500_000_000


class _Forgiving(io.FileIO):
    """Drops what it cannot write, since a job must not end for want of a reader."""

    forgiven: type[OSError] = OSError

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except self.forgiven:
            return len(data)


class _Output(_Forgiving):
    """A full disk under a result is still an error. Windows has no code for a lost reader."""

    forgiven = OSError if sys.platform == "win32" else BrokenPipeError


def _prepare_streams() -> None:
    sys.stdout = _prepared(sys.stdout, sys.__stdout__, _Output)
    sys.stderr = _prepared(sys.stderr, sys.__stderr__, _Forgiving)


def _prepared(stream: Any, original: Any, kind: type[_Forgiving]) -> Any:
    if stream is None:
        # The null device takes the closed descriptor's number, which a journal would otherwise get.
        return io.TextIOWrapper(kind(os.devnull, "w"), "utf-8", "replace")
    # Windows gives a file or a pipe a legacy code page, which lacks most of our signs.
    is_legacy = sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ
    encoding = "utf-8" if is_legacy else stream.encoding
    if stream is original and not stream.isatty():
        raw = kind(stream.fileno(), "w", closefd=False)
        return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "replace", line_buffering=True)
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(encoding=encoding, errors="replace")
    return stream


class Guarded(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        _prepare_process()
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except (Exception, KeyboardInterrupt) as error:
            status = explain(error)
            sys.exit(max(status, ABORT) if ctx.invoked_subcommand == "judge" else status)


def explain(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        click.echo("Interrupted.", err=True)
        return INTERRUPTED
    if isinstance(error, OSError) and error.errno:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        where = f": {error.filename}" if error.filename else ""
        advice = "Free some space; `regbisect cache prune` may help." if full else "Fix that."
        error = MachineError(f"{error.strerror}{where}.", f"{advice} Nothing measured is lost.")
    if isinstance(error, RegbisectError):
        click.echo(printable(f"Error: {error.cause}\n{error.next_step}").rstrip(), err=True)
        return error.exit_code
    click.echo(printable("".join(traceback.format_exception(error))), err=True)
    click.echo("This is a bug in regbisect. Please report it with the lines above.", err=True)
    return BUG


def interrupt_after(seconds: float) -> Timer:
    """Stops the job as Ctrl-C does, whatever it is doing by then."""

    def interrupt() -> None:
        if sys.platform == "win32":
            signal.raise_signal(signal.SIGTERM)
        else:
            # A real signal also ends a wait in the main thread.
            os.kill(os.getpid(), signal.SIGTERM)

    timer = Timer(seconds, interrupt)
    timer.daemon = True
    timer.start()
    return timer


def _prepare_process() -> None:
    import asyncio

    def interrupt(number: int, frame: FrameType | None) -> None:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            raise KeyboardInterrupt from None
        # An interrupt in the midst of a callback could leave a task that nothing ever wakes.
        loop.call_soon_threadsafe(signal.default_int_handler, number, frame)

    def raise_again(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops a Ctrl-C that arrives while an object is being finalised."""
        if lost.exc_type is KeyboardInterrupt:
            interrupt_after(0.01)
        else:
            sys.__unraisablehook__(lost)

    sys.unraisablehook = raise_again
    # At the usual threshold, collections take up to a fifth of the time that our imports do.
    gc.set_threshold(10_000)
    # Python's last collection frees only what the system is about to, and is half of a Ctrl-C.
    atexit.register(gc.freeze)
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:  # `nohup` stays in force.
            signal.signal(number, interrupt)
    _prepare_streams()


def require_address_space() -> None:
    """Without enough, the arithmetic library exits with 1, which would read as "worse" here."""
    if sys.platform == "linux":
        import resource

        if 0 <= (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) < _LEAST_ADDRESS_SPACE:
            cause = f"`ulimit -v` allows only {limit // 10**6} MB of address space."
            raise MachineError(cause, "Raise it to 2 GB or more; servers need far more still.")
