"""Turns whatever goes wrong into a message and an exit code."""

import errno
import os
import sys
from types import FrameType
from typing import Any

import click

BUG, INTERRUPTED = 70, 130
ABORT = 128  # `git bisect run` would take any smaller code for a verdict
_LEAST_ADDRESS_SPACE = 1_500_000_000


class Guarded(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        _prepare_process()
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except (Exception, KeyboardInterrupt) as error:
            status = explain(error)
            sys.exit(max(status, ABORT) if ctx.invoked_subcommand == "judge" else status)


def explain(error: BaseException) -> int:
    import traceback

    from regbisect.domain.text import printable
    from regbisect.errors import MachineError, RegbisectError

    if isinstance(error, KeyboardInterrupt):
        click.echo("Interrupted.", err=True)
        return INTERRUPTED
    if isinstance(error, OSError) and error.errno:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        where = f": {error.filename}" if error.filename else ""
        advice = "Free some space; `regbisect cache prune` may help." if full else "Mend that."
        error = MachineError(f"{error.strerror}{where}.", f"{advice} Nothing measured is lost.")
    if isinstance(error, RegbisectError):
        click.echo(printable(f"Error: {error.cause}\n{error.next_step}").rstrip(), err=True)
        return error.exit_code
    click.echo(printable("".join(traceback.format_exception(error))), err=True)
    click.echo("This is a bug in regbisect. Please report it with the lines above.", err=True)
    return BUG


def _prepare_process() -> None:
    import asyncio
    import atexit
    import gc
    import io
    import signal

    def interrupt(number: int, frame: FrameType | None) -> None:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            raise KeyboardInterrupt from None
        # Raised in the midst of a callback, it could leave a task that nothing ever wakes.
        loop.call_soon_threadsafe(signal.default_int_handler, number, frame)

    # Python's last collection frees only what the system is about to, and is half of a Ctrl-C.
    atexit.register(gc.freeze)
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:  # nohup stays in force
            signal.signal(number, interrupt)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows gives a file or a pipe a legacy code page, which lacks most of our signs.
            legacy = sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ
            stream.reconfigure(encoding="utf-8" if legacy else None, errors="replace")


def require_address_space() -> None:
    """Short of it, the arithmetic library ends the process with 1, which would read as "worse"."""
    if sys.platform == "linux":
        import resource

        if 0 <= (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) < _LEAST_ADDRESS_SPACE:
            from regbisect.errors import MachineError

            cause = f"`ulimit -v` allows only {limit // 10**6} MB of address space."
            raise MachineError(cause, "Raise it to 2 GB or more; servers need far more still.")
