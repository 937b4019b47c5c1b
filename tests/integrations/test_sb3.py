import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr

from ..support import assert_same, everything

pytestmark = pytest.mark.extras


@pytest.fixture
def sb3():
    return pytest.importorskip("stable_baselines3")


@pytest.fixture
def shared(sb3):
    from shmreplay.integrations.sb3 import SharedReplayBuffer

    return SharedReplayBuffer


def as_dict(env):
    space = spaces.Dict(state=env.observation_space, sign=spaces.Discrete(2))
    return gym.wrappers.TransformObservation(
        env, lambda obs: {"state": obs, "sign": int(obs[0] > 0)}, space
    )


def trained(sb3, algorithm, env, *, wrapper=None, normalize=False, steps=150, **options):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    def make_env():
        made = gym.make(env, max_episode_steps=13)
        return wrapper(made) if wrapper else made

    envs = make_vec_env(make_env, 3, seed=0)
    if normalize:
        envs = VecNormalize(envs, clip_reward=0.3, norm_obs_keys=["state"] if wrapper else None)
    options = {"buffer_size": 300, "learning_starts": 60, "batch_size": 16, "seed": 0} | options
    policy = "MultiInputPolicy" if wrapper else "MlpPolicy"
    return getattr(sb3, algorithm)(policy, envs, policy_kwargs={"net_arch": [8]}, **options).learn(
        steps
    )


def distinct_rows(model):
    """Every row that the model's buffer can give, with the layout that it gives them in."""
    samples = model.replay_buffer.sample(6000, model.get_vec_normalize_env())
    tensors = {
        f"{name}.{key}": tensor
        for name, value in samples._asdict().items()
        if value is not None
        for key, tensor in (value.items() if isinstance(value, dict) else [("", value)])
    }
    layout = {name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()}
    rows = np.hstack([tensors[name].double().reshape(6000, -1) for name in sorted(tensors)])
    return type(samples), layout, np.unique(rows, axis=0)


@pytest.mark.parametrize(
    ("algorithm", "env", "options"),
    [
        ("DQN", "CartPole-v1", {}),
        ("DQN", "FrozenLake-v1", {}),
        ("DQN", "CartPole-v1", {"n_steps": 3, "gamma": 0.9}),
        ("SAC", "Pendulum-v1", {"wrapper": as_dict, "normalize": True}),
        ("TD3", "Pendulum-v1", {"n_steps": 3, "normalize": True}),
    ],
)
def test_samples_are_those_of_sb3s_own_buffers(sb3, shared, algorithm, env, options):
    options = options | {"learning_starts": 1000}
    theirs = distinct_rows(trained(sb3, algorithm, env, **options))
    kwargs = {"n_steps": options.pop("n_steps", 1)}
    ours = distinct_rows(
        trained(
            sb3, algorithm, env, replay_buffer_class=shared, replay_buffer_kwargs=kwargs, **options
        )
    )
    assert ours[:2] == theirs[:2]
    np.testing.assert_allclose(ours[2], theirs[2], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "env"), [("DQN", "CartPole-v1"), ("SAC", "Pendulum-v1"), ("TD3", "Pendulum-v1")]
)
def test_training_runs_and_a_seed_repeats_it(sb3, shared, algorithm, env):
    options = {"wrapper": as_dict, "normalize": True, "replay_buffer_kwargs": {"n_steps": 2}}
    models = [trained(sb3, algorithm, env, replay_buffer_class=shared, **options) for _ in range(2)]
    buffer = models[0].replay_buffer.buffer
    assert buffer.stats().sampled > 0
    assert {len(episode) for episode in buffer.episodes() if episode.truncated[-1]} == {13}
    assert_same(*(model.policy.parameters_to_vector() for model in models))


def test_a_saved_replay_buffer_holds_its_data(sb3, shared, tmp_path):
    model = trained(sb3, "SAC", "Pendulum-v1", replay_buffer_class=shared)
    rows = everything(model.replay_buffer.buffer)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    model.replay_buffer.buffer.close()

    model = sb3.SAC.load(tmp_path / "model", model.get_env())
    model.load_replay_buffer(tmp_path / "buffer")
    assert_same(everything(model.replay_buffer.buffer), rows)
    model.learn(180, reset_num_timesteps=False)
    assert (model.replay_buffer.size(), model.replay_buffer.full, model.replay_buffer.pos) == (
        100,
        True,
        10,
    )


def test_outside_workers_can_feed_it(sb3, shared):
    model = sb3.TD3("MlpPolicy", "Pendulum-v1", buffer_size=500, replay_buffer_class=shared)

    def scaled():
        return gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), np.float32(-1), np.float32(1))

    sr.fill(model.replay_buffer.buffer, scaled, workers=2, seed=0, progress=False)
    assert 0.9 < model.replay_buffer.sample(256).actions.abs().max() <= 1


@pytest.mark.filterwarnings("ignore:`n_steps")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_steps": 3}, 'replay_buffer_kwargs={"n_steps": 3}'),
        ({"optimize_memory_usage": True}, "SharedFrames"),
        ({"replay_buffer_kwargs": {"priority": sr.Rank()}}, "priority"),
        ({"replay_buffer_kwargs": {"limit": sr.RateLimit(4, 100)}}, "limit"),
    ],
)
def test_what_would_be_ignored_is_refused(sb3, shared, options, message):
    with pytest.raises(ValueError, match=message):
        sb3.DQN("MlpPolicy", "CartPole-v1", buffer_size=10, replay_buffer_class=shared, **options)
