"""Which rows a dataset holds, and how often it draws each."""

import copy
import pickle

import numpy as np
import pytest

import shmreplay as sr

from ..state import heartbeats
from ..support import (
    ROOT,
    add_episode,
    add_steps,
    assert_distributed,
    assert_same,
    interleave,
    passed_on,
)

KEYS = [17, 3, 4, 5, 29, 11, 12, 0]


def counts_of(keys, size=30):
    return np.bincount(keys, minlength=size)


@pytest.fixture
def buffer(make):
    buffer = make(30)
    add_steps(buffer, 30)
    return buffer


def test_draws_are_uniform_whatever_the_priorities_and_count_as_sampled(make):
    buffer = make(30, priority=sr.Proportional())
    add_steps(buffer, 30, priority=np.arange(30))
    dataset = buffer.dataset([*KEYS, 3])
    rows, windows = dataset.sample(4000), dataset.sample_windows(4000, 3)
    for keys in (rows.key, windows.start_key):
        assert_distributed(keys, counts_of([*KEYS, 3]))
    assert (rows.weight == 1).all()
    assert buffer.stats().sampled == 4000 + windows.mask.sum()


def test_strata_are_by_age(buffer):
    batches = np.array(
        [buffer.dataset(KEYS).sample(4, method="stratified").key for _ in range(400)]
    )
    assert (np.searchsorted(sorted(KEYS), np.sort(batches)) // 2 == range(4)).all()
    assert_distributed(batches[:, 0], counts_of(KEYS))


def test_starts_that_do_not_suit_leave_the_others_equally_likely(make):
    add_steps(buffer := make(30), 40)
    dataset = buffer.dataset([*range(10, 25), 38, 39])
    assert_distributed(dataset.sample(4000, n_frames=14).key, counts_of([23, 24, 38, 39], 40))


def test_a_draw_by_episode_is_even_between_those_that_it_has_a_start_in(make):
    buffer = make(30)
    long, short, _ = interleave(buffer, [20, 6, 4])
    dataset = buffer.dataset([*long[:8], *short[2:]])
    drawn = dataset.sample_windows(4000, 3, by="episode", pad=None).start_key
    assert_distributed(drawn, counts_of(long[:8]) + 4 * counts_of(short[2:4]))


def test_distinct_rows_are_even_and_run_out(buffer):
    dataset = buffer.dataset(KEYS * 2)
    batches = np.array([dataset.sample(5, replace=False).key for _ in range(400)])
    assert (np.diff(np.sort(batches)) > 0).all()
    assert_distributed(batches[:, 0], counts_of(KEYS))
    pytest.raises(sr.NotEnoughData, dataset.sample, 9, replace=False).match("the dataset has")


@pytest.mark.timeout(60)
def test_a_draw_does_not_wait_forever_for_what_no_writer_can_bring(buffer):
    add_steps(buffer, 1)
    dataset, forever = buffer.dataset([1, 3, 3]), {"timeout": np.inf}
    pytest.raises(sr.NotEnoughData, dataset.sample, 3, replace=False, **forever)
    pytest.raises(sr.NotEnoughData, dataset.sample, 1, offsets={"obs": [-3]}, **forever)
    pytest.raises(sr.NotEnoughData, dataset.sample_windows, 1, 2, stride=2, **forever)
    pytest.raises(sr.NotEnoughData, dataset.sample_bootstrap, 1, 200, **forever)
    pytest.raises(ValueError, dataset.sample, 1, min_size=4, **forever).match("forever")


def test_each_member_of_a_bootstrap_has_the_buffers_resample(buffer):
    of_all = buffer.sample_bootstrap(100_000, 3, fields=()).key
    of_some = buffer.dataset(range(5, 25)).sample_bootstrap(3000, 3).key
    for every, some in zip(of_all, of_some, strict=True):
        counts = counts_of(every)
        held = np.round(counts / counts[counts > 0].min())
        assert_distributed(some, held * counts_of(range(5, 25)))


def test_newest_counts_among_its_own_rows(buffer):
    assert_distributed(buffer.dataset(KEYS).sample(900, newest=3).key, counts_of([12, 17, 29]))


def test_only_episodes_that_are_wholly_in_it_are_drawn(make):
    buffer = make(30)
    episodes = [add_episode(buffer, range(10 * i, 11 * i + 3)) for i in range(5)]
    one, two, three, four, five = episodes
    dataset = buffer.dataset([*one, *two[1:], *three[:-1], three[0], *four[::-1], *four, *five])
    assert_distributed(dataset.sample_episodes(900).start_key, counts_of([0, four[0], five[0]]))
    assert set(buffer.sample_episodes(99, newest=len(five) + 4).start_key) == {five[0]}
    pytest.raises(sr.NotEnoughData, buffer.dataset(two[1:]).sample_episodes, 1).match("complete")


def test_keys_keep_their_order_and_duplicates_without_padding(buffer):
    assert buffer.dataset([[7, -1, 2], [7, 29, -1]])[:].key.tolist() == [7, 2, 7, 29]
    keys = np.array(KEYS)
    dataset, keys[:] = buffer.dataset(keys), 0
    assert dataset[:].key.tolist() == KEYS
    for empty in (buffer.dataset([]), buffer.dataset([-1])):
        assert len(empty) == len(empty[:]) == 0
        pytest.raises(sr.NotEnoughData, empty.sample, 1)
    for keys in ([0.5], np.ones(30, bool)):
        pytest.raises((TypeError, ValueError), buffer.dataset, keys).match("key")


def test_a_row_that_is_gone_is_an_error_if_it_might_be_read(buffer):
    dataset = buffer.dataset(KEYS)
    dataset.sample_windows(1, 2, by="episode")
    add_steps(buffer, 1)
    for keys in (KEYS, [5, 31], [5, -2]):
        pytest.raises(sr.StaleKeyError, buffer.dataset, keys)
    for read in (
        lambda: dataset[-1],
        lambda: dataset.sample(1),
        lambda: dataset.sample(1, replace=False),
        lambda: dataset.sample_bootstrap(1, 1),
        lambda: dataset.sample_windows(1, 2, by="episode"),
        lambda: dataset.sample_episodes(1),
        lambda: sr.Mix([dataset]).sample(1),
    ):
        pytest.raises(sr.StaleKeyError, read).match("snapshot")
    assert dataset[:-1].key.tolist() == KEYS[:-1]
    assert set(dataset.sample(200, newest=7).key) == set(KEYS[:-1])


def test_options_are_kept_by_parts_copies_and_iterators(buffer):
    options = {"offsets": {"action": [0, 1], "obs": [-1]}, "n_step": 2, "gamma": 0.5}
    dataset = buffer.dataset(KEYS, **options)
    parts = [*dataset.split(0.5, "step", 0), dataset.split(0, by="episode")[0], copy.copy(dataset)]
    batches = [part[:] for part in (*parts, passed_on(dataset))]
    batches += [dataset[2], *sr.TransitionIterator(dataset, 3)]
    for batch in (*batches, *sr.BootstrapIterator(dataset, 3, 2, rng=0)):
        assert_same(batch, buffer.get(batch.key, **options))
    assert dataset.get([1, 2, 3]).obs.shape == (3,)


def test_rows_can_be_drawn_in_place(buffer):
    for dataset in (buffer.dataset(KEYS), buffer.snapshot()):
        drawn = dataset.sample(9, copy=False)
        assert [drawn[i].obs for i in range(9)] == drawn.key.tolist() == drawn.gather().obs.tolist()
        assert drawn.valid().all()
    pytest.raises(ValueError, sr.Mix([buffer]).sample, 1, copy=False).match("copy=False")


def test_a_snapshot_and_its_buffer_are_updated_apart(buffer):
    snapshot = buffer.snapshot()
    assert snapshot.update([1], reward=[5]) == buffer.update([2], reward=[7]) == 1
    assert (snapshot[1:3].reward.tolist(), buffer.get([1, 2]).reward.tolist()) == ([5, 0], [0, 7])


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_releases_pickled_snapshot_has_windows_and_returns(release):
    folder = ROOT / "tests/compat" / release
    snapshot = pickle.loads((folder / "values.pickle").read_bytes())["snapshot"]
    with sr.ReplayBuffer.load(folder / "rank.npz") as buffer:
        keys = buffer.keys()
        assert_same(snapshot[:], buffer.get(keys))
        windows, expected = (x.get_windows(keys, None, burn_in=1) for x in (snapshot, buffer))
        assert_same(windows, expected)
        assert_same(windows.returns(0.5, 1), expected.returns(0.5, 1))
        longest = windows.key[windows.mask.sum(1).argmax()]
        rows = snapshot[np.searchsorted(keys, longest[longest >= 0])]
        assert_same(rows.returns(0.5, 1), buffer.get(rows.key).returns(0.5, 1))
        complete = {episode.key[0] for episode in buffer.episodes()}
        assert set(snapshot.sample_episodes(200).start_key) == complete


def test_parts_of_a_snapshot_and_empty_ones_pickle(buffer, make):
    for dataset in (*buffer.snapshot().split(0.3, seed=0), make().snapshot()):
        assert_same(passed_on(dataset)[:], dataset[:])


def test_sources_are_told_from_other_things(buffer):
    for other in (
        buffer.sample(1),
        buffer.writer(),
        sr.TransitionIterator(buffer.dataset(), 1),
        [],
    ):
        assert not isinstance(other, sr.Source)
    names = [name for name in vars(sr.Source) if name[0] != "_"] + ["__len__"]
    lookalike = type("Wrapper", (), dict.fromkeys(names, print))()
    assert not isinstance(lookalike, sr.Source)
    with pytest.raises(TypeError, match="Wrapper"):
        sr.summarize(lookalike)
    with pytest.raises(TypeError, match="Wrapper"):
        sr.Mix([buffer, lookalike])


def test_draws_by_episode_do_not_search_the_keys_again(make):
    def work(size):
        buffer, obs = make(size + 9), np.arange(size + 1)
        buffer.extend(obs[:-1], obs[1:], obs[1:], obs[1:], obs[1:] % 20 == 0, consecutive=True)
        dataset = buffer.dataset()
        dataset.sample_windows(1, 2, by="episode", pad=None)

        def draw_between_adds(_):
            for length in range(3, 12):
                buffer.add(0, 0, 1, 0, True)
                dataset.sample_windows(64, length, by="episode", pad=None)

        return heartbeats(buffer, draw_between_adds)

    assert 0 < work(500_000) < 1.5 * work(20_000)


def test_a_rare_episode_that_suits_has_each_of_its_starts_drawn(make):
    buffer = make(3000)
    for first in range(0, 4000, 2):
        add_episode(buffer, range(first, first + (13 if first == 2000 else 2)))
    starts = buffer.dataset().sample_windows(900, 4, by="episode", pad=None).start_key
    assert_distributed(starts - 1000, np.ones(9))
