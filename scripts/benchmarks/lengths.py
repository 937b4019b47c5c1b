"""Fields of varying length: their memory, and a batch of graphs for PyTorch Geometric."""

import re
from importlib.util import find_spec
from itertools import pairwise

import numpy as np
from frames import Size
from gymnasium.spaces import Box, Discrete, Graph, GraphInstance
from pages import DOCS
from results import Results, Speedup, figure
from timing import compare, micros

import shmreplay as sr

MEAN, MAX_LENGTH, EPISODE, BATCH = 50, 1000, 100, 256
ROWS, GRAPH_ROWS = 100_000, 10_000
GRAPHS = Graph(Box(0, 1, (8,)), Box(0, 1, (2,)))
LAWS = {
    "Poisson": lambda rng, count: rng.poisson(MEAN, count),
    "geometric": lambda rng, count: rng.geometric(1 / MEAN, count).clip(max=MAX_LENGTH),
}


def episodes(make, law, rows):
    rng = np.random.default_rng(0)
    for _ in range(rows // EPISODE):
        yield [make(rng, length) for length in law(rng, EPISODE + 1)]


def entities(rng, count):
    return rng.random((count, 8), np.float32)


def graph(rng, count):
    """With as many edges as nodes, so that every length has the same mean."""
    links = rng.integers(count, size=(count, 2), dtype=np.int32)
    return GraphInstance(entities(rng, count), rng.random((count, 2), np.float32), links)


def record(buffer, observations):
    buffer.add_episode(observations, np.zeros(EPISODE, int), np.zeros(EPISODE), True)


def sizes(law):
    """The bytes reserved beyond those of a buffer with no observations, and the values' own."""
    with (
        sr.ReplayBuffer(ROWS, sr.Field(0), Discrete(4)) as bare,
        sr.ReplayBuffer(ROWS, sr.Field((None, 8)), Discrete(4), max_length=MAX_LENGTH) as buffer,
    ):
        own = []
        for observations in episodes(entities, law, 2 * ROWS):  # the second pass reuses pages
            record(buffer, observations)
            own.append(sum(x.nbytes for x in observations))
        return buffer.nbytes - bare.nbytes, sum(own[-ROWS // EPISODE :])


def recipe():
    """The one in the docs, so that it is what is timed."""
    page, names = (DOCS / "guides/lengths.md").read_text("utf-8"), {"np": np}
    exec(re.search(r"(?ms)^import torch$.*?^    return Batch.*?$", page)[0], names)
    return names["as_graphs"]


def batch_times(law):
    import torch
    from torch_geometric.data import Batch, Data

    def as_data(graph):
        nodes, edges, links = map(torch.from_numpy, graph)
        return Data(x=nodes, edge_index=links.T.long().contiguous(), edge_attr=edges)

    def from_buffer():
        batch = buffer.sample(BATCH)
        return as_graphs(batch), as_graphs(batch, "next_obs")

    def from_list():
        rows = [pairs[i] for i in rng.integers(len(pairs), size=BATCH).tolist()]
        return [Batch.from_data_list(list(graphs)) for graphs in zip(*rows, strict=True)]

    torch.set_num_threads(1)
    as_graphs, rng, pairs = recipe(), np.random.default_rng(0), []
    with sr.ReplayBuffer(GRAPH_ROWS, GRAPHS, Discrete(4), max_length=MAX_LENGTH) as buffer:
        for observations in episodes(graph, law, GRAPH_ROWS):
            record(buffer, observations)
            pairs += pairwise(map(as_data, observations))
        return compare({"ours": from_buffer, "list": from_list}).values()


def lengths():
    table, ratios = [["", "shmreplay", "against", "ratio"]], []
    for name, law in LAWS.items():
        work, (ours, own) = f"{name}: memory", sizes(law)
        megabytes = (f"{size / 1e6:,.0f}" for size in (ours, own))
        table.append([f"{work}, MB, against the values' own", *megabytes, figure(ours / own)])
        ratios.append(Size(work, "the values' own", ours / own, 1.3))
        if find_spec("torch_geometric"):
            work, (ours, listed) = f"{name}: a batch of graphs", batch_times(law)
            times = (micros(ours), micros(listed), figure(ours / listed))
            table.append([f"{work}, µs, against `from_data_list`", *times])
            ratios.append(Speedup(work, "`from_data_list`", listed / ours, 3))
    return Results(table, ratios)
