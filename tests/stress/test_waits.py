"""No silent hang: stopped lock holders, and Ctrl-C."""

import math
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import pytest

import shmreplay as sr
from shmreplay._os import files
from shmreplay._store.header import MAGIC, PREFIX

from ..processes import PATIENCE, run, running
from ..state import heartbeats, live_state
from ..support import add_one, add_steps, run_script, wait_until
from ..systems import long_on_windows, needs_linux, resume, segment_path, suspend
from . import builds
from .deaths import stopped_at
from .stamps import shared_array
from .waits import pause_elsewhere, wait_for_ctrl_c


@pytest.mark.system
def test_a_stopped_holder_is_named_and_all_goes_on_after_it(make, crash_points):
    buffer = make(lock_timeout=0.05)
    with stopped_at("lock:taken", partial(add_one, buffer)) as holder:
        for call in (
            partial(add_one, buffer),
            partial(buffer.sample, 1),
            buffer.stats,
            buffer.clear,
        ):
            with pytest.raises(sr.LockTimeout, match=f"process {holder.pid} "):
                call()
    assert (add_one(buffer), len(buffer.sample(1)), buffer.stats().recoveries) == (1, 1, 0)


@pytest.mark.system
def test_a_stopped_waiter_holds_nobody_up(make, crash_points):
    buffer = make()
    with ExitStack() as later:
        with stopped_at("lock:taken", partial(add_one, buffer)):
            waiter = later.enter_context(running(add_one, buffer))
            wait_until(lambda: live_state(buffer)["starving"])
            suspend(waiter.pid)
        assert [add_one(buffer) for _ in range(100)] == list(range(1, 101))


def wait_in_vain(buffer, finished):
    while not finished.is_set():
        with suppress(sr.LockTimeout):
            buffer.stats()


@pytest.mark.system
def test_other_threads_run_while_a_waiter_spins(make, crash_points):
    """A waiter sets `wanted` as it spins, and `starving` once it has stopped."""
    buffer, finished = make(lock_timeout=0), threading.Event()
    state = live_state(buffer)

    def is_seen_spinning():
        state["wanted"] = state["starving"] = False
        time.sleep(0.0005)
        return all(state["wanted"] > state["starving"] for _ in range(20))

    with stopped_at("lock:taken", buffer.stats), ThreadPoolExecutor(1) as pool:
        pool.submit(wait_in_vain, buffer, finished)
        try:
            wait_until(is_seen_spinning)
        finally:
            finished.set()


# Not by dlsym, which allocates: the sanitizer's allocator reads the clock.
STEPPED_CLOCK = """
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = (int)syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME) time->tv_sec += 3600;
    return result;
}
"""


@needs_linux("LD_PRELOAD")
def test_a_step_of_the_clock_does_not_lengthen_a_wait(make, crash_points, tmp_path):
    """The waiter reads a time that is an hour ahead, as if the clock were then put back."""
    (source := tmp_path / "clock.c").write_text(STEPPED_CLOCK)
    library = tmp_path / "clock.so"
    builds.run_compiler("-shared", "-fvisibility=default", source, "-o", library)
    buffer, preloaded = make(), f"{os.environ.get('LD_PRELOAD', '')} {library}"
    code = f"""
        try:
            sr.ReplayBuffer.attach({buffer.name!r}, lock_timeout=0.05).stats()
        except sr.LockTimeout:
            print(round((time.time() - {time.time()}) / 3600))
    """
    with stopped_at("lock:taken", buffer.stats):
        assert run_script(code, env=os.environ | {"LD_PRELOAD": preloaded}) == "1"


@pytest.mark.system
def test_a_pause_outlasts_lock_timeout_and_ends_with_its_process(make):
    buffer = make(lock_timeout=0.05)
    with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        pauser = pause_elsewhere(stack, buffer)
        waiting = pool.submit(add_one, buffer)
        time.sleep(0.3)
        assert not waiting.done()
        pauser.kill()
        assert waiting.result(PATIENCE) == 0


def for_data(stack, buffer):
    return partial(buffer.sample, 1, min_size=99, timeout=math.inf)


def for_a_writer(stack, buffer):
    buffer.sample(5)
    return partial(buffer.sample, 1)


