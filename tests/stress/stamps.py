"""Rows that prove themselves whole.

Every value in a row follows from one number, its stamp. A writer's stamps count up, and its
episodes are EPISODE steps long. Observations run on across an episode's end, to tempt a join.
"""

from multiprocessing import RawArray

import numpy as np

import shmreplay as sr

EPISODE, VERSIONS, NOTE_WIDTH = 8, 16, 24
SMALL, LARGE = 2, 3500  # values in an observation; the large ones make rows of 56 KB
SPARSE = 600  # only a quarter of these change, so that 6 to 12 compressed frames fill a page


def compressed(pages):
    """Options for rows that compress, in a pool of that many pages."""
    return {"width": SPARSE, "frames": sr.SharedFrames(compress=True, memory=pages * 9616)}


def growing(compress):
    """Options for a pool that grows."""
    return {"width": SPARSE, "frames": sr.SharedFrames(compress=compress)}


VARYING = {"width": None, "max_length": 600}  # of which 2 to 8 frames fill a page


def obs_of(stamps, width):
    if width is None:
        return [np.full(stamp % 7 * 100, stamp) for stamp in stamps]
    obs = np.asarray(stamps)[..., None].repeat(width, -1)
    return obs >> np.where(np.arange(width) % 4, 32, 0) if width == SPARSE else obs


def stamped_buffer(make, capacity, width=SMALL, **options):
    note = sr.Field(NOTE_WIDTH, "int64")
    return make(capacity, sr.Field(width, "int64"), extras={"note": note}, **options)


def shared_array(*shape):
    """Zeros that children share."""
    return np.frombuffer(RawArray("q", int(np.prod(shape))), np.int64).reshape(shape)


def first_stamp(writer_number):
    return writer_number << 32


def add_stamped(buffer, stamp, **options):
    obs, next_obs = obs_of([stamp, stamp + 1], *buffer.fields["obs"].shape)
    note = np.full(NOTE_WIDTH, stamp * VERSIONS)
    return buffer.add(
        obs, stamp, next_obs, 0.0, stamp % EPISODE == EPISODE - 1, note=note, **options
    )


def extend_stamped(buffer, first, count, **options):
    stamps = np.arange(first, first + count)
    obs, next_obs = (obs_of(x, *buffer.fields["obs"].shape) for x in (stamps, stamps + 1))
    note = (stamps * VERSIONS)[:, None].repeat(NOTE_WIDTH, 1)
    ends = stamps % EPISODE == EPISODE - 1
    return buffer.extend(
        obs, stamps, next_obs, 0 * stamps, ends, note=note, consecutive=True, **options
    )


def write_back(buffer, batch, version):
    """Change a row's reward and its note together, so that half of the change would show."""
    versions = np.full(batch.key.shape, version % VERSIONS)
    note = (batch.action * VERSIONS + versions)[..., None].repeat(NOTE_WIDTH, -1)
    return buffer.update(batch.key, reward=versions, note=note)


def assert_observed(batch, name, stamps):
    width = batch[name].shape[-1]
    if batch.lengths:
        assert (batch.lengths[name] == (lengths := stamps % 7 * 100)).all()
        assert (batch[name] == stamps[..., None] * (np.arange(width) < lengths[..., None])).all()
    else:
        assert (batch[name] == obs_of(stamps, width)).all()


def assert_whole(batch):
    """For plain rows, and for n-step rows with gamma = 0."""
    stamp = batch.action
    steps = 1 if batch.n_steps is None else batch.n_steps
    assert_observed(batch, "obs", stamp)
    assert_observed(batch, "next_obs", stamp + steps)
    assert (batch.note == (stamp * VERSIONS + batch.reward.astype(int))[..., None]).all()
    assert (stamp % EPISODE + steps <= EPISODE).all()
    assert (batch.terminated == (stamp % EPISODE + steps == EPISODE)).all()


def assert_windows_whole(windows):
    stamps, mask = windows.action, windows.mask
    joined = mask[:, 1:] & mask[:, :-1]
    assert (np.diff(stamps)[joined] == 1).all()
    assert (stamps[:, 1:][joined] % EPISODE != 0).all()
    assert_whole(windows[mask])


def assert_streams_whole(windows):
    stamps, mask = windows.action, windows.mask
    assert (np.diff(stamps)[mask[:, 1:] & mask[:, :-1]] == 1).all()
    assert (windows.is_first == mask & (stamps % EPISODE == 0)).all()
    assert_whole(windows[mask])


FUTURE_FIELDS = ("action", "next_obs", "reward", "note")


def assert_futures_whole(batch):
    stamp = batch.future_action
    assert (stamp == batch.action + batch.future_steps).all()
    assert (stamp // EPISODE == batch.action // EPISODE).all()
    assert_observed(batch, "future_next_obs", stamp + 1)
    assert (
        batch.future_note == (stamp * VERSIONS + batch.future_reward.astype(int))[..., None]
    ).all()


def learn_once(buffer, round_number, batch_size):
    """Read in every way, verify, and write back. Returns the number of rows verified."""
    wait = {"timeout": 60}
    plain = buffer.sample(batch_size, **wait)
    assert_whole(plain)
    assert_whole(buffer.sample(batch_size, n_step=3, gamma=0, **wait))
    windows = buffer.sample_windows(batch_size // 4, 3, burn_in=1, **wait)
    assert_windows_whole(windows)
    future = ("uniform", "episode", "final")[round_number % 3]
    goals = buffer.sample(batch_size // 4, future=future, future_fields=FUTURE_FIELDS, **wait)
    assert_whole(goals)
    assert_futures_whole(goals)
    streams = buffer.sample_windows(batch_size // 4, 3, burn_in=1, across_episodes=True, **wait)
    assert_streams_whole(streams)
    write_back(buffer, plain[:32], round_number)
    if buffer.options.priority:
        buffer.update_priorities(plain.key, plain.key * round_number % 17)
    return 2 * batch_size + len(goals) + int(windows.mask.sum() + streams.mask.sum())
