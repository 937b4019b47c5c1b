"""What Ray costs, on two nodes on this host.

scripts/loopback-only .venv/bin/python scripts/benchmarks/sharded.py [PART...]
"""

import os
import statistics
import sys
import time
from contextlib import ExitStack
from functools import partial

import numpy as np
import ray
from pages import PERFORMANCE, markdown, rewrite
from ray.cluster_utils import Cluster
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from results import Cost, Results
from timing import compare, interleave, micros, seconds_for
from workloads import BATCH, CAPACITY, first_priorities, full_buffer, td_errors, vector_rows

import shmreplay as sr
from shmreplay.integrations.ray import ShardedBuffer

NODE = {
    "node_ip_address": "127.0.0.1",
    "include_dashboard": False,
    "object_store_memory": 3 * 10**8,
}
ENV, VECTOR = "CartPole-v1", (sr.Field(17), sr.Field(6))
PICTURE, PICTURES = (224, 224, 3), 500
BARE_CALL_BYTES = 2**23
LINK = 10**10 / 8  # bytes a second, for the estimates
LEARNING, COLLECTING = "`sample` + `update_priorities`", "a step of `collector`"


def on(node):
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


@ray.remote(num_cpus=0)
class Bare:
    """Returns arrays that it already has, or ignores them: the least that a shard could do."""

    def __init__(self, arrays):
        self.arrays = arrays

    def get(self):
        return self.arrays

    def put(self, arrays):
        pass


@ray.remote
def fill_local(buffer, *columns):
    buffer.local().extend(*columns[:-1], consecutive=True, priority=columns[-1])


