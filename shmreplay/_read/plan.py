"""A read as the core understands it: a query, and the arrays that it fills.

csrc/ops/query.h has a query's options, and csrc/ops/sources.c the sources of outputs. Plans are
kept, so building one may be slow.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._batch import Origin, TransitionBatch, batch_of, set_origin
from .._returns import Links
from .._spec.field import Field
from .._spec.jpeg import Jpeg
from .._spec.lengths import padded
from .._spec.spec import Spec
from .._util.tree import Path, Tree, dotted, map_leaves, walk
from .options import DEFAULTS, Request

NO_PRIORITIES = "this buffer has no priorities; create it with Rank() or Proportional()"

Arrays = tuple[NDArray[Any], ...]  # one for each of a plan's outputs
Spread = tuple[str, tuple[int, ...]]  # a track, and offsets from it
Spreads = Mapping[int, Any]  # each leaf's `Output.spread`


class Output(NamedTuple):
    """One array for the core to fill, as csrc/binding/plan.c parses it."""

    name: str
    source: str
    leaf: int = 0
    spread: Any = 0  # a number of frames to stack, or a tuple of offsets
    column: int = 0
    of_future: bool = False


class Asked:
    """A request's options as attributes, with their defaults."""

    def __init__(self, request: Request) -> None:
        self.request, self.call = request, request[0]
        vars(self).update(DEFAULTS, length=None, notes=())
        vars(self).update(request[1:])

    def __getattr__(self, option: str) -> Any:  # only so that mypy accepts any option
        raise AttributeError(option)


