"""What workers share with their parent, and what they must not."""

import asyncio
import mmap
import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest

import shmreplay as sr

from ..envs import Counter
from ..processes import PATIENCE, START_METHODS
from ..support import ROOT, exists, wait_until
from ..systems import needs_fork
from .filling import filled


@pytest.fixture(
    params=[pytest.param("tensor", marks=pytest.mark.extras), "RawArray", "SharedMemory", "memmap"]
)
def shared(request, tmp_path):
    """Eight zeros in shared memory."""
    with ExitStack() as stack:
        if request.param == "tensor":
            torch = pytest.importorskip("torch")
            yield torch.zeros(8, dtype=torch.int64).share_memory_().numpy()
        elif request.param == "RawArray":
            yield np.frombuffer(multiprocessing.RawArray("q", 8), np.int64)
        elif request.param == "memmap":
            yield np.memmap(tmp_path / "weights", np.int64, "w+", shape=8)
        else:
            memory = SharedMemory(create=True, size=64)
            stack.callback(memory.unlink)
            yield np.ndarray(8, np.int64, memory.buf)


@pytest.mark.parametrize("method", START_METHODS)
@pytest.mark.system
def test_a_policys_view_of_shared_memory_stays_shared(make, shared, method):
    view, private = shared[6:0:-2], np.zeros(2, int)[1:]
    buffer = make(obs=sr.Field(1))

    def policy(env, index, rng):
        return lambda obs, info: int(view[1] + private[0])

    with sr.Collector(buffer, Counter, 1, policy=policy, start_method=method):
        assert not buffer.sample(9, min_size=1, timeout=PATIENCE).action.any()
        private[0], shared[4] = 1, 1
        wait_until(lambda: buffer.sample(9).action.all())
        assert (buffer.sample(99).action < 2).all()


def test_a_view_that_cannot_be_shared_is_refused_unless_it_is_read_only(tmp_path):
    def fill_from(memory):
        view = np.frombuffer(memory, np.uint8)
        options = {"policy": lambda *_: lambda *_: view[0], "start_method": "spawn"}
        return filled(Counter, 3, workers=1, **options)[0]

    with pytest.raises(TypeError, match="cannot share.*SharedWeights.*copy"):
        fill_from(mmap.mmap(-1, 8))
    (tmp_path / "weights").write_bytes(bytes([2]))
    with open(tmp_path / "weights", "rb") as file, pytest.warns(UserWarning, match="gets a copy"):
        assert (fill_from(mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_READ)).action == 2).all()


@pytest.mark.parametrize("method", START_METHODS)
@pytest.mark.system
def test_a_buffer_that_is_dropped_after_a_fill_is_freed(method):
    buffer = sr.ReplayBuffer.for_env(Counter, 9)
    sr.fill(buffer, Counter, workers=1, start_method=method, progress=False)
    name = buffer._store.name  # `buffer.name` would keep it
    assert exists(name)
    del buffer
    assert not exists(name)


@pytest.mark.parametrize("method", START_METHODS)
@pytest.mark.system
def test_workers_need_no_memfd(monkeypatch, method):
    monkeypatch.delattr(os, "memfd_create", raising=False)  # conda-forge's Python lacks it
    assert filled(Counter, 9, workers=1, start_method=method)[1].episodes == 3


@needs_fork
def test_stopping_workers_does_not_run_the_parents_asyncio_handler(make):
    async def collect():
        loop, heard = asyncio.get_running_loop(), asyncio.Queue()
        for number in (signal.SIGTERM, signal.SIGUSR1):
            loop.add_signal_handler(number, heard.put_nowait, number)
        buffer = make(obs=sr.Field(1))
        with sr.Collector(buffer, Counter, 2, start_method="fork"):
            buffer.sample(1, min_size=1, timeout=PATIENCE)
        signal.raise_signal(signal.SIGUSR1)  # it queues behind any that the workers passed on
        return await heard.get()

    assert asyncio.run(collect()) == signal.SIGUSR1


