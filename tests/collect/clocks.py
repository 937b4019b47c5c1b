"""One predictable task, as a single environment and as native vectors in both autoreset modes.

The observation is the time since the reset. The reward is ten times the new time, plus the action.
`info["cost"]` is half the new time: an int where that is whole, and absent after a reset.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space


class Clock(gym.Env):
    """Episodes of even length terminate, and the others are truncated."""

    observation_space = spaces.Box(0, 100, (1,), np.float32)
    action_space = spaces.Discrete(10)

    def __init__(self, lengths=(2, 3, 4, 5), scale=1.0, info=None):
        self.lengths, self.scale, self.info = lengths, scale, info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length = 0, int(self.np_random.choice(self.lengths))
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        time, ended, even = self.time, self.time == self.length, self.time % 2 == 0
        info = self.info(time) if self.info else {"cost": time // 2 if even else time / 2}
        reward = (10 * time + int(action)) * self.scale
        return np.float32([time]), reward, ended and even, ended and not even, info


class Clocks(VectorEnv):
    def __init__(self, num_envs, mode, **options):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": mode}
        self.single_observation_space = Clock.observation_space
        self.single_action_space = Clock.action_space
        self.observation_space = batch_space(Clock.observation_space, num_envs)
        self.action_space = batch_space(Clock.action_space, num_envs)
        self.clocks = [Clock(**options) for _ in range(num_envs)]

    def reset(self, *, seed=None, options=None):
        return np.stack([clock.reset(seed=seed + i)[0] for i, clock in enumerate(self.clocks)]), {}

    def step(self, actions):
        rows, infos = [], {}
        for i, (clock, action) in enumerate(zip(self.clocks, actions, strict=True)):
            if clock.time == clock.length:
                rows.append((clock.reset()[0], 0 * clock.scale, False, False))
                continue
            obs, reward, terminated, truncated, info = clock.step(action)
            info = {name: float(x) if type(x) is int else x for name, x in info.items()}
            if (terminated or truncated) and self.metadata["autoreset_mode"].name == "SAME_STEP":
                info = {"final_obs": obs, "final_info": info}
                obs = clock.reset()[0]
            rows.append((obs, reward, terminated, truncated))
            infos = self._add_info(infos, info, i)
        return *map(np.array, zip(*rows, strict=True)), infos


def native(mode):
    def make(num_envs, **options):
        return Clocks(num_envs, mode, **options)

    return EnvSpec("Clock-v0", Clock, disable_env_checker=True, vector_entry_point=make)


CLOCKS = {
    "sync": Clock,
    "next_step": native(AutoresetMode.NEXT_STEP),
    "same_step": native(AutoresetMode.SAME_STEP),
}


def answering(envs, index, rng):
    """A vector policy whose action is one more than the time that it sees."""
    return lambda obs, info, first, reward: obs[:, 0].astype(int) + 1


def answering_one(env, index, rng):
    return lambda obs, info: int(obs[0]) + 1


# Each way in which a worker can run the same policy.
WAYS = {
    "single": {"env": Clock, "policy": answering_one},
    **{name: {"env": env, "vector_policy": answering} for name, env in CLOCKS.items()},
}
