"""Loading a buffer or a dataset, and changing how rows are stored on the way."""

import itertools

import numpy as np
import pytest

import shmreplay as sr

from ..model import WITH_LENGTHS, WOVEN, Model
from ..reads import Member, Subject
from ..support import add_episode, add_steps, assert_same, everything, interleave
from ..systems import skip_if_it_cannot_grow

FRAMES = [None, sr.SharedFrames(), sr.SharedFrames(compress=True), WOVEN]


def played(make, **options):
    model = Model(40, True, **options)
    buffer = make(40, *model.spaces, **model.options)
    if options.get("frames") == sr.SharedFrames():
        skip_if_it_cannot_grow(buffer)
    model.play([buffer.writer() for _ in range(3)], 70)
    return buffer, model


def assert_has_rows_of(model, buffer):
    buffer.check()
    subject = Subject(buffer, Member(model))
    subject.check("get", {"n_frames": 2})
    subject.check("get_windows", {"length": 4, "across_episodes": True})
    assert buffer.priorities(buffer.keys()).tolist() == [row.priority for row in model.live]


@pytest.mark.parametrize(("old", "new"), list(itertools.product(FRAMES, FRAMES)))
@pytest.mark.parametrize("from_file", [False, True])
def test_frames_can_be_shared_in_any_other_way(make, tmp_path, old, new, from_file):
    buffer, model = played(make, frames=old, priority=sr.Rank())
    buffer.save(tmp_path / "saved")
    with sr.ReplayBuffer.load(tmp_path / "saved" if from_file else buffer, frames=new) as copy:
        assert_has_rows_of(model, copy)
        if new == sr.SharedFrames() and old != WOVEN:
            assert copy.stats().frame_bytes == model.frames_used() * copy._store.spec.pool.page_size


@pytest.mark.parametrize("options", [{}, {"frames": WOVEN}, *WITH_LENGTHS])
@pytest.mark.parametrize("changes", [{}, {"frames": sr.SharedFrames()}])
def test_a_copy_frees_the_slots_of_discarded_rows(make, options, changes):
    buffer, model = played(make, **options, priority=sr.Proportional(), queue=sr.Queue(3, None))
    for row in model.live[10::15]:
        assert buffer.discard(row.key) == model.discard(row)
    with sr.ReplayBuffer.load(buffer, **changes) as copy:
        model.close_gaps()
        assert_has_rows_of(model, copy)
        assert copy.take(99, partial=True).start_key.tolist() == [x.key for x in model.waiting]
        pytest.raises(sr.StaleKeyError, copy.get, buffer.keys()[-1])
        model.new_writers()
        model.play([copy], 40 - len(buffer))
        assert len(copy) == 40


def test_a_dataset_keeps_its_episodes_and_what_it_lacks_is_as_if_evicted(make):
    buffer = make(priority=sr.Rank(), queue=sr.Queue(2, None))
    first, second = interleave(buffer, [8, 8], 4)
    buffer.update_priorities(buffer.keys(), buffer.keys() + 1)
    keys = [*second[::-1], *first[[1, 2, 5, 7, 7]]]
    with sr.ReplayBuffer.load(buffer.dataset(keys)) as copy:
        copy.check()
        assert (copy.capacity, copy.options.queue) == (12, None)
        assert (copy.priorities(copy.keys()) - 1).tolist() == sorted(set(keys))
        assert [x.obs.tolist() for x in copy.episodes()] == (np.arange(8) + 1000).reshape(
            2, 4
        ).tolist()
        own = copy.keys()[everything(copy).obs < 1000]
        assert copy.get(own, n_step=3, gamma=1).n_steps.tolist() == [2, 1, 1, 1]
        pytest.raises(sr.StaleKeyError, copy.get, own[0], n_frames=2)
    with sr.ReplayBuffer.load(buffer.snapshot(), capacity=99) as copy:
        assert copy.options.priority == sr.Rank()
        assert_same(everything(copy), everything(buffer))


def test_a_dataset_that_was_overwritten_or_a_mix_is_refused(make):
    add_steps(buffer := make(5), 5)
    dataset = buffer.dataset()
    add_steps(buffer, 1)
    pytest.raises(sr.StaleKeyError, sr.ReplayBuffer.load, dataset).match("overwritten")
    pytest.raises(TypeError, sr.ReplayBuffer.load, sr.Mix([buffer])).match("load one of them")


