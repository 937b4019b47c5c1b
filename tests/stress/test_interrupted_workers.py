"""Ctrl-C at any moment of `fill`, and of entering and leaving a `Collector`."""

import gc
import multiprocessing
import signal
import threading
import traceback

import psutil
import pytest

import shmreplay as sr

from ..envs import Counter
from ..processes import QUICKEST
from ..systems import SYSTEM, open_handles
from .interrupts import interrupt, moments


def held():
    process = psutil.Process()
    return {
        "children": {child.pid for child in process.children()},
        "workers": multiprocessing.active_children(),
        "threads": threading.active_count(),
        "descriptors": open_handles(process),
        "handler": signal.getsignal(signal.SIGINT),
        "blocked": SYSTEM != "windows" and signal.pthread_sigmask(signal.SIG_BLOCK, []),
    }


def enter_and_leave(collector):
    try:
        with collector:
            pass
    except KeyboardInterrupt as error:
        # Python can raise before the first line of any `__exit__`, and then none of it runs.
        code = sr.Collector.__exit__.__code__
        places = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        if (code, code.co_firstlineno) in places:
            collector.__exit__(None, None, None)
        raise


@pytest.mark.parametrize("work", ["fill here", "fill in workers", "collect"])
def test_ctrl_c_at_chosen_moments_leaves_nothing(make, scaled, work):
    buffer = make(10, sr.Field(1))
    options = {"seed": 0, "progress": False, "start_method": QUICKEST}

    def call():
        buffer.clear()
        if work == "collect":
            enter_and_leave(sr.Collector(buffer, Counter, 2, **options))
        else:
            sr.fill(buffer, Counter, workers=0 if work == "fill here" else 2, **options)

    chosen = moments(call, scaled(60))
    gc.collect()
    before, interrupted = held(), 0
    for moment in chosen:
        interrupted += interrupt(call, moment)
        assert held() == before, moment
        buffer.check()
    assert interrupted > len(chosen) / 4
    buffer.clear()
    assert sr.fill(buffer, Counter, workers=2, **options).transitions == 10
