"""A PETS style ensemble of probabilistic dynamics models on Pendulum.

Workers collect random episodes in parallel. Whole episodes are held out, because a step's
neighbours would give its outcome away. Each member then trains on its own bootstrap resample.
"""

import argparse

import torch
from torch import nn

import shmreplay as sr

ENV, ROWS = "Pendulum-v1", 20_000
MEMBERS, HIDDEN, BATCH = 5, 64, 256


class EnsembleLinear(nn.Module):
    """A linear layer for each member: (E, B, inputs) to (E, B, outputs)."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(MEMBERS, inputs, outputs) / (2 * inputs**0.5))
        self.bias = nn.Parameter(torch.zeros(MEMBERS, 1, outputs))

    def forward(self, x):
        return x @ self.weight + self.bias


def inputs_of(batch):
    return torch.cat([batch.obs, batch.action], -1)


def targets_of(batch):
    """The change in the observation, and the reward."""
    return torch.cat([batch.next_obs - batch.obs, batch.reward[..., None]], -1)


class Dynamics(nn.Module):
    """Predicts a Gaussian over standardized targets."""

    def __init__(self, data):
        super().__init__()
        inputs, targets = inputs_of(data), targets_of(data)
        self.input_scale, self.input_mean = torch.std_mean(inputs, 0)
        self.target_scale, self.target_mean = torch.std_mean(targets, 0)
        self.layers = nn.Sequential(
            EnsembleLinear(inputs.shape[1], HIDDEN),
            nn.SiLU(),
            EnsembleLinear(HIDDEN, HIDDEN),
            nn.SiLU(),
            EnsembleLinear(HIDDEN, 2 * targets.shape[1]),
        )

    def forward(self, batch):
        """Each member's error and log variance. A plain (B, ...) batch goes to every member."""
        inputs = (inputs_of(batch) - self.input_mean) / self.input_scale
        targets = (targets_of(batch) - self.target_mean) / self.target_scale
        mean, log_variance = self.layers(inputs).chunk(2, -1)
        return mean - targets, nn.functional.softplus(log_variance + 8) - 8


@torch.no_grad()
def held_out_error(model, dataset):
    """The mean squared error of the ensemble's mean. Predicting a constant gives about 1."""
    batches = sr.TransitionIterator(dataset, 2048)
    errors = torch.cat([model(batch.to_torch())[0].mean(0) for batch in batches])
    return errors.square().mean().item()


def train(seed, epochs=30):
    """Returns the held-out error over time, as (epochs, error) pairs."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    with sr.ReplayBuffer.for_env(ENV, ROWS) as buffer:
        sr.fill(buffer, ENV, workers=2, seed=seed)
        training, held_out = buffer.dataset().split(0.2, by="episode", seed=seed)
        resamples = sr.BootstrapIterator(
            training, BATCH, MEMBERS, shuffle_each_epoch=True, permute_indices=False, rng=seed
        )
        model = Dynamics(training[:].to_torch())
        optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)

        curve = [(0, held_out_error(model, held_out))]
        for epoch in range(1, epochs + 1):
            for batch in resamples:  # fields are (MEMBERS, BATCH, ...)
                error, log_variance = model(batch.to_torch())
                optimizer.zero_grad()
                (error.square() / log_variance.exp() + log_variance).mean().backward()
                optimizer.step()
            curve.append((epoch, held_out_error(model, held_out)))
            print(f"epoch {epoch:2}: held-out error {curve[-1][1]:.4f}")

    print(f"seed {seed}: held-out error fell {curve[0][1] / curve[-1][1]:.0f}-fold")
    return curve


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=30)
    train(**vars(parser.parse_args()))
