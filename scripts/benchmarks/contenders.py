"""Each library on the vector workload, full, and used as its own documentation advises.

A contender yields the name of some work, and a function that does it once.
"""

import itertools
from functools import partial

import numpy as np
from workloads import BATCH, EPISODE, first_priorities, full_buffer, learner_step, td_errors

import shmreplay as sr

ADD, ADD_RANK, ADD_PROPORTIONAL, EXTEND = "add", "add, rank", "add, proportional", "extend of 64"
UNIFORM, N_STEP, WINDOWS, BOOTSTRAP = (
    "uniform sample",
    "3-step sample",
    "windows 32 x 64",
    "bootstrap 5 x 256",
)
PROPORTIONAL, RANK = "proportional sample + update", "rank sample + update"
EXACT, ADD_EXACT = "exact rank sample + update", "add, exact rank"
# Reads come first, while the buffers still hold the workload's episodes and priorities.
WORK = [
    UNIFORM,
    N_STEP,
    WINDOWS,
    BOOTSTRAP,
    PROPORTIONAL,
    RANK,
    EXACT,
    ADD,
    ADD_PROPORTIONAL,
    ADD_RANK,
    ADD_EXACT,
    EXTEND,
]


def shmreplay(rows, repeats=1):
    plain = full_buffer(rows, repeats)
    yield UNIFORM, partial(plain.sample, BATCH)
    yield N_STEP, partial(plain.sample, BATCH, n_step=3, gamma=0.99)
    yield WINDOWS, partial(plain.sample_windows, 32, 64)
    yield BOOTSTRAP, partial(plain.sample_bootstrap, BATCH, 5)
    yield ADD, partial(plain.add, *rows.one())
    yield EXTEND, partial(plain.extend, *rows.first(64))
    for learn, add, priority in [
        (PROPORTIONAL, ADD_PROPORTIONAL, sr.Proportional()),
        (RANK, ADD_RANK, sr.Rank()),
        (EXACT, ADD_EXACT, sr.Rank(exact=True)),
    ]:
        buffer = full_buffer(rows, repeats, priority=priority)
        yield learn, learner_step(buffer)
        yield add, partial(buffer.add, *rows.one())


class NumPyBuffer:
    """An array for each field, for one process, with no checks and no episodes."""

    def __init__(self, rows):
        self.columns = [column.copy() for column in rows]
        self.obs, self.action, self.next_obs, self.reward, self.terminated, self.truncated = (
            self.columns
        )
        self.size, self.at, self.rng = len(rows.obs), 0, np.random.default_rng(0)

    def add(self, obs, action, next_obs, reward, terminated, truncated):
        at = self.at
        self.obs[at] = obs
        self.action[at] = action
        self.next_obs[at] = next_obs
        self.reward[at] = reward
        self.terminated[at] = terminated
        self.truncated[at] = truncated
        self.at = (at + 1) % self.size

    def extend(self, obs, action, next_obs, reward, terminated, truncated):
        start = self.at if self.at + len(obs) <= self.size else 0
        self.at = start + len(obs)
        at = slice(start, self.at)
        self.obs[at] = obs
        self.action[at] = action
        self.next_obs[at] = next_obs
        self.reward[at] = reward
        self.terminated[at] = terminated
        self.truncated[at] = truncated

    def take(self, index):
        return [column.take(index, axis=0) for column in self.columns]

    def sample(self):
        return self.take(self.rng.integers(self.size, size=BATCH))

    def sample_windows(self):
        return self.take(self.rng.integers(self.size - 64, size=(32, 1)) + np.arange(64))


def numpy(rows):
    buffer = NumPyBuffer(rows)
    yield UNIFORM, buffer.sample
    yield WINDOWS, buffer.sample_windows
    yield BOOTSTRAP, lambda: [buffer.sample() for _ in range(5)]
    yield ADD, partial(buffer.add, *rows.one())
    yield EXTEND, partial(buffer.extend, *rows.first(64))


def full_cpprb(kind, rows, leave_out=(), **options):
    import cpprb

    columns = rows._asdict()
    fields = {
        name: {"shape": column.shape[1:] or 1, "dtype": column.dtype}
        for name, column in columns.items()
        if name not in leave_out
    }
    buffer = getattr(cpprb, kind)(len(rows.obs), fields, **options)
    priorities = first_priorities(len(rows.obs))
    for start in range(0, len(rows.obs), EPISODE):
        part = slice(start, start + EPISODE)
        given = {"priorities": priorities[part]} if "Prioritized" in kind else {}
        buffer.add(**{name: column[part] for name, column in columns.items()}, **given)
        buffer.on_episode_end()
    return buffer


def cpprb_learner_step(buffer):
    errors = td_errors()
    return lambda: buffer.update_priorities(buffer.sample(BATCH, 0.4)["indexes"], next(errors))


