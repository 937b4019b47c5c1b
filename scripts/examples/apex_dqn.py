"""Ape-X style DQN on CartPole.

Actor processes follow the learner's weights, each exploring at its own rate. The learner draws
3-step returns by priority, and a rate limit keeps the two in step. With --ray, every node of a
cluster has its own actors.
"""

import argparse
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import shmreplay as sr
from shmreplay.integrations.torch import prefetch

ENV = "CartPole-v1"
EXPLORATION = [(0.4, 0.15), (0.05, 0.02)]  # two actors on a node, with two environments each
BATCH, SAMPLES_PER_INSERT, N_STEP, GAMMA = 128, 32, 3, 0.99
PUBLISH_EVERY, TARGET_EVERY, EVALUATE_EVERY = 20, 100, 500


def make_network():
    return nn.Sequential(
        nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)
    )


def greedy(network, obs):
    return network(torch.from_numpy(obs)).argmax(1).numpy()


def make_actor(weights, envs, index, rng):
    network, version = make_network().requires_grad_(False), None

    def act(obs, info, first, reward):
        nonlocal version
        if version != weights.version:
            version, state = weights.fetch()
            network.load_state_dict(state)
        explores = rng.random(envs.num_envs) < EXPLORATION[index % len(EXPLORATION)]
        return np.where(explores, envs.action_space.sample(), greedy(network, obs))

    return act


def evaluate(network, episodes, seed):
    envs, playing, total = gym.make_vec(ENV, episodes), np.ones(episodes, bool), 0.0
    obs, _ = envs.reset(seed=seed)
    while playing.any():
        obs, reward, terminated, truncated, _ = envs.step(greedy(network, obs))
        total, playing = total + reward[playing].sum(), playing & ~(terminated | truncated)
    return total / episodes


def td_errors(network, target, batch):
    """Double Q-learning. `discount` is 0 after a true end, and not after a time limit."""
    with torch.no_grad():
        best = network(batch.next_obs).argmax(1, keepdim=True)
        wanted = batch.reward + batch.discount * target(batch.next_obs).gather(1, best)[:, 0]
    return wanted - network(batch.obs).gather(1, batch.action[:, None])[:, 0]


def make_buffer(cluster, capacity, **options):
    """With what makes weights and a collector for it. The rest is the same on a cluster."""
    if not cluster:
        buffer = sr.ReplayBuffer.for_env(ENV, capacity, **options)
        return buffer, sr.SharedWeights, partial(sr.Collector, buffer)
    import ray

    from shmreplay.integrations.ray import ShardedBuffer

    ray.init(cluster)
    buffer = ShardedBuffer.for_env(ENV, capacity, **options)
    return buffer, buffer.weights, buffer.collector


def train(seed, updates=30_000, goal=490, cluster=None):
    """Returns the greedy policy's mean return over time, as (updates, return) pairs."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    network, target, curve, returns = make_network(), make_network(), [], []
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)
    options = {"priority": sr.Proportional(), "limit": sr.RateLimit(SAMPLES_PER_INSERT, 50 * BATCH)}
    buffer, make_weights, make_collector = make_buffer(cluster, 50_000, seed=seed, **options)
    with (
        buffer,
        make_weights(network.state_dict()) as weights,
        make_collector(
            ENV, 2, num_envs=2, vector_policy=partial(make_actor, weights), seed=seed
        ) as collector,
    ):
        batches = prefetch(buffer, BATCH, n_step=N_STEP, gamma=GAMMA, min_size=2000, timeout=60)
        for update, batch in zip(range(1, updates + 1), batches, strict=False):
            if update % TARGET_EVERY == 1:
                target.load_state_dict(network.state_dict())
            errors = td_errors(network, target, batch)
            losses = nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
            optimizer.zero_grad()
            (batch.weight * losses).mean().backward()
            optimizer.step()
            buffer.update_priorities(batch.key, errors)

            if update % PUBLISH_EVERY == 0:
                weights.publish(network.state_dict())
            if update % EVALUATE_EVERY == 0:
                returns += [episode.total_reward for episode in collector.episodes()]
                curve.append((update, score := evaluate(network, 20, seed=0)))
                print(f"{update:6,}: actors {np.mean(returns[-20:]):3.0f}, greedy {score:3.0f}")
                if score >= goal:
                    break
        batches.close()

    # The episodes above chose when to stop, so judge the result on others.
    print(f"seed {seed}: mean return {evaluate(network, 100, seed=1):.0f} on 100 new episodes")
    return curve


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--updates", type=int, default=30_000)
    parser.add_argument("--goal", type=float, default=490, help="stop at this mean return")
    parser.add_argument(
        "--ray", dest="cluster", nargs="?", const="auto", help="a cluster's address"
    )
    train(**vars(parser.parse_args()))
