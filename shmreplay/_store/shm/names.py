"""Names in shared memory: checking, opening and giving them."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from ..._errors import BufferExists, BufferNotFound, FormatError
from ..._os import files, host
from .. import janitor
from ..janitor import Name
from ..room import check_room
from ..users import lock_as_user


def check_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a buffer's name must be a string, not {name!r}")
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,200}", name) or name in (".", ".."):
        raise ValueError(
            f"{name!r} cannot name a buffer; use up to 200 of A-Z, a-z, 0-9, '_', '.' and '-'"
        )
    return name


@contextmanager
def opened(name: str) -> Iterator[int]:
    """The descriptor of a segment's file."""
    path = path_of(check_name(name))
    try:
        if not stat.S_ISREG(os.lstat(path).st_mode):
            raise FormatError(f"{name!r} is not a shmreplay buffer")
        fd = files.open_fd(path, os.O_RDWR)
    except FileNotFoundError:
        raise not_found(name) from None
    try:
        if not files.leads_to(path, os.fstat(fd).st_ino):  # a link may have taken its place
            raise not_found(name)
        files.check_owner(fd, name)
        yield fd
    finally:
        os.close(fd)


def not_found(name: str) -> BufferNotFound:
    if os.path.isfile(name):
        return BufferNotFound(f"no buffer is named {name!r}; for the file, pass path={name!r}")
    return BufferNotFound(
        f"no buffer is named {name!r}; `shmreplay ls` lists them. A buffer's name goes when "
        "its creator closes it or exits, unless it was made with persist=True"
        + host.advice_on_names()
    )


@contextmanager
def drafted(name: str, size: int, reserved: int) -> Iterator[tuple[str, int]]:
    """The temporary path and the descriptor of an empty segment's file, to `publish` as `name`."""
    if os.path.lexists(path_of(check_name(name))):
        raise _taken(name)
    check_room(reserved)
    draft = f"shmreplay-draft-{os.urandom(8).hex()}"
    janitor.watch(temporary := Name(path_of(draft), None))
    try:
        host.create_draft(draft, size)
        with opened(draft) as fd:
            lock_as_user(fd)
            yield temporary.path, fd
    finally:
        temporary.give_up()


def publish(draft: str, name: Name) -> None:
    """Give a segment its name, which goes when this process ends, unless the janitor forgets it."""
    janitor.watch(name)
    try:
        files.add_name(draft, name.path)
    except FileExistsError:
        raise _taken(os.path.basename(name.path)) from None


def _taken(name: str) -> BufferExists:
    return BufferExists(
        f"the name {name!r} is taken; attach to it with ReplayBuffer.attach, remove it with "
        f"`shmreplay rm {name}`, or choose another"
    )


def name_of(name: str, fd: int) -> Name:
    inode = os.fstat(fd).st_ino
    return Name(path_of(name), inode, host.memory_name(inode))


def path_of(name: str) -> str:
    return f"{host.folder}{os.sep}{name}"
