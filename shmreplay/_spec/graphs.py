"""What makes a dict of fields a graph, and its values a whole one."""

from __future__ import annotations

from typing import Any

from .._errors import SchemaError
from .._util.tree import Path, Tree, dotted
from .convert import convert
from .field import Field


def is_graph(fields: Tree) -> bool:
    if not isinstance(fields, dict) or fields.keys() - {"edges"} != {"nodes", "edge_links"}:
        return False
    links = fields["edge_links"]
    return isinstance(links, Field) and links.shape == (None, 2) and links.dtype.kind in "iu"


def check_graph(path: Path, fields: list[tuple[Path, Field]], leaves: list[Any], axes: int) -> None:
    """Once graphs are joined into a batch, a stray link would reach into another of them."""
    if axes:
        if all(map(_has_length, leaves)):  # or else `convert` names the mistake
            for row in zip(*leaves, strict=False):
                check_graph(path, fields, list(row), axes - 1)
        return
    parts = {part: (field, leaf) for (part, field), leaf in zip(fields, leaves, strict=True)}
    name = dotted((*path, "edge_links"))
    links = convert(name, *parts.pop(("edge_links",)))
    least, most = (int(links.min()), int(links.max())) if len(links) else (0, -1)
    for part, (_, leaf) in parts.items():
        if not _has_length(leaf):
            continue
        if part[0] == "edges" and len(leaf) != len(links):
            raise SchemaError(
                f"{dotted(path + part)!r} has length {len(leaf):,}, and {name!r} has "
                f"{len(links):,}; each edge needs one of both"
            )
        if part[0] == "nodes" and (least < 0 or most >= len(leaf)):
            raise SchemaError(
                f"{name!r} links node {least if least < 0 else most}, but "
                f"{dotted(path + part)!r} has {len(leaf):,}, numbered from 0"
            )


def _has_length(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or bool(getattr(value, "shape", ()))
