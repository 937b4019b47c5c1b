"""A program for test_lifetimes: make, share and close many buffers, and print what has grown."""

import json
import multiprocessing
import os
import subprocess
import sys
from contextlib import contextmanager

import psutil

import shmreplay as sr

from ..systems import open_handles


def use(buffer):
    buffer.add([0] * 500, 0, [1] * 500, 0, False)
    buffer.sample(64)
    return os.getpid()


def serve_names():
    for line in sys.stdin:
        with sr.ReplayBuffer.attach(line.strip()) as buffer:
            pid = use(buffer)
        print(pid, flush=True)


@contextmanager
def partner(method):
    """A function that has another process use a buffer, and returns that process's id."""
    if method != "unrelated":
        with multiprocessing.get_context(method).Pool(1) as pool:
            # A pool's worker drops a task after it has answered, but before it takes the next.
            yield lambda buffer: pool.apply(use, (buffer,)) and pool.apply(os.getpid)
        return
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-W", "error", "-m", __spec__.name], **pipes) as other:
        yield (
            lambda buffer: (
                print(buffer.name, file=other.stdin, flush=True) or int(other.stdout.readline())
            )
        )


def count_mappings(process):
    """Elsewhere, each mapping keeps a descriptor."""
    maps = process.memory_maps(grouped=False) if sys.platform == "linux" else []
    return sum("/dev/shm/" in each.path for each in maps)


def usage(pids):
    processes = [psutil.Process(pid) for pid in pids]
    return {
        "descriptors": sum(open_handles(process) for process in processes),
        "mappings": sum(map(count_mappings, processes)),
        "bytes": sum(process.memory_info().rss for process in processes),
    }


def main(method, prefix, cycles):
    def cycle(number):
        with sr.ReplayBuffer(100, sr.Field(500), sr.Field(), name=f"{prefix}-{number}") as buffer:
            return use(buffer), share(buffer)

    with partner(method) as share:
        before = usage([cycle(number) for number in range(300)][-1])  # caches fill up first
        after = usage([cycle(number) for number in range(int(cycles))][-1])
    print(json.dumps({name: after[name] - before[name] for name in after}))


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else serve_names()
