import itertools
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay._util.tree import walk

from ..envs import Sprite, as_dict
from ..support import assert_same, everything

pytestmark = pytest.mark.extras


@pytest.fixture
def sb3():
    return pytest.importorskip("stable_baselines3")


@pytest.fixture
def shared(sb3):
    from shmreplay.integrations.sb3 import SharedReplayBuffer

    return SharedReplayBuffer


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


def by_sample(buffer, env):
    return buffer.sample(6000, env)


def by_position(buffer, env):
    return buffer._get_samples(np.arange(6000) % buffer.size(), env)


def distinct_rows(model, draw):
    """Every row that the model's buffer can give, with the layout that it gives them in."""
    samples = draw(model.replay_buffer, model.get_vec_normalize_env())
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
    theirs = distinct_rows(trained(sb3, algorithm, env, **options), by_sample)
    kwargs = {"n_steps": options.pop("n_steps", 1)}
    model = trained(
        sb3, algorithm, env, replay_buffer_class=shared, replay_buffer_kwargs=kwargs, **options
    )
    for draw in (by_sample, by_position):
        ours = distinct_rows(model, draw)
        assert ours[:2] == theirs[:2]
        np.testing.assert_allclose(ours[2], theirs[2], rtol=1e-5, atol=1e-6)


def test_compressed_stacks_are_those_of_sb3s_own_buffer(sb3, shared):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    def played(**options):
        envs = VecFrameStack(make_vec_env(Sprite, 3, seed=0), 4)
        options |= {"buffer_size": 60, "learning_starts": 90, "batch_size": 4, "seed": 0}
        model = sb3.DQN("MlpPolicy", envs, policy_kwargs={"net_arch": [2]}, **options)
        return model.learn(120).replay_buffer

    frames = sr.SharedFrames(4, axis=0, compress=True)  # a model puts the channels first
    ours = played(replay_buffer_class=shared, replay_buffer_kwargs={"frames": frames})
    theirs = played()
    for buffer in (ours.buffer, pickle.loads(pickle.dumps(ours)).buffer):
        rows = everything(buffer)
        assert_same(rows.obs, np.concatenate(theirs.observations))
        assert_same(rows.next_obs, np.concatenate(theirs.next_observations))
        assert buffer.stats().frame_bytes < rows.obs.nbytes / 10


ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def arrays_of(buffer):
    return {name: getattr(buffer, name) for name in ARRAYS}


@pytest.mark.parametrize("steps", [150, 420])
@pytest.mark.parametrize(
    ("algorithm", "env", "wrapper"),
    [("DQN", "CartPole-v1", None), ("DQN", "FrozenLake-v1", None), ("SAC", "Pendulum-v1", as_dict)],
)
def test_arrays_are_those_of_sb3s_own_buffers(sb3, shared, algorithm, env, wrapper, steps):
    options = {"wrapper": wrapper, "steps": steps, "learning_starts": 1000}
    theirs, ours = (
        trained(sb3, algorithm, env, replay_buffer_class=kind, **options).replay_buffer
        for kind in (None, shared)
    )
    assert (ours.pos, ours.full, ours.size()) == (theirs.pos, theirs.full, theirs.size())
    assert_same(arrays_of(ours), arrays_of(theirs))
    assert not any(array.flags.writeable for _, array in walk(arrays_of(ours)))
    assert np.shares_memory(ours.actions, ours.buffer.view().action)


def add_numbered(buffer, numbers):
    """A step of an environment for each number, which is also its observation and reward."""
    obs, zeros = np.float32(numbers)[:, None], np.zeros(len(numbers), int)
    buffer.add(obs, obs, zeros, obs[:, 0], zeros, [{}] * len(numbers))


def numbered(shared, size, **options):
    return shared(size, spaces.Box(0, 1000, (1,)), spaces.Discrete(2), **options)


