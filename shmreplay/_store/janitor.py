"""Having names removed by a small process, which outlives a creator who is killed.

Python's resource tracker cannot do that. It dies with its process group, and it removes a name
whatever that has come to mean. The janitor is detached, and knows files by inode.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import NamedTuple

from .._os import files, processes

SCRIPT = os.path.join(os.path.dirname(__file__), "janitor_main.py")

# By process id, so that a fork starts its own. Only the end of a process closes its pipe.
_pipes: dict[int, int] = {}


class Name(NamedTuple):
    path: str
    inode: int | None  # `None` for whatever the path leads to
    memory: str = ""  # shared memory that goes with it

    def exists(self) -> bool:
        return files.leads_to(self.path, self.inode)

    def remove(self) -> None:
        if self.memory:
            files.remove_memory(self.memory)
        files.remove(self.path, self.inode)

    def give_up(self) -> None:
        self.remove()
        forget(self)


def prepare() -> None:
    """Start the janitor now, so that a `watch` takes no time."""
    if not _tell("forget", Name("", None)):
        _start()


def watch(name: Name) -> None:
    """Have the name removed once this process and its forks have ended."""
    prepare()
    _tell("watch", name)


def forget(name: Name) -> None:
    _tell("forget", name)


def _tell(verb: str, name: Name) -> bool:
    with suppress(KeyError, OSError):  # it was never started, or it was killed
        os.write(_pipes[os.getpid()], f"{json.dumps([verb, *name])}\n".encode())
        return True
    _pipes.pop(os.getpid(), None)
    return False


def _start() -> None:
    from subprocess import DEVNULL

    theirs, ours = os.pipe()
    try:
        arguments = ["-S", SCRIPT, os.path.dirname(files.__file__)]
        processes.start_detached(arguments, stdin=theirs, stdout=DEVNULL, stderr=DEVNULL)
        _pipes.setdefault(os.getpid(), ours)
    finally:
        os.close(theirs)
        if _pipes.get(os.getpid()) != ours:  # it failed, or another thread was first
            os.close(ours)
