"""Environments with masks, with ranges of their own, and from other libraries."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr

from ..envs import Counter
from ..support import assert_distributed, assert_same, everything
from .filling import fill, filled

LOG_PROB = {"extras": {"log_prob": sr.Field()}}


class Masked(gym.Wrapper):
    """A counter that gives `mask(count)` in its observation, or in its `info`."""

    def __init__(self, action_space, mask, place):
        super().__init__(Counter(action_space=action_space))
        self.mask, self.place = mask, place
        if place == "obs":
            self.observation_space = spaces.Dict(
                observation=Counter.observation_space,
                action_mask=spaces.MultiBinary(len(mask(0))),
            )

    def _masked(self, obs):
        mask = {"action_mask": self.mask(int(obs[0]))}
        return ({"observation": obs} | mask, {}) if self.place == "obs" else (obs, mask)

    def reset(self, **options):
        return self._masked(self.env.reset(**options)[0])

    def step(self, action):
        obs, *outcome, _ = self.env.step(action)
        obs, info = self._masked(obs)
        return obs, *outcome, info


@pytest.mark.parametrize("num_envs", [1, 3])
def test_a_mask_in_the_observation_is_honoured(num_envs):
    env = Masked(spaces.Discrete(4, start=1), lambda count: np.arange(4) != count, "obs")
    rows, _ = filled(env, 900, buffer_options=LOG_PROB, num_envs=num_envs)
    for count in range(3):
        actions = rows.action[rows.obs["observation"][:, 0] == count]
        assert_distributed(actions - 1, np.arange(4) != count)
    np.testing.assert_allclose(rows.log_prob, -np.log(3), rtol=1e-6)


@pytest.mark.parametrize(
    ("place", "sizes", "mask"),
    [
        ("obs", [2, 3], np.array([0, 1, 1, 0, 1], bool)),
        ("info", [2, 3], np.array([0, 1, 1, 0, 1], np.float32)),
        ("info", [2, 3], [0, 1, 1, 0, 1]),
        ("info", [2, 3], ([0, 1], [1, 0, 1])),
        ("info", [[2], [3]], np.array([0, 1, 1, 0, 1])),
    ],
)
def test_a_multi_discrete_mask_may_be_flat(place, sizes, mask):
    env = Masked(spaces.MultiDiscrete(sizes), lambda _: mask, place)
    rows, _ = filled(env, 300, buffer_options=LOG_PROB, workers=0)
    first, second = rows.action.reshape(-1, 2).T
    assert (first == 1).all()
    assert_distributed(second, [1, 0, 1])
    np.testing.assert_allclose(rows.log_prob, -np.log(2), rtol=1e-6)


@pytest.mark.parametrize(
    ("mask", "message"), [([1, 0], "needs 3 flags"), ([0, -np.inf, 0], "negative")]
)
def test_a_mask_in_info_that_does_not_fit_is_an_error(mask, message):
    with pytest.raises(sr.WorkerError, match=f"{message}.*pass a policy"):
        filled(Masked(spaces.Discrete(3), lambda _: mask, "info"), 9, workers=0)


def test_a_mask_in_the_observation_that_does_not_fit_needs_a_policy():
    env = Masked(spaces.Discrete(3), lambda _: [1, 0], "obs")
    with pytest.raises(sr.WorkerError, match="cannot use obs.*needs 3 flags.*pass a policy"):
        filled(env, 9, workers=0)
    assert (filled(env, 9, workers=0, policy=lambda *_: lambda *_: 2)[0].action == 2).all()


class Missions(gym.Space):
    """As MiniGrid's."""

    def __init__(self):
        super().__init__(dtype=str)

    def __eq__(self, other):
        return isinstance(other, Missions)


def with_mission():
    space = spaces.Dict(count=Counter.observation_space, mission=Missions())
    return gym.wrappers.TransformObservation(
        Counter(), lambda obs: {"count": obs, "mission": f"go to {obs[0]:.0f}"}, space
    )


@pytest.mark.parametrize(
    "options", [{}, {"num_envs": 2, "vector_policy": lambda *_: lambda *_: [0, 0]}]
)
def test_a_librarys_own_space_of_strings_is_stored_as_text(make, options):
    buffer = make(obs={"count": sr.Field(1), "mission": spaces.Text(7)})
    fill(buffer, with_mission, **options)
    for obs in (everything(buffer).obs, everything(buffer).next_obs):
        assert obs["mission"].tolist() == [f"go to {x:.0f}" for x in obs["count"][:, 0]]
    with pytest.raises(sr.WorkerError, match="widen the field"):
        fill(make(obs={"count": sr.Field(1), "mission": spaces.Text(6)}), with_mission, **options)
    with pytest.raises(sr.SchemaError, match="Missions, which cannot be stored"):
        fill(make(obs={"count": sr.Field(1), "mission": sr.Field()}), with_mission, **options)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("stored", "given"),
    [
        (spaces.Discrete(3), spaces.Discrete(4)),
        (spaces.Discrete(3), spaces.Discrete(3, start=-1)),
        (spaces.MultiDiscrete([2, 5]), spaces.MultiDiscrete([3, 4])),
        (sr.Field((), "uint8"), spaces.Discrete(257)),
    ],
)
def test_a_range_that_does_not_fit_is_refused_before_any_step(make, stored, given, workers):
    buffer = make(obs=sr.Field(1), action=stored)
    with pytest.raises(sr.SchemaError, match="holds 'action' from .* the environment gives"):
        fill(buffer, Counter(action_space=given, on_step=lambda _: 1 / 0), workers=workers)
    assert len(buffer) == 0


