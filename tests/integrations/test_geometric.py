"""The docs' recipe for PyTorch Geometric."""

from importlib.util import find_spec

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Graph, GraphInstance

from ..programs import blocks_of
from ..support import ROOT

pytestmark = [
    pytest.mark.extras,
    pytest.mark.skipif(not find_spec("torch_geometric"), reason="needs torch_geometric"),
]


@pytest.fixture(scope="module")
def as_graphs():
    names = {}
    exec("\n".join(blocks_of(ROOT / "docs/guides/lengths.md")), names)
    return names["as_graphs"]


@pytest.mark.parametrize(
    "edges", [Box(0, 1, (2,)), Discrete(3), None], ids=["box", "discrete", "none"]
)
@pytest.mark.parametrize(
    "sizes", [[(3, 5), (1, 0), (9, 20), (0, 0), (4, 0), (2, 1)], [(2, 0), (1, 0), (3, 0)]]
)
def test_the_recipe_gives_what_from_data_list_does(make, as_graphs, edges, sizes):
    import torch
    from torch_geometric.data import Batch, Data
    from torch_geometric.nn import GCNConv, global_mean_pool

    def draw(nodes, count):
        values = edges and rng.integers(1, 3, (count, *edges.shape)).astype(edges.dtype)
        links = rng.integers(nodes or 1, size=(count, 2))
        return GraphInstance(rng.random((nodes, 4), "f4"), values, links)

    def as_data(graph):
        x, edge_attr, links = (None if x is None else torch.from_numpy(x) for x in graph)
        return Data(x=x, edge_index=links.T, edge_attr=edge_attr)

    rng, steps = np.random.default_rng(0), len(sizes) - 1
    graphs = [draw(*size) for size in sizes]
    buffer = make(9, Graph(Box(0, 1, (4,)), edges), max_length=20)
    batch = buffer.get(buffer.add_episode(graphs, [0] * steps, [0] * steps, True))
    torch.manual_seed(0)
    layer = GCNConv(4, 3)
    for name, given in ("obs", graphs[:-1]), ("next_obs", graphs[1:]):
        both = ours, theirs = as_graphs(batch, name), Batch.from_data_list([*map(as_data, given)])
        assert ours.num_graphs == theirs.num_graphs == steps
        for key in ("x", "edge_index", "edge_attr", "batch", "ptr"):
            torch.testing.assert_close(getattr(ours, key), getattr(theirs, key), rtol=0, atol=0)
        pooled = [global_mean_pool(layer(x.x, x.edge_index), x.batch, x.num_graphs) for x in both]
        torch.testing.assert_close(*pooled)
