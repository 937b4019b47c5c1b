"""Opening a buffer file, looking inside it, and leaving it as a death or a reboot would."""

import json

import numpy as np

import shmreplay as sr
from shmreplay._os import host
from shmreplay._store.arrays import Arrays
from shmreplay._store.file import last_use
from shmreplay._store.header import ALIGNMENT, read_header

from ..processes import running
from ..support import add_steps
from ..systems import KILLED, die

attach, load = sr.ReplayBuffer.attach, sr.ReplayBuffer.load


def state_of(path):
    return json.loads(path.read_bytes()[-ALIGNMENT:][: last_use.SECTOR])["state"]


def reboot(monkeypatch):
    monkeypatch.setattr(host, "boot_id", lambda: "another boot")


def create_and_die(path, **options):
    """Leaves a wrapped ring of keys 50 to 149, paused by a process that no longer exists."""

    def work():
        buffer = sr.ReplayBuffer(100, sr.Field(), sr.Field((), "int64"), path=path, **options)
        add_steps(buffer, 150)
        with buffer.paused():
            die()

    with running(work) as process:
        process.join()
    assert process.exitcode in KILLED


def arrays_of(path):
    with open(path, "rb") as file:
        header = read_header(file.fileno(), "")
    return Arrays(np.memmap(path, mode="r+")[header.size :], header.spec, header.places)
