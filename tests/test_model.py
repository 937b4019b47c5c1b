"""Random sequences of calls, against a plain list that does the same in the obvious way."""

import copy
import tempfile

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import shmreplay as sr

from .model import COMPRESSED, GROWING, STORED, WITH_LENGTHS, WOVEN, Asked, Model
from .reads import Member, Subject, dataset_of, mix_of
from .support import PRIORITIES, assert_same

pytestmark = pytest.mark.filterwarnings(
    "ignore:most rows", "ignore:the shared frames", "ignore:an unroll was"
)

steps = st.tuples(
    st.sampled_from([True] * 5 + [False]), st.sampled_from([(0, 0)] * 6 + [(1, 0), (0, 1)])
)
writers = st.integers(0, 2)
paddings = st.sampled_from(["repeat", "zero"])
FRAMES = [None, None, sr.SharedFrames(spare=0.3), *GROWING, COMPRESSED, WOVEN]
GOES_ON = (True, (0, 0))
recent = {"newest": st.integers(1, 20), "n_frames": st.integers(1, 3)}
offsets = st.dictionaries(
    st.sampled_from(STORED),
    st.lists(st.integers(-5, 12) | st.sampled_from([-25, 20]), min_size=1, max_size=4),
    min_size=1,
)
row_options = st.fixed_dictionaries(
    {"offsets": offsets, "padding": paddings, "n_step": st.integers(1, 4), "gamma": st.just(0.5)},
    optional={"next_fields": st.just(["note"]), "future": st.just("episode")},
)
window_options = st.fixed_dictionaries(
    {"length": st.sampled_from([1, 3, None]), "method": st.just("uniform")},
    optional={"pad": st.none(), "by": st.just("episode"), "stride": st.just(2), **recent},
)


