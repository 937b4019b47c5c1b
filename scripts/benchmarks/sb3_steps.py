"""A training step of Stable-Baselines3 by priority, against one with its own buffer."""

from functools import partial
from importlib import import_module

import numpy as np
from agents import costs
from results import Results

import shmreplay as sr

ROWS, N_ENVS = 100_000, 100
ALGORITHMS = [
    ("stable_baselines3", "DQN", "CartPole-v1"),
    *(("stable_baselines3", name, "Pendulum-v1") for name in ("SAC", "TD3", "DDPG")),
    ("sb3_contrib", "QRDQN", "CartPole-v1"),
    ("sb3_contrib", "TQC", "Pendulum-v1"),
]


def training_step(algorithm, env, **options):
    from stable_baselines3.common.env_util import make_vec_env

    envs, rng = make_vec_env(env, N_ENVS, seed=0), np.random.default_rng(0)
    model = algorithm("MlpPolicy", envs, buffer_size=ROWS, seed=0, device="cpu", **options).learn(0)
    obs, ends = rng.random((N_ENVS, *envs.observation_space.shape), "f4"), np.zeros(N_ENVS, bool)
    actions = np.array([envs.action_space.sample() for _ in range(N_ENVS)])
    if actions.dtype.kind == "f":
        actions = model.policy.scale_action(actions)  # as the model stores them
    for _ in range(ROWS // N_ENVS):
        obs, last = rng.random(obs.shape, "f4"), obs
        model.replay_buffer.add(last, obs, actions, rng.random(N_ENVS), ends, [{}] * N_ENVS)
    return partial(model.train, gradient_steps=2, batch_size=model.batch_size)  # TD3 alternates


def sb3():
    import torch

    from shmreplay.integrations.sb3 import SharedReplayBuffer

    torch.set_num_threads(1)
    prioritized = {
        "replay_buffer_class": SharedReplayBuffer,
        "replay_buffer_kwargs": {"priority": sr.Proportional()},
    }
    found = []
    for library, name, env in ALGORITHMS:
        step = partial(training_step, getattr(import_module(library), name), env)
        found += costs("SB3's uniform buffer", step(), [(name, step(**prioritized), 1.15)])
    return Results.of(found)
