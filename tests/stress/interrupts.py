"""Ctrl-C at a chosen moment of a call, the same moment in every run.

A signal's handler runs when a function starts, when one written in C returns, and at a loop's end.
A profile hook sees the first two. There it sends this thread a real SIGINT, so code that blocks
or handles the signal is treated as it would be in use.
"""

import os
import random
import signal
import sys

POINTS = ("call", "c_return")


def _profiled(call, at):
    """Returns how many points the call passed. The signal is sent at number `at`."""
    passed, process = 0, os.getpid()

    def hook(frame, event, argument):
        nonlocal passed
        if os.getpid() != process:  # a forked child
            sys.setprofile(None)
        elif event in POINTS and frame.f_code is not _profiled.__code__:
            passed += 1
            if passed == at:
                sys.setprofile(None)
                signal.raise_signal(signal.SIGINT)

    sys.setprofile(hook)
    try:
        call()
    finally:
        sys.setprofile(None)
    return passed


def moments(call, count, seed=0):
    """Up to `count` seeded moments within `call`, which is run twice, so as to warm its caches."""
    call()
    total = _profiled(call, None)
    return sorted(random.Random(seed).sample(range(1, total + 1), min(count, total)))


def interrupt(call, moment):
    """Whether `call` raised KeyboardInterrupt. Any other exception passes through.

    It is false if this run was too short to reach the moment, or if the moment fell in a finalizer,
    whose exceptions Python drops.
    """
    hook, dropped = sys.unraisablehook, []
    sys.unraisablehook = lambda error: dropped.append(error.exc_type)
    try:
        passed = _profiled(call, moment)
    except KeyboardInterrupt:
        return True
    finally:
        sys.unraisablehook = hook
    assert passed < moment or KeyboardInterrupt in dropped, "the interrupt was swallowed"
    return False
