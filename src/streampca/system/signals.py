"""Ctrl-C, `kill` and a closed terminal: unwind, so that nothing half-written stays, then die of the signal."""

import gc
import signal
import threading
import time
from collections.abc import Callable

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE = 2.0  # seconds in which a repeat does not cut the clean-up short: `timeout` signals twice


def run_stoppably(job: Callable[[], None], tell: Callable[[str], None]) -> None:
    """Run `job`, and raise `KeyboardInterrupt` in it on a signal to stop. Then `tell` the user, and end the process."""
    received: list[tuple[signal.Signals, float]] = []

    def unwind(number: int, frame: object) -> None:
        if not received or time.monotonic() > received[-1][1] + _GRACE:
            received.append((signal.Signals(number), time.monotonic()))
            raise KeyboardInterrupt

    stops = _STOPS if threading.current_thread() is threading.main_thread() else ()
    heeded = [number for number in stops if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    before = {number: signal.signal(number, unwind) for number in heeded}
    try:
        job()
    except BaseException:
        if not received:  # judged by what arrived, since a library may turn the interrupt into an error of its own
            raise
    finally:
        if not received:
            for number, handler in before.items():
                signal.signal(number, handler)
    if received:
        stop = received[0][0]
        gc.collect()  # closes the generators that were suspended, which runs their clean-up
        tell(f"stopped by {stop.name}")
        signal.signal(stop, signal.SIG_DFL)
        signal.raise_signal(stop)  # an exit status alone would not end the shell's loop around us
        raise SystemExit(128 + stop)  # a container's first process is immune to its own signals
