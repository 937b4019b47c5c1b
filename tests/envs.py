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


class Sprite(gym.Env):
    """A dot that crosses a colour picture in 12 steps, on a row that the seed chooses."""

    observation_space = spaces.Box(0, 255, (40, 40, 3), np.uint8)
    action_space = spaces.Discrete(2)

    @staticmethod
    def picture(row, column):
        picture = np.full((40, 40, 3), 7, np.uint8)
        picture[row, column] = 255
        return picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column = self.np_random.integers(40), 0
        return self.picture(self.row, 0), {}

    def step(self, action):
        """The reward tells where the dot now is."""
        self.column += 1
        reward = float(40 * self.row + self.column)
        return self.picture(self.row, self.column), reward, self.column == 12, False, {}


def as_dict(env):
    space = spaces.Dict(state=env.observation_space, sign=spaces.Discrete(2))
    return gym.wrappers.TransformObservation(
        env, lambda obs: {"state": obs, "sign": int(obs[0] > 0)}, space
    )