class Machine(RuleBasedStateMachine):
    buffer = None
    all = property(lambda self: self.model.all)
    live = property(lambda self: self.model.live)
    last = property(lambda self: self.model.last)
    keeps_unrolls = property(lambda self: self.model.queue and self.model.queue.depth == "auto")
    subject = property(lambda self: Subject(self.buffer, Member(self.model)))

    @initialize(
        capacity=st.integers(1, 14) | st.just(30),
        priority=st.sampled_from([*PRIORITIES, sr.Rank(stride=2), sr.Proportional(stride=3)]),
        storage=st.sampled_from([{"frames": x} for x in FRAMES] + WITH_LENGTHS),
        length=st.sampled_from([None, 1, 2, 3, 5]),
        depth=st.sampled_from([None, None, "auto", "auto", 1, 3]),
    )
    def create(self, capacity, priority, storage, length, depth):
        frames = storage.get("frames")
        if depth == "auto" and frames and frames.spare:
            frames = COMPRESSED  # a pool that may run out stops writers a little early
        queue = length and sr.Queue(min(length, capacity), depth)
        options = storage | {"priority": priority, "frames": frames, "queue": queue}
        model = self.model = Model(capacity, frames is WOVEN or storage in WITH_LENGTHS, **options)
        self.buffer = sr.ReplayBuffer(capacity, *model.spaces, **model.options)
        self.new_writers()

    def new_writers(self):
        self.writers = [self.buffer, self.buffer.writer(), self.buffer.writer()]
        self.model.new_writers()

    def __init__(self):
        super().__init__()
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr("shmreplay._store.growth.LEAST_STEP", 0)  # so that pools grow often
        self.patch.setattr("shmreplay._store.growth.SHARE", 2**60)

    def teardown(self):
        self.patch.undo()
        if self.buffer is not None:
            self.buffer.close()

    def observed(self, obs, action, next_obs, *others, padded=False):
        obs, next_obs = (self.model.observation(x, padded) for x in (obs, next_obs))
        return obs, action, next_obs, *others

    def has_frames(self, row, n_frames):
        return self.model.has_history(row, n_frames - 1)

    def among_newest(self, newest):
        return self.live[-newest:] if newest else self.live

    def make_way(self, count=1):
        """A write of so many rows is refused for exactly as long as the queue is full."""
        model, depth = self.model, self.model.queue and self.model.queue.depth
        zeros = np.zeros(count, int)
        rows = self.observed(*[zeros] * 5)
        while (
            model.would_lose_unroll(count)
            if depth == "auto"
            else len(model.waiting) >= (depth or np.inf)
        ):
            with pytest.raises(sr.BufferFull if depth == "auto" else sr.RateLimited):
                self.buffer.extend(*rows, note=zeros, timeout=0)
            self.take(1)

    @rule(writer=writers, step=steps)
    def add(self, writer, step):
        self.make_way()
        *values, note = self.observed(*self.model.add(writer, *step))
        assert self.writers[writer].add(*values, note=note) == self.all[-1].key

    @rule(
        writer=writers,
        run=st.lists(steps, min_size=1, max_size=8),
        consecutive=st.booleans(),
        as_batch=st.booleans(),
    )
    def extend(self, writer, run, consecutive, as_batch):
        run = run[: self.buffer.capacity] if self.keeps_unrolls else run
        self.make_way(len(run))
        rows = [self.model.add(writer, *step, consecutive) for step in run]
        *columns, notes = self.observed(*map(list, zip(*rows, strict=True)))
        if as_batch:
            batch = sr.TransitionBatch(*columns, note=notes)
            self.writers[writer].extend(batch, consecutive=consecutive)
        else:
            self.writers[writer].extend(*columns, consecutive=consecutive, note=notes)

    @rule(main=writers, other=writers, length=st.integers(9, 26), every=st.integers(2, 7))
    def add_long_runs(self, main, other, length, every):
        """Long enough for seeks to use the hints at every eighth step."""
        for turn in range(length):
            self.add(main, GOES_ON)
            if turn % every == 0:
                self.add(other, GOES_ON)

    @rule(
        writer=writers, length=st.integers(1, 20), terminated=st.booleans(), tempting=st.booleans()
    )
    def add_episode(self, writer, length, terminated, tempting):
        self.make_way(min(length, self.buffer.capacity))
        if length > self.buffer.capacity:
            with pytest.raises(sr.BufferFull, match="no room for an episode"):
                self.writers[writer].add_episode(
                    range(length + 1), [0] * length, [0] * length, terminated, note=[0] * length
                )
            length = self.buffer.capacity
        last, self.last[writer] = self.last[writer], None
        flags = [(0, 0)] * (length - 1) + [(terminated, not terminated)]
        rows = [self.model.add(writer, True, each) for each in flags]
        _, actions, next_obs, rewards, *_, notes = map(list, zip(*rows, strict=True))
        first = self.all[-length]
        if last and tempting:
            first.obs = last.next_obs
        keys = self.writers[writer].add_episode(
            self.model.observation([first.obs, *next_obs]), actions, rewards, terminated, note=notes
        )
        assert keys.tolist() == actions

    @rule(writer=st.integers(1, 2))
    def cut(self, writer):
        obs = self.last[writer].next_obs if self.last[writer] else 0
        self.writers[writer].reset(self.model.observation(obs))
        self.last[writer] = None

    @precondition(lambda self: len(self.all) % 7 == 6)
    @rule()
    def clear(self):
        self.buffer.clear()
        self.model.ring.clear()
        self.model.drop(self.model.waiting)
        self.model.new_writers()

    @precondition(lambda self: len(self.all) % 3)
    @rule(how=st.sampled_from(["save", "deepcopy", "load"]), seed=st.sampled_from([None, None, 0]))
    def go_on_with_a_copy(self, how, seed):
        model, is_exact = self.model, seed is None or how == "deepcopy"
        with tempfile.TemporaryDirectory() as folder, self.buffer as old:
            if how == "save":
                old.save(f"{folder}/saved")
                self.buffer = sr.ReplayBuffer.load(f"{folder}/saved", seed=seed)
            else:
                self.buffer = (
                    copy.deepcopy(old)
                    if how == "deepcopy"
                    else sr.ReplayBuffer.load(old, seed=seed)
                )
                is_exact &= model.live == model.ring
                model.close_gaps()
            if is_exact and any(map(model.has_priority, self.live)):
                assert_same(self.buffer.sample(9), old.sample(9))
                by_episode = {"by": "episode", "method": "uniform"}
                assert_same(*(x.sample_windows(9, 2, **by_episode) for x in (old, self.buffer)))
        self.writers = [self.buffer, self.buffer.writer(), self.buffer.writer()]
        model.resume_first_writer() if is_exact else model.new_writers()
        model.reach *= is_exact

    @rule(ages=st.lists(st.integers(1, 16), min_size=1, max_size=2))
    def discard(self, ages):
        keys = [len(self.all) - age for age in ages]
        rows = (row for key in keys for row in self.live if row.key == key)
        assert self.buffer.discard(keys) == sum(map(self.model.discard, rows))

    @precondition(lambda self: self.live)
    @rule(age=st.integers(0, 5), flags=st.tuples(st.booleans(), st.booleans()))
    def set_flags(self, age, flags):
        row = self.live[-1 - age % len(self.live)]
        values = {"terminated": flags[0], "truncated": flags[1], "action": -row.action}
        if any(flags) and row is not row.episode[-1]:
            pytest.raises(ValueError, self.buffer.update, row.key, **values).match("last row")
        else:
            assert self.buffer.update(row.key, **values) == 1
            vars(row).update(values)

    @rule(ages=st.lists(st.integers(1, 16), max_size=5), value=st.integers(-9, 9))
    def write_back(self, ages, value):
        keys = [len(self.all) - age for age in ages]
        changed = [row for key in keys for row in self.live if row.key == key]
        values = [value] * len(keys)
        assert self.buffer.update(keys, reward=values, note=values) == len(changed)
        if self.buffer.options.priority:
            assert self.buffer.update_priorities(keys, values) == sum(
                map(self.model.has_priority, changed)
            )
        for row in changed:
            row.reward, row.note, row.priority = value, value, abs(value)

    @rule(
        n_step=st.integers(1, 4),
        n_frames=st.integers(1, 4),
        padding=paddings,
    )
    def read_transitions(self, n_step, n_frames, padding):
        options = {"n_step": n_step, "n_frames": n_frames, "padding": padding}
        expected = {row.key for row in self.live if self.has_frames(row, n_frames)}
        options |= {"gamma": 0.5, "next_fields": ["note"]}
        for key in {row.key for row in self.live} - expected:
            with pytest.raises(sr.StaleKeyError):
                self.buffer.get(key, **options)
        if expected:
            self.subject.assert_true_to_model(
                self.buffer.get(list(expected), **options), Asked(options)
            )
        expected = {key for key in expected if self.model.has_target(self.all[key], Asked(options))}
        if not expected:
            with pytest.raises(sr.NotEnoughData):
                self.buffer.sample(1, **options)
            return
        distinct = self.buffer.sample(len(expected), method="uniform", replace=False, **options)
        assert set(distinct.key) == expected
        batches = [distinct]
        if candidates := {key for key in expected if self.model.has_priority(self.all[key])}:
            batches.append(self.buffer.sample(5, **options))
            assert set(batches[-1].key) <= candidates
        else:
            with pytest.raises(sr.NotEnoughData):
                self.buffer.sample(1, **options)
        if len(expected) > 8:
            batches.append(self.buffer.sample_bootstrap(5, 2, **options)[1])
        for batch in batches:
            self.subject.assert_true_to_model(batch, Asked(options))

    @rule(
        future=st.sampled_from(["uniform", "final", "episode", "geometric"]),
        n_frames=st.integers(1, 3),
        padding=paddings,
        newest=st.none() | st.integers(1, 20),
    )
    def read_futures(self, future, n_frames, padding, newest):
        options = {"future": future, "gamma": 0.875, "n_frames": n_frames, "padding": padding}
        starts = [row for row in self.among_newest(newest) if self.has_frames(row, n_frames)]
        if not starts:
            with pytest.raises(sr.NotEnoughData):
                self.buffer.sample(1, method="uniform", newest=newest, **options)
            return
        drawn = self.buffer.sample(1000, method="uniform", newest=newest, **options)
        assert set(drawn.key) == {row.key for row in starts}
        given = self.buffer.get(np.repeat([row.key for row in starts], 600), **options)
        for row in starts:
            goals = {goal.key for goal in self.model.goals(row, Asked(options))}
            assert set(drawn.future_key[drawn.key == row.key]) <= goals
            found = set(given.future_key[given.key == row.key].tolist())
            assert found <= goals if future == "geometric" else found == goals
        self.subject.assert_true_to_model(drawn[:20], Asked(options))

    @rule(
        length=st.sampled_from([1, 2, 4, 11, None]),
        pad=st.sampled_from(["zero", "absorbing", None]),
        kind=st.sampled_from(["step", "episode", "across"]),
        stride=st.integers(1, 3),
        burn_in=st.integers(0, 3),
        n_frames=st.sampled_from([None, 1, 2, 4]),
        padding=paddings,
        newest=st.none() | st.integers(1, 20),
    )
    def read_windows(self, length, pad, kind, stride, burn_in, n_frames, padding, newest):
        pad, across = pad if length else "zero", bool(length) and kind == "across"
        shape = {"pad": pad, "burn_in": burn_in, "across_episodes": across, "n_frames": n_frames}
        shape["padding"] = padding if n_frames else "repeat"
        choice = {"by": "episode" if kind == "episode" else "step", "stride": stride}

        asked = Asked(shape, length=length, start_fields=("note", "obs"))

        def draw(count, **options):
            return self.buffer.sample_windows(count, length, **shape, **choice, **options)

        def starts_among(rows):
            rows = [row for row in rows if row.step % stride == 0 and self.model.fits(row, asked)]
            return {row.key for row in rows if self.has_frames(row, n_frames or 1)}

        if kind != "episode":
            if weighted := starts_among(filter(self.model.has_priority, self.live)):
                assert set(draw(50).start_key) <= weighted
            else:
                with pytest.raises(sr.NotEnoughData):
                    draw(1)
        choice |= {"method": "uniform", "newest": newest}
        if not (starts := starts_among(self.among_newest(newest))):
            with pytest.raises(sr.NotEnoughData):
                draw(1)
            return
        assert set(draw(5000, fields=()).start_key) == starts
        at_start = {"start_fields": asked.start_fields}
        given = self.buffer.get_windows(sorted(starts), length, **shape, **at_start)
        for windows in (given, draw(3, **at_start)):
            self.subject.assert_true_to_model(windows, asked)

    @precondition(lambda self: self.model.queue)
    @rule(
        count=st.integers(1, 4),
        partial=st.booleans(),
        burn_in=st.integers(0, 3),
        n_frames=st.sampled_from([None, 2, 4]),
    )
    def take(self, count, partial=False, burn_in=0, n_frames=None):
        model, options = self.model, {"burn_in": burn_in, "n_frames": n_frames}
        asked = Asked(options, length=model.queue.length, across_episodes=True)
        count = min(count, model.queue.depth if isinstance(model.queue.depth, int) else count)
        if count * model.queue.length > model.capacity and not partial:
            pytest.raises(ValueError, self.buffer.take, count, **options).match("capacity")
            return
        model.reach = max(model.reach, burn_in + asked.stacked)
        starts = model.take(count, asked.stacked)
        while partial and starts is None:
            starts = model.take(len(model.waiting), asked.stacked)
        if starts is None:
            pytest.raises(sr.NotEnoughData, self.buffer.take, count, **options)
            return
        unrolls = self.buffer.take(count, partial=partial, **options)
        assert unrolls.start_key.tolist() == [row.key for row in starts]
        self.subject.assert_true_to_model(unrolls, asked)

    @precondition(lambda self: self.live)
    @rule(
        source=st.sampled_from(["buffer", "dataset", "mix"]),
        gap=st.integers(2, 9),
        read=st.tuples(st.sampled_from(["sample", "get"]), row_options)
        | st.tuples(st.just("sample_windows"), window_options)
        | st.tuples(st.just("sample_episodes"), st.fixed_dictionaries({}, optional=recent)),
    )
    def read_any_source(self, source, gap, read):
        rows = [row for age, row in enumerate(self.live[::-1], 1) if age % gap]
        dataset = dataset_of(self.buffer, self.model, rows)
        subjects = {"buffer": self.subject, "dataset": dataset}
        (subjects.get(source) or mix_of(dataset, self.subject)).check(*read)

    @rule()
    def read_episodes(self):
        complete = [
            [each.key for each in row.episode]
            for row in self.live
            if row.step == 0 and self.model.is_complete(row.episode)
        ]
        assert [episode.key.tolist() for episode in self.buffer.episodes()] == complete
        if complete:
            assert self.buffer.sample_episode().key.tolist() in complete
            for episode in self.buffer.sample_episodes(4):
                assert episode.key[episode.mask].tolist() in complete

    @invariant()
    def holds_the_same_rows(self):
        buffer, keys = self.buffer, [row.key for row in self.live]
        buffer.check()
        assert buffer.keys().tolist() == keys
        assert buffer.metadata == self.model.options["metadata"]
        stats = buffer.stats()
        assert (stats.queued, stats.dropped) == (len(self.model.waiting), self.model.dropped)
        for rows in (buffer.dataset()[:], buffer.snapshot()[:]):
            columns = ([getattr(row, x) for row in self.live] for x in STORED)
            expected = self.observed(*columns, padded=True)
            np.testing.assert_equal([rows[name] for name in STORED], list(expected))
        view = buffer.view()
        assert sorted(view.key[view.key >= 0]) == keys
        assert sorted(view.action[view.key >= 0]) == sorted(row.action for row in self.live)
        assert len(buffer) == len(keys)
        if any(map(self.model.has_priority, self.live)) and not (
            buffer.options.frames or self.model.more
        ):
            drawn = buffer.sample(3, copy=False)
            assert drawn[0].note == self.all[drawn.key[0]].note
        if buffer.options.priority:
            expected = [
                row.priority if self.model.has_priority(row) else np.nan for row in self.live
            ]
            np.testing.assert_array_equal(buffer.priorities(keys), expected)


TestAgainstAList = Machine.TestCase
TestAgainstAList.settings = settings(max_examples=150, stateful_step_count=30)
