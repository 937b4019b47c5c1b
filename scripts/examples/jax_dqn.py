"""Offline DQN in plain JAX: learn CartPole from a random policy's steps, drawn by priority."""

import argparse
from itertools import pairwise

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

import shmreplay as sr

ENV, ROWS = "CartPole-v1", 50_000
WIDTHS, OBS_SCALE = (4, 64, 64, 2), np.float32([1, 1, 0.1, 1])
BATCH, GAMMA, LEARNING_RATE, TARGET_EVERY = 128, 0.95, 1e-3, 50


def make_layers(rng):
    return [
        (jnp.asarray(rng.normal(0, inputs**-0.5, (inputs, outputs))), jnp.zeros(outputs))
        for inputs, outputs in pairwise(WIDTHS)
    ]


@jax.jit
def q_values(layers, obs):
    *hidden, (last_weight, last_bias) = layers
    x = obs / OBS_SCALE
    for weight, bias in hidden:
        x = jax.nn.relu(x @ weight + bias)
    return x @ last_weight + last_bias


def loss_and_errors(layers, target, batch):
    wanted = batch.reward + batch.discount * q_values(target, batch.next_obs).max(1)
    errors = wanted - q_values(layers, batch.obs)[jnp.arange(len(batch)), batch.action]
    return (batch.weight * errors**2).mean(), errors


@jax.jit
def learn(layers, squares, target, batch):
    """One step of RMSProp. A batch is a pytree, so it goes through `jit` whole."""
    grads, errors = jax.grad(loss_and_errors, has_aux=True)(layers, target, batch)
    squares = jax.tree.map(lambda square, grad: 0.99 * square + 0.01 * grad**2, squares, grads)
    steps = jax.tree.map(lambda square, grad: grad / jnp.sqrt(square + 1e-8), squares, grads)
    return jax.tree.map(lambda x, step: x - LEARNING_RATE * step, layers, steps), squares, errors


def evaluate(layers, episodes=100):
    envs, playing, total = gym.make_vec(ENV, episodes), np.ones(episodes, bool), 0.0
    obs, _ = envs.reset(seed=0)
    while playing.any():
        actions = np.asarray(q_values(layers, obs)).argmax(1)
        obs, reward, terminated, truncated, _ = envs.step(actions)
        total, playing = total + reward[playing].sum(), playing & ~(terminated | truncated)
    return total / episodes


def train(seed, updates):
    with sr.ReplayBuffer.for_env(ENV, ROWS, priority=sr.Proportional(), seed=seed) as buffer:
        data = sr.fill(buffer, ENV, workers=0, num_envs=64, seed=seed, progress=False)
        layers = make_layers(np.random.default_rng(seed))
        squares = jax.tree.map(jnp.zeros_like, layers)
        print(f"the data has a return of {data.mean_return:.0f}; untrained, {evaluate(layers):.0f}")
        for update in range(updates):
            if update % TARGET_EVERY == 0:
                target = layers
            batch = buffer.sample(BATCH, gamma=GAMMA).to_jax()
            layers, squares, errors = learn(layers, squares, target, batch)
            buffer.update_priorities(batch.key, errors)  # out here, keys still have 64 bits
    print(f"seed {seed}: mean return {evaluate(layers):.0f} on 100 episodes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--updates", type=int, default=1000)
    train(**vars(parser.parse_args()))
