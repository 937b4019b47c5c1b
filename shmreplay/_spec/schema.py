"""A row's named fields, and the flat list of leaves that the core sees."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import SchemaError
from .._util.checks import as_array
from .._util.tree import Path, Tree, dotted, map_leaves, prune, walk
from .convert import convert
from .field import Field, fields_of, max_length_of, varies, zeros
from .flatten import flatten, form_of
from .lengths import with_limits

STANDARD = ("obs", "action", "next_obs", "reward", "terminated", "truncated")
RESERVED = frozenset(STANDARD) | {
    *("key", "weight", "discount", "n_steps", "has_next", "mask", "start_key", "index"),
    *("astuple", "asdict", "stack", "concatenate", "add_new_batch_dim", "to_torch", "by_time"),
    *("returns", "valid", "gather"),
    *("self", "priority", "timeout", "consecutive", "info", "actions", "keys"),
}
MAX_ROW_BYTES = 2**30
FLAG, PRIORITY = Field((), bool), Field((), "float64")


class Leaf(NamedTuple):
    name: str
    path: Path
    field: Field


class Schema:
    def __init__(
        self,
        obs: Any,
        action: Any,
        extras: Mapping[str, Any] | None = None,
        reward: Any = None,
        max_length: Any = None,
    ) -> None:
        if not isinstance(extras, (Mapping, type(None))):
            raise TypeError(f"extras must map names to spaces, not be a {type(extras).__name__}")
        self.extras = tuple(map(_check_extra_name, extras or ()))
        spaces = dict(
            zip(STANDARD, (obs, action, obs, _check_reward(reward), FLAG, FLAG), strict=True)
        )
        spaces.update(extras or {})
        fields = {name: fields_of(x, (name,)) for name, x in spaces.items() if name != "next_obs"}
        fields = with_limits(fields, max_length)
        self.fields = {
            name: map_leaves(lambda x: x, fields.get(name, fields["obs"])) for name in spaces
        }
        self.leaves = [Leaf(dotted(path), path, field) for path, field in walk(self.fields)]
        if len(self.leaves) > _core.MAX_LEAVES:
            raise SchemaError(
                f"a row holds at most {_core.MAX_LEAVES} arrays, counting obs and next_obs, not "
                f"{len(self.leaves)}; join small fields into larger ones"
            )
        # Empty axes count as 1 here, because NumPy limits the product of the others.
        size = sum(
            math.prod(n or 1 for n in (max_length_of(f), *f.shape)) * f.dtype.itemsize
            for *_, f in self.leaves
        )
        if size > MAX_ROW_BYTES:
            raise SchemaError(f"a row holds at most {MAX_ROW_BYTES:,} bytes, not {size:,}")

        self.row_bytes = size  # at most
        self._forms = {name: form_of(tree) for name, tree in self.fields.items()}
        positions = itertools.count()
        self.positions: dict[str, Tree] = map_leaves(lambda _: next(positions), self.fields)
        self.varying = [at for at, leaf in enumerate(self.leaves) if varies(leaf.field)]
        if self.varying and "lengths" in self.extras:
            raise SchemaError("a batch has 'lengths' beside fields that vary; rename this extra")
        self._first_leaves = {name: self.leaves_of(name)[0] for name in self.fields}
        self.n_obs = len(self.leaves_of("obs"))
        # Then the six standard arguments of a write are the leaves as they stand.
        self.is_plain = not self.extras and all(isinstance(f, Field) for f in self.fields.values())

    def leaves_of(self, name: str) -> list[int]:
        return [position for _, position in walk(self.positions[name])]

    def varies(self, name: str) -> bool:
        """Whether any part of a field does, in length."""
        return any(varies(field) for _, field in walk(self.fields[name]))

    def leaves_named(self, name: str) -> set[int]:
        """Those of a field, or of a part of one whose path is dotted. Empty if there is none."""
        if name in self.fields:
            return set(self.leaves_of(name))
        return self._parts_named(name)

    def _parts_named(self, name: str) -> set[int]:
        return {
            position
            for position, (_, path, _) in enumerate(self.leaves)
            if any(dotted(path[:depth]) == name for depth in range(2, len(path) + 1))
        }

    def select(
        self, option: str, names: Iterable[str] | None, among: Collection[str]
    ) -> dict[str, Tree]:
        """The `positions` of the fields and parts that are named; by default, of all `among`."""
        chosen: set[int] = set()
        for name in among if names is None else names:
            leaves = {at for at in self.leaves_named(name) if self.leaves[at].path[0] in among}
            if not leaves:
                parts = [
                    leaf.name for leaf in self.leaves if leaf.path[0] in among and leaf.path[1:]
                ]
                raise SchemaError(f"{option} cannot have {name!r}; choose from {[*among, *parts]}")
            chosen |= leaves
        selected: dict[str, Tree] = prune(self.positions, chosen.__contains__) or {}
        return selected

    def observed(self, option: str, key: str) -> list[int]:
        """The leaves of one key of the observation, in obs and then in next_obs."""
        leaves = sorted(at for at in self._parts_named(f"obs.{key}") if at < self.n_obs)
        if not leaves:
            keys = [dotted(leaf.path[1:]) for leaf in self.leaves[: self.n_obs] if leaf.path[1:]]
            choices = f"choose from {keys}" if keys else "it is one array, so name no keys"
            raise SchemaError(
                f"{option} has {key!r}, which is no key of the observation; {choices}"
            )
        return leaves + [at + self.leaves_of("next_obs")[0] for at in leaves]

    def convert(self, position: int, value: Any, lead: tuple[int, ...]) -> NDArray[Any]:
        """The core calls this for values that it cannot use as they are."""
        if position < len(self.leaves):
            leaf = self.leaves[position]
            return convert(leaf.name, leaf.field, value, lead)
        if lead and not isinstance(value, (list, tuple)) and as_array(value).ndim == 0:
            return np.full(lead, convert("priority", PRIORITY, value))
        return convert("priority", PRIORITY, value, lead)

    def flatten(
        self, standard: tuple[Any, ...], extras: Mapping[str, Any], *, batched: bool = False
    ) -> tuple[Any, ...]:
        """A write's arguments as leaves. With five standard ones, obs is left to the stream."""
        self.check_extras(extras)
        leaves: list[Any] = [None] * self.n_obs if len(standard) < len(STANDARD) else []
        names = STANDARD[-len(standard) :]
        for name, value in (
            *zip(names, standard, strict=True),
            *((n, extras[n]) for n in self.extras),
        ):
            flatten(self._forms[name], value, (name,), batched, leaves)
        return tuple(leaves)

    def flatten_field(self, name: str, value: Any, *, batched: int = False) -> tuple[Any, ...]:
        """`batched` may be a number of leading axes."""
        leaves: list[Any] = []
        flatten(self._forms[name], value, (name,), batched, leaves)
        return tuple(leaves)

    def copy_leaves(self, name: str, value: Any) -> list[NDArray[Any]]:
        """A checked, private copy of one field's value in one row, as leaves."""
        first = self._first_leaves[name]
        leaves = enumerate(self.flatten_field(name, value), first)
        return [self.convert(at, leaf, ()) for at, leaf in leaves]

    def copy_field(self, name: str, value: Any, lead: tuple[int, ...] = ()) -> Tree:
        """A checked, private copy of one field's value."""
        leaves = iter(self.flatten_field(name, value, batched=len(lead)))
        return map_leaves(lambda at: self.convert(at, next(leaves), lead), self.positions[name])

    def edits(self, fields: Mapping[str, Any], lead: tuple[int, ...]) -> dict[str, Tree]:
        """The checked values of an update."""
        editable = ("action", "reward", "terminated", "truncated", *self.extras)
        if not fields or fields.keys() - editable:
            raise SchemaError(f"update takes some of {list(editable)}, but got {list(fields)}")
        return {name: self.copy_field(name, value, lead) for name, value in fields.items()}

    def with_extras(self, extras: Mapping[str, Any] | None, max_length: Any) -> Schema:
        """With more extras, after its own. Their rows may all be zeros."""
        fields, own = self.fields, {name: self.fields[name] for name in self.extras}
        if not isinstance(extras, (Mapping, type(None))):
            raise TypeError(f"extras must map names to spaces, not be a {type(extras).__name__}")
        for name, space in (extras or {}).items():
            if name in own and fields_of(space, (name,)) != own[name]:
                raise SchemaError(
                    f"{name!r} is a field already, as {own[name]}; change it with like=, or give "
                    "the new one another name"
                )
            own.setdefault(name, space)
        schema = Schema(fields["obs"], fields["action"], own, fields["reward"], max_length)
        for name, _, field in schema.leaves[len(self.leaves) :]:
            convert(name, field, zeros(field, 1), (1,))
        return schema

    def check_extras(self, extras: Mapping[str, Any]) -> None:
        for name in extras:
            if name not in self.extras:
                raise SchemaError(f"{name!r} is not a field; the extras are {list(self.extras)}")
        if len(extras) < len(self.extras):
            name = next(name for name in self.extras if name not in extras)
            raise SchemaError(f"{name!r} is missing; it expects {self.fields[name]}")


def _check_reward(space: Any) -> Field:
    field = Field() if space is None else fields_of(space, ("reward",))
    if not isinstance(field, Field) or field.dtype != np.float32 or varies(field):
        raise SchemaError(f"reward must be one float32 array, such as Field(3), not {space!r}")
    return field


def _check_extra_name(name: Any) -> str:
    if not isinstance(name, str) or not name:
        raise SchemaError(f"an extra's name must be a string that is not empty, not {name!r}")
    if name in RESERVED or name.startswith(("_", "next_")):
        raise SchemaError(f"{name!r} is reserved, as are _* and next_*; rename this extra")
    return name
