"""What the plans of rows and of windows have in common."""

from __future__ import annotations

from typing import Any

from .._spec.spec import Spec
from .._util.tree import Tree
from .plan import Asked

Need = tuple[str, str] | None  # what a start must have, and the way to ask for less


def select_fields(spec: Spec, fields: tuple[str, ...] | None) -> dict[str, Tree]:
    stored = fields and tuple(name for name in fields if name not in ("key", "weight"))
    return spec.schema.select("fields", stored, spec.schema.fields)


def frames_by_leaf(spec: Spec, asked: Asked) -> tuple[dict[int, int], dict[str, Any]]:
    """Also gives the query's options for them."""
    schema, stacks, frames = spec.schema, asked.n_frames, {}
    if not stacks and not asked.offsets and asked.padding != "repeat":
        raise ValueError(
            "padding is for frame stacks and offsets; pass n_frames or offsets with it"
        )
    if isinstance(stacks, int):
        frames = dict.fromkeys(schema.leaves_of("obs") + schema.leaves_of("next_obs"), stacks)
    for key, count in stacks if isinstance(stacks, tuple) else ():
        for leaf in schema.observed("n_frames", key):
            if frames.setdefault(leaf, count) != count:
                raise ValueError(f"n_frames has two counts for {schema.leaves[leaf].name!r}")
    history = max(frames.values(), default=1) - 1
    return frames, {"history": history, "reach": history, "repeat_edges": asked.padding == "repeat"}


def describe_needs(spec: Spec, asked: Asked, method: str, history: int, *needs: Need) -> str:
    present, priority = [need for need in needs if need], spec.options.priority
    if method == "STRATIFIED" and priority and priority.stride > 1:
        wanted = f"a priority, as steps at a multiple of {priority.stride:,} have"
        present.append((wanted, 'pass method="uniform"'))
    if history:
        fix = "reach less far back with offsets or n_frames" if asked.offsets else "lower n_frames"
        present.append((f"its {history:,} earlier frames still stored", fix))
    if asked.newest:
        present.append((f"a place among the newest {asked.newest:,}", "raise newest"))
    wanted, fixes = (" and ".join(x for x, _ in present), ", or ".join(x for _, x in present))
    return f"a start with {wanted}; {fixes}"
