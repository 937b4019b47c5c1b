"""A real Ray cluster of two nodes. Its tests are skipped except under scripts/loopback-only."""

import pytest

from .nodes import NODE


@pytest.fixture(scope="package")
def cluster():
    ray = pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        with pytest.MonkeyPatch.context() as patch:  # hide GPUs, as earlier versions of Ray do
            patch.setenv("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "1")
            cluster.add_node(**NODE)
            cluster.add_node(**NODE)
        ray.init(address=cluster.address)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


@pytest.fixture
def sharded(cluster):
    from shmreplay.integrations.ray import ShardedBuffer

    return ShardedBuffer
