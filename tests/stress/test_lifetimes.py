"""Nothing left behind, and nothing trusted that is not ours."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import shmreplay as sr
from shmreplay._header import PREFIX

from ..support import START_METHODS, exists, run, run_script, script, wait_until, with_private_shm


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


@pytest.mark.parametrize("look_first", [True, False])
def test_a_small_dev_shm_is_an_error_and_not_a_sigbus(look_first):
    code = f"""
        if not {look_first}:  # as if another process took the room after we looked
            sr._segment.check_room = lambda *_: None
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
    assert output.startswith("[] the buffer needs 56,")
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
    buffer, platform = make(), sr._header._platform()
    monkeypatch.setattr(sr._header, "_platform", lambda: platform | {difference: "another"})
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
