"""Seeded, quiet calls of `fill`, and a step that makes one fail."""

import shmreplay as sr

from ..support import everything


def fill(buffer, env, *args, **options):
    return sr.fill(buffer, env, *args, **{"workers": 2, "seed": 0, "progress": False} | options)


def filled(env, size, *, buffer_options=(), **options):
    with sr.ReplayBuffer.for_env(env, size, **dict(buffer_options)) as buffer:
        result = fill(buffer, env, **options)
        buffer.check()
        assert result.transitions == len(buffer) == buffer.stats().added == size
        assert result.episodes == buffer.stats().episodes
        return everything(buffer), result


def fail_at_ten(step):
    if step == 10:
        raise OSError("the simulator fell over")
