"""The options that a buffer is created with, and that its files keep."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

from .. import _core
from .._util.checks import as_names, one_of, real, whole

MAX_ALPHA = 7  # any float32 priority to this power still fits in a float64
USUAL_SPARE = 0.1  # older files have it beside `memory`, and where no size was given


def _set(options: object, **values: Any) -> None:
    for name, value in values.items():
        object.__setattr__(options, name, value)


@dataclass(frozen=True)
class Rank:
    """Draw row i with probability proportional to `rank(i) ** -alpha`.

    Between sorts, a row's position in a binary heap stands in for its rank. A sample first sorts
    the heap if `rebalance_every` changes have built up: by default, a tenth of the current size.
    With `exact`, ranks are true at every draw, nothing is ever sorted, and rows of equal priority
    are equally likely.
    `beta` is the default exponent of the importance weights. Only steps whose number is a multiple
    of `stride` have a priority.
    """

    alpha: float = 0.7
    beta: float = 0.5
    rebalance_every: int | None = None
    _: KW_ONLY
    exact: bool = False
    stride: int = 1

    def __post_init__(self) -> None:
        _set(self, alpha=real("alpha", self.alpha, 0, MAX_ALPHA), beta=real("beta", self.beta))
        _set(self, stride=whole("stride", self.stride))
        _set(self, exact=bool(self.exact))
        if self.rebalance_every is not None:
            if self.exact:
                raise ValueError("exact=True never sorts; leave out rebalance_every")
            _set(self, rebalance_every=whole("rebalance_every", self.rebalance_every, 1, 2**62))


@dataclass(frozen=True)
class Proportional:
    """Draw row i with probability proportional to `(priority(i) + epsilon) ** alpha`.

    `beta` is the default exponent of the importance weights. Only steps whose number is a multiple
    of `stride` have a priority.
    """

    alpha: float = 0.6
    beta: float = 0.4
    epsilon: float = 1e-6
    _: KW_ONLY
    stride: int = 1

    def __post_init__(self) -> None:
        _set(self, alpha=real("alpha", self.alpha, 0, MAX_ALPHA), beta=real("beta", self.beta))
        _set(
            self,
            epsilon=real("epsilon", self.epsilon, 0, 1e38),
            stride=whole("stride", self.stride),
        )


@dataclass(frozen=True)
class SharedFrames:
    """Store each frame once, however many observations it is part of. Lossless, but for `jpeg`.

    With `stack=None` an observation is one frame. With `stack=k` its first axis is k frames that
    slide. With an `axis`, the frames are joined along that one, whose length is a multiple of
    `stack`. `only` names the keys of the observation that are frames; the others are stored
    plainly. `compress` stores only what changes from frame to frame. `jpeg` is a quality, from 1 to
    100, at which to keep uint8 pictures of one or three channels.

    The pool of frames takes memory as rows need it. `memory` fixes it at that many bytes instead,
    and `spare` at `capacity * (1 + spare)` frames, or a fifth of their size with `compress`. If a
    fixed pool runs out, the oldest rows leave early.
    """

    stack: int | None = None
    spare: float | None = None
    _: KW_ONLY
    only: Iterable[str] | None = None
    axis: int | None = None
    compress: bool = False
    memory: float | None = None
    jpeg: int | None = None

    def __post_init__(self) -> None:
        if self.stack is not None:
            _set(self, stack=whole("stack", self.stack, 1, _core.MAX_STACK))
        if self.spare is not None:
            _set(self, spare=real("spare", self.spare, 0, 1000))
        if self.only is not None:
            _set(self, only=as_names("only", self.only))
            if not self.only:
                raise ValueError("only names no key; name some, or leave out frames")
        if self.axis is not None:
            _set(self, axis=whole("axis", self.axis, -_core.MAX_DIMS, _core.MAX_DIMS - 1))
            if self.stack is None:
                raise ValueError("axis is where a stack's frames are joined; pass stack with it")
        _set(self, compress=bool(self.compress))
        if self.jpeg is not None:
            _set(self, jpeg=whole("jpeg", self.jpeg, 1, 100))
            if self.compress:
                raise ValueError("jpeg replaces compress; leave one out")
            if self.stack is not None:
                raise ValueError(
                    "jpeg cannot be used with stack; store single frames, and draw with n_frames"
                )
        if self.memory is not None:
            _set(self, memory=int(real("memory", self.memory, 1, 2**46)))
            if self.spare not in (None, USUAL_SPARE):
                raise ValueError("memory replaces spare; leave one out")


def growing(frames: SharedFrames | None) -> SharedFrames | None:
    """The same, in a pool of no fixed size."""
    return frames and replace(frames, spare=None, memory=None)


@dataclass(frozen=True)
class RateLimit:
    """Keep the rows sampled near `samples_per_insert` times the rows added.

    The balance is `added * samples_per_insert - sampled`, counted from the first batch drawn. A
    write waits while it is above `tolerance`, and a draw while it is below `-tolerance`.
    """

    samples_per_insert: float
    tolerance: float

    def __post_init__(self) -> None:
        ratio = real("samples_per_insert", self.samples_per_insert, 1e-12, 1e12)
        _set(self, samples_per_insert=ratio, tolerance=real("tolerance", self.tolerance))


@dataclass(frozen=True)
class Queue:
    """Cut each stream into unrolls of `length` steps, which `take` gives out once each.

    By default, a write waits rather than overwrite an unroll that has not been taken, or raises
    `BufferFull` if its own thread is the taker. With a number, it waits while `depth` unrolls are
    waiting. With `None` it never does, and an unroll that loses a row is dropped.
    """

    length: int
    depth: int | Literal["auto"] | None = "auto"

    def __post_init__(self) -> None:
        _set(self, length=whole("length", self.length, 1, 2**24))
        if isinstance(self.depth, str):
            one_of("depth", self.depth, {"auto": None})
        elif self.depth is not None:
            _set(self, depth=whole("depth", self.depth))


@dataclass(frozen=True)
class LinearSchedule:
    """`schedule(step)` is `start` until `delay`, `end` from `delay + steps`, and linear between."""

    start: float
    end: float
    steps: float
    delay: float = 0

    def __post_init__(self) -> None:
        real("start", self.start, -1e300)
        real("end", self.end, -1e300)
        real("steps", self.steps)
        real("delay", self.delay)

    def __call__(self, step: float) -> float:
        if step >= self.delay + self.steps:
            return float(self.end)
        if step <= self.delay:
            return float(self.start)
        return float(self.start + (self.end - self.start) * (step - self.delay) / self.steps)


KINDS: dict[str, tuple[type, ...]] = {
    "priority": (Rank, Proportional),
    "frames": (SharedFrames,),
    "limit": (RateLimit,),
    "queue": (Queue,),
}


@dataclass(frozen=True)
class Options:
    """What `buffer.options` gives: the constructor's arguments of the same names."""

    priority: Rank | Proportional | None = None
    frames: SharedFrames | None = None
    limit: RateLimit | None = None
    on_full: Literal["overwrite", "reject"] = "overwrite"
    _: KW_ONLY
    queue: Queue | None = None

    def __post_init__(self) -> None:
        for name, kinds in KINDS.items():
            value = getattr(self, name)
            if value is not None and type(value) not in kinds:
                choices = " or ".join(f"{kind.__name__}(...)" for kind in kinds)
                raise TypeError(f"{name} must be None or {choices}, not {value!r}")
        one_of("on_full", self.on_full, dict.fromkeys(("overwrite", "reject")))
