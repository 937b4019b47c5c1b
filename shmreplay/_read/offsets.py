"""Planning `offsets`: for some fields, the steps at given distances from the drawn row."""

from __future__ import annotations

from collections.abc import Collection

from .._spec.spec import Spec
from .._util.tree import Tree, walk
from .plan import Asked, Spread

HOPS_A_SEEK = 16  # following this many links costs about what seeking one step does


class Offsets:
    def __init__(
        self, spec: Spec, asked: Asked, fields: dict[str, Tree], stacked: Collection[int]
    ) -> None:
        """`fields` are those that the read gathers, and `stacked` the leaves of `n_frames`."""
        self.by_name: dict[str, Spread] = {}
        self.by_leaf: dict[int, tuple[int, ...]] = {}
        self.history = self.following = 0  # steps of the path before the start and after the span
        self.reach = 0  # earlier steps that must be stored
        self.sought: list[Spread] = []  # those that lie too far apart to have a run of steps
        schema, limit, gathered = spec.schema, spec.capacity, {at for _, at in walk(fields)}
        for name, given in asked.offsets or ():
            named = walk(schema.select("offsets", [name], schema.fields))
            if not (leaves := [at for _, at in named if at in gathered]):
                raise ValueError(f"offsets has {name!r}, which fields leaves out; add it to fields")
            # No episode has more stored steps than the buffer has rows.
            offsets = tuple(min(max(offset, -limit), limit) for offset in given)
            for at in leaves:
                leaf = schema.leaves[at].name
                if at in stacked:
                    raise ValueError(
                        f"{leaf!r} is in both n_frames and offsets; keep one, or stack only other "
                        "keys with n_frames={key: count}"
                    )
                if self.by_leaf.setdefault(at, offsets) != offsets:
                    raise ValueError(f"offsets has two lists of steps for {leaf!r}; keep one")
            is_from_last = schema.leaves[leaves[0]].path[0] == "next_obs" and asked.n_step > 1
            spread = self.by_name[name] = "last_row" if is_from_last else "each_row", offsets
            self.reach = max(self.reach, -min(offsets))
            if max(*offsets, 0) - min(*offsets, 0) > HOPS_A_SEEK * len(offsets):
                self.sought += [spread] * (spread not in self.sought)
                continue
            within_span = 0 if is_from_last else min(asked.n_step, limit) - 1
            self.history = max(self.history, -min(offsets))
            self.following = max(self.following, max(offsets) - within_span)
