"""A recurrent agent after R2D2 (Kapturowski et al., 2019), on CartPole without velocities.

Each step is stored with the recurrent state that the actor had before it. The learner draws
overlapping windows by priority, starts from that state, and refreshes it over a burn-in.
"""

import argparse
import copy

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import shmreplay as sr

ENVS, HIDDEN = 8, 64
BATCH, LENGTH, BURN_IN, STRIDE = 32, 8, 4, 4
N_STEP, GAMMA = 5, 0.97
EXPLORATION = 0.4 ** np.linspace(1, 5, ENVS)  # one for each environment
MAX_SHARE = 0.9  # of a window's priority, from its largest error; the rest is from the mean
WARM_UP, TARGET_EVERY, REPORT_EVERY = 100, 50, 500
FIELDS = ("obs", "action", "next_obs", "reward", "terminated")


class HiddenVelocities(gym.Wrapper):
    """Shows the cart's position, the pole's angle and the last push, each of about unit size."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))

    def reset(self, **options):
        obs, info = self.env.reset(**options)
        return self.visible(obs, push=0), info

    def step(self, action):
        obs, *outcome = self.env.step(action)
        return self.visible(obs, push=2 * action - 1), *outcome

    @staticmethod
    def visible(obs, push):
        return np.float32([obs[0], 20 * obs[2], push])


def make_envs(count):
    return gym.make_vec("CartPole-v1", count, "sync", wrappers=[HiddenVelocities])


class Network(nn.Module):
    def __init__(self, memoryless):
        super().__init__()
        self.memoryless = memoryless
        self.core = nn.GRU(3, HIDDEN, batch_first=True)
        self.head = nn.Sequential(nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 3))

    def forward(self, obs, state):
        """Dueling Q-values for `(B, T, 3)` observations, and the state after the last."""
        if self.memoryless:  # every step is a sequence of its own, from a blank state
            features = self.core(obs.reshape(-1, 1, 3))[0].reshape(*obs.shape[:2], HIDDEN)
        else:
            features, _ = self.core(obs, state[None])
        value, advantages = self.head(features).split([1, 2], dim=2)
        return value + advantages - advantages.mean(2, keepdim=True), features[:, -1]

    @torch.no_grad()
    def act(self, obs, state):
        q, state = self(torch.from_numpy(obs)[:, None], state)
        return q[:, 0].argmax(1).numpy(), state


def unroll(network, windows):
    """Q-values of the LENGTH observations after the burn-in, and of the one that follows them."""
    with torch.no_grad():
        _, refreshed = network(windows.obs[:, :BURN_IN], windows.start_state)
    # Starts are BURN_IN apart, so a burn-in is whole or, at an episode's start, all padding.
    state = torch.where(windows.mask[:, :1], refreshed, windows.start_state)
    obs = torch.cat([windows.obs[:, BURN_IN, None], windows.next_obs[:, BURN_IN:]], dim=1)
    return network(obs, state)[0]


def td_errors(network, target, windows):
    """Double Q-learning over N_STEP steps, or as many as the window has left. 0 for padding."""
    q, steps = unroll(network, windows), windows[:, BURN_IN:]
    with torch.no_grad():
        best = q[:, 1:].argmax(2, keepdim=True)
        onward = unroll(target, windows)[:, 1:].gather(2, best)[..., 0]
        reward, discount = (1 - GAMMA) * steps.reward, GAMMA * ~steps.terminated  # so Q <= 1
        wanted = reward + discount * onward
        for _ in range(N_STEP - 1):
            longer = reward[:, :-1] + discount[:, :-1] * wanted[:, 1:]
            wanted[:, :-1] = torch.where(steps.mask[:, 1:], longer, wanted[:, :-1])
    return (wanted - q[:, :-1].gather(2, steps.action[..., None])[..., 0]) * steps.mask


def learn(network, target, optimizer, buffer):
    windows = buffer.sample_windows(
        BATCH, LENGTH, burn_in=BURN_IN, stride=STRIDE, fields=FIELDS, start_fields=("state",)
    ).to_torch()
    errors = td_errors(network, target, windows)
    optimizer.zero_grad()
    (windows.weight[:, None] * errors.square()).mean().backward()
    optimizer.step()

    sizes = errors.detach().abs()
    mean = sizes.sum(1) / windows.mask[:, BURN_IN:].sum(1)
    buffer.update_priorities(windows.start_key, MAX_SHARE * sizes.amax(1) + (1 - MAX_SHARE) * mean)


def evaluate(network, episodes, seed):
    envs = make_envs(episodes)
    (obs, _), state = envs.reset(seed=seed), torch.zeros(episodes, HIDDEN)
    total, playing = 0.0, np.ones(episodes, bool)
    while playing.any():
        actions, state = network.act(obs, state)
        obs, rewards, terminated, truncated, _ = envs.step(actions)
        total += rewards[playing].sum()
        playing &= ~(terminated | truncated)
    return total / episodes


def train(seed, updates, goal, memoryless):
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    rng, envs, network = np.random.default_rng(seed), make_envs(ENVS), Network(memoryless)
    target = copy.deepcopy(network)
    optimizer = torch.optim.Adam(network.parameters(), lr=2e-3, fused=True)

    with sr.ReplayBuffer.for_env(
        envs,
        ENVS * (WARM_UP + updates),
        extras={"state": sr.Field(HIDDEN)},
        priority=sr.Proportional(stride=STRIDE),
        seed=seed,
    ) as buffer:
        writer = buffer.vector_writer(envs)
        (obs, _), state = envs.reset(seed=seed), torch.zeros(ENVS, HIDDEN)
        writer.reset(obs)
        ended = np.zeros(ENVS, bool)
        for update in range(1 - WARM_UP, updates + 1):
            greedy, next_state = network.act(obs, state)
            actions = np.where(rng.random(ENVS) < EXPLORATION, rng.integers(2, size=ENVS), greedy)
            obs, rewards, terminated, truncated, _ = envs.step(actions)
            writer.step(actions, obs, rewards, terminated, truncated, state=state)
            next_state[ended] = 0  # these environments spent the step on a reset
            state, ended = next_state, terminated | truncated
            if update < 1:
                continue

            learn(network, target, optimizer, buffer)
            if update % TARGET_EVERY == 0:
                target.load_state_dict(network.state_dict())
            if update % REPORT_EVERY == 0:
                score = evaluate(network, 10, seed=100)
                print(f"update {update:5,}: return {score:3.0f}")
                if score >= goal:
                    break

    # The episodes above chose when to stop, so judge the result on others.
    print(f"seed {seed}: mean return {evaluate(network, 100, seed=1000):.0f} on 100 new episodes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--updates", type=int, default=6000)
    parser.add_argument("--goal", type=float, default=450, help="stop at this mean return")
    parser.add_argument("--memoryless", action="store_true", help="forget the state at every step")
    train(**vars(parser.parse_args()))
