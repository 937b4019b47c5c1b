"""A buffer with much that a save could lose, and a check that its copy has it all."""

from gymnasium import spaces

import shmreplay as sr

from ..support import assert_same, everything


def varied(**options):
    """Nested fields, two writers, an unrelated row, and a ring that has wrapped."""
    obs = {"pixels": sr.Field((2, 3), "uint8"), "parts": (sr.Field(2, "float64"),)}
    extras = {"log_prob": sr.Field()}
    buffer = sr.ReplayBuffer(20, obs, spaces.Discrete(50), extras=extras, seed=0, **options)
    writers = [buffer.writer(), buffer.writer()]

    def observe(t):
        return {"pixels": [[t] * 3, [t + 2] * 3], "parts": ([t / 3, (t + 2) / 3],)}

    for t in range(27):
        priority = t % 11 + t / 64 if buffer.options.priority else None
        flags = (t % 9 == 4, t % 13 == 12)
        writers[t % 2].add(
            observe(t), t, observe(t + 2), t / 4, *flags, log_prob=-t, priority=priority
        )
    last = buffer.get([26])
    buffer.extend(*last.astuple(), log_prob=last.log_prob)
    return buffer


def streams(buffer, across_episodes=True):
    return buffer.get_windows(buffer.keys(), 20, across_episodes=across_episodes).key


def assert_equivalent(loaded, buffer, has_streams=True):
    assert_same(streams(loaded), streams(buffer, across_episodes=has_streams))
    assert (loaded.fields, loaded.options, loaded.capacity) == (
        buffer.fields,
        buffer.options,
        buffer.capacity,
    )
    options = {"n_step": 3, "gamma": 0.5, "next_fields": ["action"]}
    assert_same(everything(loaded, **options), everything(buffer, **options))
    assert [list(e.key) for e in loaded.episodes()] == [list(e.key) for e in buffer.episodes()]
    for draw in (
        lambda b: b.sample_bootstrap(2000, 3).key[2],
        lambda b: b.sample_windows(2000, 2, stride=2, method="uniform").start_key,
        lambda b: b.sample(2000, n_frames=3, method="uniform").key,
    ):
        assert set(draw(loaded)) == set(draw(buffer))
    if buffer.options.priority:
        assert_same(loaded.priorities(buffer.keys()), buffer.priorities(buffer.keys()))
    assert (loaded.stats().added, loaded.stats().episodes) == (28, buffer.stats().episodes)
