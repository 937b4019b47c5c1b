"""What tests must do differently on each system, and what each system lacks."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from shmreplay._os import host

SYSTEM = type(host).__name__.lower()  # "macos" also for its code on Linux
KILLED = (9, -signal.SIGTERM) if SYSTEM == "windows" else (-signal.SIGKILL,)  # as exit codes


def needs_posix(what):
    return pytest.mark.skipif(SYSTEM == "windows", reason=f"Windows lacks {what}")


def needs_linux(what):
    """For what only Linux has, whichever lock is built."""
    return pytest.mark.skipif(sys.platform != "linux", reason=f"only Linux has {what}")


def needs_native_linux(what):
    return pytest.mark.skipif(SYSTEM != "linux", reason=f"only Linux's build uses {what}")


def needs_port(system):
    return pytest.mark.skipif(system != SYSTEM, reason=f"it is about the code for {system}")


def long_on_windows(test):
    """For one that starts many Pythons, each of which takes a second or more there."""
    return pytest.mark.long(test) if SYSTEM == "windows" else test


needs_fork = needs_posix("fork")
FORK = pytest.param("fork", marks=needs_fork)


needs_growth = pytest.mark.skipif(not host.can_grow(False), reason="no pool can grow here")


def skip_if_it_cannot_grow(buffer):
    if not host.can_grow(buffer.path is not None):
        pytest.skip("this system cannot grow such a mapping")


def die():
    os.kill(os.getpid(), 9)


def suspend(pid):
    """Returns once it stands still."""
    psutil.Process(pid).suspend()
    if SYSTEM != "windows":
        os.waitpid(pid, os.WUNTRACED)


def resume(pid):
    psutil.Process(pid).resume()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def open_handles(process):
    return process.num_handles() if SYSTEM == "windows" else process.num_fds()


# For Popen, so that `press_ctrl_c` reaches nothing else.
OWN_TERMINAL = (
    {"creationflags": subprocess.CREATE_NO_WINDOW}
    if SYSTEM == "windows"
    else {"start_new_session": True}
)


def press_ctrl_c(pid):
    """It reaches every process of that terminal."""
    if SYSTEM != "windows":
        os.killpg(pid, signal.SIGINT)
        return
    code = f"""if True:
        from ctypes import windll
        windll.kernel32.FreeConsole()
        assert windll.kernel32.AttachConsole({pid})
        windll.kernel32.SetConsoleCtrlHandler(None, True)
        assert windll.kernel32.GenerateConsoleCtrlEvent(0, 0)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def real_pid(process):
    """On Windows, a virtual environment's Python is a launcher, which starts the real one."""
    if SYSTEM != "windows" or sys.executable == sys._base_executable:
        return process.pid
    [python] = [x for x in psutil.Process(process.pid).children() if "python" in x.cmdline()[0]]
    return python.pid


def segment_path(name):
    return Path(host.folder, name)


def segment_bytes(buffer):
    """The whole segment, as one file. Where there is a card, only that has the header."""
    size = buffer._store.header.size
    with open(segment_path(buffer.name), "rb") as file:
        return file.read(size) + buffer._store.memory[size:].tobytes()
