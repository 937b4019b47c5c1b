"""Prioritized replay under Stable-Baselines3's own `train()` methods."""

import pickle
import sys

import gymnasium as gym
import numpy as np
import pytest

import shmreplay as sr

from ..envs import Sprite, as_dict

pytestmark = pytest.mark.extras

ALGORITHMS = {"DQN": 1, "QRDQN": 1, "SAC": 0, "TD3": 0, "DDPG": 0, "TQC": 0}  # whether discrete
BATCH = 16


@pytest.fixture
def torch():
    pytest.importorskip("stable_baselines3")
    return pytest.importorskip("torch")


def model_of(name="DQN", env=None, *, wrapper=None, normalize=False, her=False, **buffer_options):
    """With 90 steps stored and nothing trained. Its learning rate is 0, so nothing ever is."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    from shmreplay.integrations.sb3 import SharedHerReplayBuffer, SharedReplayBuffer

    library = pytest.importorskip(
        "sb3_contrib" if name in ("QRDQN", "TQC") else "stable_baselines3"
    )
    made = env or (lambda: gym.make(["Pendulum-v1", "CartPole-v1"][ALGORITHMS[name]], 13))
    envs = make_vec_env(made, 3, seed=0, wrapper_class=wrapper)
    is_dict = isinstance(envs.observation_space, gym.spaces.Dict)
    model = getattr(library, name)(
        "MultiInputPolicy" if is_dict else "MlpPolicy",
        VecNormalize(envs, norm_obs=False, clip_reward=0.5) if normalize else envs,
        learning_rate=0.0,
        learning_starts=1000,
        buffer_size=300,
        policy_kwargs={"net_arch": [8]},
        replay_buffer_class=SharedHerReplayBuffer if her else SharedReplayBuffer,
        replay_buffer_kwargs={"priority": sr.Proportional(beta=1)} | buffer_options,
        seed=0,
        **{"max_grad_norm": 1e9} if name == "DQN" else {},
        **{"policy_delay": 1} if name == "TD3" else {},
    ).learn(90)
    if (buffer := model.replay_buffer.buffer).options.priority:
        buffer.update_priorities(
            buffer.keys(), np.random.default_rng(0).exponential(size=len(buffer))
        )
    return model


def gradients(torch, model):
    """Of each optimizer, in one step of `train`."""
    parts = {"critic": model.policy} if hasattr(model.policy, "optimizer") else {}
    parts = parts or {"critic": model.critic, "actor": model.actor}
    found = {}

    def keep(name):
        def hook(optimizer, *_):
            grads = [p.grad.ravel() for group in optimizer.param_groups for p in group["params"]]
            found[name] = torch.cat(grads)

        return hook

    hooks = [part.optimizer.register_step_pre_hook(keep(name)) for name, part in parts.items()]
    torch.manual_seed(0)
    model.train(gradient_steps=1, batch_size=BATCH)
    for hook in hooks:
        hook.remove()
    return found


def record_draws(model, monkeypatch):
    """Each batch, and its plain samples."""
    buffer, draws = model.replay_buffer, []
    convert = buffer._as_samples

    def recording(batch, env):
        draws.append((batch, convert(batch, env)))
        return draws[-1][1]

    monkeypatch.setattr(buffer, "_as_samples", recording)
    return draws


def weigh_by_hand(torch, model, weights, monkeypatch):
    """The algorithm's own loss, a row at a time. Returns each critic's errors, once it has run."""
    errors = []

    def by_rows(loss):
        def weighted(values, targets, **options):
            errors.extend((values.mean(-1) - targets.mean(-1)).abs().detach().view(BATCH, -1).T)
            rows = (loss(values[i, None], targets[i, None], **options) for i in range(BATCH))
            return sum(float(w) * row for w, row in zip(weights, rows, strict=True)) / BATCH

        return weighted

    if hasattr(module := sys.modules[model.train.__module__], "quantile_huber_loss"):
        monkeypatch.setattr(module, "quantile_huber_loss", by_rows(module.quantile_huber_loss))
    for name in ("mse_loss", "smooth_l1_loss"):
        monkeypatch.setattr(torch.nn.functional, name, by_rows(getattr(torch.nn.functional, name)))
    return errors


def assert_as_by_hand(torch, model, monkeypatch):
    buffer, draws = model.replay_buffer.buffer, record_draws(model, monkeypatch)
    before = buffer.priorities(buffer.keys())
    ours, [(batch, samples)] = gradients(torch, model), draws
    np.testing.assert_allclose(
        batch.weight, (before[batch.key].min() / before[batch.key]) ** 0.6, rtol=1e-3
    )
    assert np.array_equal(batch.action, buffer.get(batch.key).action)

    monkeypatch.setattr(model.replay_buffer, "sample", lambda *_, **__: samples)
    unweighted = gradients(torch, model)
    errors = weigh_by_hand(torch, model, batch.weight, monkeypatch)
    by_hand = gradients(torch, model)
    torch.testing.assert_close(ours["critic"], by_hand["critic"], rtol=1e-4, atol=1e-5)
    assert not torch.allclose(ours["critic"], unweighted["critic"], rtol=0.01)
    if "actor" in ours:
        torch.testing.assert_close(ours["actor"], unweighted["actor"])
    before[batch.key] = torch.stack(errors).amax(0)
    np.testing.assert_allclose(buffer.priorities(buffer.keys()), before, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_gradients_and_errors_are_those_of_a_loss_weighted_by_hand(torch, monkeypatch, name):
    assert_as_by_hand(torch, model_of(name), monkeypatch)


def bit_flipping():
    from stable_baselines3.common.envs import BitFlippingEnv

    return BitFlippingEnv(4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SAC", {"n_steps": 3}),
        ("TQC", {"normalize": True}),
        ("DQN", {"n_steps": 3, "normalize": True}),
        ("TD3", {"wrapper": as_dict, "n_steps": 2}),
        ("QRDQN", {"env": bit_flipping, "her": True}),
        ("DQN", {"env": Sprite, "frames": sr.SharedFrames(compress=True)}),
    ],
)
def test_it_is_the_same_with_the_other_options(torch, monkeypatch, name, options):
    assert_as_by_hand(torch, model_of(name, **options), monkeypatch)


def test_saving_keeps_the_priorities_and_betas_place(torch, monkeypatch, tmp_path):
    model = model_of(beta=lambda drawn: drawn / 10)
    model.train(gradient_steps=3, batch_size=BATCH)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "rows")
    old = model.replay_buffer.buffer
    resumed = type(model).load(tmp_path / "model", env=model.env).learn(0)
    resumed.load_replay_buffer(tmp_path / "rows")
    priorities = (new := resumed.replay_buffer.buffer).priorities(new.keys())
    assert np.array_equal(priorities, old.priorities(old.keys()))
    draws = record_draws(resumed, monkeypatch)
    resumed.train(gradient_steps=1, batch_size=BATCH)
    drawn = priorities[draws[0][0].key] + 1e-6
    np.testing.assert_allclose(draws[0][0].weight, (drawn.min() / drawn) ** (0.6 * 0.3), rtol=1e-3)


def test_rows_saved_without_priorities_gain_the_models(torch, tmp_path):
    model_of(priority=None).save_replay_buffer(tmp_path / "rows")
    model = model_of(priority=sr.Rank())
    model.load_replay_buffer(tmp_path / "rows")
    model.train(gradient_steps=1, batch_size=BATCH)
    buffer = model.replay_buffer.buffer
    assert buffer.options.priority == sr.Rank()
    assert (buffer.priorities(buffer.keys()) != 1).any()


def test_without_a_priority_nothing_changes(torch):
    buffer = model_of(priority=None).replay_buffer
    for each in (buffer, pickle.loads(pickle.dumps(buffer))):
        assert {type(each.sample(4).rewards) for _ in range(20)} == {torch.Tensor}
    with pytest.raises(ValueError, match="beta.*priority"):
        model_of(priority=None, beta=0.5)


@pytest.mark.parametrize("name", ["DQN", "QRDQN", "SAC", "TQC"])
def test_under_autocast_the_gradients_are_weighted_too(torch, monkeypatch, name):
    with torch.autocast("cpu", torch.bfloat16):
        model = model_of(name)
        buffer, draws = model.replay_buffer.buffer, record_draws(model, monkeypatch)
        ours, [(batch, samples)] = gradients(torch, model)["critic"], draws
        monkeypatch.setattr(model.replay_buffer, "sample", lambda *_, **__: samples)
        unweighted = gradients(torch, model)["critic"]
        errors = weigh_by_hand(torch, model, batch.weight, monkeypatch)
        by_hand = gradients(torch, model)["critic"]
    assert (ours - by_hand).norm() < 0.02 * by_hand.norm() < 0.1 * (ours - unweighted).norm()
    expected = dict(zip(batch.key, torch.stack(errors).float().amax(0).tolist(), strict=True))
    np.testing.assert_allclose(buffer.priorities([*expected]), [*expected.values()], 0.02, 0.02)


def updates(torch, buffer, loss, count=30):
    """A loop of the user's own, which learns one value for each row. Yields each gradient."""
    value = torch.full((4, 1), 5.0, requires_grad=True)
    optimizer = torch.optim.SGD([value], 0.0)
    for _ in range(count):
        optimizer.zero_grad()
        loss(value, buffer.sample(4)).backward()
        optimizer.step()
        yield value.grad[:, 0]


