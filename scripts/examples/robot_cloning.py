"""Behaviour cloning of action chunks, from the cameras and the state in a LeRobot folder.

The video is decoded once. Whole episodes are held out, because a step's neighbours have nearly its
pictures and its chunk.
"""

import argparse

import torch
from torch import nn

import shmreplay as sr

CHUNK, BATCH, HIDDEN, FEATURES = 16, 64, 256, 32


def leaves(tree):
    return [x for part in tree.values() for x in leaves(part)] if type(tree) is dict else [tree]


def cameras_of(batch):
    return [x for x in leaves(batch.obs) if x.dtype == torch.uint8 and x.ndim == 4]


def state_of(batch):
    return batch.obs["state"].float()


def encoder():
    return nn.Sequential(
        nn.Conv2d(3, 16, 4, 4),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, 2, 1),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(3),
        nn.Flatten(),
        nn.Linear(32 * 3 * 3, FEATURES),
    )


class Policy(nn.Module):
    """Predicts a chunk of standardized actions. `rows` give the statistics to standardize by."""

    def __init__(self, rows):
        super().__init__()
        self.state_scale, self.state_mean = torch.std_mean(state_of(rows), 0)
        self.action_scale, self.action_mean = torch.std_mean(rows.action[:, 0], 0)
        self.encoders = nn.ModuleList(encoder() for _ in cameras_of(rows))
        self.head = nn.Sequential(
            nn.Linear(len(self.state_mean) + FEATURES * len(self.encoders), HIDDEN),
            nn.ReLU(),
            nn.Linear(HIDDEN, HIDDEN),
            nn.ReLU(),
            nn.Linear(HIDDEN, CHUNK * len(self.action_mean)),
            nn.Unflatten(1, (CHUNK, -1)),
        )

    def forward(self, batch):
        state = (state_of(batch) - self.state_mean) / self.state_scale.clamp(min=1e-3)
        pairs = zip(self.encoders, cameras_of(batch), strict=True)
        seen = [encode(x.permute(0, 3, 1, 2) / 255 - 0.5) for encode, x in pairs]
        return self.head(torch.cat([state, *seen], 1))

    def errors(self, batch, predicted):
        """For each step of a chunk, except those past the episode's end, which only repeat it."""
        target = (batch.action - self.action_mean) / self.action_scale.clamp(min=1e-3)
        return (predicted - target).abs().mean(2)[~batch.is_pad["action"]]


@torch.no_grad()
def mean_error(policy, dataset, predict):
    batches = (batch.to_torch() for batch in sr.TransitionIterator(dataset, 256))
    return torch.cat([policy.errors(batch, predict(batch)) for batch in batches]).mean().item()


def train(folder, seed, updates, image_size, hold_out, ends):
    torch.manual_seed(seed)
    with sr.ReplayBuffer.load(folder, image_size=image_size, ends=ends, seed=seed) as buffer:
        print(f"{len(buffer):,} steps of {buffer.metadata.get('tasks')}")
        chunks = {"offsets": {"action": range(CHUNK)}, "fields": ["obs", "action"]}
        training, held_out = buffer.dataset(**chunks).split(hold_out, by="episode", seed=seed)
        if not (len(training) and len(held_out)):
            raise SystemExit("one side of the split has no episode; change --hold-out")
        policy = Policy(training.sample(1024, **chunks).to_torch())
        optimizer = torch.optim.Adam(policy.parameters(), lr=1e-3)

        for update in range(1, updates + 1):
            batch = training.sample(BATCH, **chunks).to_torch()  # action is (BATCH, CHUNK, ...)
            loss = policy.errors(batch, policy(batch)).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if update % 200 == 0:
                error = mean_error(policy, held_out, policy)
                print(f"update {update:5}: training {loss.item():.3f}, held out {error:.3f}")

        error, constant = (mean_error(policy, held_out, f) for f in (policy, lambda batch: 0))
        print(
            f"seed {seed}: held-out error {error:.3f}, against {constant:.3f} for the mean action"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", help="with a camera, and the columns observation.state and action"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--updates", type=int, default=1000)
    parser.add_argument("--image-size", type=int, nargs=2, default=(48, 64), metavar=("H", "W"))
    parser.add_argument("--hold-out", type=float, default=0.2, help="the share of the episodes")
    parser.add_argument("--ends", help="how its episodes ended, if the folder does not say")
    train(**vars(parser.parse_args()))
