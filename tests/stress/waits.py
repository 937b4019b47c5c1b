"""Making a call wait for a pause, and ending a wait with Ctrl-C."""

import signal
import threading
import time

from ..processes import PATIENCE, running
from ..support import wait_until
from .stamps import shared_array


def hold_pause(buffer, holding):
    with buffer.paused():
        holding[0] = 1
        time.sleep(10 * PATIENCE)


def pause_elsewhere(stack, buffer):
    holding = shared_array(1)
    pauser = stack.enter_context(running(hold_pause, buffer, holding))
    wait_until(holding.any)
    return pauser


def wait_for_ctrl_c(wait, times):
    def press():
        times[0] = time.monotonic_ns()
        signal.raise_signal(signal.SIGINT)

    try:
        threading.Timer(0.1, press).start()
        wait()
    except KeyboardInterrupt:
        times[1] = time.monotonic_ns()
