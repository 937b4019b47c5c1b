"""The C core's `State`, by the names of its fields."""

import ctypes

import numpy as np

# Written out, since not every port has a compiler. The stress tests' build asserts each of them.
FIELDS = {
    "lock": ("V48", 0),
    "holder": ("i4", 48),
    "turns": ("u4", 52),
    "starving": ("?", 56),
    "wanted": ("?", 57),
    "tail": ("i8", 64),
    "heartbeat": ("u8", 96),
    "held_back.at": ("i8", 216),
}
STATE = np.dtype(FIELDS)


def offset_of(name):
    return FIELDS[name][1]


def c_assertions():
    """C that compiles only if every field has this offset and this size."""
    return '#include "segment/layout.h"\n' + "".join(
        f"_Static_assert(offsetof(State, {name}) == {offset_of(name)} && "
        f'sizeof((State *)0)->{name} == {STATE[name].itemsize}, "mend {name} in tests/state.py");\n'
        for name in FIELDS
    )


def live_state(buffer):
    """A writable view, which does not keep the segment mapped."""
    start = buffer._store.memory.ctypes.data + buffer._store.header.size
    return np.frombuffer((ctypes.c_char * STATE.itemsize).from_address(start), STATE)


def heartbeats(buffer, work):
    """The lock's heartbeat counts the turns of every loop that could be long."""
    before = live_state(buffer)["heartbeat"].item()
    work(buffer)
    return live_state(buffer)["heartbeat"].item() - before
