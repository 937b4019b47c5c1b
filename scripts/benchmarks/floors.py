"""Less common calls, each against what it could at best cost."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from agents import costs
from results import Cost, Results
from timing import seconds_for
from workloads import BATCH, CAPACITY, full_buffer, learner_step, vector_rows

import shmreplay as sr


def sb3_add(kind, rows, n_envs):
    from gymnasium.spaces import Box

    buffer, r = kind(CAPACITY, Box(0, 1, (17,)), Box(0, 1, (6,)), "cpu", n_envs), rows.first(n_envs)
    add = partial(buffer.add, r.obs, r.next_obs, r.action, r.reward, r.terminated, [{}] * n_envs)
    for _ in range(CAPACITY // n_envs):  # so that neither pays for fresh pages
        add()
    return add


def sb3_costs(rows, n_envs):
    from stable_baselines3.common.buffers import ReplayBuffer

    from shmreplay.integrations.sb3 import SharedReplayBuffer

    theirs, ours = (sb3_add(kind, rows, n_envs) for kind in (ReplayBuffer, SharedReplayBuffer))
    return costs("SB3's own", theirs, [(f"`SharedReplayBuffer.add`, `n_envs={n_envs}`", ours, 1)])


def floors():
    rows = vector_rows()
    with full_buffer(rows) as buffer:
        bootstrap = ("bootstrap 5 x 256", partial(buffer.sample_bootstrap, BATCH, 5), 2)
        found = costs("a uniform sample of 1,280", partial(buffer.sample, 5 * BATCH), [bootstrap])
        large = partial(buffer.sample, 32_768)
        n_step = ("3-step sample of 32,768", partial(large, n_step=3, gamma=0.99), 2.5)
        found += costs("a 1-step one", large, [n_step])
    with full_buffer(rows, priority=sr.Rank(exact=True)) as buffer:
        step = learner_step(buffer)
        median, slow = np.percentile([seconds_for(step) for _ in range(20_000)], [50, 99.9])
        found.append(Cost("exact rank sample + update: 99.9%", "its median", slow / median, 10))
    for n_envs in (1, 64) if find_spec("stable_baselines3") else ():
        found += sb3_costs(rows, n_envs)
    return Results.of(found)
