"""Ape-X style DQN on CartPole.

Actor processes follow the learner's weights, each exploring at its own rate. The learner draws
3-step returns by priority, and a rate limit keeps the two in step.
"""

import argparse
import copy
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import shmreplay as sr
from shmreplay.integrations.torch import prefetch

ENV = "CartPole-v1"
ACTORS, ENVS_PER_ACTOR = 2, 2
EXPLORATION = [0.4, 0.15, 0.05, 0.02]  # one for each environment
BATCH, SAMPLES_PER_INSERT = 128, 32
N_STEP, GAMMA = 3, 0.99
PUBLISH_EVERY, TARGET_EVERY, EVALUATE_EVERY = 20, 100, 500


def make_network():
    return nn.Sequential(
        nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)
    )


def greedy_policy(weights):
    """In NumPy, which is quicker for one observation. The arrays are views of the tensors."""
    w1, b1, w2, b2, w3, b3 = (tensor.detach().numpy() for tensor in weights)

    def act(obs):
        hidden = np.maximum(w2 @ np.maximum(w1 @ obs + b1, 0) + b2, 0)
        return int(np.argmax(w3 @ hidden + b3))

    return act


def actor_policy(weights, env, index, rng):
    greedy = greedy_policy(weights)

    def act(obs, info):
        explores = rng.random() < EXPLORATION[index]
        return int(rng.integers(env.action_space.n)) if explores else greedy(obs)

    return act


def evaluate(network, seeds):
    env, act, total = gym.make(ENV), greedy_policy(network.parameters()), 0.0
    for seed in seeds:
        (obs, _), ended = env.reset(seed=seed), False
        while not ended:
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total, ended = total + reward, terminated or truncated
    return total / len(seeds)


def td_errors(network, target, batch):
    """Double Q-learning. `discount` is 0 after a true end, and not after a time limit."""
    with torch.no_grad():
        best = network(batch.next_obs).argmax(1, keepdim=True)
        wanted = batch.reward + batch.discount * target(batch.next_obs).gather(1, best)[:, 0]
    return wanted - network(batch.obs).gather(1, batch.action[:, None])[:, 0]


def train(seed, updates=30_000, goal=490):
    """Returns the greedy policy's mean return over time, as (updates, return) pairs."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    network = make_network()
    target, published = copy.deepcopy(network), copy.deepcopy(network).share_memory()
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)
    curve = []

    limit = sr.RateLimit(SAMPLES_PER_INSERT, tolerance=50 * BATCH)
    policy = partial(actor_policy, [weight.detach() for weight in published.parameters()])
    with (
        sr.ReplayBuffer.for_env(
            ENV, 50_000, priority=sr.Proportional(), limit=limit, seed=seed
        ) as buffer,
        sr.Collector(buffer, ENV, ACTORS, num_envs=ENVS_PER_ACTOR, policy=policy, seed=seed),
    ):
        batches = prefetch(buffer, BATCH, n_step=N_STEP, gamma=GAMMA, min_size=2000, timeout=60)
        for update, batch in zip(range(1, updates + 1), batches, strict=False):
            errors = td_errors(network, target, batch)
            losses = nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
            optimizer.zero_grad()
            (batch.weight * losses).mean().backward()
            optimizer.step()
            buffer.update_priorities(batch.key, errors)

            if update % PUBLISH_EVERY == 0:
                published.load_state_dict(network.state_dict())
            if update % TARGET_EVERY == 0:
                target.load_state_dict(network.state_dict())
            if update % EVALUATE_EVERY == 0:
                curve.append((update, evaluate(network, range(20))))
                print(f"update {update:6,}: return {curve[-1][1]:3.0f}")
                if curve[-1][1] >= goal:
                    break
        batches.close()

    # The episodes above chose when to stop, so judge the result on others.
    print(
        f"seed {seed}: mean return {evaluate(network, range(1000, 1100)):.0f} on 100 new episodes"
    )
    return curve


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--updates", type=int, default=30_000)
    parser.add_argument("--goal", type=float, default=490, help="stop at this mean return")
    train(**vars(parser.parse_args()))
