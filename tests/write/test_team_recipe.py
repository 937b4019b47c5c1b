"""The docs' recipe for a team gives each agent its own value, whenever and however it leaves."""

from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr

from ..programs import blocks_of
from ..support import ROOT, everything

GAMMA = 0.5


class Team:
    """PettingZoo's parallel interface. An agent sees the time, and earns 1 until it leaves."""

    def __init__(self, exits):
        self.exits, self.agents, self.time = exits, list(exits), 0

    def observation_space(self, agent):
        return spaces.Discrete(9)

    action_space = observation_space

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        dies, times_out = (
            {agent: self.exits[agent] == (how, self.time) for agent in actions}
            for how in ("dies", "times out")
        )
        self.agents = [agent for agent in actions if not (dies[agent] or times_out[agent])]
        return dict.fromkeys(actions, self.time), dict.fromkeys(actions, 1), dies, times_out, {}

    def values(self, obs):
        """The true ones. An agent that has left has a wrong one, which must not be used."""
        columns = []
        for agent, (how, end) in self.exits.items():
            left = end - obs["agents"][agent] if how == "dies" else np.inf
            columns.append((1 - GAMMA**left) / (1 - GAMMA) * np.ones(len(obs["alive"])))
        return np.where(obs["alive"], np.transpose(columns), 99)


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("second", [("dies", 4), ("times out", 4), ("times out", 2)])
@pytest.mark.parametrize("last", ["dies", "times out"])
def test_the_true_values_are_their_own_targets(n_step, second, last):
    [code] = [x for x in blocks_of(ROOT / "docs/guides/recipes.md") if "def team_buffer" in x]
    exec(code, names := {"np": np, "sr": sr})
    recipe, env = SimpleNamespace(**names), Team({"a": ("dies", 2), "b": second, "c": (last, 7)})
    team = list(env.agents)
    with recipe.team_buffer(env, team, 99) as buffer:
        recipe.play(env, dict.fromkeys(team, 0), team, buffer.writer())
        batch = everything(buffer, n_step=n_step, gamma=GAMMA)
    alive = batch.obs["alive"]
    assert alive.sum(axis=0).tolist() == [2, second[1], 7]
    targets = recipe.targets(batch, env.values(batch.next_obs))
    np.testing.assert_allclose(targets[alive], env.values(batch.obs)[alive], rtol=1e-6)
