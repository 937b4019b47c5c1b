"""The queue: which steps make unrolls, and what `take` gives."""

import math
import threading

import numpy as np
import pytest

import shmreplay as sr

from ..processes import PATIENCE, run
from ..support import PRIORITIES, add_episode, add_steps, assert_same, interleave
from ..systems import needs_fork

DROP = "overwritten before it was taken"


def waiting(buffer, **options):
    """Takes every unroll, and returns their keys."""
    depth = buffer.options.queue.depth
    return buffer.take(
        depth if isinstance(depth, int) else 10**5, partial=True, **options
    ).key.tolist()


def cut_up(streams, length):
    """Each stream's whole unrolls, in the order in which they were finished."""
    runs = [list(x[i : i + length]) for x in streams for i in range(0, len(x) - length + 1, length)]
    return sorted(runs, key=lambda run: run[-1])


def counts(buffer):
    return (stats := buffer.stats()).queued, stats.dropped


def with_add(writer, obs):
    add_episode(writer, obs)


def with_step(writer, obs):
    writer.reset(obs[0])
    for x in obs[1:]:
        writer.step(0, x, 0, x == obs[-1])


def with_append(writer, obs):
    for x in obs:
        writer.append(x, 0, 0, x == obs[-1])


def with_extend(writer, obs):
    writer.extend(obs[:-1], 0 * obs[1:], obs[1:], obs[1:], obs[1:] == obs[-1], consecutive=True)


def with_add_episode(writer, obs):
    writer.add_episode(obs, 0 * obs[1:], obs[1:], True)


@pytest.mark.parametrize("write", [with_add, with_step, with_append, with_extend, with_add_episode])
def test_unrolls_follow_one_another_over_the_ends_of_episodes(make, write):
    buffer = make(queue=sr.Queue(4))
    writer = buffer.writer()
    for first, steps in ((10, 3), (20, 1), (30, 6)):
        write(writer, np.arange(first, first + steps + 1))
    assert counts(buffer) == (2, 0)
    unrolls = buffer.take(2)
    assert unrolls.obs.tolist() == [[10, 11, 12, 20], [30, 31, 32, 33]]
    assert unrolls.is_first.tolist() == [[1, 0, 0, 1], [1, 0, 0, 0]]
    assert unrolls.mask.all()
    write(writer, np.arange(40, 43))
    assert buffer.take(1).obs.tolist() == [[34, 35, 40, 41]]
    assert (counts(buffer), len(buffer), buffer.stats().sampled) == ((0, 0), 12, 12)


@pytest.mark.parametrize("mode", ["next_step", "same_step", "disabled"])
def test_each_environment_of_a_vector_writer_has_its_own_unrolls(make, mode):
    buffer, lengths, time = make(queue=sr.Queue(4)), np.array([1, 3, 50]), np.zeros(3, int)
    writer, keys = buffer.vector_writer(num_envs=3, autoreset_mode=mode), []
    writer.reset(time)
    for _ in range(17):
        final = np.where(time == lengths, 0, time + 1)
        ended = final == lengths
        time = final if mode == "next_step" else final * ~ended
        shown = time if mode == "same_step" else final
        keys.append(writer.step([0, 1, 2], shown, final, ended, False, {"final_obs": final}))
        if mode == "disabled":
            writer.reset(time, ended)
    expected = cut_up([x[x >= 0] for x in np.transpose(keys)], 4)
    unrolls = buffer.take(len(expected))
    assert (unrolls.key.tolist(), counts(buffer)) == (expected, (0, 0))
    assert (unrolls.action == unrolls.action[:, :1]).all()
    assert (unrolls.is_first == (unrolls.obs == 0)).all()


@pytest.mark.parametrize("length", [1, 2, 7])
@pytest.mark.parametrize("priority", [*PRIORITIES, sr.Rank(stride=3)])
def test_interleaved_streams_give_the_oldest_finished_unrolls_first(make, priority, length):
    buffer = make(queue=sr.Queue(length), priority=priority)
    expected = cut_up(interleave(buffer, [40, 25, 8, 1], episode_length=5), length)
    assert buffer.take(3).key.tolist() + waiting(buffer) == expected
    assert waiting(buffer) == []


