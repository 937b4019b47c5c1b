"""Fill a buffer with compressed frames of Pong, draw from it, and verify every row.

Needs `pip install ale-py opencv-python-headless`. Try `--rows 1000000`.
"""

import argparse
import time
import zlib

import gymnasium as gym
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

import shmreplay as sr

CHECKSUMS = {"crc_before": sr.Field((), "uint32"), "crc_after": sr.Field((), "uint32")}


class Checksums(gym.Wrapper):
    """Put the checksums of a step's two observations in its `info`, to be stored beside them."""

    def reset(self, **options):
        obs, info = self.env.reset(**options)
        self.crc = zlib.crc32(obs)
        return obs, info

    def step(self, action):
        obs, *outcome, info = self.env.step(action)
        before, self.crc = self.crc, zlib.crc32(obs)
        return obs, *outcome, info | {"crc_before": before, "crc_after": self.crc}


def make_pong():
    game = gym.make("ale_py:ALE/Pong-v5", frameskip=1)
    return Checksums(FrameStackObservation(AtariPreprocessing(game), 4))


def draw_as_a_learner(buffer, batches=1000):
    start = time.perf_counter()
    for _ in range(batches):
        batch = buffer.sample(32, n_step=3, gamma=0.99)
    micros = (time.perf_counter() - start) / batches * 1e6
    print(f"A learner's batch, with obs and next_obs of {batch.obs.shape}, takes {micros:.0f} us.")


def verify(buffer):
    for batch in sr.TransitionIterator(buffer.dataset(), 32):
        assert list(map(zlib.crc32, batch.obs)) == batch.crc_before.tolist()
        assert list(map(zlib.crc32, batch.next_obs)) == batch.crc_after.tolist()
    print(f"All {len(buffer):,} rows match, at {buffer.nbytes / len(buffer):,.0f} bytes a row.")


def main(rows, workers):
    frames = sr.SharedFrames(stack=4, compress=True)
    with sr.ReplayBuffer.for_env(
        make_pong, rows, frames=frames, extras=CHECKSUMS, seed=0
    ) as buffer:
        sr.fill(buffer, make_pong, workers=workers, from_info=CHECKSUMS, seed=0)
        print(
            f"{len(buffer):,} rows are in a buffer of {buffer.nbytes:,} bytes. "
            f"Their frames take {buffer.stats().frame_bytes:,}."
        )
        draw_as_a_learner(buffer)
        verify(buffer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--workers", type=int, default=2)
    main(**vars(parser.parse_args()))
