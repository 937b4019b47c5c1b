"""Removing names: now, or from a small process that outlives a creator who is killed.

Python's resource tracker cannot do that. It dies with its process group, and it removes a name
whatever that has come to mean. The janitor has a session of its own, and knows segments by inode.
It runs this file as a script, so nothing of the package is imported here.
"""

from __future__ import annotations

import fcntl
import os
import signal
import sys
import time
from contextlib import ExitStack, suppress

ANY = 0  # for an inode: whatever the name leads to

# By process id, so that a fork starts its own. Only the end of a process closes its pipe.
_pipes: dict[int, int] = {}


def leads_to(path: str, inode: int) -> bool:
    try:
        return inode in (os.lstat(path).st_ino, ANY)
    except FileNotFoundError:
        return False


def remove(path: str, inode: int) -> None:
    """Remove a name, unless it has since been given to another segment."""
    if not leads_to(path, inode):
        return
    with ExitStack() as stack, suppress(FileNotFoundError):
        # Removers take turns, or the name could change hands between a look and its unlink.
        with suppress(OSError):  # being out of descriptors is no reason to keep the name
            fd = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
            stack.callback(os.close, fd)
            _wait_for_turn(fd)
        if leads_to(path, inode):
            os.unlink(path)


def _wait_for_turn(fd: int) -> None:
    """Not for long: another remover may be stopped, and on NFS every user's lock is in the way."""
    for _ in range(200):
        with suppress(BlockingIOError):
            fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(0.005)


def prepare() -> None:
    """Start the janitor now, so that a `watch` takes no time."""
    if not _tell("\n"):
        _start()


def watch(path: str, inode: int) -> None:
    """Have the name removed once this process and its forks have ended."""
    prepare()
    _tell(f"watch {inode} {os.fsencode(path).hex()}\n")


def forget(path: str, inode: int) -> None:
    _tell(f"forget {inode} {os.fsencode(path).hex()}\n")


def _tell(line: str) -> bool:
    try:
        os.write(_pipes[os.getpid()], line.encode())
    except KeyError:
        return False
    except BrokenPipeError:  # the janitor was killed
        _pipes.pop(os.getpid(), None)
        return False
    return True


def _start() -> None:
    import subprocess
    from multiprocessing.spawn import get_executable

    theirs, ours = os.pipe()
    try:
        subprocess.run(
            [get_executable(), "-S", __file__],
            stdin=theirs,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
            check=True,
        )
        _pipes.setdefault(os.getpid(), ours)
    finally:
        os.close(theirs)
        if _pipes.get(os.getpid()) != ours:  # it failed, or another thread was first
            os.close(ours)


def _serve() -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):  # as sent to a whole job
        signal.signal(number, signal.SIG_IGN)
    if os.fork():  # an orphan is no child for the creator's `os.wait` to find
        os._exit(0)
    watched: set[tuple[str, int]] = set()
    for verb, number_text, encoded in filter(None, map(str.split, sys.stdin)):
        entry = os.fsdecode(bytes.fromhex(encoded)), int(number_text)
        (watched.add if verb == "watch" else watched.discard)(entry)
    for path, inode in watched:
        with suppress(OSError):
            remove(path, inode)


if __name__ == "__main__":
    _serve()
