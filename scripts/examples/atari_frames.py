"""Store Pong's frame stacks at one frame a row, and verify that every row comes back exactly.

Needs `pip install ale-py opencv-python-headless`.
"""

import argparse
import hashlib

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

import shmreplay as sr


def make_pong():
    return FrameStackObservation(AtariPreprocessing(gym.make("ale_py:ALE/Pong-v5", frameskip=1)), 4)


def digest(stack):
    return np.frombuffer(hashlib.sha256(stack.tobytes()).digest(), np.uint8)


class DigestInReward(gym.Wrapper):
    """The reward is the only value that an environment sends along with `next_obs`."""

    def step(self, action):
        obs, _, *rest = self.env.step(action)
        return obs, short_digest(obs), *rest


def short_digest(stack):
    return int.from_bytes(digest(stack)[:3], "little")  # 24 bits fit in a float32


def random_policy(env, index, rng):
    return lambda obs, info: sr.Act(rng.integers(env.action_space.n), obs_digest=digest(obs))


def main(rows):
    options = {"frames": sr.SharedFrames(stack=4), "extras": {"obs_digest": sr.Field(32, "uint8")}}
    with sr.ReplayBuffer.for_env(make_pong, rows, **options) as buffer:
        sr.fill(
            buffer, lambda: DigestInReward(make_pong()), workers=2, policy=random_policy, seed=0
        )
        for batch in sr.TransitionIterator(buffer.dataset(), 256):
            for row in batch:
                assert (digest(row.obs) == row.obs_digest).all()
                assert short_digest(row.next_obs) == row.reward
        print(f"All {len(buffer):,} rows match, at {buffer.nbytes / len(buffer):,.0f} bytes a row.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    main(parser.parse_args().rows)
