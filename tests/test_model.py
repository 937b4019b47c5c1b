"""Random sequences of calls, against a plain list that does the same in the obvious way."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import shmreplay as sr

from .support import PRIORITIES

pytestmark = pytest.mark.filterwarnings("ignore:most rows")

STORED = ("obs", "action", "next_obs", "reward", "terminated", "truncated", "note")
steps = st.tuples(
    st.sampled_from([True] * 5 + [False]), st.sampled_from([(0, 0)] * 6 + [(1, 0), (0, 1)])
)
writers = st.integers(0, 2)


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
    related: bool

    @property
    def step(self):
        return self.episode.index(self)


class Machine(RuleBasedStateMachine):
    buffer = None

    @initialize(
        capacity=st.integers(1, 14), priority=st.sampled_from(PRIORITIES), shared=st.booleans()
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
        self.writers = [self.buffer, self.buffer.writer(), self.buffer.writer()]
        self.pool = max(np.ceil(round(capacity * 1.3, 6)), 2) if shared else np.inf
        self.all, self.live, self.last = [], [], [None] * 3

    def teardown(self):
        if self.buffer is not None:
            self.buffer.close()

    def frames_used(self):
        return sum(
            1 if row.step and row.episode[row.step - 1] in self.live else 2 for row in self.live
        )

    def model_add(self, writer, goes_on, flags, related=True):
        key, last = len(self.all), self.last[writer]
        obs = last.next_obs if last and goes_on else 1000 + key
        joined = related and last and goes_on and not (last.terminated or last.truncated)
        priority = max((row.priority for row in self.live), default=1)
        values = (obs, key, key + 1, key % 5, *map(bool, flags), -key)
        row = Row(*values, key, priority, last.episode if joined else [], related)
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

    @rule(writer=writers, run=st.lists(steps, min_size=1, max_size=8), consecutive=st.booleans())
    def extend(self, writer, run, consecutive):
        rows = [self.model_add(writer, *step, consecutive) for step in run]
        *columns, notes = map(list, zip(*rows, strict=True))
        self.writers[writer].extend(*columns, consecutive=consecutive, note=notes)

    @rule(writer=st.integers(1, 2))
    def cut(self, writer):
        self.writers[writer].reset(self.last[writer].next_obs if self.last[writer] else 0)
        self.last[writer] = None

    @precondition(lambda self: len(self.all) % 7 == 6)
    @rule()
    def clear(self):
        self.buffer.clear()
        self.live, self.last = [], [None] * 3

    @rule(ages=st.lists(st.integers(1, 16), max_size=5), value=st.integers(-9, 9))
    def write_back(self, ages, value):
        keys = [len(self.all) - age for age in ages]
        changed = [row for key in keys for row in self.live if row.key == key]
        values = [value] * len(keys)
        assert self.buffer.update(keys, reward=values, note=values) == len(changed)
        if self.buffer.options.priority:
            assert self.buffer.update_priorities(keys, values) == len(changed)
        for row in changed:
            row.reward, row.note, row.priority = value, value, abs(value)

    def transition(self, row, n_step, n_frames, padding):
        """What reading this row should give, or None if it needs frames that are gone."""
        episode, step = row.episode, row.step
        if episode[max(step - n_frames + 1, 0)] not in self.live:
            return None
        span, after = episode[step : step + n_step], episode[step + n_step : step + n_step + 1]
        pad = episode[0].obs if padding == "repeat" else 0
        frames = [pad] * (n_frames - 1) + [episode[0].obs] + [each.next_obs for each in episode]
        return {
            "obs": frames[step:][:n_frames],
            "next_obs": frames[step + len(span) :][:n_frames],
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
        padding=st.sampled_from(["repeat", "zero"]),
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
            self.buffer.sample(5, **options),
        ]
        if len(expected) > 8:
            batches.append(self.buffer.sample_bootstrap(5, 2, **options)[1])
        for row in (row for batch in batches for row in batch):
            wanted = expected[int(row.key)]
            assert {name: row[name].tolist() for name in wanted} == wanted

    @rule(
        length=st.sampled_from([1, 2, 4, None]),
        pad=st.sampled_from(["zero", "absorbing", None]),
        by=st.sampled_from(["step", "episode"]),
        stride=st.integers(1, 2),
        burn_in=st.integers(0, 2),
    )
    def read_windows(self, length, pad, by, stride, burn_in):
        pad = pad if length else "zero"
        options = {"pad": pad, "by": by, "stride": stride, "burn_in": burn_in, "method": "uniform"}
        starts = {
            row.key
            for row in self.live
            if row.step % stride == 0 and (pad or row.step + length <= len(row.episode))
        }
        if not starts:
            with pytest.raises(sr.NotEnoughData):
                self.buffer.sample_windows(1, length, **options)
            return
        windows = self.buffer.sample_windows(2000, length, **options)
        drawn, places = np.unique(windows.start_key, return_index=True)
        assert set(drawn) == starts
        for window in windows[places]:
            start = self.all[window.start_key]
            episode, last = start.episode, start.episode[-1]
            for t, step in enumerate(window.key.tolist()):
                number = start.step - burn_in + t
                row = episode[number] if 0 <= number < len(episode) else None
                if row in self.live:
                    wanted = (row.key, *(getattr(row, name) for name in STORED))
                elif number >= len(episode) and pad == "absorbing" and last.terminated:
                    wanted = (-1, last.next_obs, last.action, last.next_obs, 0, True, False, 0)
                else:
                    wanted = (-1, *[0] * len(STORED))
                assert (step, *(window[name][t] for name in STORED)) == wanted
                assert window.mask[t] == (step >= 0)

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
        if keys and not buffer.options.frames:
            drawn = buffer.sample(3, copy=False)
            assert drawn[0].note == self.all[drawn.key[0]].note
        if buffer.options.priority:
            assert buffer.priorities(keys).tolist() == [row.priority for row in self.live]


TestAgainstAList = Machine.TestCase
TestAgainstAList.settings = settings(max_examples=150, stateful_step_count=30)
