"""Random sequences of calls, against a plain list that does the same in the obvious way."""

import tempfile
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import shmreplay as sr

from .support import PRIORITIES

pytestmark = pytest.mark.filterwarnings("ignore:most rows", "ignore:the shared frames")

STORED = ("obs", "action", "next_obs", "reward", "terminated", "truncated", "note")
steps = st.tuples(
    st.sampled_from([True] * 5 + [False]), st.sampled_from([(0, 0)] * 6 + [(1, 0), (0, 1)])
)
writers = st.integers(0, 2)
paddings = st.sampled_from(["repeat", "zero"])
GOES_ON = (True, (0, 0))


@dataclass(eq=False)
class Row:
    obs: float
    action: int
    next_obs: float
    reward: float
    terminated: bool
    truncated: bool
    note: float
    key: int
    priority: float
    episode: list  # every row that it ever had
    step: int
    stream: list  # likewise
    related: bool

    def stack(self, n_frames, padding, ahead=0):
        """The observation `ahead` steps on, with those before it."""
        first = self.episode[0].obs
        frames = [first if padding == "repeat" else 0] * (n_frames - 1) + [first]
        return (frames + [row.next_obs for row in self.episode])[self.step + ahead :][:n_frames]


class Machine(RuleBasedStateMachine):
    buffer = None

    @initialize(
        capacity=st.integers(1, 14) | st.just(30),
        priority=st.sampled_from([*PRIORITIES, sr.Rank(stride=2), sr.Proportional(stride=3)]),
        shared=st.booleans(),
    )
    def create(self, capacity, priority, shared):
        frames = sr.SharedFrames(spare=0.3) if shared else None
        options = {
            "extras": {"note": sr.Field()},
            "priority": priority,
            "frames": frames,
            "seed": 0,
        }
        self.buffer = sr.ReplayBuffer(capacity, sr.Field(), sr.Field((), "int64"), **options)
        self.pool = max(np.ceil(round(capacity * 1.3, 6)), 2) if shared else np.inf
        self.all, self.live = [], []
        self.new_writers()

    def new_writers(self):
        self.writers = [self.buffer, self.buffer.writer(), self.buffer.writer()]
        self.last, self.streams = [None] * 3, [[], [], []]

    def teardown(self):
        if self.buffer is not None:
            self.buffer.close()

    def has_priority(self, row):
        priority = self.buffer.options.priority
        return not priority or row.step % priority.stride == 0

    def has_frames(self, row, n_frames):
        return row.episode[max(row.step - n_frames + 1, 0)] in self.live

    def among_newest(self, newest):
        return self.live[-newest:] if newest else self.live

    def frames_used(self):
        return sum(
            1 if row.step and row.episode[row.step - 1] in self.live else 2 for row in self.live
        )

    def model_add(self, writer, goes_on, flags, related=True):
        key, last = len(self.all), self.last[writer]
        obs = last.next_obs if last and goes_on else 1000 + key
        joined = related and last and goes_on and not (last.terminated or last.truncated)
        priority = max((row.priority for row in self.live if self.has_priority(row)), default=1)
        values = (obs, key, key + 1, key % 5, *map(bool, flags), -key)
        episode, stream = last.episode if joined else [], self.streams[writer] if related else []
        row = Row(*values, key, priority, episode, len(episode), stream, related)
        row.stream.append(row)
        row.episode.append(row)
        self.all.append(row)
        self.live.append(row)
        while len(self.live) > self.buffer.capacity or self.frames_used() > self.pool:
            del self.live[0]
        if related:
            self.last[writer] = row
        return values

    @rule(writer=writers, step=steps)
    def add(self, writer, step):
        *values, note = self.model_add(writer, *step)
        assert self.writers[writer].add(*values, note=note) == self.all[-1].key

    @rule(
        writer=writers,
        run=st.lists(steps, min_size=1, max_size=8),
        consecutive=st.booleans(),
        as_batch=st.booleans(),
    )
    def extend(self, writer, run, consecutive, as_batch):
        rows = [self.model_add(writer, *step, consecutive) for step in run]
        *columns, notes = map(list, zip(*rows, strict=True))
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
        if length > self.buffer.capacity:
            with pytest.raises(sr.BufferFull, match="no room for an episode"):
                self.writers[writer].add_episode(
                    range(length + 1), [0] * length, [0] * length, terminated, note=[0] * length
                )
            length = self.buffer.capacity
        last, self.last[writer] = self.last[writer], None
        flags = [(0, 0)] * (length - 1) + [(terminated, not terminated)]
        rows = [self.model_add(writer, True, each) for each in flags]
        _, actions, next_obs, rewards, *_, notes = map(list, zip(*rows, strict=True))
        first = self.all[-length]
        if last and tempting:
            first.obs = last.next_obs
        keys = self.writers[writer].add_episode(
            [first.obs, *next_obs], actions, rewards, terminated, note=notes
        )
        assert keys.tolist() == actions

    @rule(writer=st.integers(1, 2))
    def cut(self, writer):
        self.writers[writer].reset(self.last[writer].next_obs if self.last[writer] else 0)
        self.last[writer] = None

    @precondition(lambda self: len(self.all) % 7 == 6)
    @rule()
    def clear(self):
        self.buffer.clear()
        self.live, self.last, self.streams = [], [None] * 3, [[], [], []]

    @precondition(lambda self: len(self.all) % 3 == 2)
    @rule()
    def save_and_load(self):
        with tempfile.TemporaryDirectory() as folder, self.buffer as old:
            old.save(f"{folder}/saved")
            self.buffer = sr.ReplayBuffer.load(f"{folder}/saved", seed=0)
        self.new_writers()

    @rule(ages=st.lists(st.integers(1, 16), max_size=5), value=st.integers(-9, 9))
    def write_back(self, ages, value):
        keys = [len(self.all) - age for age in ages]
        changed = [row for key in keys for row in self.live if row.key == key]
        values = [value] * len(keys)
        assert self.buffer.update(keys, reward=values, note=values) == len(changed)
        if self.buffer.options.priority:
            assert self.buffer.update_priorities(keys, values) == sum(
                map(self.has_priority, changed)
            )
        for row in changed:
            row.reward, row.note, row.priority = value, value, abs(value)

    def transition(self, row, n_step, n_frames, padding):
        """What reading this row should give, or None if it needs frames that are gone."""
        episode, step = row.episode, row.step
        if not self.has_frames(row, n_frames):
            return None
        span, after = episode[step : step + n_step], episode[step + n_step : step + n_step + 1]
        return {
            "obs": row.stack(n_frames, padding),
            "next_obs": row.stack(n_frames, padding, len(span)),
            "action": row.action,
            "note": row.note,
            "reward": sum(0.5**i * each.reward for i, each in enumerate(span)),
            "terminated": span[-1].terminated,
            "truncated": span[-1].truncated,
            "n_steps": len(span),
            "discount": 0 if span[-1].terminated else 0.5 ** len(span),
            "next_note": after[0].note if after else 0,
            "has_next": bool(after),
        }

    @rule(
        n_step=st.integers(1, 4),
        n_frames=st.integers(1, 4),
        padding=paddings,
    )
    def read_transitions(self, n_step, n_frames, padding):
        options = {"n_step": n_step, "n_frames": n_frames, "padding": padding}
        expected = {
            row.key: found for row in self.live if (found := self.transition(row, **options))
        }
        options |= {"gamma": 0.5, "next_fields": ["note"]}
        for key in {row.key for row in self.live} - expected.keys():
            with pytest.raises(sr.StaleKeyError):
                self.buffer.get(key, **options)
        if not expected:
            with pytest.raises(sr.NotEnoughData):
                self.buffer.sample(1, **options)
            return
        distinct = self.buffer.sample(len(expected), method="uniform", replace=False, **options)
        assert set(distinct.key) == expected.keys()
        batches = [
            distinct,
            self.buffer.get(list(expected), **options),
        ]
        if candidates := {key for key in expected if self.has_priority(self.all[key])}:
            batches.append(self.buffer.sample(5, **options))
            assert set(batches[-1].key) <= candidates
        else:
            with pytest.raises(sr.NotEnoughData):
                self.buffer.sample(1, **options)
        if len(expected) > 8:
            batches.append(self.buffer.sample_bootstrap(5, 2, **options)[1])
        for row in (row for batch in batches for row in batch):
            wanted = expected[int(row.key)]
            assert {name: row[name].tolist() for name in wanted} == wanted

    @rule(
        future=st.sampled_from(["uniform", "final", "episode", "geometric"]),
        n_frames=st.integers(1, 3),
        padding=paddings,
        newest=st.none() | st.integers(1, 20),
    )
    def read_futures(self, future, n_frames, padding, newest):
        options = {"future": future, "gamma": 0.9, "n_frames": n_frames, "padding": padding}
        starts = [row for row in self.among_newest(newest) if self.has_frames(row, n_frames)]
        if not starts:
            with pytest.raises(sr.NotEnoughData):
                self.buffer.sample(1, method="uniform", newest=newest, **options)
            return
        drawn = self.buffer.sample(1000, method="uniform", newest=newest, **options)
        assert set(drawn.key) == {row.key for row in starts}
        given = self.buffer.get(np.repeat([row.key for row in starts], 600), **options)
        for row in starts:
            first = {"final": -1, "episode": 0}.get(future, row.step)
            goals = {x.key for x in row.episode[first:] if self.has_frames(x, n_frames)}
            assert set(drawn.future_key[drawn.key == row.key]) <= goals
            found = set(given.future_key[given.key == row.key].tolist())
            assert found <= goals if future == "geometric" else found == goals
        for item in drawn[:20]:
            goal = self.all[item.future_key]
            assert item.future_steps == goal.step - self.all[item.key].step
            assert item.future_next_obs.tolist() == goal.stack(n_frames, padding, 1)

    def window(self, start, width, burn_in, pad, across_episodes, n_frames, padding):
        """What each of a window's steps should hold."""
        run, frames = start.stream if across_episodes else start.episode, n_frames or 1
        first, last = run.index(start) - burn_in, run[-1]

        def observation(row, ahead):
            stack = row.stack(frames, padding, ahead)
            return stack if n_frames else stack[0]

        for number in range(first, first + width):
            row = run[number] if 0 <= number < len(run) else None
            step = dict.fromkeys(STORED, 0) | {"key": -1, "mask": False, "is_first": False}
            step["obs"] = step["next_obs"] = [0] * n_frames if n_frames else 0
            if row and self.has_frames(row, frames):
                step = {name: getattr(row, name) for name in (*STORED, "key")}
                step |= {"obs": observation(row, 0), "next_obs": observation(row, 1)}
                step |= {"mask": True, "is_first": row.step == 0}
            elif number >= len(run) and pad == "absorbing" and last.terminated:
                step |= dict.fromkeys(("obs", "next_obs"), observation(last, 1))
                step |= {"action": last.action, "terminated": True}
            if not across_episodes:
                del step["is_first"]
            yield step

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

        def draw(count, **options):
            return self.buffer.sample_windows(count, length, **shape, **choice, **options)

        def fits(row):
            run = row.stream if across else row.episode
            return pad or run.index(row) + length <= len(run)

        def starts_among(rows):
            rows = [row for row in rows if row.step % stride == 0 and fits(row)]
            return {row.key for row in rows if self.has_frames(row, n_frames or 1)}

        if kind != "episode":
            if weighted := starts_among(filter(self.has_priority, self.live)):
                assert set(draw(50, method="stratified").start_key) <= weighted
            else:
                with pytest.raises(sr.NotEnoughData):
                    draw(1, method="stratified")
        choice |= {"method": "uniform", "newest": newest}
        if not (starts := starts_among(self.among_newest(newest))):
            with pytest.raises(sr.NotEnoughData):
                draw(1)
            return
        assert set(draw(5000, fields=()).start_key) == starts
        at_start = {"start_fields": ("note", "obs")}
        given = self.buffer.get_windows(sorted(starts), length, **shape, **at_start)
        for window in (*given, *draw(3, **at_start)):
            steps = list(self.window(self.all[window.start_key], len(window.key), **shape))
            for name in steps[0]:
                assert window[name].tolist() == [step[name] for step in steps], name
            first = next(step for step in steps if step["mask"])
            assert (window.start_note, window.start_obs.tolist()) == (first["note"], first["obs"])

    @rule()
    def read_episodes(self):
        complete = [
            [each.key for each in row.episode]
            for row in self.live
            if row.related
            and row.step == 0
            and (row.episode[-1].terminated or row.episode[-1].truncated)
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
        for rows in (buffer.dataset()[:], buffer.snapshot()[:]):
            for name in STORED:
                assert rows[name].tolist() == [getattr(row, name) for row in self.live]
        view = buffer.view()
        assert sorted(view.action[view.key >= 0]) == keys
        if any(map(self.has_priority, self.live)) and not buffer.options.frames:
            drawn = buffer.sample(3, copy=False)
            assert drawn[0].note == self.all[drawn.key[0]].note
        if buffer.options.priority:
            expected = [row.priority if self.has_priority(row) else np.nan for row in self.live]
            np.testing.assert_array_equal(buffer.priorities(keys), expected)


TestAgainstAList = Machine.TestCase
TestAgainstAList.settings = settings(max_examples=150, stateful_step_count=30)