@pytest.mark.parametrize(
    "loss",
    [
        lambda value, data: (value - value.new_tensor(data.rewards.numpy())).square().mean(),
        lambda value, data: -(data.rewards * value.log()).mean(),  # as a cross-entropy
    ],
)
def test_a_loss_that_cannot_be_weighted_is_an_error(torch, loss):
    buffer = model_of().replay_buffer
    for _ in range(2):
        with pytest.raises(ValueError, match="not supported.*leave out priority"):
            list(updates(torch, buffer, loss))
    assert buffer.buffer.stats().sampled == 10 * 4


def test_a_model_whose_loss_cannot_be_weighted_stops(torch, monkeypatch):
    model, losses = model_of(), torch.nn.functional
    monkeypatch.setattr(losses, "smooth_l1_loss", losses.binary_cross_entropy_with_logits)
    with pytest.raises(ValueError, match="not supported"):
        model.train(gradient_steps=30, batch_size=BATCH)


def test_looking_and_pretraining_may_come_before_any_loss(torch):
    model = model_of()
    buffer = model.replay_buffer
    assert [float(buffer.sample(4).rewards.mean()) for _ in range(30)] == [1] * 30
    list(updates(torch, buffer, lambda value, data: (value - data.actions).square().mean()))
    model.train(gradient_steps=30, batch_size=BATCH)


