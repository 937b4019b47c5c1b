"""Making shards, and running code beside them."""

import numpy as np

import shmreplay as sr

NODE = {
    "node_ip_address": "127.0.0.1",
    "include_dashboard": False,
    "num_cpus": 2,
    "object_store_memory": 10**8,
}


def scalars(sharded, **options):
    return sharded(120, sr.Field(), sr.Field(), seed=0, **options)


def other_node():
    import ray

    here = ray.get_runtime_context().get_node_id()
    return next(n["NodeID"] for n in ray.nodes() if n["Alive"] and n["NodeID"] != here)


def on_node(node, function, *args):
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as Pinned

    return ray.get(
        ray.remote(function).options(scheduling_strategy=Pinned(node, False)).remote(*args)
    )


def on_each_node(buffer, function):
    """`function(buffer, shard number)`, in a task on that shard's node."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as Pinned

    task, members = ray.remote(function), buffer._cluster.members
    return ray.get(
        [
            task.options(scheduling_strategy=Pinned(m.node, False)).remote(buffer, i)
            for i, m in members.items()
        ]
    )


def add_rows(buffer, sizes):
    """Row n in all has obs n, and priority n + 1 if there are priorities. Returns the keys."""

    def add(buffer, shard):
        obs = np.arange(sum(sizes[:shard]), sum(sizes[: shard + 1]))
        priority = obs + 1 if buffer.local().options.priority else None
        return buffer.local().extend(
            obs, 0 * obs, obs + 1, obs, 0 * obs, consecutive=True, priority=priority
        )

    return np.concatenate(on_each_node(buffer, add))


def rows_of(buffer):
    batch = buffer.sample(len(buffer), method="uniform", replace=False)
    return batch[np.argsort(batch.key)]
