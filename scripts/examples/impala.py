"""IMPALA on CartPole (Espeholt et al. 2018).

Actor processes follow the learner's weights, and the learner takes each of their steps once, from
the queue. By then it is a few updates ahead of the policy that acted, which V-trace corrects for.
With --ray, every node of a cluster has its own actors.
"""

import argparse
from functools import partial

import numpy as np
import torch
from torch import nn

import shmreplay as sr

ENV, ACTORS, ENVS_PER_ACTOR = "CartPole-v1", 2, 16
BATCH, LENGTH = 16, 20
GAMMA, ENTROPY_BONUS = 0.99, 0.01
REPORT_EVERY = 100


def make_network(outputs):
    return nn.Sequential(
        nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


def make_actor(weights, envs, index, rng):
    policy, version = make_network(2).requires_grad_(False), None

    def act(obs, info, first, reward):
        nonlocal version
        if version != weights.version:
            version, state = weights.fetch()
            policy.load_state_dict(state)
        log_probs = policy(torch.from_numpy(obs)).log_softmax(-1).numpy()
        actions = (log_probs + rng.gumbel(size=log_probs.shape)).argmax(1)
        log_prob = log_probs[np.arange(len(obs)), actions]
        return sr.Act(actions, log_prob=log_prob, version=np.full(len(obs), version))

    return act


@torch.no_grad()
def vtrace(unrolls, ratio, value, next_value):
    """The critic's targets and the policy's advantages. With both of the paper's weights clipped
    at 1, they differ only by `value`."""
    rho, discount = ratio.clamp(max=1), GAMMA * ~unrolls.terminated
    advantages = rho * (unrolls.reward + discount * next_value - value)
    # Each step passes its correction back to the one before, if that is of the same episode.
    carried = GAMMA * rho[:, :-1] * ~unrolls.is_first[:, 1:]
    for t in reversed(range(LENGTH - 1)):
        advantages[:, t] += carried[:, t] * advantages[:, t + 1]
    return value + advantages, advantages


def loss_for(policy, critic, unrolls):
    choices = torch.distributions.Categorical(logits=policy(unrolls.obs))
    log_prob = choices.log_prob(unrolls.action)
    value, next_value = (
        critic(obs)[..., 0] / (1 - GAMMA) ** 0.5 for obs in (unrolls.obs, unrolls.next_obs)
    )
    targets, advantages = vtrace(unrolls, (log_prob - unrolls.log_prob).exp(), value, next_value)
    gain = advantages * log_prob + ENTROPY_BONUS * choices.entropy()
    return ((targets - value).square() / 2 - gain).mean()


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


def train(seed, updates=1000, cluster=None):
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    policy, critic, returns, lags = make_network(2), make_network(1), [], []
    optimizer = torch.optim.Adam(
        [{"params": policy.parameters(), "lr": 5e-4}, {"params": critic.parameters(), "lr": 2e-3}]
    )
    extras = {"log_prob": sr.Field(), "version": sr.Field((), "int64")}
    queue = sr.Queue(LENGTH, depth=2 * BATCH)  # actors wait there, which bounds the lag
    buffer, make_weights, make_collector = make_buffer(cluster, 100_000, extras=extras, queue=queue)
    with (
        buffer,
        make_weights(policy.state_dict()) as weights,
        make_collector(
            ENV,
            ACTORS,
            num_envs=ENVS_PER_ACTOR,
            vector_policy=partial(make_actor, weights),
            seed=seed,
        ) as collector,
    ):
        for update in range(1, updates + 1):
            unrolls = buffer.take(BATCH, timeout=60)
            lags.append(weights.version - unrolls.version)
            optimizer.zero_grad()
            loss_for(policy, critic, unrolls.to_torch()).backward()
            optimizer.step()
            weights.publish(policy.state_dict())

            if update % REPORT_EVERY == 0 or update == updates:
                returns += [episode.total_reward for episode in collector.episodes()]
                print(f"step {update * BATCH * LENGTH:7,}: return {np.mean(returns[-50:]):3.0f}")
        dropped = buffer.stats().dropped

    print(f"policy lag, in updates: mean {np.mean(lags):.1f}, most {np.max(lags)}")
    print(f"unrolls dropped: {dropped}")
    print(f"seed {seed}: mean return {np.mean(returns[-50:]):.0f} over the last 50 episodes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--updates", type=int, default=1000)
    parser.add_argument(
        "--ray", dest="cluster", nargs="?", const="auto", help="a cluster's address"
    )
    train(**vars(parser.parse_args()))
