"""Nothing left behind, and nothing trusted that is not ours."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import shmreplay as sr
from shmreplay._store.header import PREFIX

from ..support import (
    START_METHODS,
    exists,
    run,
    run_script,
    running,
    script,
    wait_until,
    with_private_shm,
)


@pytest.mark.parametrize("method", [*START_METHODS, "unrelated"])
def test_a_thousand_cycles_leak_nothing_and_warn_of_nothing(name, method):
    command = [sys.executable, "-W", "error", "-W", "ignore::DeprecationWarning"]
    command += [Path(__file__).with_name("cycles.py"), method, name, "1000"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    growth = json.loads(done.stdout)
    assert growth["descriptors"] == 0
    assert growth["mappings"] <= 1  # a pool's worker may not yet have dropped its last task
    if "ASAN_OPTIONS" not in os.environ:  # its allocator holds on to what has been freed
        assert growth["bytes"] < 2e6
    assert not [entry for entry in os.listdir("/dev/shm") if entry.startswith(name)]


def test_a_killed_creators_segment_is_removed(name):
    code = f"b = sr.ReplayBuffer(4, sr.Field(), sr.Field(), name={name!r}); os.kill(os.getpid(), 9)"
    assert subprocess.run(script(code), capture_output=True).returncode == -9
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
    return subprocess.Popen(script(code), **pipes, text=True, start_new_session=True)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_the_whole_process_group_leaves_no_segment(name, number):
    with creator(name, "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)") as process:
        other = process.stdout.readline().strip()
        os.killpg(process.pid, number)
        wait_until(lambda: not exists(name) and not exists(other))
        assert process.stderr.read() == ""


def janitor_of(pid):
    pipes = {os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir()}
    for process in psutil.process_iter(["cmdline"]):
        if sr._store.janitor.__file__ in (process.info["cmdline"] or ()):
            with suppress(OSError):
                if os.readlink(f"/proc/{process.pid}/fd/0") in pipes:
                    return process
    raise AssertionError("it has no janitor")


def wait_for_end(process):
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: process.status() == psutil.STATUS_ZOMBIE)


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


def test_the_janitor_is_nobodys_child_and_ends_with_its_creator(name):
    with creator(name, "") as process:
        process.stdout.readline()
        janitor = janitor_of(process.pid)
        assert janitor not in psutil.Process(process.pid).children(recursive=True)
    wait_for_end(janitor)


def test_a_killed_forks_own_buffer_goes_while_its_parent_lives(make, name):
    parents = make()
    with running(lambda: (make(name=name), os.kill(os.getpid(), signal.SIGKILL))) as child:
        child.join()
    wait_until(lambda: not exists(name))
    assert exists(parents.name)


@pytest.mark.parametrize("step", ["allocate", "publish", "reserve"])
def test_a_creator_killed_halfway_leaves_nothing_even_if_it_would_persist(step):
    code = f"""
        if os.fork() == 0:
            os.setsid()
            sr._store.shared_memory.{step} = lambda *_: os.killpg(0, 9)
            sr.ReplayBuffer(4, sr.Field(), sr.Field(), name="half", persist=True)
        assert os.wait()[1] == 9
        while os.listdir("/dev/shm"):
            time.sleep(0.002)
    """
    run_script(code, with_private_shm("16m"))


@pytest.mark.parametrize("look_first", [True, False])
def test_a_small_dev_shm_is_an_error_and_not_a_sigbus(look_first):
    code = f"""
        if not {look_first}:  # as if another process took the room after we looked
            sr._store.shared_memory.check_room = lambda *_: None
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
        (spoil(4096, b"\xff" * 40), "locks"),
        (spoil(4096 + 64, b"\x7f" * 8), "cursors"),
    ],
)
def test_a_foreign_cut_short_or_damaged_segment_is_refused(make, name, damage, message):
    Path(f"/dev/shm/{name}").write_bytes(damage(Path(f"/dev/shm/{make().name}").read_bytes()))
    with pytest.raises(sr.FormatError, match=message):
        len(sr.ReplayBuffer.attach(name))


@pytest.mark.parametrize(
    ("difference", "fix"), [("libc", "C library"), ("pid_namespace", "--pid=host")]
)
def test_a_process_that_could_not_share_the_lock_is_refused(make, monkeypatch, difference, fix):
    buffer, platform = make(), sr._store.header.this_platform()
    monkeypatch.setattr(
        sr._store.header, "this_platform", lambda: platform | {difference: "another"}
    )
    with pytest.raises(sr.FormatError, match=fix):
        sr.ReplayBuffer.attach(buffer.name)


def test_another_user_cannot_open_a_buffer(make):
    buffer = make()
    assert os.stat(f"/dev/shm/{buffer.name}").st_mode & 0o777 == 0o600
    if os.geteuid() != 0:
        pytest.skip("only root can become another user")

    def as_nobody():
        os.setuid(65534)
        with pytest.raises(PermissionError):
            sr.ReplayBuffer.attach(buffer.name)

    run(as_nobody)


@pytest.mark.parametrize("bad", ["", ".", "..", "../x", "/x", "a/b", "a\0b", "a\n", "é", "x" * 300])
def test_a_name_cannot_reach_outside_dev_shm(make, bad):
    for call in (lambda: make(name=bad), lambda: sr.ReplayBuffer.attach(bad)):
        with pytest.raises(ValueError, match="cannot name"):
            call()


def test_a_link_in_dev_shm_is_not_followed(make, name, tmp_path):
    (tmp_path / "copy").write_bytes(Path(f"/dev/shm/{make().name}").read_bytes())
    os.symlink(tmp_path / "copy", f"/dev/shm/{name}")
    with pytest.raises(sr.FormatError):
        sr.ReplayBuffer.attach(name)
    with pytest.raises(sr.BufferExists):
        make(name=name)