def test_a_write_that_lets_readers_in_is_cut_up_like_any_other(make):
    buffer = make(100_000, queue=sr.Queue(10, depth=8))
    writer = threading.Thread(target=add_steps, args=(buffer, 100_000))
    writer.start()
    taken = [buffer.take(8, timeout=PATIENCE, fields=()).key for _ in range(1250)]
    writer.join()
    assert_same(np.ravel(taken), np.arange(100_000))


def test_a_slow_stream_and_one_that_stops_hold_up_no_other(make):
    buffer = make(queue=sr.Queue(2, depth=2))
    slow, stopped = buffer.writer(), buffer.writer()
    slow.add(0, 0, 1, 0, False)
    stopped.add(0, 0, 1, 0, False)
    add_steps(buffer, 4, timeout=0)
    assert waiting(buffer) == [[2, 3], [4, 5]]
    slow.add(1, 0, 2, 0, False, timeout=0)
    assert waiting(buffer) == [[0, 6]]


def test_an_unroll_goes_on_over_a_cut(make):
    buffer = make(queue=sr.Queue(4))
    writer = buffer.writer()
    add_episode(writer, [0, 1, 2], end=None)
    writer.reset(2)
    writer.step(0, 3, 0, False)
    writer.add(50, 0, 51, 0, False)
    assert buffer.take(1).is_first.tolist() == [[1, 0, 1, 1]]


@pytest.mark.parametrize(("length", "expected"), [(1, [[0], [1], [2], [3]]), (2, [[0, 3]])])
def test_unrelated_rows_are_unrolls_only_of_one_step(make, length, expected):
    buffer = make(queue=sr.Queue(length))
    buffer.add(0, 0, 1, 0, False)
    buffer.extend([7, 8], [0, 0], [8, 9], [0, 0], [True, True])
    buffer.add(1, 0, 2, 0, False)
    assert waiting(buffer) == expected


@needs_fork
def test_a_forked_writer_starts_unrolls_of_its_own(make):
    buffer = make(queue=sr.Queue(3))
    add_steps(buffer, 2)
    run(add_steps, buffer, 4)
    add_steps(buffer, 1)
    assert waiting(buffer) == [[2, 3, 4], [0, 1, 6]]


def test_clear_drops_what_waits_without_a_warning_and_unrolls_start_afresh(make):
    buffer = make(10, queue=sr.Queue(3, depth=2))
    add_steps(buffer, 10)
    buffer.take(1)
    buffer.clear()
    assert (counts(buffer), waiting(buffer)) == ((0, 2), [])
    add_steps(buffer, 4, timeout=0)
    assert (waiting(buffer), counts(buffer)) == ([[10, 11, 12]], (0, 2))


def test_an_unroll_that_loses_a_row_is_dropped_and_the_first_warns(make):
    buffer = make(6, queue=sr.Queue(3, None))
    add_steps(buffer, 7)
    assert counts(buffer) == (1, 1)
    with pytest.raises(UserWarning, match=DROP):  # as an error, it takes nothing
        buffer.take(1)
    assert waiting(buffer) == [[3, 4, 5]]
    add_steps(buffer, 11)
    assert (waiting(buffer), counts(buffer)) == ([[12, 13, 14], [15, 16, 17]], (0, 3))


def test_an_unroll_that_loses_a_row_before_it_is_finished_is_dropped(make):
    buffer = make(4, queue=sr.Queue(2))
    add_steps(slow := buffer.writer(), 1)
    add_steps(buffer, 4)
    assert waiting(buffer) == [[1, 2], [3, 4]]
    add_steps(slow, 3)
    with pytest.warns(UserWarning, match=DROP):
        assert (waiting(buffer), counts(buffer)) == ([[6, 7]], (0, 1))


def test_an_unroll_may_be_as_long_as_the_buffer_and_taken_ones_leave_uncounted(make):
    buffer = make(3, queue=sr.Queue(3, depth=1))
    for first in range(0, 12, 3):
        add_steps(buffer, 3, timeout=0)
        assert waiting(buffer) == [[first, first + 1, first + 2]]
    assert counts(buffer) == (0, 0)


