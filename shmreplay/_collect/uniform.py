"""The default policy: uniform over the action space."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from .._spec.field import Field, max_length_of
from .._spec.schema import Schema
from .._util.tree import Tree, map_leaves, walk
from .masks import KEY, fit_mask, has_mask
from .policy import Act

BLOCK_VALUES = 4096  # one call to a space's `sample` costs more than a cheap environment's step
END_CHANCE = 0.25  # after each element of a `Sequence`, as in Gymnasium


def unsupported(space: Any, schema: Schema, extras: tuple[str, ...]) -> ValueError | None:
    """Why the default policy cannot act here."""
    for _, part in walk(_parts(space)):
        if isinstance(part, spaces.Box) and not part.is_bounded():
            return ValueError(f"{part} is unbounded, so it has no uniform action; pass a policy")
        if isinstance(part, spaces.Graph):
            return ValueError(f"{part} has no uniform action; pass a policy")
    shapes: dict[str, tuple[int, ...]] = {"log_prob": ()}
    if any(isinstance(part, (spaces.Text, spaces.Sequence)) for _, part in walk(_parts(space))):
        shapes.clear()  # its short values are each more likely than its long ones
    if isinstance(space, spaces.Discrete):
        shapes["probs"] = shapes["action_mask"] = (int(space.n),)
    for name in extras:
        field = schema.fields[name]
        if not isinstance(field, Field) or field.shape != shapes.get(name):
            return ValueError(
                f"the default policy can fill in extras of the shapes {shapes}, but not {name!r}, "
                f"which is {field}; "
                "pass a policy that returns Act(action, **extras), or name it in from_info"
            )
    return None


class UniformPolicy:
    def __init__(
        self, space: Any, fields: Tree, extras: tuple[str, ...], rng: np.random.Generator
    ) -> None:
        self._space, self._fields, self._rng = copy.deepcopy(space), fields, rng
        self._parts = _parts(self._space)
        self._space.seed(int(rng.integers(2**32)))
        self._wanted = extras
        self.extras = self._extras(None)  # where there is no mask
        self._actions = self._draw_in_blocks()

    def act(self, obs: Any, info: dict[str, Any]) -> Any:
        may_have_mask = KEY in info or type(obs) is not np.ndarray
        if not may_have_mask or (mask := self._mask(obs, info)) is None:
            return Act(next(self._actions), **self.extras) if self._wanted else next(self._actions)
        if isinstance(self._space, spaces.Discrete):
            allowed = np.flatnonzero(mask)
            choice = allowed[int(self._rng.random() * len(allowed))] if len(allowed) else 0
            action = int(self._space.start + choice)
        else:
            action = self._space.sample(mask)
        return Act(action, **self._extras(mask))

    def _mask(self, obs: Any, info: dict[str, Any]) -> Tree:
        for name, place in (("info", info), ("obs", obs)):
            if has_mask(place):
                try:
                    return fit_mask(self._parts, place[KEY])
                except ValueError as error:
                    raise ValueError(
                        f"cannot use {name}[{KEY!r}]: {error}; pass a policy, which may ignore it"
                    ) from None
        return None

    def draw(self, count: int) -> Tree:
        """That many actions, with a leading axis."""
        return map_leaves(partial(_draw, count=count, rng=self._rng), self._parts, self._fields)

    def _draw_in_blocks(self) -> Iterator[Any]:
        values = sum(_size(part) for _, part in walk(self._parts))
        count = BLOCK_VALUES // max(values, 1) + 1
        while True:
            block = self.draw(count)
            if isinstance(self._space, spaces.Discrete):
                yield from block.tolist()
            elif isinstance(block, np.ndarray) and block.ndim > 1:
                yield from block
            else:
                for i in range(count):
                    yield map_leaves(_row(i), block, self._parts)

    def _extras(self, mask: Any) -> dict[str, Any]:
        if not self._wanted:
            return {}
        values: dict[str, Any] = {"log_prob": -_log_size(self._parts, mask)}
        if isinstance(self._space, spaces.Discrete):
            allowed = np.ones(self._space.n, bool) if mask is None else np.array(mask, bool)
            # With nothing allowed, the action is the first, as it is in Gymnasium.
            probs = allowed / allowed.sum() if allowed.any() else np.arange(self._space.n) == 0
            values.update(action_mask=allowed, probs=probs.astype(np.float32))
        return {name: values[name] for name in self._wanted}


def _size(part: Any) -> int:
    if isinstance(part, spaces.Sequence):
        return BLOCK_VALUES
    return part.max_length if isinstance(part, spaces.Text) else math.prod(part.shape)


def _row(i: int) -> Any:
    whole = (spaces.Discrete, spaces.Text, spaces.Sequence)
    return lambda block, part: block[i] if isinstance(part, whole) else block[i, ...]


def _parts(space: Any) -> Tree:
    """A space as plain dicts and tuples of simple spaces."""
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        space = space.spaces
    if isinstance(space, dict):
        return {key: _parts(part) for key, part in space.items()}
    return tuple(map(_parts, space)) if isinstance(space, tuple) else space


def _limits(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, np.int8), np.ones(space.shape, np.int8)
    return space.start, space.start + (
        (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    )


def _draw(space: Any, fields: Tree, count: int, rng: np.random.Generator) -> Any:
    if isinstance(space, spaces.Sequence):
        limit = min(max_length_of(field) or 0 for _, field in walk(fields))
        return [space.sample((n, None)) for n in rng.geometric(END_CHANCE, count).clip(max=limit)]
    if isinstance(space, spaces.Text):
        return np.array([space.sample() for _ in range(count)], object)
    (low, high), shape = _limits(space), (count, *space.shape)
    if space.dtype.kind != "f":
        return rng.integers(low, high, shape, space.dtype, endpoint=True)
    share = rng.random(shape)
    return np.clip(low * (1 - share) + high * share, low, high).astype(space.dtype)


def _log_size(parts: Tree, mask: Any) -> float:
    """The log of the number, or volume, of the actions that a Gymnasium mask allows."""
    if isinstance(parts, (dict, tuple)):
        keys = parts if isinstance(parts, dict) else range(len(parts))
        return sum(_log_size(parts[key], None if mask is None else mask[key]) for key in keys)
    if mask is None:
        low, high = (np.asarray(limit, np.float64) for limit in _limits(parts))
        sizes = np.atleast_1d(high - low + (parts.dtype.kind != "f"))
        return float(np.log(sizes[sizes > 0]).sum())
    if isinstance(parts, spaces.MultiBinary):  # 2 marks a bit that is free
        return math.log(2) * int(np.count_nonzero(mask == 2))
    return sum(math.log(np.count_nonzero(choices) or 1) for _, choices in walk(mask))
