"""`Mix`: batches that take a set share of their rows from each of several buffers."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Set
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._buffer import ReplayBuffer
from ._errors import SchemaError
from ._read.base import Items, Keys
from ._read.dataset import Dataset
from ._read.moments import MomentsByPath, combined
from ._read.options import Terms, amended
from ._read.parts import PartsReader, ReaderMethod, Routes, split
from ._read.plan import Arrays, Asked, Plan
from ._read.reader import Reader
from ._read.source import Source, reader_of
from ._read.subset import SubsetReader
from ._read.waiting import REASONS
from ._spec.field import Field, max_length_of
from ._spec.options import Options
from ._spec.schema import Schema
from ._spec.spec import Spec
from ._store import SHARD_KEYS, Store
from ._util.checks import real, whole
from ._util.public import public
from ._util.tree import Tree, dotted, map_leaves, walk

MAX_MEMBERS = 1024
FIRST_KEY = _core.MAX_KEY  # above every key of a buffer, so that none takes ours for its own
N_RANGES = FIRST_KEY // SHARD_KEYS  # of keys above that, of which each buffer is given one


@public
class Mix(Source):
    """Draws that take `B * share` rows from each buffer, in random order, and add `source`.

    A count is rounded up or down without bias. `source` is each row's buffer, as an index. Keys are
    the mix's own, so pass them to its updates. It closes nothing.

    Each buffer draws by its own default method, and weights are within its part. `beta` is for
    those that draw by priority. `min_size` and `newest` count in each that has a share. Priorities
    are skipped, or NaN, for a buffer that has none.

    Args:
        buffers: Buffers or datasets with the same fields and tasks. Extras that only some have are
            left out. The options of datasets are those of the mix's draws.
        shares: One for each. They are normalised, equal by default, and can be set at any time.
        balance: Scale each buffer's weights to a mean of 1, so that its share of the loss is its
            share of the rows. With `False`, the largest of each is 1.
    """

    _reader: MixReader

    def __init__(
        self,
        buffers: Iterable[ReplayBuffer | Dataset],
        shares: Iterable[float] | None = None,
        *,
        balance: bool = True,
    ) -> None:
        members = tuple(buffers) if isinstance(buffers, Iterable) else ()
        if not members or not all(
            isinstance(member, (ReplayBuffer, Dataset)) for member in members
        ):
            raise TypeError(f"a Mix takes a list of ReplayBuffers and datasets, not {buffers!r}")
        whole("the number of buffers", len(members), 1, MAX_MEMBERS)
        self._members, self._reader = members, MixReader(members, bool(balance))
        self.shares = [1] * len(members) if shares is None else shares

    def __getstate__(self) -> dict[str, Any]:
        state = {"_members": self._members, "_shares": self.shares}
        return state | {"_offsets": self._reader.offsets, "_balance": self._reader.balance}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Mix.__init__(
            self, state["_members"], state["_shares"], balance=state.get("_balance", False)
        )
        self._reader.offsets = list(map(int, state["_offsets"]))

    def __repr__(self) -> str:
        return f"<Mix of {len(self._members)} buffers with shares {self.shares}>"

    @property
    def shares(self) -> tuple[float, ...]:
        """Each buffer's share of a batch. They add up to 1."""
        return tuple(self._reader.shares.get(i, 0.0) for i in range(len(self._members)))

    @shares.setter
    def shares(self, shares: Iterable[float]) -> None:
        if isinstance(shares, (Mapping, Set, str, bytes)) or not isinstance(shares, Iterable):
            raise TypeError(f"shares must be a list, in the buffers' order, not {shares!r}")
        given = [real("a share", share) for share in shares]
        if len(given) != len(self._members) or not (total := sum(given)):
            raise ValueError(f"shares must be {len(self._members)} numbers, not all 0: {given}")
        self._reader.shares = {i: share / total for i, share in enumerate(given) if share}


