"""Running a test's functions in other processes. Without fork, closures are sent by value."""

import io
import multiprocessing
import pickle
from contextlib import contextmanager

START_METHODS = [
    x for x in ("fork", "spawn", "forkserver") if x in multiprocessing.get_all_start_methods()
]
QUICKEST = START_METHODS[0]
PATIENCE = 60  # seconds for something that should happen at once
preparations = []  # what a child that is not forked must first call, to be like this process


class _Call:
    def __init__(self, target, args):
        self.target, self.args = target, args

    def __call__(self):
        self.target(*self.args)

    def __reduce__(self):
        from shmreplay._collect.pickling import Pickler

        Pickler(file := io.BytesIO()).dump((self.target, self.args))
        return _receive, (preparations, file.getvalue())


def _receive(preparations, pickled):
    for prepare in preparations:
        prepare()
    return _Call(*pickle.loads(pickled))


def start(target, *args, method=None):
    """With a `method`, the arguments are pickled only as multiprocessing would."""
    call = {"target": target, "args": args} if method else {"target": _Call(target, args)}
    process = multiprocessing.get_context(method or QUICKEST).Process(**call)
    process.start()
    return process


@contextmanager
def running(target, *args, method=None):
    """A process that is killed, if need be, when the block ends."""
    process = start(target, *args, method=method)
    try:
        yield process
    finally:
        process.kill()
        process.join()


def run(target, *args, method=None):
    with running(target, *args, method=method) as process:
        process.join(PATIENCE)
        assert process.exitcode == 0
