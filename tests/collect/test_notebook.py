"""A Collector that outlives its cell, in a real IPython kernel."""

import os
from contextlib import suppress

import psutil
import pytest

from ..processes import PATIENCE
from ..support import wait_until

pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


class Notebook:
    def __init__(self, manager):
        self.manager, self.client = manager, manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE)

    def run(self, code, interrupt=False):
        """What a cell printed, and the name of its error. An interrupt follows its first print."""
        printed = []

        def listen(message):
            if message["msg_type"] == "stream":
                if interrupt and not printed:
                    self.manager.interrupt_kernel()
                printed.append(message["content"]["text"])

        reply = self.client.execute_interactive(
            code, output_hook=listen, timeout=PATIENCE, allow_stdin=False, stop_on_error=False
        )
        return "".join(printed).strip(), reply["content"].get("ename")


@pytest.fixture
def notebook(tmp_path_factory, monkeypatch):
    pytest.importorskip("ipykernel")
    jupyter = pytest.importorskip("jupyter_client")
    folder = tmp_path_factory.mktemp("kernel")  # short, as the path of a socket must be
    monkeypatch.setenv("IPYTHONDIR", str(folder))
    manager = jupyter.KernelManager(
        transport="ipc", ip=str(folder / "k"), connection_file=str(folder / "kernel.json")
    )
    manager.start_kernel()
    try:
        notebook = Notebook(manager)
        yield notebook
        notebook.client.stop_channels()
    finally:
        with suppress(RuntimeError):
            manager.shutdown_kernel()


def test_a_collector_survives_an_interrupt_between_its_cells(notebook):
    start = """
import multiprocessing, os, psutil, time, shmreplay as sr
buffer = sr.ReplayBuffer.for_env("CartPole-v1", 1000)
def make_actor(envs, index, rng):
    return lambda obs, info, first, reward: rng.integers(2, size=len(obs))
collector = sr.Collector(buffer, "CartPole-v1", 1, num_envs=4, vector_policy=make_actor).start()
buffer.sample(1, timeout=60)
names = buffer.name, collector._crew.job.reports._buffer.name
paths = [str(sr._os.host.folder / name) for name in names]
print(multiprocessing.active_children()[0].pid, *filter(os.path.exists, paths))
"""
    printed, error = notebook.run(start)
    assert error is None
    worker, *paths = printed.split()
    assert len(paths) == 2

    train = "print('training', flush=True)\nwhile True: buffer.sample(8); time.sleep(0.01)"
    assert notebook.run(train, interrupt=True) == ("training", "KeyboardInterrupt")

    stop = """
collector.episodes()
buffer.clear()
buffer.sample(1, min_size=1000, timeout=60)
collector.stop()
print(collector.result().restarts, len(collector.episodes()) > 0)
buffer.close()
"""
    assert notebook.run(stop) == ("0 True", None)
    wait_until(lambda: not psutil.pid_exists(int(worker)))
    assert not any(map(os.path.exists, paths))