class MixReader(PartsReader):
    """Each member reads its rows straight into their places in the one batch."""

    def __init__(self, members: tuple[Source, ...], balance: bool) -> None:
        self._members = [cast(Reader | SubsetReader, reader_of(each)) for each in members]
        self._wholes = [x.whole if isinstance(x, SubsetReader) else x for x in self._members]
        self._stores = [whole.store for whole in self._wholes]
        schemas = [member.spec.schema for member in self._members]
        super().__init__(Spec(_core.MAX_CAPACITY, _shared_schema(schemas), Options(), 0))
        _check_tasks(self.spec.schema, [member.spec.metadata for member in self._members])
        self.defaults = tuple(pair for member in self._members for pair in member.defaults)
        self._left_out = {x for each in schemas for x in each.extras} - {*self.spec.schema.extras}
        self.shares: dict[int, float] = {}  # those above 0
        self.balance, self.offsets = balance, _key_offsets(self._stores)

    def size(self) -> int:
        return sum(member.size() for member in self._members)

    def largest_key(self) -> int:
        return FIRST_KEY

    def stores(self) -> list[Store]:
        return self._stores

    def moments(self, fields: tuple[str, ...], pooled: bool) -> MomentsByPath:
        return combined(member.moments(fields, pooled) for member in self._members)

    def _new_plan(self, asked: Asked) -> Plan:
        if self._left_out and asked.fields is None:
            asked = Asked(amended(asked.request, fields=tuple(self.spec.schema.fields)))
        try:
            plan = super()._new_plan(asked)
        except SchemaError as error:
            if not self._left_out:
                raise
            raise SchemaError(f"{error}. Only some members have {sorted(self._left_out)}") from None
        plan.derive("source")
        plan.per_window += ("source",)
        return plan

    def check_beta(self, plan: Plan) -> None:
        """A member whose share is 0 counts too, so that a change of shares is never an error."""
        if all(member.plan(plan.request).beta is None for member in self._members):
            self._members[0].check_beta(self._members[0].plan(plan.request))

    def _join(self, plan: Plan, items: Items, terms: Terms) -> Arrays:
        chosen: Iterable[int]
        if plan.is_draw:
            chosen = shares = self.shares
            seed = self._stores[min(shares)].core.next_seed()  # so it resumes as that does
            counts = split(items[-1], shares, seed / 2**64)
            source = _core.deal(counts, seed)
            if len(items) > 1:
                source = np.tile(source, (items[0], 1))
        else:
            source, routes = np.zeros(items.shape, np.int64), self.route(items)
            for i, (its, _) in routes.items():
                source[its] = i
            chosen = routes or [0]
        deadline = None if terms.timeout is None else time.monotonic() + terms.timeout
        arrays: Arrays = ()
        last, is_weighted = plan, False
        for i in chosen:
            own = self._members[i].plan(plan.request)
            if deadline is not None:
                terms = terms._replace(timeout=max(deadline - time.monotonic(), 0))
            out, last = arrays and own.arrange(arrays, last), own
            is_weighted = is_weighted or own.beta is not None
            try:
                arrays = self._members[i].carry_out(
                    own, items, terms, out, (source, i, self.offsets[i])
                )
            except REASONS as error:
                name = self._stores[i].name
                raise type(error)(f"buffer {i} of the mix, {name!r}: {error}") from None
        if self.balance and is_weighted and source.size > 1:  # a lone weight would always be 1
            weight = arrays[last.places["weight"]]
            sizes, totals = np.bincount(source.ravel()), np.bincount(source.ravel(), weight.ravel())
            weight *= sizes[source] / totals[source]
        return plan.arrange((*arrays, source), last)

    def priorities(self, keys: Keys) -> NDArray[np.float32]:
        if not any(store.spec.options.priority for store in self._stores):
            raise ValueError("no member has priorities; create one with Rank() or Proportional()")
        return super().priorities(keys)

    def route(self, keys: Keys) -> Routes:
        routes, is_foreign = {}, keys != -1
        for i, store in enumerate(self._stores):
            head, own_keys = store.core.head(), np.asarray(keys - self.offsets[i])
            if (its := (head - head % SHARD_KEYS <= own_keys) & (own_keys < head)).any():
                routes[i] = its, own_keys[its]
                is_foreign &= ~its
        if is_foreign.any():
            raise ValueError(
                f"key {keys[is_foreign][0]} is not this mix's; give keys to the buffer or mix "
                "that drew them"
            )
        return routes

    def update(self, keys: Keys, fields: dict[str, Tree], timeout: float | None) -> int:
        """A member's `max_length` may be below the mix's, so all are checked before any changes."""
        given = dict(walk(fields))
        for i, (its, own) in self.route(keys).items() if self.spec.schema.varying else ():
            schema = self._members[i].spec.schema
            for at in schema.varying:
                if (values := given.get(schema.leaves[at].path)) is not None:
                    schema.convert(at, values[its], own.shape)
        return super().update(keys, fields, timeout)

    def discard(self, keys: Keys, timeout: float | None) -> int:
        rows = super().discard(keys, timeout)
        self.size()  # so that datasets leave them out before the ring passes them
        return rows

    def _ask(self, method: ReaderMethod, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        needs_priorities = method in (Reader.priorities, Reader.update_priorities)
        return {
            i: method(self._wholes[i], *args)
            for i, args in arguments.items()
            if self._stores[i].spec.options.priority or not needs_priorities
        }


def _key_offsets(stores: list[Store]) -> list[int]:
    """A buffer's identity says where its keys begin, so another's all but never fall among them."""
    ranges, offsets = set(), []
    for store in stores:
        place, shift = divmod(int(store.header.identity, 16), SHARD_KEYS // 2)
        while (first := N_RANGES + place % N_RANGES) in ranges:
            place += 1
        ranges.add(first)
        offsets.append((first - store.core.head() // SHARD_KEYS) * SHARD_KEYS + shift)
    return offsets


def _check_tasks(schema: Schema, metadata: list[dict[str, Any]]) -> None:
    """A `task_index` must mean the same in every buffer."""
    if not any(leaf.path[-1] == "task_index" for leaf in schema.leaves):
        return
    lists = {i: x["tasks"] for i, x in enumerate(metadata) if isinstance(x.get("tasks"), list)}
    longest = max(lists, key=lambda i: len(lists[i]), default=0)
    for number, tasks in lists.items():
        for index, (task, other) in enumerate(zip(tasks, lists[longest], strict=False)):
            if task != other:
                raise ValueError(
                    f"task_index {index} is {task!r} in buffer {number}, but {other!r} in buffer "
                    f"{longest}; ReplayBuffer.load(file, like=buffer) numbers a recording's tasks "
                    "as another's"
                )


def _shared_schema(schemas: list[Schema]) -> Schema:
    """The first's, without the extras that another lacks, and with the highest limits."""
    first = schemas[0].fields
    extras = {x: first[x] for x in schemas[0].extras if all(x in each.extras for each in schemas)}
    shared = Schema(first["obs"], first["action"], extras, first["reward"])
    ours = dict(walk(shared.fields))
    for number, schema in enumerate(schemas):
        if hiding := [x for x in schema.extras if x not in extras and shared.leaves_named(x)]:
            raise SchemaError(
                f"{hiding[0]!r} is an extra of buffer {number}, and a part of a field in the "
                "others; rename the extra"
            )
        if (fields := {name: schema.fields[name] for name in shared.fields}) != shared.fields:
            theirs = dict(walk(fields))
            path = next((x for x in ours | theirs if ours.get(x) != theirs.get(x)), ("obs",))
            raise SchemaError(
                f"a mix's buffers must have the same fields, but {dotted(path)!r} is "
                f"{theirs.get(path, 'missing')} in buffer {number}, and "
                f"{ours.get(path, 'missing')} in buffer 0; ReplayBuffer.load(file, like=buffer) "
                "gives a recording another's fields"
            )
    fields = map_leaves(_longest, *({x: each.fields[x] for x in shared.fields} for each in schemas))
    return Schema(fields["obs"], fields["action"], {x: fields[x] for x in extras}, first["reward"])


def _longest(*fields: Field) -> Field:
    return max(fields, key=lambda field: max_length_of(field) or 0)
