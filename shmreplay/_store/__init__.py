"""Segments: where they live, what is in them, and one process's hold on one."""

from .counts import Counts
from .store import SHARD_KEYS, Store, entropy, home_at

__all__ = ["SHARD_KEYS", "Counts", "Store", "entropy", "home_at"]