def test_a_callback_may_train_a_network_of_its_own_before_any_loss(torch):
    model = model_of()

    def callback(*_):
        list(updates(torch, model.replay_buffer, lambda x, data: (x * data.rewards).mean(), 1))
        return True

    model.learn(90, callback, reset_num_timesteps=False).train(30, BATCH)


@pytest.mark.parametrize("is_updated_first", [False, True])
@pytest.mark.parametrize(
    "summary", [lambda x: x.mean(), lambda x: x.mean(0, keepdim=True), lambda x: x]
)
def test_what_is_kept_of_rewards_stops_no_batch_from_being_weighted(
    torch, monkeypatch, summary, is_updated_first
):
    model, kept = model_of(), [1.0]
    draws = record_draws(model, monkeypatch)

    def loss(value, data):
        kept.append((kept[-1] + summary(data.rewards)) / 2)  # every reward is 1
        mean = kept[-1 if is_updated_first else -2]
        return sum(torch.nn.functional.mse_loss(value, data.rewards + mean) for _ in range(2))

    for gradient in updates(torch, model.replay_buffer, loss):
        batch = draws[-1][0]
        np.testing.assert_allclose(gradient, 3 * batch.weight, rtol=1e-5)
        assert model.replay_buffer.buffer.priorities(batch.key).tolist() == [3] * 4
    assert pickle.loads(pickle.dumps(kept[-1])).mean() == 1  # as `model.save` would


def test_a_statistic_of_rewards_weights_no_other_loss(torch):
    buffer, value = model_of().replay_buffer, torch.ones(4, 1, requires_grad=True)
    before = buffer.buffer.priorities(keys := buffer.buffer.keys())
    scale = buffer.sample(4).rewards.max()
    (torch.zeros(4, 1) - value / scale).sum().backward()
    assert value.grad.tolist() == [[-1]] * 4
    assert np.array_equal(buffer.buffer.priorities(keys), before)


def test_a_blend_of_two_batches_takes_the_weights_of_neither(torch):
    buffer = model_of().replay_buffer

    def loss(value, data):
        return torch.nn.functional.mse_loss(value, data.rewards + buffer.sample(4).rewards)

    with pytest.raises(ValueError, match="not supported"):
        list(updates(torch, buffer, loss))


def test_a_callback_may_draw_batches_of_its_own(torch):
    model = model_of()
    model.train(gradient_steps=1, batch_size=BATCH)
    assert [float(model.replay_buffer.sample(4).rewards.mean()) for _ in range(30)] == [1] * 30


@pytest.mark.parametrize(
    "loss",
    [
        lambda nn, q, target: ((q - target) ** 2).mean(),
        lambda nn, q, target: (target - q).square().sum() / 4,
        lambda nn, q, target: nn.MSELoss()(q, target),
        lambda nn, q, target: nn.functional.mse_loss(target, q, reduction="none").mean(),
        lambda nn, q, target: (
            nn.functional.mse_loss(q.ravel(), target.flatten(), reduction="sum") / 4
        ),
        lambda nn, q, target: nn.functional.mse_loss(input=q, target=target),
    ],
)
def test_other_ways_to_write_a_loss_are_weighted(torch, monkeypatch, loss):
    model, value = model_of(), torch.full((4, 1), 5.0, requires_grad=True)
    draws = record_draws(model, monkeypatch)
    result = loss(torch.nn, value, 2 * model.replay_buffer.sample(4).rewards)
    result.backward()
    batch = draws[0][0]
    assert type(result) is torch.Tensor
    np.testing.assert_allclose(value.grad[:, 0], 1.5 * batch.weight, rtol=1e-5)
    assert model.replay_buffer.buffer.priorities(batch.key).tolist() == [3] * 4