@pytest.mark.parametrize("stored", [spaces.Discrete(256), sr.Field((), "uint8"), sr.Field()])
def test_a_range_that_fits_is_accepted(make, stored):
    env = Counter(action_space=spaces.Discrete(250, start=6))
    assert fill(make(obs=sr.Field(1), action=stored), env, workers=0).transitions == 100


class OldGymEnv:
    observation_space = action_space = type("Box", (), {"__module__": "gym.spaces.box"})()

    def close(self):
        pass


class PettingZooEnv:
    possible_agents = ("first", "second")

    def observation_space(self, agent):
        return spaces.Discrete(2)

    action_space = observation_space

    def close(self):
        pass


@pytest.mark.parametrize(
    ("kind", "message"),
    [(OldGymEnv, "old `gym`.*Shimmy"), (PettingZooEnv, "PettingZoo.*writer.*each agent")],
)
def test_another_librarys_environment_is_named_as_such(make, kind, message):
    with pytest.raises(sr.SchemaError, match=message):
        make(obs=kind().observation_space)
    for env in (kind, kind()):
        with pytest.raises(sr.SchemaError, match=message):
            sr.ReplayBuffer.for_env(env, 9)
        for workers in (0, 2):
            with pytest.raises(sr.SchemaError, match=message):
                fill(make(), env, workers=workers)


@pytest.mark.extras
def test_arguments_that_only_the_single_environment_takes_still_work():
    gym.register_envs(pytest.importorskip("ale_py"))
    kwargs = {"frameskip": (2, 5)}
    with sr.ReplayBuffer.for_env(gym.make("ALE/Pong-v5", **kwargs), 20) as buffer:
        assert fill(buffer, "ALE/Pong-v5", workers=1, num_envs=2, env_kwargs=kwargs).reached
        rows = buffer.get(buffer.keys())
    assert_same(rows.obs[2:], rows.next_obs[:-2])  # two environments, in turn


@pytest.mark.extras
@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda game: game.ale.setDifficulty(1), "difficulty"),
        (lambda game: game.ale.setMode(4), "mode"),
        (lambda game: game.ale.setFloat("repeat_action_probability", 0), "repeat_action"),
        (lambda game: game.ale.setInt("max_num_frames_per_episode", 99), "max_num_frames"),
        (lambda game: setattr(game, "_frameskip", 1), "_frameskip"),
    ],
)
def test_an_atari_instance_may_have_been_played_but_not_changed(change, name):
    gym.register_envs(pytest.importorskip("ale_py"))
    env = gym.make("ALE/Breakout-v5", obs_type="ram", difficulty=0)
    env.reset(seed=1)
    env.step(env.action_space.sample())
    filled(env, 3, workers=0)
    change(env.unwrapped)
    with pytest.raises(ValueError, match=f"lose the change to its .*{name}.*pass a factory"):
        filled(env, 3, workers=0)


@pytest.mark.extras
def test_arguments_that_only_the_native_environment_takes_work(make):
    gym.register_envs(pytest.importorskip("ale_py"))
    kwargs = {"life_loss_info": True, "reward_clipping": False, "img_height": 20, "img_width": 20}
    buffer = make(1000, sr.Field((4, 20, 20), "uint8"))
    fill(buffer, "ALE/MsPacman-v5", workers=0, num_envs=2, env_kwargs=kwargs)
    rows = everything(buffer)
    assert_same(rows.next_obs[:, :3], rows.obs[:, 1:])  # each is one real step
    assert rows.reward.max() >= 10
    lost_lives = np.flatnonzero(rows.terminated)[:2]
    assert_same(rows.obs[lost_lives + 2], rows.next_obs[lost_lives])
    assert len(lost_lives) == 2
    with pytest.raises(TypeError, match="nonsense"):
        fill(buffer, "ALE/MsPacman-v5", env_kwargs={"nonsense": 1})


class Learned(gym.Env):
    """A model that publishes as it steps, so that its original can tell."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, weights):
        self.weights = weights

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.weights.publish(np.zeros(1)), True, False, {}


class Remade(Learned, gym.utils.EzPickle):
    def __init__(self, weights):
        super().__init__(weights)
        gym.utils.EzPickle.__init__(self, weights)


@pytest.mark.parametrize("kind", [Learned, Remade])
@pytest.mark.parametrize("workers", [0, 1])
def test_an_instances_copy_shares_the_weights_that_it_holds(kind, workers):
    with sr.SharedWeights(np.zeros(1)) as weights:
        filled(kind(weights), 5, workers=workers)
        assert weights.version >= 5
