"""Spaces of varying length, an environment that shows its steps' numbers in them, and a check."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Dict, Discrete, Graph, GraphInstance, Sequence, Tuple

from shmreplay._util.tree import dotted, walk

from .support import everything

LIMIT = 4
POINT, KIND = spaces.Box(0, 1, (2,)), Discrete(50)
SPACES = {
    "points": Sequence(POINT),
    "stacked points": Sequence(POINT, stack=True),
    "words": Sequence(spaces.Text(3)),
    "dicts": Sequence(Dict(at=POINT, pair=Tuple([KIND, KIND]))),
    "stacked dicts": Sequence(Dict(at=POINT, kind=KIND), stack=True),
    "pairs": Sequence(Tuple([KIND, KIND])),
    "stacked pairs": Sequence(Tuple([KIND, KIND]), stack=True),
    "pairs of pairs": Sequence(Tuple([Tuple([KIND, KIND])] * 2)),
    "a pair": Tuple([Sequence(KIND), Sequence(KIND)]),
    "a pair of stacks": Tuple([Sequence(KIND, stack=True)] * 2),
    "a pair of pairs": Tuple([Sequence(Tuple([KIND, KIND]))] * 2),
    "graph": Graph(POINT, KIND),
    "bare graph": Graph(KIND, None),
    "nested": Dict(own=POINT, seen=Sequence(KIND), maps=Tuple([Graph(POINT, POINT), KIND])),
}


def sample(space, number):
    """Its lengths are often 2, as are those of the tuples and the number of environments."""
    rng, length = np.random.default_rng(number), (2, 0, 2, 1, 3)[number % 5]

    def draw(part, *lead):
        if isinstance(part, Dict):
            return {key: draw(x, *lead) for key, x in part.items()}
        if isinstance(part, Tuple):
            return tuple(draw(x, *lead) for x in part)
        if isinstance(part, Graph):
            nodes = draw(part.node_space, length + 1)
            if part.edge_space is None or not length:
                return GraphInstance(nodes, None, None)
            links = rng.integers(length + 1, size=(length, 2))
            return GraphInstance(nodes, draw(part.edge_space, length), links)
        if isinstance(part, Sequence) and part.stack:
            return draw(part.feature_space, length)
        if isinstance(part, Sequence):
            return tuple(draw(part.feature_space) for _ in range(length))
        if isinstance(part, spaces.Text):
            return str(rng.integers(1000))
        return (
            rng.integers(50, size=lead or None)
            if isinstance(part, Discrete)
            else rng.random((*lead, 2), "f4")
        )

    return draw(space)


class Ragged(gym.Env):
    """Its reward is the number of the observation that it gives, and of the sample in its info."""

    def __init__(self, space, length=3, with_info=False):
        self.observation_space = self.action_space = space
        self.length, self.with_info = length, with_info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number, self.left = int(self.np_random.integers(100)), self.length
        return sample(self.observation_space, self.number), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.number, self.left = self.number + 1, self.left - 1
        obs = sample(self.observation_space, self.number)
        info = {"seen": obs, "action": obs} if self.with_info else {}
        return obs, float(self.number), not self.left, False, info


def leaves(space, value, name):
    """One sample's arrays as lists, by dotted name."""
    if isinstance(space, (Dict, Tuple)):
        parts = space.items() if isinstance(space, Dict) else enumerate(space)
        return {k: x for key, p in parts for k, x in leaves(p, value[key], f"{name}.{key}").items()}
    if isinstance(space, Graph):
        parts = value._asdict()
        if space.edge_space is None:
            del parts["edges"]
        return {f"{name}.{key}": [] if x is None else x.tolist() for key, x in parts.items()}
    if not isinstance(space, Sequence):
        return {name: np.asarray(value).tolist()}
    element = space.feature_space
    if space.stack:
        return leaves(element, value, name)
    each = [leaves(element, x, name) for x in value]
    return {key: [x[key] for x in each] for key in leaves(element, sample(element, 0), name)}


def stored(row, name):
    """As `leaves`, without the padding."""
    found = {dotted(path): x for path, x in walk(getattr(row, name), (name,))}
    return {k: (x[: row.lengths[k]] if k in row.lengths else x).tolist() for k, x in found.items()}


def assert_steps(buffer, space, **offsets):
    """Each named field holds the sample whose number is that far from the reward."""
    assert len(buffer)
    for row in everything(buffer):
        for name, offset in ({"obs": -1, "next_obs": 0} | offsets).items():
            assert stored(row, name) == leaves(space, sample(space, int(row.reward) + offset), name)
