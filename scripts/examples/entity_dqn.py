"""DQN over a set of entities, whose number differs between episodes and falls within one.

There are up to 12 coins, each with a value and a rate at which it loses that value. An action takes
one, and an episode has at most four. The network scores each coin beside the sum of them all, so
one set of weights serves any number.
"""

import argparse
import copy

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import shmreplay as sr

MOST_COINS, TURNS = 12, 4
ROWS, BATCH, WIDTH, TARGET_EVERY = 20_000, 128, 64, 100


class Coins(gym.Env):
    """A coin is its value, the share that it keeps in a turn, and the share of turns left."""

    observation_space = gym.spaces.Sequence(gym.spaces.Box(0, 1, (3,)), stack=True)
    action_space = gym.spaces.Discrete(MOST_COINS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.coins = self.np_random.random((self.np_random.integers(2, MOST_COINS + 1), 3), "f4")
        self.coins[:, 2] = 1
        return self.coins, self.info()

    def step(self, action):
        reward = 100 * float(self.coins[action, 0])
        self.coins = np.delete(self.coins, action, axis=0)
        self.coins[:, 0] *= self.coins[:, 1]
        self.coins[:, 2] -= 1 / TURNS
        return self.coins, reward, not self.coins[:, 2].any(), False, self.info()

    def info(self):
        return {"action_mask": np.arange(MOST_COINS) < len(self.coins)}


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(3, WIDTH), nn.ReLU())
        self.score = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))

    def forward(self, coins, lengths):
        """The value of taking each coin, and minus infinity for padding."""
        is_real = torch.arange(coins.shape[1]) < lengths[:, None]
        each = self.embed(2 * coins - 1) * is_real[..., None]
        together = each.sum(1, keepdim=True) / MOST_COINS
        values = self.score(torch.cat([each, together.expand_as(each)], -1))[..., 0]
        return values.masked_fill(~is_real, -torch.inf)


def td_loss(network, target, batch):
    with torch.no_grad():
        onward = target(batch.next_obs, batch.lengths["next_obs"]).amax(1)
        wanted = batch.reward / 100 + onward.masked_fill(batch.terminated, 0)
    taken = network(batch.obs, batch.lengths["obs"]).gather(1, batch.action[:, None])[:, 0]
    return (taken - wanted).square().mean()


def mean_return(choose, episodes=1000):
    env, total = Coins(), 0.0
    for seed in range(episodes):
        coins, ended = env.reset(seed=seed)[0], False
        while not ended:
            coins, reward, ended, *_ = env.step(choose(coins))
            total += reward
    return total / episodes


def train(seed, updates):
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    network = Scorer()
    target = copy.deepcopy(network)
    optimizer = torch.optim.Adam(network.parameters(), lr=3e-3, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, updates)

    with sr.ReplayBuffer.for_env(Coins, ROWS, max_length=MOST_COINS, seed=seed) as buffer:
        data = sr.fill(buffer, Coins, workers=0, seed=seed, progress=False)
        for update in range(1, updates + 1):
            optimizer.zero_grad()
            td_loss(network, target, buffer.sample(BATCH).to_torch()).backward()
            optimizer.step()
            schedule.step()
            if update % TARGET_EVERY == 0:
                target.load_state_dict(network.state_dict())

    @torch.no_grad()
    def best(coins):
        return int(network(torch.from_numpy(coins)[None], torch.tensor([len(coins)])).argmax())

    richest = mean_return(lambda coins: coins[:, 0].argmax())
    print(f"random play gets {data.mean_return:.0f}, and taking the richest coin {richest:.0f}")
    print(f"seed {seed}: mean return {mean_return(best):.0f} on 1,000 new episodes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--updates", type=int, default=1000)
    train(**vars(parser.parse_args()))
