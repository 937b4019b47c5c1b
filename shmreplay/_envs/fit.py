"""Whether a buffer can hold an environment's steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from .._errors import SchemaError
from .._spec.field import Field, bounds_of, fields_of, place_of
from .._spec.schema import Schema
from .._util.checks import is_text
from .._util.tree import Path, dotted, walk

SCALED_ACTIONS = (
    "sb3_scaled_actions"  # in metadata: the buffer's reader takes [-1, 1] for their range
)
RESCALING = "gymnasium.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))"

Leaves = dict[Path, Field]


def mismatch(spaces: tuple[Any, Any], schema: Schema) -> SchemaError | None:
    """Why the buffer cannot hold steps from these spaces. Dtypes may differ."""
    for name, space in zip(("obs", "action"), spaces, strict=True):
        given, stored = (
            dict(walk(tree, (name,))) for tree in (fields_of(space, (name,)), schema.fields[name])
        )
        if problem := _other_shapes(given, stored) or _wider_range(given, stored):
            return SchemaError(
                f"{problem}; use a buffer that was made for this environment, as by "
                "ReplayBuffer.for_env"
            )
    return None


def unscaled(spaces: tuple[Any, Any], metadata: Mapping[str, Any]) -> SchemaError | None:
    """Why the buffer's reader would take these spaces' actions for other ones."""
    if metadata.get(SCALED_ACTIONS) is not True or not isinstance(actions := spaces[1], Box):
        return None
    if np.allclose(actions.low, -1) and np.allclose(actions.high, 1):
        return None
    return SchemaError(
        "the buffer holds actions scaled to [-1, 1], as a Stable-Baselines3 model reads them, but "
        f"the environment's are {actions}; wrap it in {RESCALING}"
    )


def _other_shapes(*trees: Leaves) -> str | None:
    given, stored = ({leaf: field.shape for leaf, field in tree.items()} for tree in trees)
    if given.keys() != stored.keys() or any(
        given[leaf] != shape and (given[leaf], shape) != ((1,), ())
        for leaf, shape in stored.items()
    ):
        held, found = ({dotted(leaf): x for leaf, x in tree.items()} for tree in (stored, given))
        nesting = ", nested in another way" * (held == found)
        return f"the buffer holds {held}, but the environment gives {found}{nesting}"
    for leaf, field in trees[0].items():
        if place_of(field) != place_of(trees[1][leaf]):
            return (
                f"the environment nests or stacks the Sequence of {dotted(leaf)!r} in another way"
            )
    return None


def _wider_range(given: Leaves, stored: Leaves) -> str | None:
    for path, field in given.items():
        leaf, held = dotted(path), stored[path]
        if is_text(field.dtype) != is_text(held.dtype):
            return f"the buffer holds {leaf!r} as {held}, but the environment gives {field}"
        if (bounds := bounds_of(field)) is None:
            continue
        room = bounds_of(held) or _exact_integers(held.dtype)
        # As Python's integers, since no dtype holds both int64 and uint64.
        low, high, least, most = (np.array(limit, object) for limit in (*bounds, *room))
        if np.any(low < least) or np.any(high > most):
            return (
                f"the buffer holds {leaf!r} from {least} to {most}, but the environment gives "
                f"{low} to {high}"
            )
    return None


def _exact_integers(dtype: np.dtype[Any]) -> tuple[int, int]:
    """The range in which a dtype holds every integer."""
    if dtype.kind == "f":
        most = 2 ** (np.finfo(dtype).nmant + 1)
        return -most, most
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