def test_what_cannot_be_given_names_the_way(shared):
    buffer = numbered(shared, 10, frames=sr.SharedFrames())
    add_numbered(buffer, [7])
    assert buffer.rewards[0, 0] == buffer._get_samples(np.array([0])).observations.item() == 7
    with pytest.raises(AttributeError, match=r"buffer\.get\(.*next_obs"):
        buffer.next_observations  # noqa: B018
    for position in (1, -1, 10, -20):
        with pytest.raises(IndexError, match="positions"):
            buffer._get_samples(np.array([position]))


@pytest.mark.parametrize("saved_steps", [0, 3, 4, 23])
@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 1), (1, 3), (3, 2), (2, 2)])
def test_positions_follow_a_new_number_of_environments(shared, before, after, saved_steps):
    buffer, numbers = numbered(shared, 10, n_envs=before), itertools.count(1)
    for _ in range(saved_steps):
        add_numbered(buffer, list(itertools.islice(numbers, before)))
    buffer = pickle.loads(pickle.dumps(buffer))
    for _ in range(25):
        add_numbered(buffer, step := list(itertools.islice(numbers, after)))
        assert buffer.observations.shape == (buffer.buffer.capacity // after, after, 1)
        assert buffer.rewards[buffer.pos - 1].tolist() == step
        assert buffer._get_samples(np.array([buffer.pos - 1])).rewards.item() in step
        oldest_first = np.roll(buffer.rewards[: buffer.size()], -buffer.pos, 0).ravel()
        assert_same(oldest_first, everything(buffer.buffer).reward[-buffer.size() * after :])


@pytest.mark.parametrize("n_envs", [1, 2, 7])
def test_a_saved_buffer_resumes_with_other_environments(sb3, shared, tmp_path, n_envs):
    from stable_baselines3.common.env_util import make_vec_env

    model = trained(sb3, "SAC", "Pendulum-v1", replay_buffer_class=shared, steps=63)
    rows = everything(model.replay_buffer.buffer)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")

    model = sb3.SAC.load(tmp_path / "model", make_vec_env("Pendulum-v1", n_envs, seed=1))
    model.load_replay_buffer(tmp_path / "buffer")
    buffer = model.replay_buffer.buffer
    model.learn(5 * n_envs, reset_num_timesteps=False)
    assert_same(buffer.get(rows.key), rows)
    new = buffer.get(buffer.keys()[63:], n_step=9, gamma=1)
    assert new.n_steps.tolist() == np.repeat([5, 4, 3, 2, 1], n_envs).tolist()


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


@pytest.mark.parametrize("priority", [None, sr.Rank(), sr.Proportional()])
def test_a_loaded_replay_buffer_gives_the_batches_of_one_that_was_never_saved(
    sb3, shared, tmp_path, priority
):
    options = {"replay_buffer_kwargs": {"n_steps": 3, "priority": priority}, "steps": 400}
    models = [
        trained(sb3, "DQN", "CartPole-v1", replay_buffer_class=shared, **options) for _ in range(2)
    ]
    models[1].save_replay_buffer(tmp_path / "buffer.pkl")
    models[1].load_replay_buffer(tmp_path / "buffer.pkl")
    batches = []
    for model in models:
        model.set_random_seed(1)
        model.learn(90, reset_num_timesteps=False)
        samples = model.replay_buffer.sample(200)._asdict()
        batches.append({name: x.detach().numpy() for name, x in samples.items()})
        batches[-1]["where"] = model.replay_buffer.observations, model.replay_buffer.pos
    assert_same(*batches)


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


@pytest.mark.parametrize(
    ("options", "n_steps", "gamma"),
    [
        ({}, 3, 0.99),
        ({"gamma": 0.5}, 3, 0.5),
        ({"n_steps": 2}, 2, 0.99),
        ({"gamma": 0.5, "replay_buffer_kwargs": {"n_steps": 4, "gamma": 0.8}}, 4, 0.8),
    ],
)
def test_the_model_that_loads_rows_decides_their_returns(
    sb3, shared, tmp_path, options, n_steps, gamma
):
    saver = {"replay_buffer_class": shared, "replay_buffer_kwargs": {"n_steps": 3}, "gamma": 0.9}
    trained(sb3, "DQN", "CartPole-v1", steps=60, **saver).save_replay_buffer(tmp_path / "rows")
    kind = shared if "replay_buffer_kwargs" in options else None
    model = trained(sb3, "DQN", "CartPole-v1", steps=0, replay_buffer_class=kind, **options)
    model.load_replay_buffer(tmp_path / "rows")
    data = model.replay_buffer.sample(500)
    assert data.discounts.min() == pytest.approx(gamma**n_steps)
    assert data.rewards.max() == pytest.approx(sum(gamma**step for step in range(n_steps)))


def scaled():
    return gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), np.float32(-1), np.float32(1))


