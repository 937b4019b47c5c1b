"""DQN with hindsight experience replay, on the bit-flipping task of Andrychowicz et al. (2017).

An action flips one bit, and the reward is -1 until all the bits match a random goal. Chance almost
never gets there, so the agent learns from the goals that it reached instead.
"""

import argparse
import copy

import numpy as np
import torch
from torch import nn

import shmreplay as sr

EPISODES, UPDATES, BATCH = 32, 40, 128  # in each cycle
GAMMA, EXPLORATION, HINDSIGHT_SHARE = 0.9, 0.2, 0.8
REPORT_EVERY = 20


def compute_reward(achieved, desired, infos=None):
    return -(achieved != desired).any(axis=-1).astype(np.float32)


def q_values(network, obs):
    bits = np.concatenate([obs["achieved_goal"], obs["desired_goal"]], axis=-1)
    return network(torch.from_numpy(bits).float() * 2 - 1)


@torch.no_grad()
def play(network, bits, count, exploration, rng):
    """`count` episodes of at most `bits` steps, each as the arguments of `add_episode`."""
    state, goal = rng.integers(2, size=(2, count, bits), dtype=np.int8)
    states, actions = [state], []
    for _ in range(bits):
        greedy = q_values(network, {"achieved_goal": state, "desired_goal": goal}).argmax(1)
        explores = rng.random(count) < exploration
        actions.append(np.where(explores, rng.integers(bits, size=count), greedy.numpy()))
        state = state ^ np.eye(bits, dtype=np.int8)[actions[-1]]
        states.append(state)

    episodes = []
    for path, flips, wanted in zip(np.stack(states, 1), np.stack(actions, 1), goal, strict=True):
        rewards = compute_reward(path[1:], wanted)
        solved = (rewards == 0).any()
        steps = rewards.argmax() + 1 if solved else bits
        obs = {"achieved_goal": path[: steps + 1], "desired_goal": np.tile(wanted, (steps + 1, 1))}
        episodes.append((obs, flips[:steps], rewards[:steps], solved))
    return episodes


def success_rate(network, bits, rng):
    return np.mean([solved for *_, solved in play(network, bits, 1000, 0, rng)])


def td_loss(network, target, batch):
    reward, action = torch.from_numpy(batch.reward), torch.from_numpy(batch.action)
    with torch.no_grad():
        # Relabelling leaves `terminated` as it was, so the reward says where a goal is reached.
        onward = q_values(target, batch.next_obs).amax(1).clamp(max=0)
        wanted = reward + GAMMA * (reward < 0) * onward
    return (q_values(network, batch.obs).gather(1, action[:, None])[:, 0] - wanted).square().mean()


def train(seed, bits, cycles, hindsight):
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    rng = np.random.default_rng(seed)
    network = nn.Sequential(nn.Linear(2 * bits, 256), nn.ReLU(), nn.Linear(256, bits))
    target = copy.deepcopy(network)
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-3, fused=True)

    obs = dict.fromkeys(["achieved_goal", "desired_goal"], sr.Field(bits, "int8"))
    with sr.ReplayBuffer(100_000, obs, sr.Field((), "int64"), seed=seed) as buffer:
        for cycle in range(1, cycles + 1):
            for episode in play(network, bits, EPISODES, EXPLORATION, rng):
                buffer.add_episode(*episode)
            for _ in range(UPDATES):
                batch = buffer.sample(BATCH, future="uniform")
                if hindsight:
                    batch = sr.relabel(batch, compute_reward, share=HINDSIGHT_SHARE)
                optimizer.zero_grad()
                td_loss(network, target, batch).backward()
                optimizer.step()
            target.load_state_dict(network.state_dict())
            if cycle % REPORT_EVERY == 0:
                print(f"cycle {cycle:3}: {success_rate(network, bits, rng):.1%} solved")

    print(f"seed {seed}: success rate {success_rate(network, bits, rng):.3f} on 1,000 new episodes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--bits", type=int, default=15)
    parser.add_argument("--cycles", type=int, default=100)
    parser.add_argument("--hindsight", action=argparse.BooleanOptionalAction, default=True)
    train(**vars(parser.parse_args()))
