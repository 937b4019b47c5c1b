"""One buffer across a Ray cluster, with a shard on each node. Needs the `ray` extra."""

from ._sharded import ShardedBuffer

__all__ = ["ShardedBuffer"]
