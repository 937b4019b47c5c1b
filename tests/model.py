"""A buffer as a plain list, and what the docs say that each read of it gives.

A value is one number here. A real leaf holds that number times its entry in `Model.leaves`, or what
that entry makes of it.
"""

import importlib.util
import random
from dataclasses import dataclass

import numpy as np

import shmreplay as sr

STORED = ("obs", "action", "next_obs", "reward", "terminated", "truncated", "note")
# The model cannot tell when compressed frames would run out, so these never do.
COMPRESSED = sr.SharedFrames(compress=True, memory=2**16)
GROWING = [sr.SharedFrames(), sr.SharedFrames(compress=True)]
WOVEN = sr.SharedFrames(2, only=["eye"], axis=-1, compress=True, memory=2**16)
MAX_LENGTH = 5
WITH_LENGTHS = [{"max_length": MAX_LENGTH}]
if importlib.util.find_spec("simplejpeg"):
    WITH_LENGTHS.append({"max_length": MAX_LENGTH, "frames": sr.SharedFrames(jpeg=100)})


def spelt(numbers):
    return np.where(numbers == 0, "", np.char.add("é", numbers.astype(str)))  # padding is empty


def lengths_of(numbers):
    return np.array(numbers, int) % (MAX_LENGTH + 1)


def repeated(numbers):
    """A varying number of times, and padded as a read does."""
    lengths = lengths_of(numbers)
    width = next(x for x in (1, 2, 4, MAX_LENGTH) if x >= lengths.max(initial=0))
    return numbers[..., None] * (np.arange(width) < lengths[..., None])


def painted(numbers):
    """JPEG keeps one shade exactly."""
    return np.multiply.outer(numbers % 251, np.ones((20, 20, 1), int))


def scaled(values, scale):
    return scale(np.array(values, int)) if callable(scale) else np.multiply.outer(values, scale)


NESTED = {"arm": {"joint": sr.Field(), "word": sr.Field((), "U7")}, "eye": sr.Field((2, 2))}
SCALES = {".arm.joint": 1, ".arm.word": spelt, ".eye": np.array([[2, 3], [4, 5]])}
MORE = {
    "crowd": (sr.Field(None, "int32"), repeated),
    "photo": (sr.Field((20, 20, 1), "u1"), painted),
}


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
    discarded: bool = False

    tag = property(lambda self: self.action + 0.5)  # further extras
    rare = property(lambda self: self.action + 0.25)
    ended = property(lambda self: self.terminated or self.truncated)

    def value(self, leaf):
        return getattr(self, leaf.partition(".")[0])

    def stack(self, n_frames, padding, ahead=0):
        """The observation `ahead` steps on, with those before it."""
        first = self.episode[0].obs
        frames = [first if padding == "repeat" else 0] * (n_frames - 1) + [first]
        return (frames + [row.next_obs for row in self.episode])[self.step + ahead :][:n_frames]


class Asked(dict):
    """A call's options as attributes, with the documented defaults."""

    DEFAULTS = (
        dict.fromkeys(("fields", "n_frames", "gamma", "future", "method", "beta", "newest"))
        | {"n_step": 1, "padding": "repeat", "offsets": {}, "next_fields": (), "replace": True}
        | {"future_fields": ("next_obs",), "length": None, "pad": "zero", "pad_values": {}}
        | {"burn_in": 0, "by": "step", "stride": 1, "across_episodes": False, "start_fields": ()}
    )

    def __getattr__(self, option):
        return self.get(option, self.DEFAULTS[option])

    def frames_of(self, leaf):
        field, _, key = leaf.partition(".")
        if field not in ("obs", "next_obs"):
            return None
        if isinstance(self.n_frames, dict):
            return next((n for name, n in self.n_frames.items() if named([name], [key])), None)
        return self.n_frames

    @property
    def stacked(self):
        """How many earlier steps a frame stack needs."""
        counts = self.n_frames.values() if isinstance(self.n_frames, dict) else [self.n_frames or 1]
        return max(counts) - 1

    @property
    def history(self):
        return max([self.stacked, *(-min(steps) for steps in self.offsets.values())])

    def read(self, row, leaf):
        if frames := self.frames_of(leaf):
            return row.stack(frames, self.padding, leaf.startswith("next_obs"))
        return row.value(leaf)


def named(names, leaves):
    if names is None:
        return list(leaves)
    return [leaf for leaf in leaves if any(f"{leaf}.".startswith(f"{name}.") for name in names)]


