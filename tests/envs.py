"""Small environments whose every step can be predicted."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counter(gym.Env):
    """Observes start, start + 1, ... and terminates after `length` steps. It reuses its array."""

    observation_space = spaces.Box(0, np.inf, (1,), np.float32)

    def __init__(self, length=3, start=0, action_space=None, on_step=None):
        self.length, self.start, self.on_step = length, start, on_step
        self.action_space = spaces.Discrete(3) if action_space is None else action_space
        self.obs, self.steps = np.zeros(1, np.float32), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs[:] = self.start
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        if self.on_step:
            self.on_step(self.steps)
        self.obs += 1
        return self.obs, 1.0, bool(self.obs[0] == self.start + self.length), False, {}
