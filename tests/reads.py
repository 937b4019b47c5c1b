"""Checking any read of any source against the model."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._util.tree import dotted, walk

from .model import Asked, Model, lengths_of, named, repeated, scaled

STEPS = [
    {"fields": ("obs.eye", "next_obs", "reward", "action")},
    {"fields": ("rare", "note")},
    {"n_frames": 3},
    {"n_frames": {"arm": 2}},
    {"padding": "zero"},
]
ROWS = [
    *STEPS,
    {"n_step": 3, "gamma": 0.5},
    {"next_fields": ("action", "tag")},
    {"offsets": {"obs": [-1, 0], "action": range(-1, 5)}},
    {"offsets": {"next_obs": [1, -2, 1, 0], "reward": [2, 0], "terminated": [1]}},
    {"offsets": {"obs.eye": [3], "note": [-(10**15), 10**15]}},
    {"offsets": {"next_obs.eye": [0, 2], "truncated": [0]}, "padding": "zero"},
    {"offsets": {"next_obs": [-70, 1], "action": [-1, 0, 2, 90], "obs": [0, 1]}},
    {"future": "uniform"},
    {"future": "episode", "future_fields": ("obs.arm", "action")},
]
WINDOWS = [
    *STEPS,
    {"length": None},
    {"pad": None},
    {"pad": "absorbing"},
    {"pad_values": {"note": 7}},
    {"burn_in": 2},
    {"across_episodes": True},
    {"start_fields": ("obs.arm", "tag")},
]
OUT, DRAWING = [{"out": True}], [{"newest": 14}, {"min_size": 2, "timeout": 0}]
WEIGHTING = [{"method": "uniform"}, {"method": "stratified"}, {"beta": 0.75}]
CHOICES = {  # each is tried alone, and with each other one
    "sample": ROWS + OUT + DRAWING + WEIGHTING + [{"replace": False}],
    "sample_bootstrap": ROWS + OUT + DRAWING,
    "get": ROWS + OUT,
    "sample_windows": WINDOWS + OUT + DRAWING + WEIGHTING + [{"by": "episode"}, {"stride": 2}],
    "get_windows": WINDOWS + OUT,
    "sample_episodes": STEPS + DRAWING,
}
MANY = 2500  # draws, among which every start appears


@dataclass
class Member:
    model: Model
    shift: int = 0  # from the model's keys to the source's
    subset: list | None = None  # a dataset's rows

    @property
    def rows(self):
        return (
            self.model.live if self.subset is None else [x for x in self.subset if not x.discarded]
        )

    def by_priority(self, call, asked):
        priority = self.model.priority
        if not priority or self.subset is not None or call not in ("sample", "sample_windows"):
            return False
        return asked.method != "uniform"

    def starts(self, call, asked):
        model, rows = self.model, sorted(self.rows, key=lambda row: row.key)
        rows = rows[-asked.newest :] if asked.newest else rows
        if self.by_priority(call, asked):
            rows = filter(model.has_priority, rows)
        if call == "sample_episodes":
            rows = [x for x in rows if x.step == 0 and {*x.episode} <= {*self.rows}]
            return [row for row in rows if model.is_complete(row.episode)]
        rows = [row for row in rows if row.step % asked.stride == 0 and model.fits(row, asked)]
        rows = [row for row in rows if call == "get" or model.has_target(row, asked)]
        return [row for row in rows if model.has_history(row, asked.history)]


class Subject:
    """A source, and the models of what it is made of."""

    def __init__(self, source, *members):
        self.source, self.members, self.is_mix = source, members, isinstance(source, sr.Mix)
        self.leaves = {
            leaf: scale
            for leaf, scale in members[0].model.leaves.items()
            if all(leaf in member.model.leaves for member in members)
        }

    def locate(self, key):
        """The member's number, and the row."""
        for number, member in enumerate(self.members):
            if 0 <= key - member.shift < len(member.model.all):
                return number, member.model.all[key - member.shift]
        raise AssertionError(f"{key} is no row's key")

    def refusals(self, call, asked):
        """For each reason to refuse the call, the words that its message must have."""
        weighted = [member.by_priority(call, asked) for member in self.members]
        gathered, spread = named(asked.fields, self.leaves), named(asked.offsets, self.leaves)
        names = [*(asked.fields or ()), *asked.offsets, *asked.next_fields, *asked.start_fields]
        names += [*asked.future_fields, *asked.pad_values]
        if isinstance(asked.n_frames, dict):
            names += [f"obs.{key}" for key in asked.n_frames]
        is_endless = call.endswith("windows") and asked.length is None
        futures = asked.future_fields if asked.future else ()
        varies = any(
            self.leaves[x] is repeated
            for x in (*gathered, *named([*futures, *asked.start_fields], self.leaves))
        )
        by_episode, stratified = asked.by == "episode", asked.method == "stratified"
        reasons = {
            "padding n_frames": asked.padding == "zero" and not (asked.n_frames or asked.offsets),
            "offsets n_frames": any(map(asked.frames_of, spread)),
            "offsets fields": not all(named([name], gathered) for name in asked.offsets),
            "beta uniform|priorities": asked.beta and not any(weighted),
            "newest priority": asked.newest and any(weighted),
            "replace method": not asked.replace and (stratified or any(weighted)),
            "dataset priorit": stratified
            and any(x.subset is not None and x.model.priority for x in self.members),
            "stratified by": stratified and by_episode,
            "by uniform": by_episode and any(weighted),
            "across_episodes by": asked.across_episodes and by_episode,
            "across_episodes length": asked.across_episodes and is_endless,
            "pad length": is_endless and not asked.pad,
            "out length": (is_endless or varies) and "out" in asked,
            "pad_values pad=None": asked.pad_values and not (asked.pad or asked.burn_in),
            "pad_values gathered": not {*asked.pad_values} <= {*gathered},
        }
        missing = [name.split(".")[-1] for name in names if not named([name], self.leaves)]
        return [words.split() for words, holds in reasons.items() if holds] + [[x] for x in missing]

    def read(self, call, items, options):
        options = options.copy()
        arguments = [items, *[2] * (call == "sample_bootstrap")]
        arguments += [options.pop("length")] if call.endswith("windows") else []
        method = getattr(self.source, call)
        if not options.pop("out", False):
            return method(*arguments, **options)
        out = method(*arguments, **options)
        arrays = [array for _, array in walk(out.asdict())]
        for array in arrays:
            array[...] = 77
        assert method(*arguments, **options, out=out) is out
        assert all(a is b for a, (_, b) in zip(arrays, walk(out.asdict()), strict=True))
        return out

    def check(self, call, options):
        """The read gives the model's rows, or an error that names the options at odds."""
        asked = Asked(options)
        if refusals := self.refusals(call, asked):
            keys = [x.shift + newest_key(x, asked) for x in self.members if x.rows]
            with pytest.raises(ValueError) as caught:
                self.read(call, keys if call.startswith("get") else 4, options)
            message = str(caught.value)
            assert any(all(re.search(x, message) for x in words) for words in refusals), message
        elif call.startswith("get"):
            self.check_given(call, asked)
        else:
            self.check_draw(call, asked)

    def check_given(self, call, asked):
        keys, errors = [], {}
        for member in self.members:
            for row in member.model.all[-len(member.model.ring) - 1 :]:
                if not member.model.has_history(row, asked.history):
                    errors[member.shift + row.key] = sr.StaleKeyError
                elif not member.model.fits(row, asked):
                    errors[member.shift + row.key] = sr.NotEnoughData
                else:
                    keys.append(member.shift + row.key)
        for key, error in list(errors.items())[-2:]:
            pytest.raises(error, self.read, call, [*keys[:1], key], asked)
        keys = np.random.default_rng(0).permutation(np.array(keys + keys[:2], np.int64))
        batch = self.read(call, keys, asked)
        assert (batch.key if call == "get" else batch.start_key).tolist() == keys.tolist()
        assert (batch.weight == 1).all()
        self.assert_true_to_model(batch, asked)

    def check_draw(self, call, asked):
        each = [{x.shift + row.key for row in x.starts(call, asked)} for x in self.members]
        starts, fewest = set().union(*each), min(map(len, each))
        if not (fewest if self.is_mix else starts):
            pytest.raises(sr.NotEnoughData, self.read, call, 8, asked)
            return
        if call == "sample_bootstrap" and fewest <= 8:
            return  # a resample of so few rows may be empty
        batch = self.read(call, MANY if asked.replace else max(fewest, 1), asked)
        keys = batch.key if batch.start_key is None else batch.start_key
        drawn = set(np.unique(keys).tolist())
        assert drawn <= starts
        if not asked.replace:
            assert len(drawn) == len(keys) == max(fewest, 1)
        elif call == "sample_bootstrap":
            assert keys.shape == (2, MANY)
        elif not any(member.by_priority(call, asked) for member in self.members):
            assert drawn == starts
        if self.is_mix and asked.replace:
            shares = np.bincount(batch.source.ravel()) / keys.size
            assert np.abs(shares - self.source.shares).max() <= 1 / MANY
        self.assert_weights(call, asked, keys.ravel(), batch.weight.ravel())
        rows = {key: self.locate(key)[1] for key in drawn}
        if call == "sample_episodes" or (call == "sample_windows" and asked.length is None):
            longest = max(len(row.episode) - row.step for row in rows.values())
            assert batch.key.shape[1] == asked.burn_in + longest
        self.assert_true_to_model(batch[1, :10] if keys.ndim > 1 else batch[:10], asked)

    def assert_weights(self, call, asked, keys, weights):
        """Each part of a mix has a mean of 1. Otherwise the largest, over all shards, is 1."""
        weight_of = dict(zip(keys.tolist(), weights.tolist(), strict=True))
        raw, largest, totals, counts = {}, Counter(), Counter(), Counter()
        times = Counter(keys.tolist())
        for key in weight_of:
            number, row = self.locate(key)
            member, weight = self.members[number], 1
            if member.by_priority(call, asked):
                if not isinstance(law := member.model.priority, sr.Proportional):
                    return
                weight = (row.priority + law.epsilon) ** (-law.alpha * (asked.beta or law.beta))
            raw[key] = weight, (part := number * self.is_mix)
            largest[part] = max(largest[part], weight)
            totals[part] += weight * times[key]
            counts[part] += times[key]
        unit = {part: totals[part] / counts[part] for part in counts} if self.is_mix else largest
        expected = [weight / unit[part] for weight, part in raw.values()]
        assert np.allclose(list(weight_of.values()), expected, rtol=1e-4, atol=0)

    def assert_true_to_model(self, batch, asked):
        """Every field of a batch of rows or windows, but `weight`."""
        actual, items = {dotted(path): x for path, x in walk(batch.asdict())}, []
        del actual["weight"]
        is_windows = "start_key" in actual
        for i, key in enumerate(actual["start_key" if is_windows else "key"].tolist()):
            number, row = self.locate(key)
            model, shift = self.members[number].model, key - row.key
            if is_windows:
                item = model.window(row, asked, self.leaves, batch.key.shape[1] - asked.burn_in)
                assert asked.length in (None, batch.key.shape[1] - asked.burn_in)
                item["key"] = [x if x < 0 else x + shift for x in item["key"]]
            else:
                goal = asked.future and self.locate(int(batch.future_key[i]))[1]
                item = model.transition(row, asked, self.leaves, goal)
            for name in item.keys() & {"start_key", "future_key", *["key"] * (not is_windows)}:
                item[name] += shift
            items.append(item | {"source": number} if self.is_mix else item)
        lengths = {x: actual.pop(f"lengths.{x}") for x in batch.lengths or ()}
        assert not items or actual.keys() == items[0].keys()
        for name in actual if items else ():
            scale = self.leaves.get(name.removeprefix("future_").removeprefix("start_"), 1)
            expected = scaled(values := [item[name] for item in items], scale)
            if scale is repeated:  # a slice of a batch is as wide as the whole
                assert lengths[name].tolist() == lengths_of(values).tolist(), name
                spare = actual[name].shape[-1] - expected.shape[-1]
                expected = np.pad(expected, [(0, 0)] * (expected.ndim - 1) + [(0, spare)])
            assert actual[name].tolist() == expected.tolist(), name

    def check_updates(self):
        """Every third row that was ever added is changed, and key -1 is ignored."""
        rows = [(x, row) for x in self.members for row in x.model.all[::3]]
        keys = np.array([-1] + [member.shift + row.key for member, row in rows])
        values = np.arange(len(keys)) % 4 + 1
        live = [(x.model, row) for x, row in rows if x.model.has_history(row, 0)]
        assert self.source.update(keys, note=values, reward=-values) == len(live)
        for (_, row), value in zip(rows, values[1:].tolist(), strict=True):
            row.note, row.reward, row.priority = value, -value, value
        if any(member.model.priority for member in self.members):
            weighted = {row for model, row in live if model.priority and model.has_priority(row)}
            assert self.source.update_priorities(keys, -values) == len(weighted)
            expected = [np.nan] + [row.priority if row in weighted else np.nan for _, row in rows]
            np.testing.assert_array_equal(self.source.priorities(keys), expected)
        else:
            pytest.raises(ValueError, self.source.priorities, keys).match("priorities")
        self.check("get", {})

    def check_discards(self):
        """The episode of each member's middle row goes. Stale keys and -1 are ignored."""
        rows = [(x, x.rows[len(x.rows) // 2]) for x in self.members]
        keys = [-1, *(x.shift + row.key for x, row in rows), self.members[0].shift]
        assert self.source.discard(keys * 2) == sum(x.model.discard(row) for x, row in rows)
        assert len(self.source) == sum(len(member.rows) for member in self.members)
        for call in CHOICES:
            self.check(call, {"length": 3, "across_episodes": True} if "windows" in call else {})
        rewards = [row.reward for member in self.members for row in member.rows]
        assert sr.summarize(self.source)["reward"].std == pytest.approx(np.std(rewards))

    def check_all(self, turn=0, turns=1):
        """Each read with each option, and with one in `turns` of the pairs of options."""
        assert isinstance(self.source, sr.Source)
        assert len(self.source) == sum(len(member.rows) for member in self.members)
        assert {dotted(path) for path, _ in walk(self.source.fields)} == self.leaves.keys()
        rewards = [row.reward for member in self.members for row in member.rows]
        assert sr.summarize(self.source)["reward"].std == pytest.approx(np.std(rewards))
        for call, choices in CHOICES.items():
            pairs = [a | b for a, b in itertools.combinations(choices, 2) if not a.keys() & b]
            for options in [{}, *choices, *pairs[turn % turns :: turns]]:
                options = {"length": 4} | options if call.endswith("windows") else options
                try:
                    self.check(call, options)
                except (Exception, pytest.fail.Exception) as error:
                    raise AssertionError(f"{call} with {options}") from error
        self.check_updates()
        self.check_discards()


def newest_key(member, asked):
    """For `out` a first read must succeed, so an unpadded window must fit."""
    needs_window = "out" in asked and asked.length and not asked.pad
    return max(row.key for row in member.rows if not needs_window or member.model.fits(row, asked))


def dataset_of(buffer, model, rows):
    return Subject(buffer.dataset([row.key for row in rows]), Member(model, subset=rows))


def mix_of(*subjects):
    mix = sr.Mix([each.source for each in subjects], range(2, 2 + len(subjects)))
    members = [each.members[0] for each in subjects]
    shifts = zip(members, mix._reader.offsets, strict=True)
    return Subject(mix, *(Member(x.model, shift, x.subset) for x, shift in shifts))
