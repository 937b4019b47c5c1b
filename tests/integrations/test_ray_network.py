"""A whole run on four nodes, whose links are cut. It runs only under scripts/loopback-only."""

import subprocess
import sys
import tempfile
import threading
import time
import warnings
from functools import partial

import numpy as np
import pytest

import shmreplay as sr

from ..support import ROOT
from .loopback import RAY_MARKS
from .network import ADDRESS, HEAD, Node

pytestmark = RAY_MARKS

PATIENCE = 240
PICTURE = 10_000  # bytes, so that what piles up in a cut goes through Ray's object store


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_a_run_outlasts_cut_links_and_a_killed_node():
    pytest.importorskip("ray")
    # The end of a PID namespace's first process ends all of them. A shell there reaps orphans.
    alone = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", '"$@"; exit']
    with tempfile.TemporaryDirectory() as folder:  # a short name, since it will hold sockets
        subprocess.run([*alone, "sh", sys.executable, "-m", __name__, folder], cwd=ROOT, check=True)


def make_actor(weights, envs, index, rng):
    def act(obs, info, first, reward):
        time.sleep(0.01)
        version, (array,) = weights.fetch()
        assert (array == version).all()
        return sr.Act([0], worker=[index], version=[version])

    return act


class Robot:
    """It counts up in one long episode. An `add` that would have to wait raises."""

    def __init__(self, log, weights):
        self.writer, self.weights, self.times, self.warnings = log.writer(), weights, [], []
        self.lock, self.error, self.longest = threading.Lock(), None, 0
        warnings.showwarning = lambda message, *_: self.warnings.append(str(message))
        threading.Thread(target=self.work, daemon=True).start()

    def work(self):
        try:
            while True:
                with self.lock:
                    step, started = len(self.times), time.monotonic()
                    picture = np.full(PICTURE, step % 256, "u1")
                    self.writer.add(step, picture, step + 1, 0, False, timeout=0)
                    self.times.append(started)
                    self.longest = max(self.longest, time.monotonic() - started)
                time.sleep(0.02)
        except Exception as error:
            self.error = error

    def flush(self):
        with self.lock:
            assert not self.error, self.error
            self.writer.flush()
            return np.array(self.times), self.longest, self.warnings

    def version(self):
        return self.weights.version


def say(message, started=time.monotonic()):  # noqa: B008
    print(f"{time.monotonic() - started:4.0f} s: {message}", flush=True)


def until(condition, meanwhile=lambda: time.sleep(0.2), explain=str):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting {explain()}"
        meanwhile()


def logged(log):
    """The robot's rows, which are on one live shard, in the order in which they were stored."""
    shard = log.sample(1, timeout=PATIENCE).key.item() >> 48
    rows = log.get((shard << 48) + np.arange(len(log)))
    assert (rows.action == rows.obs[:, None] % 256).all()
    return rows


def scenario(nodes):
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as Pinned

    from shmreplay.integrations.ray import ShardedBuffer

    head, *others, far = nodes
    ids = {
        node: x["NodeID"]
        for node in nodes
        for x in ray.nodes()
        if x["NodeManagerAddress"] == node.address
    }
    extras = dict.fromkeys(("worker", "version"), sr.Field())
    with (
        ShardedBuffer.for_env(
            "CartPole-v1", 30_000, extras=extras, nodes=[ids[x] for x in (head, *others)]
        ) as buffer,
        ShardedBuffer(
            40_000, sr.Field(), sr.Field(PICTURE, "u1"), nodes=[ids[x] for x in others]
        ) as log,
        buffer.weights([np.zeros(50_000)]) as weights,
        buffer.collector("CartPole-v1", 1, vector_policy=partial(make_actor, weights)) as collector,
    ):

        def publish():
            time.sleep(0.1)
            return weights.publish([np.full(50_000, weights.version + 1.0)])

        def learn():
            publish()
            return buffer.sample(64, newest=1, timeout=PATIENCE)

        def check_learning(workers):
            """Exactly these workers' rows are drawn, and all of them follow the weights."""
            version = publish()
            until(lambda: set((x := learn()).worker) == workers and x.version.min() >= version)

        pinned = ray.remote(Robot).options(scheduling_strategy=Pinned(ids[far], False))
        robot = pinned.remote(log, weights)
        check_learning({0, 1, 2})
        until(lambda: len(log))
        ray.get(robot.version.remote())
        first = log.sample(1).key.item() >> 48
        own, spare = others[first], others[1 - first]
        say("every node is at work")

        for node, silently in [(far, True), (far, False), (own, True), (own, False)]:
            with node.cut_off(10, silently) as is_over:
                began = time.monotonic()
                until(is_over, learn if node is far else publish)
                ended = time.monotonic()
            check_learning({0, 1, 2})
            times, longest, complaints = ray.get(robot.flush.remote())
            during, rows = np.count_nonzero((began < times) & (times < ended)), logged(log)
            assert during > 10
            assert len(rows) >= len(times)
            np.testing.assert_array_equal(rows.obs, np.arange(len(rows)))
            assert log.get_windows(rows.key[:1], len(rows)).mask.all()  # one episode
            assert not any("lost" in complaint for complaint in complaints)
            until(lambda: ray.get(robot.version.remote()) == weights.version)
            say(
                f"{node.name} was cut off (silently: {silently}), and all had caught up "
                f"{time.monotonic() - ended:.1f} s later; {during} adds meanwhile; the longest add "
                f"so far took {1e3 * longest:.0f} ms"
            )

        own.cut()
        with pytest.warns(UserWarning, match="is lost"):
            check_learning({0, 2 - first})
            say(f"{own.name} is cut off for good, and the learner has gone on")
            times, _, complaints = ray.get(robot.flush.remote())
            steps = logged(log).obs.tolist()
        [complaint] = [each for each in complaints if "lost" in each]
        assert steps == list(range(int(steps[0]), int(steps[0]) + len(steps)))
        assert steps[-1] >= len(times) - 1
        assert f" {int(steps[0]):,} of its rows may be lost" in complaint
        say(complaint)

        far.cut()
        until(lambda: not any("Inlet" in each for each in spare.leftovers()), learn)
        check_learning({0, 2 - first})
        say(f"{far.name} is cut off for good, and its writer's inlet has ended")

        writer, row = log.writer(), (0, np.zeros(PICTURE, "u1"), 0, 0, False)
        writer.add(*row)
        writer.flush()
        spare.kill()
        with pytest.warns(UserWarning, match="is lost|still waiting"):
            check_learning({0})
            writer.add(*row)
            pytest.raises(sr.ShmReplayError, writer.flush).match("every shard")
        assert collector.episodes()
        say(f"{spare.name} is killed, and the learner has gone on")
        assert head.leftovers()

    def leftovers():
        return {node.name: left for node in nodes if (left := node.leftovers())}

    until(lambda: not leftovers(), explain=leftovers)
    say("nothing is left on any node")


def main(folder):
    import ray

    nodes = [Node(name, at, folder) for at, name in enumerate(("head", "one", "two", "robot"), 1)]
    for node in nodes:
        node.start_ray()
    ray.init(
        ADDRESS, _node_ip_address=HEAD, _temp_dir=folder, logging_level="ERROR", log_to_driver=False
    )
    scenario(nodes)


if __name__ == "__main__":
    main(sys.argv[1])
