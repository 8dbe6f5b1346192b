"""Waits that Ctrl-C can end."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def interruptibly(work: Callable[[], T]) -> T:
    """Windows holds Ctrl-C back while the main thread waits for a socket, a process or a lock.

    There the work goes to another thread, which an interruption leaves behind. It ends when the
    caller stops what it was waiting for.
    """
    if sys.platform != "win32":
        return work()
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    while not result.done():
        thread.join(0.05)
    return result.result()
