"""Hold back Ctrl-C and SIGTERM until the work at hand is saved.

An exception from a signal handler can be lost, for one inside JAX's callback for garbage collection.
"""

import contextlib
import signal
import threading
from collections.abc import Generator
from typing import Any


@contextlib.contextmanager
def deferred() -> Generator[list[int]]:
    """Gives a list that the first signal is put in, to be raised again at the end. A second is not held."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
    before = {number: handler for number, handler in before.items() if handler not in (None, signal.SIG_IGN)}
    caught: list[int] = []

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def hold(number: int, _: Any) -> None:
        caught.append(number)
        restore()

    for number in before:
        signal.signal(number, hold)
    try:
        yield caught
    finally:
        restore()
    for number in caught:
        signal.raise_signal(number)