def test_only_a_models_buffer_says_that_actions_are_scaled(sb3, shared, tmp_path):
    options = {"replay_buffer_class": shared, "replay_buffer_kwargs": {"metadata": {"run": 2}}}
    model = trained(sb3, "SAC", "Pendulum-v1", steps=0, **options)
    assert model.replay_buffer.buffer.metadata == {"run": 2, "sb3_scaled_actions": True}
    own = shared(9, model.observation_space, model.action_space, metadata={"run": 3})
    assert own.buffer.metadata == {"run": 3}
    (tmp_path / "rows.pkl").write_bytes(pickle.dumps(own))
    model.load_replay_buffer(tmp_path / "rows.pkl")
    assert model.replay_buffer.buffer.metadata == {"run": 3, "sb3_scaled_actions": True}


def test_a_model_does_not_train_on_unscaled_actions(sb3, shared):
    def fed(action, **options):
        options = {"replay_buffer_class": shared, "replay_buffer_kwargs": options}
        model = trained(sb3, "SAC", "Pendulum-v1", steps=0, **options)
        model.replay_buffer.buffer.add([1, 0, 0], [action], [1, 0, 0], 0, False)
        return model

    fed(-1.0000001).train(1, 4)
    fed(-2, metadata={"sb3_scaled_actions": False}).train(1, 4)
    assert fed(-2).replay_buffer.sample(1).actions.item() == -2  # as CleanRL's scripts draw
    with pytest.raises(ValueError, match="scale_action.*RescaleAction"):
        fed(-2).train(1, 4)


@pytest.mark.parametrize("workers", [0, 1])
def test_workers_must_scale_their_actions_through_any_handle(sb3, shared, tmp_path, workers):
    model = trained(sb3, "SAC", "Pendulum-v1", steps=0, replay_buffer_class=shared)
    (own := model.replay_buffer.buffer).save(tmp_path / "rows.npz")
    model.save_replay_buffer(tmp_path / "rows")
    model.load_replay_buffer(tmp_path / "rows")
    others = sr.ReplayBuffer.attach(own.name), sr.ReplayBuffer.load(tmp_path / "rows.npz")
    for buffer in (own, model.replay_buffer.buffer, *others):
        size = len(buffer)
        for env in ("Pendulum-v1", lambda: gym.make("Pendulum-v1")):
            with pytest.raises(ValueError, match="RescaleAction"):
                sr.fill(buffer, env, workers=workers, progress=False)
        assert len(buffer) == size
        assert sr.fill(buffer, scaled, size + 5, workers=workers, progress=False).transitions == 5
    for env in ("Pendulum-v1", gym.make("Pendulum-v1")):
        pytest.raises(ValueError, sr.Collector, own, env).match("RescaleAction")
    cleanrls = shared(9, model.observation_space, model.action_space)
    assert sr.fill(cleanrls.buffer, "Pendulum-v1", workers=workers, progress=False).reached


