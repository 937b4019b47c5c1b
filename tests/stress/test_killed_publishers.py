"""Publishers of weights are killed at random, while another process fetches."""

import itertools
import time

import numpy as np
import pytest

import shmreplay as sr

from ..processes import running
from ..support import wait_until


def stamped(stamp):
    return {"body": np.full(2**18, stamp), "head": [np.full(1000, stamp), np.array(stamp)]}


def publish_forever(weights, first_stamp):
    for tree in itertools.cycle([stamped(first_stamp + i) for i in range(3)]):
        weights.publish(tree)


@pytest.mark.system
def test_no_fetch_is_torn_whoever_is_killed(scaled, report):
    rng, stamps = np.random.default_rng(0), {}

    def fetch():
        version, tree = weights.fetch()
        middle, stamp = tree["head"]
        assert (tree["body"] == stamp).all()
        assert (middle == stamp).all()
        assert version >= max(stamps, default=0)
        assert stamps.setdefault(version, int(stamp)) == stamp
        return stamp

    with sr.SharedWeights(stamped(0)) as weights:
        for first in range(6, 6 * scaled(40) + 1, 6):
            with (
                running(publish_forever, weights, first),
                running(publish_forever, weights, first + 3),
            ):
                wait_until(lambda first=first: fetch() >= first)
                for _ in range(rng.integers(5)):
                    fetch()
                time.sleep(rng.uniform(0, 0.003))
            fetch()
            assert weights.version == max(stamps)
        assert weights.publish(stamped(-1)) == max(stamps) + 1
        assert fetch() == -1
        weights._versions.buffer.check()
        report("publishers killed", 2 * scaled(40))
        report(
            "publishers killed while holding the lock", weights._versions.buffer.stats().recoveries
        )
        report("versions fetched whole", len(stamps))
