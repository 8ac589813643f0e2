"""Ctrl-C that stops a fit even where a library catches ``KeyboardInterrupt``."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class _CtrlC(BaseException):
    """Stands for Ctrl-C until it has left the code that would catch it."""


@contextmanager
def stop_on_ctrl_c() -> Iterator[None]:
    """Let Ctrl-C pass every ``except KeyboardInterrupt`` inside the block.

    skorch's callbacks stop training early by raising ``KeyboardInterrupt``, so skorch
    catches it, and would return a half-trained net after Ctrl-C. Inside the block the
    signal raises another exception, which leaves the block as ``KeyboardInterrupt``.
    The program's own handler still decides whether the signal raises anything.
    """
    previous = signal.getsignal(signal.SIGINT)
    # Python delivers signals only to the main thread, and only through a callable.
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or not callable(previous):
        yield
        return

    def handle(number: int, frame: FrameType | None) -> None:
        try:
            previous(number, frame)
        except KeyboardInterrupt:
            raise _CtrlC from None

    try:
        signal.signal(signal.SIGINT, handle)
        yield
    except _CtrlC as error:
        raise KeyboardInterrupt().with_traceback(error.__traceback__) from None
    finally:
        signal.signal(signal.SIGINT, previous)
