"""Nothing left behind, and nothing trusted that is not ours."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

import shmreplay as sr
from shmreplay._os import host
from shmreplay._store.header import ALIGNMENT, PREFIX

from ..processes import START_METHODS, run, running
from ..state import offset_of
from ..support import (
    ROOT,
    exists,
    run_script,
    script,
    wait_until,
    with_private_names,
    with_private_shm,
)
from ..systems import (
    KILLED,
    OWN_TERMINAL,
    SYSTEM,
    die,
    long_on_windows,
    needs_fork,
    needs_posix,
    segment_bytes,
    segment_path,
)


@pytest.mark.parametrize(
    "method", [*START_METHODS, pytest.param("unrelated", marks=pytest.mark.system)]
)
@long_on_windows
def test_a_thousand_cycles_leak_nothing_and_warn_of_nothing(name, method, scaled):
    command = [sys.executable, "-W", "error", "-W", "ignore::DeprecationWarning"]
    command += ["-m", "tests.stress.cycles", method, name, str(scaled(1000))]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert (done.returncode, done.stderr) == (0, "")
    growth = json.loads(done.stdout)
    assert growth["descriptors"] == growth["mappings"] == 0
    if "ASAN_OPTIONS" not in os.environ:  # its allocator holds on to what has been freed
        assert growth["bytes"] < 2e6
    assert not [entry for entry in os.listdir(host.folder) if entry.startswith(name)]


@pytest.mark.system
def test_a_killed_creators_segment_is_removed(name):
    code = f"b = sr.ReplayBuffer(4, sr.Field(), sr.Field(), name={name!r}); os.kill(os.getpid(), 9)"
    assert subprocess.run(script(code), capture_output=True).returncode in KILLED
    wait_until(lambda: not exists(name))


def creator(name, then):
    """A process in a group of its own that has made `name`, then a second buffer, and so on."""
    code = f"""
        kept = [sr.ReplayBuffer(4, sr.Field(), sr.Field(), name=n) for n in ({name!r}, None)]
        {then}
        print(kept[1].name, flush=True)
        sys.stdin.read()
    """
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(
        script(code), **pipes, text=True, env=os.environ | {"CREATOR": name}, **OWN_TERMINAL
    )


@needs_posix("signals to a process group")
@pytest.mark.parametrize("number", ["SIGHUP", "SIGTERM", "SIGKILL"])
def test_a_signal_to_the_whole_process_group_leaves_no_segment(name, number):
    with creator(name, "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)") as process:
        other = process.stdout.readline().strip()
        os.killpg(process.pid, getattr(signal, number))
        wait_until(lambda: not exists(name) and not exists(other))
        assert process.stderr.read() == ""


def janitor_of(pid):
    """It inherits the variable that `creator` sets."""
    mark = psutil.Process(pid).environ()["CREATOR"]
    for process in psutil.process_iter(["cmdline"]):
        if sr._store.janitor.SCRIPT in (process.info["cmdline"] or ()):
            with suppress(psutil.Error):
                if process.environ().get("CREATOR") == mark:
                    return process
    raise AssertionError("it has no janitor")


def wait_for_end(process):
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)


@needs_fork
def test_a_dead_creators_name_is_left_to_its_new_owner(make, name):
    with creator(name, "os.fork() or os._exit(len(sys.stdin.read()))") as process:
        other = process.stdout.readline().strip()
        janitor = janitor_of(process.pid)
        process.kill()
        sr.ReplayBuffer.attach(name).unlink()
        make(7, name=name, persist=True)
        assert process.communicate() == ("", "")  # the forked child ends
    wait_for_end(janitor)
    assert not exists(other)
    assert sr.ReplayBuffer.attach(name).capacity == 7


@pytest.mark.system
def test_a_killed_janitor_is_replaced(name):
    again = f"kept.append(sr.ReplayBuffer(4, sr.Field(), sr.Field(), name={name!r}))"
    with creator(
        name, f"[b.close() for b in kept]; print(flush=True); input(); {again}"
    ) as process:
        process.stdout.readline()
        janitor = janitor_of(process.pid)
        janitor.kill()
        wait_for_end(janitor)
        print(file=process.stdin, flush=True)
        process.stdout.readline()
        assert exists(name)
        process.kill()
    wait_until(lambda: not exists(name))


@pytest.mark.system
def test_the_janitor_is_nobodys_child_and_ends_with_its_creator(name):
    with creator(name, "") as process:
        process.stdout.readline()
        janitor = janitor_of(process.pid)
        if SYSTEM != "windows":  # which has no orphans, and no `os.wait`
            assert janitor not in psutil.Process(process.pid).children(recursive=True)
    wait_for_end(janitor)


@needs_fork
@pytest.mark.system
def test_a_killed_forks_own_buffer_goes_while_its_parent_lives(make, name):
    parents = make()
    with running(lambda: (make(name=name), die())) as child:
        child.join()
    wait_until(lambda: not exists(name))
    assert exists(parents.name)


@pytest.mark.parametrize(
    "step", ["_os.host.reserve", "_store.shm.names.publish", "_store.Store.start"]
)
def test_a_creator_killed_halfway_leaves_nothing_even_if_it_would_persist(step, tmp_path):
    victim = f"""
        sr.{step} = lambda *_: os.killpg(0, 9) if os.name == "posix" else os.kill(os.getpid(), 9)
        sr.ReplayBuffer(4, sr.Field(), sr.Field(), name="half", persist=True)
    """
    code = f"""
        import glob, subprocess
        assert abs(subprocess.run({script(victim)!r}, **{OWN_TERMINAL!r}).returncode) == 9
        # The second finds macOS's shared memory, where its code runs on Linux.
        while os.listdir(sr._os.host.folder) or glob.glob("/dev/shm/shmreplay.*"):
            time.sleep(0.002)
    """
    run_script(code, **with_private_names(tmp_path))


@pytest.mark.parametrize("look_first", [True, False])
def test_a_small_dev_shm_is_an_error_and_not_a_sigbus(look_first):
    code = f"""
        if not {look_first}:  # as if another process took the room after we looked
            sr._store.shm.names.check_room = lambda *_: None
        try:
            sr.ReplayBuffer(1_000_000, sr.Field(), sr.Field())
        except sr.OutOfSharedMemory as error:
            print(os.listdir("/dev/shm"), error)
        buffer = sr.ReplayBuffer(100_000, sr.Field(), sr.Field())
        with open("/dev/shm/filler", "wb", buffering=0) as filler:
            filler.write(bytes(2**24))
        buffer.extend(*np.zeros((5, 100_000)))
    """
    output = run_script(code, with_private_shm("16m"))
    assert output.startswith("[] the buffer needs 78,")
    assert "--shm-size" in output


def spoil(offset, data):
    return lambda content: content[:offset] + data + content[offset + len(data) :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "not a shmreplay"),
        (lambda content: bytes(len(content)), "not a shmreplay"),
        (lambda content: content[:10], "not a shmreplay"),
        (lambda content: content[:100], "cut short"),
        (lambda content: content[:-1], "cut short"),
        (lambda content: content + b"x", "size"),
        (spoil(8, b"\0"), "never finished"),
        (spoil(12, b"\x09"), "layout 9"),
        (spoil(16, b"\xff" * 4), "damaged"),
        (spoil(PREFIX.size + 22, b"9"), "damaged"),
        (spoil(ALIGNMENT + offset_of("lock"), b"\xff" * 40), "locks"),
        (spoil(ALIGNMENT + offset_of("tail"), b"\x7f" * 8), "cursors"),
    ],
)
@pytest.mark.system
def test_a_foreign_cut_short_or_damaged_segment_is_refused(make, name, damage, message):
    segment_path(name).write_bytes(damage(segment_bytes(make())))
    with pytest.raises(sr.FormatError, match=message):
        len(sr.ReplayBuffer.attach(name))


@pytest.mark.parametrize("difference", host.lock_scope())
@pytest.mark.system
def test_a_process_that_could_not_share_the_lock_is_refused(make, monkeypatch, difference):
    fix = {"libc": "C library", "pid_namespace": "--pid=host", "roll": "another user"}[difference]
    buffer, scope = make(), host.lock_scope()
    monkeypatch.setattr(host, "lock_scope", lambda: scope | {difference: "another"})
    with pytest.raises(sr.FormatError, match=fix):
        sr.ReplayBuffer.attach(buffer.name)


@needs_posix("user ids and modes")
@pytest.mark.system
def test_another_user_cannot_open_a_buffer(make):
    buffer = make()
    assert segment_path(buffer.name).stat().st_mode & 0o777 == 0o600
    if os.geteuid() != 0:
        pytest.skip("only root can become another user")

    def as_nobody():
        os.setuid(65534)
        with pytest.raises(PermissionError):
            sr.ReplayBuffer.attach(buffer.name)

    run(as_nobody)


@pytest.mark.parametrize("bad", ["", ".", "..", "../x", "/x", "a/b", "a\0b", "a\n", "é", "x" * 300])
@pytest.mark.system
def test_a_name_cannot_reach_outside_its_folder(make, bad):
    for call in (lambda: make(name=bad), lambda: sr.ReplayBuffer.attach(bad)):
        with pytest.raises(ValueError, match="cannot name"):
            call()


@needs_posix("links that any user may make")
@pytest.mark.system
def test_a_link_among_the_names_is_not_followed(make, name, tmp_path):
    (tmp_path / "copy").write_bytes(segment_bytes(make()))
    os.symlink(tmp_path / "copy", segment_path(name))
    with pytest.raises(sr.FormatError):
        sr.ReplayBuffer.attach(name)
    with pytest.raises(sr.BufferExists):
        make(name=name)