class Plan:
    def __init__(self, spec: Spec, asked: Asked, needs: str = "", **query: Any) -> None:
        """`needs` says what a draw lacks if no row suits it, and what to change."""
        self.spec, self.asked, self.request, self.needs = spec, asked, asked.request, needs
        self.query = {name: value for name, value in query.items() if value is not None}
        self.is_draw = query["method"] != "GIVEN"
        self.takes = query["method"] == "QUEUED"
        self.only_measures = query.get("measuring", False)  # for length=None; it copies no fields
        self.joins_steps = False
        self.least_rows = 1  # that a buffer must hold for any of them to suit
        priority = spec.options.priority if query["method"] == "STRATIFIED" else None
        if priority and asked.newest:
            raise ValueError('newest is not for a draw by priority; pass method="uniform" with it')
        self.beta = priority.beta if priority else None  # None unless it draws by priority
        self.why_uniform = 'method="uniform" is not one; leave out method, or beta'
        if spec.options.priority is None:
            self.why_uniform = NO_PRIORITIES
        self.columns: dict[Spread, int] = {}  # where those that are sought begin in a path
        self.per_window = Origin().per_window
        self.places: dict[str, Tree] = {}  # where each field's arrays are among the outputs
        self._outputs: list[Output] = []
        self.varying: dict[int, Field] = {}  # outputs that a reader gives as bytes, one for a value
        self.cameras: dict[int, Jpeg] = {}  # and those that the core does
        self._arrangements: dict[Plan, Any] = {}
        self.keeps_links = False  # for `returns`, if the keys alone do not show them

    def _claim(self, name: str) -> None:
        if name in self.places:
            raise ValueError(
                f"this call adds {name!r} to its batch, and an extra has that name too; "
                "leave the extra out with fields=..."
            )

    def _place(
        self, name: str, leaves: Tree, source: str, spreads: Spreads, of_future: bool
    ) -> None:
        self._claim(name)

        def add(leaf: int) -> int:
            spread = spreads.get(leaf, 0)
            column = self.columns.get((source, spread), 0)
            self._outputs.append(Output(name, source, leaf, spread, column, of_future))
            return len(self._outputs) - 1

        self.places[name] = map_leaves(add, leaves)

    def mark_padding(self, spreads: dict[str, Spread]) -> None:
        """Add `is_pad`, from each name's track and offsets."""
        self._claim("is_pad")
        self.places["is_pad"] = {name: len(self._outputs) + i for i, name in enumerate(spreads)}
        for track, offsets in spreads.values():
            column = self.columns.get((track, offsets), 0)
            self._outputs.append(
                Output("is_pad", f"pads_of_{track}", spread=offsets, column=column)
            )

    def derive(self, *sources: str, prefix: str = "") -> None:
        """Add fields that the core computes, named as their sources."""
        for source in sources:
            self._place(prefix + source, 0, source, {}, of_future=prefix == "future_")

    def gather(
        self,
        fields: dict[str, Tree],
        source: str,
        spreads: Spreads,
        prefix: str = "",
        **sources: str,
    ) -> None:
        """Add stored fields, given by their leaves. `sources` has those that take another one."""
        schema, cameras = self.spec.schema, self.spec.pool.cameras
        for name, leaves in fields.items():
            its_source = sources.get(name, source)
            self._place(prefix + name, leaves, its_source, spreads, of_future=prefix == "future_")
            for (_, leaf), (_, at) in zip(
                walk(leaves), walk(self.places[prefix + name]), strict=True
            ):
                if leaf in schema.varying:
                    self.varying[at] = schema.leaves[leaf].field
                elif leaf in cameras:
                    self.cameras[at] = cameras[leaf]

    @cached_property
    def _all_outputs(self) -> list[tuple[Any, ...]]:
        """The links come last, since `out` has no array for them."""
        links = [Output("links", "to_next")] if self.keeps_links else []
        return [*self._outputs, *links]

    @cached_property
    def compiled(self) -> _core.Plan:
        return _core.Plan(self._all_outputs, self.needs, **self.query)

    @cached_property
    def paths(self) -> list[Path]:
        """Each output's name, which is the same in buffers whose fields are in another order."""
        named = {at: path for path, at in walk(self.places)}
        return [named.get(at, ()) for at in range(len(self._all_outputs))]

    def arrange(self, arrays: Arrays, other: Plan) -> Arrays:
        """The outputs of the same request on another source, in this plan's order.

        An output that the other lacks is the last of `arrays`.
        """
        if (pick := self._arrangements.get(other)) is None:
            places = {path: at for at, path in enumerate(other.paths)}
            pick = self._arrangements[other] = itemgetter(*(places.get(x, -1) for x in self.paths))
        arranged: Arrays = pick(arrays)
        return arranged

    def arrays_of(self, out: TransitionBatch) -> tuple[Any, ...]:
        if not isinstance(out, TransitionBatch):
            raise TypeError(f"out must be an earlier batch, not a {type(out).__name__}")
        if self.varying:
            raise ValueError("fields of varying length change a batch's shape, so leave out out=")
        fields = out.asdict()
        if self._is_flat and fields.keys() == self.places.keys():
            return tuple(map(fields.get, self.places))
        arrays, places = dict(walk(fields)), dict(walk(self.places))
        if arrays.keys() != places.keys():
            raise ValueError(
                f"out must have exactly the fields {list(self.places)}, nested as the buffer's "
                f"are, but it has {list(fields)}; pass a batch from a call with the same options"
            )
        return tuple(map(arrays.get, places))

    @cached_property
    def _is_flat(self) -> bool:
        return all(isinstance(at, int) for at in self.places.values())

    @cached_property
    def _fields_of(self) -> Callable[[Arrays], Tree]:
        return _picker(dict.fromkeys(self.spec.schema.fields) | self.places)

    def assemble(self, arrays: Arrays, out: TransitionBatch | None = None) -> TransitionBatch:
        if self.varying:
            batch = self._padded(arrays)
        else:
            batch = batch_of(self._fields_of(arrays)) if out is None else out
        if self.keeps_links or "mask" in self.places:
            # Copies of the batch keep its links, so a later `out=` must not reach them.
            links = Links(batch.key.copy(), arrays[-1] if self.keeps_links else None)
            set_origin(batch, Origin((links,), self.per_window))
        elif out is not None:
            set_origin(batch, Origin())
        return batch

    def _padded(self, arrays: Arrays) -> TransitionBatch:
        whole, lengths = list(arrays), {}
        columns = padded([(field, arrays[at]) for at, field in self.varying.items()])
        for at, column in zip(self.varying, columns, strict=True):
            whole[at], lengths[dotted(self.paths[at])] = column
        return batch_of(self._fields_of(tuple(whole)) | {"lengths": lengths})


def fill(out: Arrays, arrays: Arrays) -> None:
    """Copy outputs into a caller's arrays, all or none."""
    pairs = list(zip(out, arrays, strict=False))
    for given, array in pairs:
        if (
            type(given) is not np.ndarray
            or given.shape != array.shape
            or given.dtype != array.dtype
        ):
            raise ValueError("out must be a batch from an earlier call with the same options")
    for given, array in pairs:
        np.copyto(given, array)


def _picker(places: Tree) -> Callable[[Arrays], Tree]:
    """As `map_leaves(arrays.__getitem__, places)`, with the walk done beforehand."""
    is_dict = isinstance(places, dict)
    branches = places if is_dict else dict(enumerate(places))
    blank = dict.fromkeys(branches)
    leaves = [(key, at) for key, at in branches.items() if isinstance(at, int)]
    nested = [(key, _picker(x)) for key, x in branches.items() if isinstance(x, (dict, tuple))]

    def pick(arrays: Arrays) -> Tree:
        tree = blank.copy()
        for key, at in leaves:
            tree[key] = arrays[at]
        for key, inner in nested:
            tree[key] = inner(arrays)
        return tree if is_dict else tuple(tree.values())

    return pick
