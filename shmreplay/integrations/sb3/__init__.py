"""Replay buffer classes for Stable-Baselines3. Needs the `sb3` extra."""

from ._buffer import SharedReplayBuffer
from ._her import SharedHerReplayBuffer

__all__ = ["SharedHerReplayBuffer", "SharedReplayBuffer"]

# So that saved models and buffers do not depend on where a definition lies.
SharedHerReplayBuffer.__module__ = SharedReplayBuffer.__module__ = __name__