@pytest.mark.parametrize("frames", [None, sr.SharedFrames()])
@pytest.mark.parametrize("kind", ["buffer", "checkpoint", "recording"])
def test_extras_add_fields_of_zeros(make, tmp_path, kind, frames):
    buffer = make(frames=frames, extras={"note": sr.Field()})
    buffer.add_episode([1, 2, 3], [4, 5], [6, 7], True, note=[8, 9])
    rows, source = everything(buffer), tmp_path / "rows.npz"
    names = ("obs", "action", "next_obs", "reward", "terminated", "note")
    buffer.save(source) if kind == "checkpoint" else np.savez(source, **{x: rows[x] for x in names})
    extras = {
        "value": sr.Field(2, "float64"),
        "said": {"to": sr.Field(None, "U2")},
        "note": sr.Field(),
    }
    options = {"fields": {"note": "note"}} if kind == "recording" else {}
    source = buffer if kind == "buffer" else source
    with sr.ReplayBuffer.load(source, extras=extras, max_length=3, **options) as wider:
        got = everything(wider)
        assert_same(tuple(got[x] for x in names), tuple(rows[x] for x in names))
        assert_same(got.value, np.zeros((2, 2)))
        assert got.lengths["said.to"].tolist() == [0, 0]
        assert wider.update(got.key, value=np.ones((2, 2))) == 2
    with pytest.raises(sr.SchemaError, match="'note' is a field already"):
        sr.ReplayBuffer.load(source, extras={"note": sr.Field(2)}, **options)


def test_a_smaller_capacity_or_pool_keeps_the_newest_rows(make):
    buffer = make(frames=sr.SharedFrames())
    for start in range(0, 100, 10):
        add_episode(buffer, range(start, start + 3))
    for options, size in ({"capacity": 7}, 7), ({"frames": sr.SharedFrames(memory=16 * 9)}, 6):
        with pytest.warns(UserWarning, match="newest|run out") as caught:
            copy = sr.ReplayBuffer.load(buffer, **options)
        with copy:
            assert f"newest {size} of the 20 rows" in str(caught[-1].message)
            assert_same(everything(copy), buffer.get(buffer.keys()[-size:]))
            copy.check()


def test_like_and_max_length_change_fields_that_vary(make, tmp_path):
    buffer = make(obs={"some": sr.Field(None), "one": sr.Field()}, max_length=4)
    buffer.add_episode({"some": [[1], [], [2, 3, 4]], "one": [0] * 3}, [0, 0], [0, 0], True)
    buffer.save(path := tmp_path / "saved")
    like = make(obs={"some": sr.Field(None, "int8")}, max_length=3)
    with (
        sr.ReplayBuffer.load(path, like=like) as narrow,
        sr.ReplayBuffer.load(path, max_length=9) as wide,
    ):
        assert_same(everything(narrow).next_obs, {"some": np.int8([[0, 0, 0], [2, 3, 4]])})
        wide.add(*[{"some": [0] * 9, "one": 0}, 0] * 2, False)
        assert_same(wide.get([0, 1]), everything(buffer))
    pytest.raises(sr.FormatError, sr.ReplayBuffer.load, path, max_length=2).match("length 3")
    pytest.raises(sr.SchemaError, sr.ReplayBuffer.load, path, like={"obs": sr.Field(None)})


@pytest.mark.extras
def test_a_checkpoint_loads_as_jpeg_and_that_is_not_encoded_again(make, tmp_path):
    pytest.importorskip("simplejpeg")
    film = (np.indices((9, 40, 40, 3)).sum(0) ** 2 % 256).astype(np.uint8)
    buffer = make(obs={"eye": sr.Field((40, 40, 3), "uint8"), "arm": sr.Field()})
    buffer.add_episode({"eye": film, "arm": range(9)}, [0] * 8, [0] * 8, True)
    buffer.save(tmp_path / "plain")
    with sr.ReplayBuffer.load(tmp_path / "plain", frames=sr.SharedFrames(jpeg=50)) as small:
        rows = everything(small)
        assert 0 < np.abs(rows.obs["eye"] - film[:-1].astype(int)).mean() < 50
        assert small.stats().frame_bytes < film.nbytes
        for frames in (sr.SharedFrames(jpeg=50, only=["eye"]), None):
            with sr.ReplayBuffer.load(small, frames=frames) as other:
                assert_same(everything(other), rows)


def test_a_writer_follows_right_behind_a_copy(make, monkeypatch):
    buffer, waited = make(64, sr.Field(2**13)), []
    rows = [np.zeros((64, 2**13))] * 2
    buffer.extend(rows[0], range(64), rows[1], np.zeros(64), np.zeros(64))
    writer = sr.ReplayBuffer.attach(buffer.name)

    def write():
        try:
            writer.add(rows[0][0], -1, rows[1][0], 0, False, timeout=0)
        except (sr.LockTimeout, RuntimeError):
            waited.append(writer.stats().added)

    monkeypatch.setattr("shmreplay._store.copying.checkpoint", write)
    with writer, sr.ReplayBuffer.load(buffer) as copy:
        assert everything(copy).action.tolist() == list(range(64))
    assert waited == [64]
    assert buffer.stats().added > 64
