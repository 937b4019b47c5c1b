import ast
import pickle
import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr

from ..support import ROOT, assert_distributed, assert_same, everything

pytestmark = pytest.mark.extras
sb3 = pytest.importorskip("stable_baselines3")

from stable_baselines3.common.envs import BitFlippingEnv  # noqa: E402
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize  # noqa: E402
from stable_baselines3.her import GoalSelectionStrategy, HerReplayBuffer  # noqa: E402

from shmreplay.integrations.sb3 import SharedHerReplayBuffer, SharedReplayBuffer  # noqa: E402

KEYS = ("observation", "achieved_goal", "desired_goal")
LENGTHS = [(1, 4, 2), (5, 2)]  # of each environment's episodes
STEPS = sum(map(sum, LENGTHS))
FINAL_STEPS = [0, 4, 4, 4, 4, 6, 6, 11, 11, 11, 11, 11, 13, 13]
NO_GOAL = 99


class Numbered(gym.Env):
    """Step i of all the environments' steps observes i, takes action i and achieves goal i."""

    action_space = spaces.Discrete(STEPS)

    def __init__(self, part):
        self.observation_space = spaces.Dict(dict.fromkeys(KEYS, part))

    def compute_reward(self, achieved, desired, infos):
        assert infos == [{}] * len(achieved)
        return achieved[:, 0] - 0.25 * desired[:, 0].astype(float)


def numbered(kind, part=None, **options):
    """A buffer for two `Numbered` environments."""
    env = DummyVecEnv([lambda: Numbered(part or spaces.Box(-1, 100, (1,)))] * 2)
    return kind(100, env.observation_space, env.action_space, env, "cpu", 2, **options)


def add_step(buffer, numbers, done=(False, False), timed_out=(False, False)):
    def obs(after):
        values = (numbers + after, np.maximum(numbers + after - 1, 0), np.full(2, NO_GOAL))
        return {key: value[:, None] for key, value in zip(KEYS, values, strict=True)}

    infos = [{"TimeLimit.truncated": flag} for flag in timed_out]
    buffer.add(obs(0), obs(1), numbers, -1.0 - numbers, np.array(done), infos)