class Model:
    def __init__(self, capacity, nested=False, extras=("note",), base=0, **options):
        """`options` are the buffer's. `base` sets this one's values apart from another's."""
        self.capacity, self.nested, self.extras, self.base = capacity, nested, extras, base
        self.priority, frames = options.get("priority"), options.get("frames")
        self.pool = np.inf
        if frames and frames.spare:
            self.pool = max(np.ceil(round(capacity * (1 + frames.spare), 6)), 2)
        self.more = ["crowd"] * ("max_length" in options) + ["photo"] * bool(frames and frames.jpeg)
        space = NESTED | {name: MORE[name][0] for name in self.more}
        self.spaces = space if nested else sr.Field(), sr.Field((), "int64")
        self.options = {"extras": dict.fromkeys(extras, sr.Field()), "seed": base} | options
        self.options["metadata"] = {"base": base} if nested else {}
        parts = SCALES | {f".{name}": MORE[name][1] for name in self.more} if nested else {"": 1}
        self.leaves = {
            x + part: scale for x in ("obs", "next_obs") for part, scale in parts.items()
        }
        self.leaves |= dict.fromkeys(("action", "reward", "terminated", "truncated", *extras), 1)
        self.all, self.ring = [], []
        self.queue, self.waiting, self.dropped = options.get("queue"), [], 0
        self.reach = 0  # the most steps before an unroll that a take has asked for
        self.new_writers()

    live = property(lambda self: [row for row in self.ring if not row.discarded])

    def new_writers(self):
        self.last, self.streams = [None] * 3, [[], [], []]
        self.is_open, self.unrolls = [False] * 3, [[], [], []]

    def resume_first_writer(self):
        stream = self.streams[0]
        own = [each[0] for each in (self.last, self.streams, self.is_open, self.unrolls)]
        self.new_writers()
        if stream and stream[-1] in self.live:
            self.last[0], self.streams[0], self.is_open[0], self.unrolls[0] = own

    def correct(self, writer):
        """A writer learns from its last row, unless that has been evicted."""
        if (stream := self.streams[writer]) and stream[-1] in self.ring:
            self.is_open[writer] &= not (stream[-1].ended or stream[-1].discarded)
            if stream[-1].discarded:
                self.dropped += bool(self.unrolls[writer])
                self.streams[writer], self.unrolls[writer] = [], []

    def add(self, writer, goes_on, flags, related=True):
        self.correct(writer)
        key, last = len(self.all), self.last[writer]
        number = self.base + key
        obs = last.next_obs if last and goes_on else 1000 + number
        joined = related and last and goes_on and self.is_open[writer]
        priority = (
            max((row.priority for row in self.live if self.has_priority(row)), default=0) or 1
        )
        values = (obs, number, number + 1, key % 5, *map(bool, flags), -number)
        episode, stream = last.episode if joined else [], self.streams[writer] if related else []
        row = Row(*values, key, priority, episode, len(episode), stream, related)
        row.stream.append(row)
        row.episode.append(row)
        self.all.append(row)
        self.ring.append(row)
        while len(self.ring) > self.capacity or self.frames_used() > self.pool:
            del self.ring[0]
        if related:
            self.last[writer], self.is_open[writer] = row, not row.ended
        if self.queue:
            (unroll := self.unrolls[writer] if related else []).append(row)
            if len(unroll) == self.queue.length:
                self.waiting.append(unroll[0])
                self.drop(unroll[:1] * (unroll[0].stream is not row.stream))
                unroll.clear()
        self.drop([start for start in self.waiting if not self.has_history(start, 0)])
        return values

    def discard(self, row):
        """Its stream falls into three. Returns the number of rows."""
        episode, stream = row.episode, row.stream
        count = sum(each in self.ring for each in episode)
        first, end = (
            stream.index(row) - min(row.step, stream.index(row)),
            stream.index(episode[-1]) + 1,
        )
        for each in episode:
            each.discarded = True
        for part in filter(None, (stream[:first], stream[first:end], stream[end:])):
            for each in part:
                each.stream = part
        self.streams = [own[-1].stream if own is stream else own for own in self.streams]
        length = self.queue and self.queue.length
        self.drop(
            [x for x in self.waiting if x.discarded or len(x.stream) - x.stream.index(x) < length]
        )
        return count

    def close_gaps(self):
        """As a copy does. If there are any between its rows, they all get new keys."""
        self.ring = self.live
        if self.ring and self.ring[0].key != len(self.all) - len(self.ring):
            for row in self.ring:
                row.key = len(self.all)
                self.all.append(row)

    def would_lose_unroll(self, count):
        """Whether so many more rows would evict a waiting one, or what takers read before it."""
        evicted = self.ring[: max(len(self.ring) + count - self.capacity, 0)]
        return any(
            start.stream is row.stream
            and 0 <= row.stream.index(start) - row.stream.index(row) <= self.reach
            for row in evicted
            for start in self.waiting
        )

    def drop(self, starts):
        self.waiting = [start for start in self.waiting if start not in starts]
        self.dropped += len(starts)

    def take(self, count, history=0):
        """The unrolls' first rows, or None if there are too few."""
        while len(self.waiting) >= count:
            starts = self.waiting[:count]
            if not (lacking := [row for row in starts if not self.has_history(row, history)]):
                del self.waiting[:count]
                return starts
            self.drop(lacking[:1])
        return None

    def observation(self, value, padded=False):
        if not self.nested:
            return value
        arm = {"joint": value, "word": scaled(value, spelt)}
        more = {name: scaled(value, MORE[name][1]) for name in self.more}
        if "crowd" in more and not padded:
            each = [[x] * lengths_of(x) for x in np.ravel(value).tolist()]
            more["crowd"] = each if np.ndim(value) else each[0]
        return {"arm": arm, "eye": scaled(value, SCALES[".eye"])} | more

    def play(self, writers, count):
        """Give the model and a buffer the same steps: in turns, with ends and cuts."""
        rng = random.Random(self.base + len(self.all))
        for _ in range(count):
            flags = rng.choices([(0, 0), (1, 0), (0, 1)], [10, 2, 1])[0]
            self.add(writer := rng.randrange(len(writers)), rng.random() > 0.05, flags)
            row = self.all[-1]
            row.priority = rng.randint(1, 4)
            obs, next_obs = map(self.observation, (row.obs, row.next_obs))
            others = {name: row.value(name) for name in self.extras}
            others |= {"priority": row.priority} if self.priority else {}
            writers[writer].add(obs, row.action, next_obs, row.reward, *flags, **others)

    def frames_used(self):
        return sum(1 if row.step and self.has_history(row, 1) else 2 for row in self.live)

    def has_priority(self, row):
        return not self.priority or row.step % self.priority.stride == 0

    def has_history(self, row, steps):
        """Whether it is stored, with that many of its episode's earlier steps."""
        earliest = row.episode[max(row.step - steps, 0)]
        return bool(self.ring) and not row.discarded and earliest.key >= self.ring[0].key

    def is_complete(self, episode):
        first, last = episode[0], episode[-1]
        return first.related and self.has_history(first, 0) and last.ended

    def goals(self, row, asked):
        first = {"final": -1, "episode": 0}.get(asked.future, row.step)
        return [each for each in row.episode[first:] if self.has_history(each, asked.stacked)]

    def fits(self, row, asked):
        run = row.stream if asked.across_episodes else row.episode
        return bool(asked.pad) or run.index(row) + asked.length <= len(run)

    def has_target(self, row, asked):
        """Whether a draw with `next_fields` may start here."""
        has_next = row.step + asked.n_step < len(row.episode)
        return not asked.next_fields or has_next or row.episode[-1].terminated

    def transition(self, row, asked, leaves, goal=None):
        """What reading this row should give, by dotted name."""
        episode, end = row.episode, row.step + asked.n_step
        span, after = episode[row.step : end], episode[end : end + 1]
        item = {"key": row.key}
        for leaf in named(asked.fields, leaves):
            is_of_last = leaf.startswith(("next_obs", "terminated", "truncated"))
            item[leaf] = asked.read(span[-1] if is_of_last else row, leaf)
        if asked.gamma is not None:
            item["n_steps"] = len(span)
            item["discount"] = 0 if span[-1].terminated else asked.gamma ** len(span)
            if "reward" in item:
                item["reward"] = sum(asked.gamma**i * each.reward for i, each in enumerate(span))
        for name, offsets in asked.offsets.items():
            centre = span[-1] if name.startswith("next_obs") else row
            steps = [centre.step + offset for offset in offsets]
            pads = item[f"is_pad.{name}"] = [not 0 <= step < len(episode) for step in steps]
            nearest = [episode[min(max(step, 0), len(episode) - 1)] for step in steps]
            for leaf in named([name], named(asked.fields, leaves)):
                item[leaf] = [
                    0 if is_pad and asked.padding == "zero" else each.value(leaf)
                    for each, is_pad in zip(nearest, pads, strict=True)
                ]
        for leaf in asked.next_fields:
            item |= {f"next_{leaf}": after[0].value(leaf) if after else 0, "has_next": bool(after)}
        if asked.future:
            assert goal in self.goals(row, asked)
            item |= {"future_key": goal.key, "future_steps": goal.step - row.step}
            item |= {f"future_{x}": asked.read(goal, x) for x in named(asked.future_fields, leaves)}
        return item

    def window(self, start, asked, leaves, length):
        """What reading the window that starts here should give, by dotted name."""
        run = start.stream if asked.across_episodes else start.episode
        at, last, steps = run.index(start), run[-1], []
        gathered = named(asked.fields, leaves)
        blank = {x: [0] * n if (n := asked.frames_of(x)) else 0 for x in gathered}
        blank |= asked.pad_values | {"key": -1, "mask": False, "is_first": False}
        for number in range(at - asked.burn_in, at + length):
            row, step = run[number] if 0 <= number < len(run) else None, blank.copy()
            if row and self.has_history(row, asked.stacked):
                step = {leaf: asked.read(row, leaf) for leaf in gathered}
                step |= {"key": row.key, "mask": True, "is_first": row.step == 0}
            elif number >= len(run) and asked.pad == "absorbing" and last.terminated:
                for leaf in named(STORED[:3] + STORED[4:6], gathered):
                    step[leaf] = asked.read(last, f"next_{leaf}" if leaf[:3] == "obs" else leaf)
            steps.append(step)
        item = {name: [step[name] for step in steps] for name in blank}
        if not asked.across_episodes:
            del item["is_first"]
        first = self.all[next(step["key"] for step in steps if step["mask"])]
        item |= {f"start_{x}": asked.read(first, x) for x in named(asked.start_fields, leaves)}
        return item | {"start_key": start.key}