def test_taken_rows_stay_and_other_reads_take_nothing(make):
    buffer = make(queue=sr.Queue(2), priority=sr.Proportional())
    add_steps(buffer, 6)
    buffer.sample_windows(9, 2, across_episodes=True), buffer.snapshot(), buffer.dataset()[:]
    unrolls = buffer.take(2)
    assert (unrolls.weight.tolist(), counts(buffer)) == ([1, 1], (1, 0))
    assert set(buffer.sample(200).key) == set(range(6))
    assert buffer.update_priorities(unrolls.key, np.zeros((2, 2))) == 4
    buffer.update([4], reward=[9])
    assert buffer.take(1).reward.tolist() == [[9, 0]]


FRAMES = {
    "plain": None,
    "shared": sr.SharedFrames(spare=2),
    "compressed": sr.SharedFrames(compress=True, memory=1e6),
}


@pytest.mark.parametrize("frames", FRAMES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fields": ("action", "note")},
        {"fields": (), "start_fields": ("obs", "note")},
        {"n_frames": 3},
        {"n_frames": 3, "padding": "zero", "burn_in": 2},
        {"burn_in": 5, "pad_values": {"note": -1}},
    ],
    ids=str,
)
def test_unrolls_are_the_windows_of_their_starts(make, frames, options):
    more = {"extras": {"note": sr.Field()}, "frames": FRAMES[frames]}
    buffer = make(100, sr.Field(64, "uint8"), queue=sr.Queue(4), **more)
    writers = [buffer.writer(), buffer.writer()]
    for key in range(48):
        obs, next_obs = np.full((2, 64), [[key], [key + 2]])
        writers[key % 2].add(obs, key, next_obs, key, key % 7 == 0, note=key)
    out = None
    for starts in ([0, 1, 8, 9], [16, 17, 24, 25], [32, 33, 40, 41]):
        unrolls = buffer.take(4, out=out, **options)
        assert out is None or unrolls is out
        assert_same(out := unrolls, buffer.get_windows(starts, 4, across_episodes=True, **options))
    none = buffer.take(4, partial=True, **options)
    assert_same(none, unrolls[:0])


def test_an_unroll_whose_earlier_frames_are_gone_is_dropped(make):
    buffer = make(6, queue=sr.Queue(2))
    add_episode(buffer, range(5), end=None)
    buffer.take(2)
    add_episode(buffer, range(4, 11), end=None)
    with pytest.raises(sr.NotEnoughData, match="2 unrolls are waiting"):
        buffer.take(3, n_frames=3)
    with pytest.warns(UserWarning, match=DROP):
        assert buffer.take(2, n_frames=3).obs[:, 0].tolist() == [[4, 5, 6], [6, 7, 8]]
    assert counts(buffer) == (0, 1)


def test_burn_in_that_is_gone_is_padding(make):
    buffer = make(3, queue=sr.Queue(2))
    add_episode(buffer, range(3), end=None)
    buffer.take(1)
    add_episode(buffer, range(2, 5), end=None)
    assert waiting(buffer, burn_in=2) == [[-1, 1, 2, 3]]


@pytest.mark.filterwarnings("ignore:the shared frames")
def test_rows_that_leave_early_for_want_of_frames_drop_their_unrolls(make):
    buffer = make(20, queue=sr.Queue(2, None), frames=sr.SharedFrames(spare=0.1))
    for obs in range(0, 40, 2):
        buffer.add(obs, 0, obs + 1, 0, True)
    with pytest.warns(UserWarning, match=DROP):
        assert waiting(buffer) == cut_up([range(10, 20)], 2)
    assert (len(buffer), counts(buffer)) == (11, (0, 5))


@pytest.mark.parametrize("timeout", [None, 0, 0.01])
def test_with_too_few_it_takes_none_unless_it_is_partial(make, timeout):
    buffer = make(queue=sr.Queue(2))
    add_steps(buffer, 5)
    with pytest.raises(sr.NotEnoughData, match=r"2 unrolls are waiting.* needs 3.*partial"):
        buffer.take(3, timeout=timeout)
    assert (counts(buffer), buffer.stats().sampled) == ((2, 0), 0)
    sizes = [buffer.take(n, partial=True, timeout=timeout).key.shape for n in (1, 3, 3)]
    assert sizes == [(1, 2), (1, 2), (0, 2)]


