"""How a running fit hears from the outside, and answers."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def deferred_signals() -> Iterator[threading.Event]:
    """Ctrl-C or SIGTERM only sets the event, and has its effect when the block ends. A second one has it at once."""
    stop, received = threading.Event(), []
    may_handle = threading.current_thread() is threading.main_thread()
    before: dict[int, Any] = {number: signal.getsignal(number) for number in STOP_SIGNALS if may_handle}
    before = {number: handler for number, handler in before.items() if handler not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def defer(number: int, frame: FrameType | None) -> None:
        received.append(number)
        restore()
        stop.set()

    for number in before:
        signal.signal(number, defer)
    try:
        yield stop
    finally:
        restore()
        for number in received[:1]:
            (before[number] if callable(before[number]) else exit_on_signal)(number, None)


def exit_on_signal(number: int, frame: FrameType | None) -> None:
    """With a shell's status for it, but after the usual cleaning up."""
    raise SystemExit(128 + number)


@dataclass(frozen=True)
class Control:
    stop_requests: Callable[[], contextlib.AbstractContextManager[threading.Event]] = deferred_signals
    validated: Callable[[int, float], None] = lambda epoch, best_metric: None  # called on the leader