def test_outside_workers_can_feed_it(sb3, shared):
    model = sb3.TD3("MlpPolicy", "Pendulum-v1", buffer_size=500, replay_buffer_class=shared)
    sr.fill(model.replay_buffer.buffer, scaled, workers=2, seed=0, progress=False)
    assert 0.9 < model.replay_buffer.sample(256).actions.abs().max() <= 1


@pytest.mark.filterwarnings("ignore:`n_steps")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_steps": 3}, 'replay_buffer_kwargs={"n_steps": 3}'),
        ({"optimize_memory_usage": True}, "SharedFrames"),
        ({"replay_buffer_kwargs": {"limit": sr.RateLimit(1, 1)}}, "limit"),
        ({"replay_buffer_kwargs": {"limit": sr.RateLimit(4, 100)}}, "limit"),
    ],
)
def test_what_would_be_ignored_is_refused(sb3, shared, options, message):
    with pytest.raises(ValueError, match=message):
        sb3.DQN("MlpPolicy", "CartPole-v1", buffer_size=10, replay_buffer_class=shared, **options)


@pytest.mark.parametrize(
    "flags",
    [
        [np.array([True])],
        [np.array([True]), np.array([False]), np.array([True])],
        [np.array([[1]]), False, None],
        [[True], np.False_],
    ],
)
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_a_time_limit_may_be_any_one_truth_value(shared, flags, shape):
    count = len(flags)
    buffer = shared(9, spaces.Box(0, 1, (1,)), spaces.Discrete(2), "cpu", count)
    obs, ones = np.zeros((count, 1), np.float32), np.ones(count, int).reshape(shape)
    buffer.add(obs, obs, ones, ones, ones, [{"TimeLimit.truncated": flag} for flag in flags])
    rows = everything(buffer.buffer)
    assert rows.truncated.tolist() == (~rows.terminated).tolist() == list(map(bool, flags))


def test_gymnasiums_infos_cannot_tell_time_limits(shared):
    buffer = shared(9, spaces.Box(0, 1, (1,)), spaces.Discrete(2), "cpu")
    obs, ones = np.zeros((1, 1), np.float32), np.ones(1, int)
    with pytest.raises(TypeError, match="handle_timeout_termination=False"):
        buffer.add(obs, obs, ones, ones, ones, {})
    assert buffer.size() == 0


def test_cleanrls_continuous_scripts_relabel_a_float64_space(shared):
    space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    space.dtype = np.float32
    buffer = shared(9, space, spaces.Box(-1, 1, (1,)), "cpu", handle_timeout_termination=False)
    obs = np.full((1, 2), 0.1)
    buffer.add(obs, obs, np.ones((1, 1)), np.ones(1), np.ones(1, bool), {})
    data = buffer.sample(1)
    assert_same(data.observations.numpy(), obs.astype(np.float32))
    assert data.dones.tolist() == [[1]]


def test_metadata_is_pickled_with_it(shared):
    buffer = pickle.loads(pickle.dumps(numbered(shared, 4, metadata={"run": 2})))
    assert buffer.buffer.metadata == {"run": 2}


def test_a_model_learns_from_jpeg(sb3, shared):
    pytest.importorskip("simplejpeg")
    options = {"replay_buffer_kwargs": {"frames": sr.SharedFrames(jpeg=95), "n_steps": 2}}
    options |= {"buffer_size": 50, "learning_starts": 20, "batch_size": 4, "seed": 0}
    options |= {"policy_kwargs": {"net_arch": [8]}, "replay_buffer_class": shared}
    model = sb3.DQN("MlpPolicy", Sprite(), **options).learn(24)
    again = pickle.loads(pickle.dumps(model.replay_buffer))
    assert_same(rows := everything(again.buffer), everything(model.replay_buffer.buffer))
    assert [len(episode) for episode in again.buffer.episodes()] == [12, 12]
    assert rows.next_obs[:, 0].reshape(24, -1).argmax(1).tolist() == rows.reward.tolist()
    assert again.sample(5).observations.shape == (5, 3, 40, 40)