def cpprb(rows, kinds=("ReplayBuffer", "PrioritizedReplayBuffer")):
    plain, prioritized = (full_cpprb(kind, rows) for kind in kinds)
    yield UNIFORM, partial(plain.sample, BATCH)
    yield PROPORTIONAL, cpprb_learner_step(prioritized)
    yield ADD, partial(plain.add, **rows.one()._asdict())
    yield ADD_PROPORTIONAL, partial(prioritized.add, **rows.one()._asdict())
    yield EXTEND, partial(plain.add, **rows.first(64)._asdict())


def tianshou(rows):
    from tianshou.data import Batch, PrioritizedReplayBuffer, ReplayBuffer, VectorReplayBuffer

    def as_batch(r):
        return Batch(
            obs=r.obs,
            act=r.action,
            obs_next=r.next_obs,
            rew=r.reward,
            terminated=r.terminated,
            truncated=r.truncated,
        )

    columns = (
        rows.obs,
        rows.action,
        rows.reward,
        rows.terminated,
        rows.truncated,
        rows.terminated,
        rows.next_obs,
    )
    plain = ReplayBuffer.from_data(*(column.copy() for column in columns))
    prioritized, errors = PrioritizedReplayBuffer(len(plain), alpha=0.6, beta=0.4), td_errors()
    prioritized.update(plain)
    prioritized.update_weight(np.arange(len(plain)), first_priorities(len(plain)))
    assert len(prioritized) == len(rows.obs)
    yield UNIFORM, partial(plain.sample, BATCH)
    yield (
        PROPORTIONAL,
        lambda: prioritized.update_weight(prioritized.sample(BATCH)[1], next(errors)),
    )
    yield ADD, partial(plain.add, as_batch(rows.one()))
    yield ADD_PROPORTIONAL, partial(prioritized.add, as_batch(rows.one()))
    yield EXTEND, partial(VectorReplayBuffer(len(plain), 64).add, as_batch(rows.first(64)))


def torchrl(rows):
    import torch
    from tensordict import TensorDict
    from torchrl.data import (
        LazyTensorStorage,
        PrioritizedSampler,
        SliceSampler,
        TensorDictReplayBuffer,
    )

    size = len(rows.obs)
    data = TensorDict(
        {name: torch.as_tensor(column) for name, column in rows._asdict().items()}, [size]
    )

    def full(data=data, **options):
        buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(size), **options)
        buffer.extend(data)
        return buffer

    plain = full(batch_size=BATCH)
    yield UNIFORM, plain.sample
    yield ADD, partial(plain.add, data[0].clone())
    yield EXTEND, partial(plain.extend, data[:64].clone())
    episodes = data.clone(False).set("episode", torch.arange(size) // EPISODE)
    sampler = SliceSampler(slice_len=64, traj_key="episode", cache_values=True)
    yield WINDOWS, full(episodes, sampler=sampler, batch_size=32 * 64).sample
    try:
        prioritized = full(sampler=PrioritizedSampler(size, alpha=0.6, beta=0.4), batch_size=BATCH)
    except (ImportError, RuntimeError) as error:  # it needs a build that matches torch's
        print(f"TorchRL's prioritized sampler was not run: {error}")
        return
    errors = itertools.cycle([torch.as_tensor(e) for e in itertools.islice(td_errors(), 997)])
    yield (
        PROPORTIONAL,
        lambda: prioritized.update_priority(prioritized.sample()["index"], next(errors)),
    )


def stable_baselines3(rows):
    from gymnasium.spaces import Box
    from stable_baselines3.common.buffers import ReplayBuffer

    def full(n_envs):
        buffer = ReplayBuffer(len(rows.obs), Box(0, 1, (17,)), Box(0, 1, (6,)), "cpu", n_envs)
        r = rows.first(n_envs)
        add = partial(
            buffer.add, r.obs, r.next_obs, r.action, r.reward, r.terminated, [{}] * n_envs
        )
        while not buffer.full:
            add()
        return buffer, add

    buffer, add = full(1)
    yield UNIFORM, partial(buffer.sample, BATCH)
    yield ADD, add
    yield EXTEND, full(64)[1]


# Each one's name, the package that it needs, and its work.
CONTENDERS = [
    ("shmreplay", "shmreplay", shmreplay),
    ("NumPy", "numpy", numpy),
    ("cpprb", "cpprb", cpprb),
    ("cpprb MP", "cpprb", partial(cpprb, kinds=("MPReplayBuffer", "MPPrioritizedReplayBuffer"))),
    ("Tianshou", "tianshou", tianshou),
    ("TorchRL", "torchrl", torchrl),
    ("SB3", "stable_baselines3", stable_baselines3),
]