def draws(nodes):
    rows, errors = vector_rows(CAPACITY // 2), td_errors()
    plain = full_buffer(rows, priority=sr.Proportional())
    with ShardedBuffer(CAPACITY, *VECTOR, priority=sr.Proportional()) as buffer:
        columns = (*rows, first_priorities(len(rows.obs)))
        ray.get([fill_local.options(**on(node)).remote(buffer, *columns) for node in nodes])
        arrays = plain.sample(BATCH // 2).asdict()
        bare = [Bare.options(**on(node)).remote(arrays) for node in nodes]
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
    yield "`local().add`", seconds["local"], "a buffer without Ray", seconds["plain"], 1 / 0.9
    against = "a bare round of calls that return as much"
    yield "`sample(256)`", seconds["sample"], against, seconds["bare round"], 1.2
    against = "two such rounds"
    yield (
        LEARNING,
        seconds["step"],
        against,
        2 * seconds["bare round"],
        None,
    )


def collecting(nodes):
    """Both run throughout, and take turns by pauses."""

    def seconds_a_step(running, resting):
        with ExitStack() as pauses:
            for each in resting:
                pauses.enter_context(each.paused())
            time.sleep(0.05)
            start, before = time.perf_counter(), sum(each.stats().added for each in running)
            time.sleep(0.4)
            steps = sum(each.stats().added for each in running) - before
            return (time.perf_counter() - start) / steps

    with (
        ShardedBuffer.for_env(ENV, 10_000) as buffer,
        sr.ReplayBuffer.for_env(ENV, 10_000) as plain,
        buffer.collector(ENV, 1, num_envs=8),
        sr.Collector(plain, ENV, 2, num_envs=8, start_method="spawn"),
    ):
        shards = [sr.ReplayBuffer.attach(each.name) for each in buffer._cluster.members.values()]
        for each in (*shards, plain):
            each.sample(1, min_size=each.capacity, timeout=60)
        turns = {"sharded": (shards, [plain]), "plain": ([plain], shards)}
        seconds = interleave({k: partial(seconds_a_step, *x) for k, x in turns.items()}, rounds=21)
    yield COLLECTING, seconds["sharded"], "a `Collector`", seconds["plain"], 1 / 0.9


def make_follower(weights, envs, index, rng):
    version = None

    def act(obs, *_):
        nonlocal version
        if version != weights.version:
            version, _ = weights.fetch()
        time.sleep(0.02)  # so that the cores can bear many
        return [0]

    return act


def publishing(nodes):
    def seconds_to_publish(weights):
        times = []
        for _ in range(5):
            time.sleep(0.1)
            times.append(seconds_for(weights.publish, state))
        return statistics.median(times)

    state = {f"layer {at}": np.ones(250_000, "f4") for at in range(10)}
    with ShardedBuffer.for_env(ENV, 10_000) as buffer, sr.SharedWeights(state) as plain:
        policy = partial(make_follower, weights := buffer.weights(state))
        for workers in (1, 4):
            with buffer.collector(ENV, workers, vector_policy=policy) as collector:
                started = set()
                while len(started) < workers * len(nodes):
                    started |= {episode.env for episode in collector.episodes()}
                    time.sleep(0.1)
                both = {"ours": weights, "plain": plain}
                seconds = interleave({k: partial(seconds_to_publish, x) for k, x in both.items()})
            work = f"`publish` of 10 MB, to {len(started)} workers"
            yield work, seconds["ours"], "`SharedWeights`, to none", seconds["plain"], 3


def seconds_an_add(writer, rows):
    """Until they are stored."""
    start = time.perf_counter()
    for row in rows:
        writer.add(*row)
    getattr(writer, "flush", int)()
    return (time.perf_counter() - start) / len(rows)


def far_writes(nodes):
    [far] = set(nodes) - {ray.get_runtime_context().get_node_id()}
    rows = [vector_rows(1).one()] * 100_000
    with (
        ShardedBuffer(CAPACITY, *VECTOR, nodes=[far]) as buffer,
        sr.ReplayBuffer(CAPACITY, *VECTOR) as plain,
    ):
        writers = {"far": buffer.writer(), "local": plain.writer()}
        seconds = interleave({k: partial(seconds_an_add, x, rows) for k, x in writers.items()})
    yield "a far writer's `add`, until stored", seconds["far"], "a `Writer`'s", seconds["local"], 20

    film = np.random.default_rng(0).integers(256, size=(PICTURES + 1, *PICTURE), dtype="u1")
    rows = [(film[at], 0, film[at + 1], 1.0, False) for at in range(PICTURES)]
    bare, step = Bare.options(**on(far)).remote(None), BARE_CALL_BYTES // (2 * film[0].nbytes)

    def bare_calls():
        obs, next_obs = film[:-1], film[1:]
        parts = [(obs[at : at + step], next_obs[at : at + step]) for at in range(0, PICTURES, step)]
        return seconds_for(lambda: ray.get([bare.put.remote(part) for part in parts])) / PICTURES

    with ShardedBuffer(PICTURES, sr.Field(PICTURE, "u1"), sr.Field(), nodes=[far]) as buffer:
        ours = partial(seconds_an_add, buffer.writer(), rows)
        seconds = interleave({"far": ours, "bare": bare_calls})
    against = "bare calls of `obs` and `next_obs`, 8 MB each"
    yield "the same, of 224 x 224 pictures", seconds["far"], against, seconds["bare"], 2


PARTS = {part.__name__: part for part in (draws, collecting, publishing, far_writes)}


def results_of(figures):
    table, ratios = [["work", "µs", "against", "µs", "times as long"]], []
    for work, ours, against, theirs, target in figures:
        table.append([work, micros(ours), against, micros(theirs), f"{ours / theirs:.2f}"])
        if target:
            ratios.append(Cost(work, against, ours / theirs, round(target, 2)))
    return Results(table, ratios)


def two_digits(number):
    return f"{float(f'{number:.2g}'):,.9g}"


def estimates(figures):
    seconds = {work: ours for work, ours, *_ in figures}
    rates = {
        "draws of 256, each with its update": lambda n: 2 / n / seconds[LEARNING],
        "CartPole steps collected, with two workers a node": lambda n: n / seconds[COLLECTING],
        "versions of 10 MB that reach every node": lambda n: LINK / 10**7 / (n - 1),
    }
    rows = [[name, *(two_digits(rate(n)) for n in (10, 100))] for name, rate in rates.items()]
    return [["a second, estimated", "10 nodes", "100 nodes"], *rows]


if __name__ == "__main__":
    if "RAY_USAGE_STATS_REPORT_URL" not in os.environ:
        sys.exit("Run this under scripts/loopback-only: Ray calls outside addresses otherwise.")
    cluster = Cluster()
    try:
        cluster.add_node(**NODE)
        cluster.add_node(**NODE)
        ray.init(address=cluster.address)
        nodes = [node["NodeID"] for node in ray.nodes()]
        figures = [each for name in sys.argv[1:] or PARTS for each in PARTS[name](nodes)]
        results = results_of(figures)
        print(markdown(results.table), markdown(results.targets()), sep="\n\n")
        if not sys.argv[1:]:
            rewrite(
                PERFORMANCE,
                {"sharded": markdown(results.table), "estimates": markdown(estimates(figures))},
            )
    finally:
        ray.shutdown()
        cluster.shutdown()