def for_a_learner(stack, buffer):
    buffer.sample(1)
    add_steps(buffer, 5)
    return partial(add_one, buffer)


def for_a_pause(stack, buffer):
    pause_elsewhere(stack, buffer)
    return partial(add_one, buffer)


def for_its_turn_to_pause(stack, buffer):
    pause_elsewhere(stack, buffer)
    return lambda: buffer.paused().__enter__()


def for_the_lock(stack, buffer):
    stack.enter_context(stopped_at("lock:taken", buffer.stats))
    return partial(add_one, buffer)


def for_a_creator(stack, buffer):
    segment = stack.enter_context(open(segment_path(buffer.name), "r+b", buffering=0))  # noqa: SIM115
    assert files.try_lock(segment.fileno(), exclusive=False)
    segment.write(PREFIX.pack(MAGIC, 0, 1, 0, 0))
    return partial(sr.ReplayBuffer.attach, buffer.name)


@pytest.mark.parametrize(
    "prepare",
    [
        for_data,
        for_a_writer,
        for_a_learner,
        for_a_pause,
        for_its_turn_to_pause,
        for_the_lock,
        for_a_creator,
    ],
)
@pytest.mark.system
@long_on_windows
def test_ctrl_c_ends_a_wait(make, crash_points, report, prepare):
    buffer, delays = make(limit=sr.RateLimit(1, 0)), []
    add_one(buffer)
    with ExitStack() as stack:
        wait = prepare(stack, buffer)
        for _ in range(3):
            times = shared_array(2)
            run(wait_for_ctrl_c, wait, times)
            assert times[1] >= times[0] > 0
            delays.append((times[1] - times[0]) / 1e9)
    assert min(delays) < 0.2  # the best of three, so that a busy machine cannot fail it
    report("longest delay after Ctrl-C, s", float(max(delays)))


def test_suspending_a_whole_job_is_no_timeout(make, crash_points):
    buffer = make(lock_timeout=1)
    with ExitStack() as later:
        with stopped_at("lock:taken", partial(add_one, buffer)):
            waiter = later.enter_context(running(add_one, buffer))
            wait_until(lambda: live_state(buffer)["starving"])
            suspend(waiter.pid)
            time.sleep(1.1)
            resume(waiter.pid)
            time.sleep(0.05)
        waiter.join(PATIENCE)
    assert (waiter.exitcode, len(buffer)) == (0, 2)


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_a_wait_for_anothers_pause_can_be_bounded(make, tmp_path, timeout):
    buffer = make()
    with ExitStack() as stack:
        pauser = pause_elsewhere(stack, buffer)
        for call in (
            buffer.paused(timeout=timeout).__enter__,
            partial(buffer.save, tmp_path / "rows", timeout=timeout),
        ):
            with pytest.raises(sr.LockTimeout, match=f"process {pauser.pid} "):
                call()
        with pytest.raises(sr.LockTimeout):  # a writer that is due is no pause
            buffer.clear(timeout=0)
    assert not os.listdir(tmp_path)
    buffer.save(tmp_path / "rows", timeout=0)


def test_an_episode_that_was_overwritten_midway_is_redrawn_behind_a_pause(make, crash_points):
    buffer = make(1)
    buffer.add(0, 0, 0, 0, True)

    def draw():
        assert buffer.sample_episode(timeout=1).key.tolist() == [1]

    with ExitStack() as stack, stopped_at("read:planned", draw):
        buffer.add(0, 0, 0, 0, True)
        pause_elsewhere(stack, buffer)


@pytest.mark.parametrize(
    ("options", "work", "passes"),
    [
        ({"priority": sr.Rank()}, lambda buffer: buffer.rebalance(), 6),
        ({"priority": sr.Proportional()}, lambda buffer: buffer.sample(2**18, fields=()), 10),
        ({"priority": sr.Rank()}, lambda buffer: buffer.priorities(buffer.keys()), 1),
        ({"priority": sr.Rank()}, lambda buffer: buffer.update_priorities(*[[-1] * 2**18] * 2), 1),
    ],
)
def test_every_pass_over_many_rows_beats_throughout(make, options, work, passes):
    buffer = make(2**18, **options)
    add_steps(buffer, 2**18)
    assert heartbeats(buffer, work) >= passes * 2**18 // 4096
