"""One buffer across a Ray cluster, with a shard on each node. Needs the `ray` extra."""

from ._crews import ShardedCollector
from ._sharded import ShardedBuffer
from ._writer import ShardWriter

__all__ = ["ShardWriter", "ShardedBuffer", "ShardedCollector"]
