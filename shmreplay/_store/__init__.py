"""Segments: where they live, what is in them, and one process's hold on one."""

from .store import SHARD_KEYS, Counts, Store, entropy, home_at

__all__ = ["SHARD_KEYS", "Counts", "Store", "entropy", "home_at"]