def filled(kind, **options):
    """With the episodes of `LENGTHS`, which time out if they have two steps."""
    buffer = numbered(kind, **options)
    for t in range(STEPS // 2):
        done = [t + 1 in np.cumsum(lengths) for lengths in LENGTHS]
        add_step(buffer, np.array([t, t + STEPS // 2]), done, [t == 6] * 2)
    return buffer


def sample(buffer, size, env=None):
    sb3.common.utils.set_random_seed(0)
    return buffer.sample(size, env)


def pairs(samples):
    """Each row's step, and the step that achieved its goal."""
    columns = samples.actions, samples.observations["desired_goal"]
    return tuple(column[:, 0].long().numpy() for column in columns)


def chances_of_pairs(strategy):
    episode = np.repeat(np.arange(5), np.concatenate(LENGTHS))
    together = episode[:, None] == episode
    is_last = np.diff(episode, append=-1) != 0
    allowed = {"future": np.triu(together), "final": together & is_last, "episode": together}
    return allowed[strategy] / allowed[strategy].sum(1, keepdims=True)


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_goals_are_distributed_as_sb3s(strategy):
    for kind, options in [(HerReplayBuffer, {}), (SharedHerReplayBuffer, {"seed": 0})]:
        buffer = filled(kind, goal_selection_strategy=strategy, **options)
        steps, goals = pairs(sample(buffer, 20_000))
        assert (goals[:4000] == NO_GOAL).all()
        assert_distributed(steps[:4000], np.ones(STEPS))
        assert_distributed((steps * STEPS + goals)[4000:], chances_of_pairs(strategy).ravel())


def distinct_rows(samples):
    """The layout of the samples, and each row that they have."""
    tensors = {
        f"{name}.{key}": tensor
        for name, value in samples._asdict().items()
        if value is not None
        for key, tensor in (value.items() if isinstance(value, dict) else [("", value)])
    }
    layout = {name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()}
    rows = np.hstack([tensors[name].double() for name in sorted(tensors)])
    return (type(samples), layout), np.unique(rows, axis=0)


def normalizer(env):
    normalize = VecNormalize(env, clip_obs=50, clip_reward=4)
    for shift, key in enumerate(KEYS):
        normalize.obs_rms[key].update(np.array([[0.0], [5.0]]) + shift)
    normalize.ret_rms.update(np.array([0.0, 4.0]))
    return normalize


@pytest.mark.parametrize(
    ("options", "normalize"),
    [
        ({}, False),
        ({}, True),
        ({"part": spaces.Discrete(100)}, False),
        ({"part": spaces.Box(-1, 100, (1,), np.float64)}, False),
        ({"handle_timeout_termination": False}, False),
        ({"goal_selection_strategy": "Episode"}, False),
        ({"goal_selection_strategy": GoalSelectionStrategy.FINAL}, False),
    ],
)
def test_rows_are_those_of_sb3s_own_buffer(options, normalize):
    theirs, ours = (
        distinct_rows(sample(buffer, 4000, normalizer(buffer.env) if normalize else None))
        for buffer in (
            filled(HerReplayBuffer, **options),
            filled(SharedHerReplayBuffer, seed=0, **options),
        )
    )
    assert ours[0] == theirs[0]
    np.testing.assert_allclose(ours[1], theirs[1], rtol=1e-6)


@pytest.mark.parametrize("n_sampled_goal", [0, 1, 2, 4, 9])
def test_as_many_rows_get_new_goals_as_in_sb3(n_sampled_goal):
    buffers = [
        filled(kind, n_sampled_goal=n_sampled_goal)
        for kind in (HerReplayBuffer, SharedHerReplayBuffer)
    ]
    for size in (1, 3, 10, 30, 256):
        assert_same(*(pairs(buffer.sample(size))[1] == NO_GOAL for buffer in buffers))


def final_goals(buffer):
    steps, goals = pairs(buffer.sample(1000))
    return {step: goal for step, goal in zip(steps, goals, strict=True) if goal != NO_GOAL}


def test_goals_come_from_an_unfinished_episode_until_it_is_truncated():
    buffer = numbered(SharedHerReplayBuffer, goal_selection_strategy="final", seed=0)
    for t in range(2):
        add_step(buffer, np.array([t, t + 5]))
    assert final_goals(buffer) == {0: 1, 1: 1, 5: 6, 6: 6}
    buffer.truncate_last_trajectory()
    add_step(buffer, np.array([2, 7]))
    assert final_goals(buffer) == {0: 1, 1: 1, 2: 2, 5: 6, 6: 6, 7: 7}
    assert (buffer.pos, buffer.sample(100).dones.sum()) == (3, 0)


def test_a_pickle_has_the_rows_and_options_but_not_the_environment():
    saved = filled(SharedHerReplayBuffer, goal_selection_strategy="final", seed=0)
    loaded = pickle.loads(pickle.dumps(saved))
    with pytest.raises(RuntimeError, match="set_env"):
        loaded.sample(10)
    loaded.set_env(saved.env)
    assert final_goals(loaded) == final_goals(saved) == dict(enumerate(FINAL_STEPS))


@pytest.mark.parametrize("kind", [SharedReplayBuffer, SharedHerReplayBuffer])
def test_pickles_name_the_public_module(kind):
    assert b"shmreplay.integrations.sb3\n" + kind.__name__.encode() in pickle.dumps(kind, 0)


def bit_flipping(count, **options):
    return DummyVecEnv([lambda: BitFlippingEnv(4, **options)] * count)


def trained(algorithm, env, **kwargs):
    model = getattr(sb3, algorithm)(
        "MultiInputPolicy",
        env,
        buffer_size=60,
        learning_starts=60,
        batch_size=16,
        policy_kwargs={"net_arch": [8]},
        replay_buffer_class=SharedHerReplayBuffer,
        replay_buffer_kwargs=kwargs,
        seed=0,
    )
    return model.learn(80)


@pytest.mark.parametrize(
    ("algorithm", "options", "kwargs"),
    [
        ("DQN", {"discrete_obs_space": True}, {}),
        ("SAC", {"continuous": True}, {"goal_selection_strategy": "episode"}),
        ("TD3", {"continuous": True}, {"frames": sr.SharedFrames(spare=1, only=("observation",))}),
        ("SAC", {"continuous": True}, {"frames": sr.SharedFrames(compress=True)}),
    ],
)
def test_a_model_trains_saves_and_resumes(algorithm, options, kwargs, tmp_path):
    model, again = (trained(algorithm, bit_flipping(2, **options), **kwargs) for _ in range(2))
    assert_same(model.policy.parameters_to_vector(), again.policy.parameters_to_vector())
    rows = everything(model.replay_buffer.buffer)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")

    model = type(model).load(tmp_path / "model", bit_flipping(3, **options))
    model.load_replay_buffer(tmp_path / "buffer")
    assert_same(everything(model.replay_buffer.buffer), rows)
    before = model.policy.parameters_to_vector()
    model.learn(24, reset_num_timesteps=False)
    assert model.replay_buffer.buffer.keys()[-1] == rows.key[-1] + 24
    assert (model.policy.parameters_to_vector() != before).any()


def test_a_model_loads_for_evaluation_as_the_docs_say(tmp_path, name):
    page = (ROOT / "docs/guides/sb3.md").read_text("utf-8")
    custom_objects = ast.literal_eval(re.search(r"`custom_objects=(.*?)`", page)[1])
    model = trained("DQN", bit_flipping(1), name=name)
    model.save(tmp_path / "model")
    loaded = sb3.DQN.load(tmp_path / "model", custom_objects=custom_objects)
    assert_same(loaded.policy.parameters_to_vector(), model.policy.parameters_to_vector())
    model.replay_buffer.buffer.close()


@pytest.mark.filterwarnings("ignore:`n_steps")
@pytest.mark.parametrize(
    ("options", "kwargs", "message"),
    [
        ({"n_steps": 3}, {}, "leave out n_steps"),
        ({}, {"n_steps": 3}, "leave out n_steps"),
        ({}, {"copy_info_dict": True}, "copy_info_dict .* use HerReplayBuffer"),
        ({}, {"goal_selection_strategy": "random"}, "one of .*future.* not 'random'"),
        ({}, {"goal_selection_strategy": 0}, "one of .*future.* not 0"),
        ({}, {"n_sampled_goal": -1}, "n_sampled_goal"),
        ({}, {"limit": sr.RateLimit(1, 1)}, "limit"),
        ({"optimize_memory_usage": True}, {}, "SharedFrames"),
        ({"policy": "MlpPolicy", "env": "CartPole-v1"}, {}, "achieved_goal"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, kwargs, message):
    options = {"policy": "MultiInputPolicy", "env": bit_flipping(1), "buffer_size": 10} | options
    with pytest.raises(ValueError, match=message):
        sb3.DQN(replay_buffer_class=SharedHerReplayBuffer, replay_buffer_kwargs=kwargs, **options)