@pytest.mark.parametrize("partial", [False, True])
def test_with_a_timeout_it_waits_for_a_whole_batch(make, partial):
    buffer = make(queue=sr.Queue(2))
    add_steps(buffer, 2)
    (writer := threading.Timer(0.02, add_steps, (buffer, 4))).start()
    assert len(buffer.take(3, timeout=PATIENCE, partial=partial)) == 3
    writer.join()


def test_a_write_waits_at_the_depth_and_then_proceeds_whole(make):
    buffer = make(queue=sr.Queue(2, depth=2))
    add_steps(buffer, 3)
    add_steps(buffer, 4, timeout=0)
    for _ in range(2):
        with pytest.raises(sr.RateLimited, match=r"queue stayed full.*take\(\)"):
            buffer.add(0, 0, 0, 0, False, timeout=0.001)
        assert len(buffer) == 7
        buffer.take(1)
    buffer.add(0, 0, 0, 0, False, timeout=0)
    assert waiting(buffer) == [[4, 5], [6, 7]]


def test_loading_a_data_set_never_waits_for_a_taker(tmp_path):
    steps = np.arange(13.0)[:, None]
    for name in "ab":
        np.savez(tmp_path / name, observation=steps, action=steps, reward=steps, discount=steps**0)
    with sr.ReplayBuffer.load(tmp_path, queue=sr.Queue(4, depth=1)) as buffer:
        assert counts(buffer) == (6, 0)


def test_a_buffer_that_rejects_drops_nothing_and_a_take_makes_no_room(make):
    buffer = make(4, queue=sr.Queue(2, depth=2), on_full="reject")
    add_steps(buffer, 4)
    for expected in ([[0, 1], [2, 3]], []):
        pytest.raises(sr.BufferFull, add_steps, buffer, 1)
        assert waiting(buffer) == expected
    buffer.clear()
    add_steps(buffer, 2)
    assert (waiting(buffer), counts(buffer)) == ([[4, 5]], (0, 0))


def test_a_take_counts_for_the_rate_limit_but_never_waits_for_it(make):
    buffer = make(queue=sr.Queue(2), limit=sr.RateLimit(1, tolerance=0))
    add_steps(buffer, 6)
    assert [len(buffer.take(1, timeout=0)) for _ in range(3)] == [1, 1, 1]
    pytest.raises(sr.RateLimited, buffer.sample, 1, timeout=0)
    add_steps(buffer, 6, timeout=0)
    buffer.sample(1, timeout=0)


def test_a_draw_never_waits_for_writers_who_wait_for_a_take(make):
    buffer = make(queue=sr.Queue(2, depth=1), limit=sr.RateLimit(1, tolerance=0))
    add_steps(buffer, 2)
    buffer.sample(5), buffer.sample(5, timeout=0)
    buffer.take(1)
    pytest.raises(sr.RateLimited, buffer.sample, 1, timeout=0)


def held_by_the_limit(make):
    buffer = make(queue=sr.Queue(4, depth=2), limit=sr.RateLimit(8, tolerance=0))
    add_steps(buffer, 4)
    buffer.take(1)
    add_steps(buffer, 2)
    pytest.raises(sr.RateLimited, add_steps, buffer, 1, timeout=0)
    return buffer


def test_writers_never_wait_for_a_learner_who_waits_for_unrolls(make):
    buffer = held_by_the_limit(make)
    pytest.raises(sr.NotEnoughData, buffer.take, 1, timeout=0.001)
    add_steps(buffer, 1, timeout=0)
    buffer = held_by_the_limit(make)
    assert waiting(buffer) == waiting(buffer) == []
    add_steps(buffer, 1, timeout=0)


def test_taking_what_there_is_between_draws_keeps_the_rate_limit(make):
    buffer = held_by_the_limit(make)
    for _ in range(3):
        pytest.raises(sr.RateLimited, add_steps, buffer, 1, timeout=0)
        buffer.sample(4)
        assert waiting(buffer) == []
    buffer.sample(1)
    assert waiting(buffer) == waiting(buffer) == []
    pytest.raises(sr.RateLimited, buffer.sample, 1, timeout=0)


