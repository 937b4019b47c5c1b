"""Vector environments with conventions of their own: Isaac Lab's, ManiSkill's and ALE's."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

import shmreplay as sr

from ..support import assert_same, everything


class Simulator(gym.Env):
    """Like Isaac Lab's: one `Env` for two counters, which are reset within the step at 2 and 3."""

    is_vector_env, num_envs = True, 2
    single_observation_space = spaces.Dict(policy=spaces.Box(0, 9, (1,)))
    single_action_space = spaces.Box(-1, 1, (1,))
    observation_space = batch_space(single_observation_space, 2)
    action_space = batch_space(single_action_space, 2)

    def __init__(self, compute_final_obs=True, key="final_obs"):
        self.cfg, self.key = SimpleNamespace(compute_final_obs=compute_final_obs), key

    def reset(self, *, seed=None, options=None):
        self.counts, self.extras = np.zeros((2, 1), np.float32), {}
        return {"policy": self.counts}, self.extras

    def step(self, actions):
        self.counts += 1
        ended = self.counts[:, 0] == [2, 3]
        if ended.any() and self.cfg.compute_final_obs:
            self.extras[self.key] = {"policy": self.counts.copy()}  # and it stays there
        self.counts[ended] = 0
        return {"policy": self.counts}, np.ones(2), np.zeros(2, bool), ended, self.extras


def maniskill():
    base = Simulator(key="final_observation")
    base.is_vector_env = False
    shared = ("num_envs", "single_observation_space", "single_action_space", "reset", "step")
    members = {name: getattr(base, name) for name in (*shared, "action_space")}
    return SimpleNamespace(auto_reset=True, base_env=base, unwrapped=base, **members)


def play(buffer, envs, *mode):
    writer, actions = buffer.vector_writer(envs, *mode), np.zeros((2, 1))
    writer.reset(envs.reset()[0])
    for _ in range(6):
        writer.step(actions, *envs.step(actions))


@pytest.mark.parametrize("maker", [lambda: gym.Wrapper(Simulator()), maniskill])
def test_a_simulator_that_resets_within_the_step_needs_no_options(maker):
    with sr.ReplayBuffer.for_env(envs := maker(), 99) as buffer:
        play(buffer, envs)
        rows = everything(buffer)
    assert rows.next_obs["policy"].reshape(6, 2).T.tolist() == [[1, 2] * 3, [1, 2, 3] * 2]
    assert_same(rows.obs["policy"], rows.next_obs["policy"] - 1)
    assert rows.truncated.sum() == 5


def test_a_simulator_is_told_what_it_needs():
    envs = gym.Wrapper(Simulator(compute_final_obs=False))
    with sr.ReplayBuffer.for_env(envs, 99) as buffer:
        with pytest.raises(ValueError, match="compute_final_obs"):
            play(buffer, envs)
        for mode in ("next_step", "disabled"):
            with pytest.raises(ValueError, match="use same_step"):
                play(buffer, envs, mode)
        with pytest.raises(TypeError, match="vector_writer"):
            sr.fill(buffer, envs, workers=0, progress=False)
        assert everything(buffer).next_obs["policy"].tolist() == [[1], [1]]


def breakout(**options):
    gym.register_envs(pytest.importorskip("ale_py"))
    return gym.make_vec("ALE/Breakout-v5", 2, img_height=20, img_width=20, **options)


def streams(make, envs, steps=400):
    """The rows of each environment."""
    buffer, rng = make(2 * steps, sr.Field((4, 20, 20), "uint8")), np.random.default_rng(0)
    writer, keys = buffer.vector_writer(envs), []
    writer.reset(envs.reset(seed=0)[0])
    for actions in rng.integers(4, size=(steps, 2)):
        keys.append(writer.step(actions, *envs.step(actions)))
    return [buffer.get(lane[lane >= 0]) for lane in np.transpose(keys)]


@pytest.mark.extras
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("wrap", [lambda envs: envs, gym.wrappers.vector.DictInfoToList])
def test_a_lost_life_changes_nothing_but_a_flag(make, mode, wrap):
    games = streams(make, breakout(autoreset_mode=mode))
    lives = streams(make, wrap(breakout(autoreset_mode=mode, life_loss_info=True)))
    for game, life in zip(games, lives, strict=True):
        assert_same(life.astuple()[:4], game.astuple()[:4])
        assert life.terminated.sum() >= 5 * game.terminated.sum() > 0


@pytest.mark.extras
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_lost_life_that_resets_is_no_step(make, mode):
    options = {"episodic_life": True, "noop_max": 0, "use_fire_reset": False}
    for rows in streams(make, breakout(autoreset_mode=mode, **options), 150):
        assert_same(rows.next_obs[:, :3], rows.obs[:, 1:])
        assert rows.terminated.any()
        assert not rows.obs[1:][rows.terminated[:-1], :3].any()  # a new game's stack is empty


@pytest.mark.extras
def test_lost_lives_need_the_info(make):
    envs = breakout(life_loss_info=True)
    writer, actions = make(obs=envs.single_observation_space).vector_writer(envs), np.zeros(2, int)
    writer.reset(envs.reset(seed=0)[0])
    with pytest.raises(ValueError, match="life_loss_info.*pass the info"):
        writer.step(actions, *envs.step(actions)[:4])
