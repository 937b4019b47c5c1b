"""What Ray costs, on two nodes on this host.

scripts/loopback-only .venv/bin/python scripts/benchmarks/sharded.py
"""

import os
import sys
from functools import partial

import ray
from pages import DOCS, markdown, rewrite
from ray.cluster_utils import Cluster
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from results import Results, Speedup
from timing import compare, micros
from workloads import BATCH, CAPACITY, first_priorities, full_buffer, td_errors, vector_rows

import shmreplay as sr
from shmreplay.integrations.ray import ShardedBuffer

NODE = {"node_ip_address": "127.0.0.1", "include_dashboard": False, "object_store_memory": 10**8}


@ray.remote(num_cpus=0)
class Bare:
    """Returns arrays that it already has: the least that a shard could do."""

    def __init__(self, arrays):
        self.arrays = arrays

    def get(self):
        return self.arrays


@ray.remote
def fill_local(buffer, *columns):
    buffer.local().extend(*columns[:-1], consecutive=True, priority=columns[-1])


def measure():
    rows, errors = vector_rows(CAPACITY // 2), td_errors()
    pins = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes()]
    plain = full_buffer(rows, priority=sr.Proportional())
    with ShardedBuffer(CAPACITY, sr.Field(17), sr.Field(6), priority=sr.Proportional()) as buffer:
        columns = (*rows, first_priorities(len(rows.obs)))
        ray.get(
            [fill_local.options(scheduling_strategy=pin).remote(buffer, *columns) for pin in pins]
        )
        arrays = plain.sample(BATCH // 2).asdict()
        bare = [Bare.options(scheduling_strategy=pin).remote(arrays) for pin in pins]
        seconds = compare(
            {
                "sample": partial(buffer.sample, BATCH),
                "bare round": lambda: ray.get([actor.get.remote() for actor in bare]),
                "step": lambda: buffer.update_priorities(buffer.sample(BATCH).key, next(errors)),
            },
            rounds=21,  # Ray's processes share the cores, so single rounds are noisy
        )
        seconds |= compare(
            {
                "local": partial(buffer.local().add, *rows.one()),
                "plain": partial(plain.add, *rows.one()),
            }
        )

    table, ratios = [["work", "µs", "against", "µs", "times as fast"]], []
    for work, ours, against, theirs, target in [
        ("`local().add`", "local", "a buffer without Ray", "plain", 0.9),
        ("`sample(256)`", "sample", "a bare round of calls that return as much", "bare round", 0.7),
    ]:
        ratio = seconds[theirs] / seconds[ours]
        table.append(
            [work, micros(seconds[ours]), against, micros(seconds[theirs]), f"{ratio:.2f}"]
        )
        ratios.append(Speedup(work, against, ratio, target))
    table.append(["`sample` + `update_priorities`", micros(seconds["step"]), "", "", ""])
    return Results(table, ratios)


if __name__ == "__main__":
    if "RAY_USAGE_STATS_REPORT_URL" not in os.environ:
        sys.exit("Run this under scripts/loopback-only: Ray calls outside addresses otherwise.")
    cluster = Cluster()
    try:
        cluster.add_node(**NODE)
        cluster.add_node(**NODE)
        ray.init(address=cluster.address)
        results = measure()
        print(markdown(results.table), markdown(results.targets()), sep="\n\n")
        rewrite(DOCS / "ray.md", {"sharded": markdown(results.table)})
    finally:
        ray.shutdown()
        cluster.shutdown()