def test_a_take_works_inside_a_pause_but_does_not_wait_there_forever(make):
    buffer = make(queue=sr.Queue(2))
    add_steps(buffer, 4)
    with buffer.paused():
        assert len(buffer.take(1, timeout=math.inf)) == 1
        pytest.raises(sr.NotEnoughData, buffer.take, 2, timeout=0.001)
        with pytest.raises(RuntimeError, match="inside paused"):
            buffer.take(2, timeout=math.inf)
        assert waiting(buffer) == [[2, 3]]


def test_every_handle_shares_the_place_and_a_reopened_file_keeps_it(make, tmp_path):
    path = tmp_path / "buffer"
    with make(8, queue=sr.Queue(2, depth=5), path=path) as buffer:
        add_steps(buffer, 11)
        with sr.ReplayBuffer.attach(path=path) as other, pytest.warns(UserWarning, match=DROP):
            assert other.take(1).key.tolist() == [[4, 5]]
    with sr.ReplayBuffer.attach(path=path) as buffer:
        assert (buffer.options.queue, counts(buffer)) == (sr.Queue(2, 5), (2, 2))
        add_steps(buffer, 2)
        with pytest.warns(UserWarning, match=DROP):
            assert waiting(buffer) == [[6, 7], [8, 9], [11, 12]]
        buffer.check()


@pytest.mark.parametrize(
    "name",
    "length pad across_episodes by stride newest min_size method beta n_step offsets".split(),  # noqa: SIM905
)
def test_options_that_make_no_sense_are_refused(make, name):
    with pytest.raises(TypeError, match=rf"take\(\).*{name}"):
        make(queue=sr.Queue(2)).take(1, **{name: 1})


@pytest.mark.parametrize(
    ("count", "options", "error", "message"),
    [
        (0, {}, ValueError, "batch_size"),
        (1.5, {}, TypeError, "batch_size"),
        (9, {}, ValueError, "depth"),
        (9, {"partial": True}, ValueError, "depth"),
        (6, {"timeout": math.inf}, ValueError, "forever"),
        (1, {"timeout": -1}, ValueError, "timeout"),
        (1, {"burn_in": -1}, ValueError, "burn_in"),
        (1, {"fields": ["nothing"]}, ValueError, "nothing"),
        (1, {"pad_values": {"note": 1}}, ValueError, "burn_in"),
        (1, {"pad_values": {"note": "text"}, "burn_in": 1}, sr.SchemaError, "note"),
        (2, {"out": True}, ValueError, "out"),
        (1, {"out": True, "partial": True}, ValueError, "partial"),
    ],
)
def test_a_bad_take_takes_nothing(make, count, options, error, message):
    buffer = make(10, queue=sr.Queue(2, depth=8), extras={"note": sr.Field()})
    add_steps(buffer, 6, note=np.zeros(6))
    first = buffer.take(1)
    with pytest.raises(error, match=message):
        buffer.take(count, **options | ({"out": first} if "out" in options else {}))
    assert counts(buffer) == (2, 0)


def test_bad_queues_are_refused(make):
    for arguments, name in (((0,), "length"), ((2, 0), "depth"), ((2, 2**63), "depth")):
        pytest.raises(ValueError, sr.Queue, *arguments).match(name)
    pytest.raises(TypeError, sr.Queue, 2.5).match("length")
    pytest.raises(TypeError, make, queue=20).match("Queue")
    pytest.raises(ValueError, make, 3, queue=sr.Queue(4)).match("no room for an unroll")
    pytest.raises(ValueError, make().take, 1).match("no queue")


def test_a_draw_that_a_full_queue_starves_says_so(make):
    buffer = make(queue=sr.Queue(2, depth=1))
    add_steps(buffer, 2)
    with pytest.raises(sr.NotEnoughData, match=r"queue is full; call take"):
        buffer.sample(1, min_size=5)
    buffer.take(1)
    with pytest.raises(sr.NotEnoughData, match=r"wait for them$"):
        buffer.sample(1, min_size=5)