def run_main(code, folder):
    """As a file, since workers that are not forked import the main script."""
    (folder / "main.py").write_text(code)
    return subprocess.run(
        [sys.executable, folder / "main.py"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=3 * PATIENCE,
    )


@pytest.mark.parametrize("method", [x for x in START_METHODS if x != "fork"])
def test_an_unguarded_script_with_a_named_buffer_gets_the_hint(tmp_path, name, method):
    done = run_main(
        "import shmreplay as sr\n"
        f"buffer = sr.ReplayBuffer.for_env('CartPole-v1', 9, name={name!r})\n"
        f"sr.fill(buffer, 'CartPole-v1', workers=1, start_method={method!r})\n",
        tmp_path,
    )
    last_line = done.stderr.splitlines()[-1]
    assert "WorkerError" in last_line
    assert "if __name__ == '__main__':" in last_line
    assert not exists(name)


REPLACING = """
import multiprocessing, time
import shmreplay as sr
from shmreplay._collect import crew
{setup}

def policy(env, index, rng):
    use()
    return lambda obs, info: 0

buffer = sr.ReplayBuffer.for_env("CartPole-v1", 100)
try:
    with sr.Collector(buffer, "CartPole-v1", 1, policy=policy, start_method="fork"):
        buffer.sample(1, min_size=1, timeout=60)
        [worker] = multiprocessing.active_children()
        worker.kill()
        while multiprocessing.active_children() in ([], [worker]):
            time.sleep(0.01)
        buffer.clear()
        print(len(buffer.sample(9, min_size=1, timeout=60)))
except sr.WorkerError as error:
    print(error)
"""


@pytest.mark.extras
@needs_fork
def test_forked_workers_are_replaced_and_may_use_pyav_after_their_parent_has(tmp_path):
    pytest.importorskip("av")
    setup = (
        "import av\n"
        "def use(): av.VideoFrame(640, 480, 'yuv420p').reformat(320, 240, 'rgb24')\n"
        "use()"
    )
    done = run_main(REPLACING.format(setup=setup), tmp_path)
    assert done.stdout == "9\n", done.stderr


@needs_fork
def test_a_fork_that_hangs_is_an_error_that_names_spawn(tmp_path):
    setup = (
        "import os\n"
        "crew.STUCK_SECONDS, forks = 1, []\n"
        "def use(): pass\n"
        "def hang(): len(forks) > 1 and time.sleep(600)\n"
        "os.register_at_fork(before=lambda: forks.append(1), after_in_child=hang)"
    )
    done = run_main(REPLACING.format(setup=setup), tmp_path)
    assert 'pass start_method="spawn"' in done.stdout, done.stderr


# JAX runs only in scripts, since every later fork of this process would inherit it.
AFTER_JAX = """
import time
import jax.numpy as jnp
import shmreplay as sr

def in_jax(env, index, rng):
    return lambda obs, info: int(jnp.tanh(jnp.asarray(obs)).sum() > 0)

def slow_without_jax(env, index, rng):
    time.sleep(2.5)  # as still as a worker that waits for JAX
    return lambda obs, info: 0

def fill(env, **options):
    with sr.ReplayBuffer.for_env("CartPole-v1", 60) as buffer:
        try:
            print(sr.fill(buffer, env, progress=False, seed=0, **options).transitions)
        except sr.WorkerError as error:
            print(error)
        return buffer.get(buffer.keys())

if __name__ == "__main__":
    jnp.ones(3).sum().block_until_ready()
"""


def after_jax(code, folder):
    needs = "flax" if "phys2d" in code else "jax"
    if not find_spec(needs):
        pytest.skip(f"needs {needs}")
    done = run_main(f"{AFTER_JAX}    {code}\n", folder)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.extras
@pytest.mark.parametrize(
    "work",
    ["'CartPole-v1', policy=in_jax", pytest.param("'phys2d/CartPole-v1'", marks=pytest.mark.long)],
)
@needs_fork
def test_jax_in_a_fork_names_spawn_which_works(tmp_path, work):
    code = f"for how in 'fork', 'spawn': fill({work}, workers=1, start_method=how)"
    forked, spawned = after_jax(code, tmp_path).splitlines()
    assert 'start_method="spawn"' in forked
    assert spawned == "60"


@pytest.mark.extras
@needs_fork
def test_other_work_may_still_fork_after_jax(tmp_path):
    code = "fill('CartPole-v1', policy=slow_without_jax, workers=2, start_method='fork')"
    assert after_jax(code, tmp_path) == "60"


@pytest.mark.extras
@pytest.mark.long
def test_several_jax_environments_give_real_steps(tmp_path):
    code = (
        "rows = fill('phys2d/CartPole-v1', workers=0, num_envs=4); "
        "print(abs(rows.obs[:, 0] + 0.02 * rows.obs[:, 1] - rows.next_obs[:, 0]).max())"
    )
    count, error_in_position = after_jax(code, tmp_path).split()
    assert count == "60"
    assert float(error_in_position) < 1e-6
