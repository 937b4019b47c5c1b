"""Pickles and deep copies, which must never look as if they had rows that they lack."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import cloudpickle
import numpy as np
import pytest

import shmreplay as sr

from ..processes import run
from ..support import PRIORITIES, add_steps, assert_same, everything, exists, interleave

HOLDERS = {
    "buffer": lambda buffer: buffer,
    "dataset": lambda buffer: buffer.dataset(),
    "mix": lambda buffer: sr.Mix([buffer.snapshot(), buffer]),
    "writer": lambda buffer: buffer.writer(),
    "vector writer": lambda buffer: buffer.vector_writer(2, "next_step"),
    "iterator": lambda buffer: sr.TransitionIterator(buffer.dataset(), 2),
}
holders = pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)


@holders
@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
def test_a_pickle_that_could_outlive_its_buffer_is_refused(make, holder, dumps):
    add_steps(buffer := make(in_file=False), 3)
    with pytest.raises(TypeError, match=r"save\(path\).*attach\(name\)"):
        dumps({"replay": holder(buffer)})


def test_so_is_one_of_weights():
    with sr.SharedWeights(np.zeros(3)) as weights:
        pytest.raises(TypeError, pickle.dumps, weights)


@holders
def test_a_buffer_that_outlives_its_process_pickles(make, name, holder):
    for buffer in (make(name=name, persist=True), make(in_file=True)):
        add_steps(buffer, 3)
        other, held = pickle.loads(pickle.dumps((buffer, holder(buffer))))
        add_steps(other, 1)
        assert (len(buffer), type(held)) == (4, type(holder(buffer)))


class Wrapped:
    """As Gymnasium and Stable-Baselines3 send a factory to their workers."""

    def __init__(self, function):
        self.function = function

    def __getstate__(self):
        return cloudpickle.dumps(self.function)

    def __setstate__(self, state):
        self.function = pickle.loads(state)

    def __call__(self):
        self.function()


def test_whatever_starts_a_process_or_feeds_a_pool_passes_a_handle(make):
    buffer = make()
    run(Wrapped(lambda: buffer.add(0, 0, 1, 0, True)), method="spawn")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(buffer.writer().add, 0, 0, 1, 0, True).result() == 1
        assert pool.submit(len, buffer.dataset()).result() == 2


@pytest.mark.system
@pytest.mark.parametrize("priority", PRIORITIES)
@pytest.mark.parametrize("frames", [None, sr.SharedFrames(), sr.SharedFrames(compress=True)])
def test_a_deep_copy_has_the_same_rows_as_its_own(make, either_home, priority, frames):
    buffer = make(40, priority=priority, frames=frames, queue=sr.Queue(4), metadata={"run": 1})
    interleave(buffer, [9, 7], episode_length=50)
    buffer.take(1)
    if priority:
        buffer.update_priorities(buffer.keys(), buffer.keys())
    before = everything(buffer, n_step=3, gamma=0.5)
    with copy.deepcopy(buffer) as twin:
        twin.check()
        assert (twin.stats(), twin.options) == (buffer.stats(), buffer.options)
        assert (twin.metadata, twin.path) == ({"run": 1}, None)
        assert_same(everything(twin, n_step=3, gamma=0.5), before)
        assert not priority or twin.priorities(twin.keys()).tolist() == list(range(16))
        assert_same(twin.take(2), buffer.take(2))
        twin.update([3], reward=[9])
        add_steps(twin, 2)
        name = twin.name
    assert_same(everything(buffer, n_step=3, gamma=0.5), before)
    assert not exists(name)


def test_what_is_copied_together_shares_the_new_buffer(make):
    add_steps(buffer := make(), 3)
    writer, dataset, mix, twin = copy.deepcopy(
        [buffer.writer(), buffer.dataset(), sr.Mix([buffer]), buffer]
    )
    with twin:
        writer.add(7, 0, 8, 0, True)
        dataset.update([0], reward=[5])
        assert (len(buffer), len(twin), len(mix)) == (3, 4, 4)
        assert (buffer.get(0).reward, twin.get(0).reward) == (0, 5)


def test_a_deep_copy_works_inside_a_pause_and_is_not_paused(make):
    add_steps(buffer := make(), 3)
    with buffer.paused(), copy.deepcopy(buffer) as twin:
        assert twin.add(0, 0, 0, 0, True, timeout=0) == 3
