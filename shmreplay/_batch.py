"""`TransitionBatch`: named arrays that share their leading axes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._returns import UNKNOWN, Links, discounted_returns, distances_from
from ._util.arrays import for_jax, holds_text, library_of, pad_axis, take, to_tensor
from ._util.checks import as_array, real, whole
from ._util.tree import Path, Tree, dotted, map_leaves, map_paths, walk

_KEYS = ("key", "start_key", "future_key")

Method = TypeVar("Method", bound=Callable[..., Any])


class Origin(NamedTuple):
    """What a draw knew about its batch, and the fields themselves do not show."""

    links: tuple[Links, ...] = ()
    per_window: tuple[str, ...] = ("start_key", "weight")  # fields that lack the time axis


class _Kept:
    """A method that no field hides. An extra of its name, as older files have, is `batch[name]`."""

    def __init__(self, method: Any) -> None:
        self._method = method

    def __get__(self, batch: object, owner: type) -> Any:
        return self._method.__get__(batch, owner)

    def __set__(self, batch: object, extra: Any) -> None:
        vars(batch)[self._method.__name__] = extra

    def __delete__(self, batch: object) -> None:
        del vars(batch)[self._method.__name__]


def _kept(method: Method) -> Method:
    return cast(Method, _Kept(method))


class TransitionBatch:
    """Transitions as fields that share a leading axis, held as they are given.

    A field is an array, or a dict or tuple of them. `batch.obs` is `batch["obs"]`, and likewise
    for extras. An int, a slice, an index array or a mask indexes every field. Fields that a call
    did not produce are `None`.
    """

    __slots__ = ("__dict__", "__weakref__", "_origin")  # everything in __dict__ is a field

    obs: Any
    action: Any
    next_obs: Any
    reward: Any
    terminated: Any
    truncated: Any
    key: Any = None
    weight: Any = None
    discount: Any = None
    n_steps: Any = None
    has_next: Any = None
    mask: Any = None
    start_key: Any = None
    is_first: Any = None
    future_key: Any = None
    future_steps: Any = None
    source: Any = None
    is_pad: Any = None
    lengths: Any = None

    def __init__(
        self,
        obs: Any,
        action: Any,
        next_obs: Any,
        reward: Any,
        terminated: Any,
        truncated: Any = None,
        **extras: Any,
    ) -> None:
        for name in extras:
            if inspect.isroutine(vars(TransitionBatch).get(name)):
                raise ValueError(f"{name!r} is a method of TransitionBatch; rename this field")
        self.obs, self.action, self.next_obs, self.reward = obs, action, next_obs, reward
        self.terminated, self.truncated = terminated, truncated
        vars(self).update(extras)

    if TYPE_CHECKING:
        _origin: Origin

        def __getattr__(self, extra: str) -> Any: ...

    def __len__(self) -> int:
        for _, array in walk(vars(self)):
            return len(array)
        return 0

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, str):
            return self._take(index)
        if index in vars(self) or index in TransitionBatch.__annotations__:
            return vars(self).get(index)
        raise KeyError(f"{index!r} is not a field; this batch has {list(self.asdict())}")

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and vars(self).get(name) is not None

    def __repr__(self) -> str:
        def describe(array: Any) -> str:
            if not hasattr(array, "shape"):
                return type(array).__name__
            return f"{array.dtype}{list(array.shape)}"

        fields = ", ".join(f"{dotted(path)}={describe(array)}" for path, array in walk(vars(self)))
        return f"TransitionBatch({fields})"

    def _take(self, index: Any) -> TransitionBatch:
        """In windows, some fields lack the time axis, so they ignore its index."""
        if self.start_key is None or self.mask is None or self.mask.ndim <= self.start_key.ndim:
            return self._map(lambda array: take(array, index))
        window, per_window = index, origin_of(self).per_window
        if self.start_key.ndim == 0:
            window = ...
        elif isinstance(index, tuple):
            window = index[: self.start_key.ndim]
        elif getattr(index, "shape", None) == self.mask.shape and as_array(index).dtype == bool:
            window = np.nonzero(as_array(index))[:-1]

        def taken(name: str, array: Any) -> Any:
            if name not in per_window:
                return take(array, index)
            # All fields are views or none is, or `out=` would change only some.
            return _copy(take(array, window)) if _copies(index) else take(array, window)

        fields, lengths = dict(vars(self)), lengths_in(self)
        if lengths:
            del fields["lengths"]
        fields = {name: map_leaves(partial(taken, name), x) for name, x in fields.items()}
        if lengths:
            owners = {dotted(path): str(path[0]) for path, _ in walk(fields)}
            fields["lengths"] = {
                name: taken(owners.get(name, ""), x) for name, x in lengths.items()
            }
        return batch_of(fields, origin_of(self))

    def _map(self, function: Callable[[Any], Any]) -> TransitionBatch:
        return batch_of(map_leaves(function, vars(self)), origin_of(self))

    def astuple(self) -> tuple[Any, Any, Any, Any, Any]:
        """`(obs, action, next_obs, reward, terminated)`."""
        return self.obs, self.action, self.next_obs, self.reward, self.terminated

    def asdict(self) -> dict[str, Any]:
        """The fields that are not `None`, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}

    @staticmethod
    def stack(batches: Iterable[TransitionBatch]) -> TransitionBatch:
        """Join along a new first axis. `ValueError` unless fields and shapes match.

        Here and in `concatenate`, fields that vary in length are padded to fit, and tensors and
        JAX arrays stay as they are, on their device.
        """
        return _join("stack", list(batches))

    @staticmethod
    def concatenate(batches: Iterable[TransitionBatch]) -> TransitionBatch:
        """Join along the first axis. `ValueError` unless fields and their other axes match."""
        return _join("concatenate", list(batches))

    def add_new_batch_dim(self, b: int) -> TransitionBatch:
        """Reshape `(n, ...)` to `(b, n / b, ...)`. `ValueError` unless `b` divides n."""
        size, left_over = divmod(len(self), whole("b", b))
        if left_over:
            raise ValueError(f"{len(self)} rows do not divide into {b} equal batches")
        return self._map(lambda array: array.reshape(b, size, *array.shape[1:]))

    def to_torch(self, device: Any = "cpu") -> TransitionBatch:
        """The same fields as tensors, except text. On the CPU they share the arrays' memory.

        Arrays that a tensor cannot share are copied: read-only, reversed or byte-swapped ones.
        float64 is a `TypeError` for "mps", which lacks it.
        """
        if str(device).startswith("mps"):
            _refuse_float64(self)
        return self._map(lambda array: to_tensor(array, device))

    @_kept
    def pin_memory(self) -> TransitionBatch:
        """The same fields in page-locked memory, as `DataLoader(pin_memory=True)` asks for.

        Tensors stay tensors, and NumPy arrays stay arrays.
        """
        return self._map(_pinned)

    @_kept
    def to_jax(self, device: Any = None) -> TransitionBatch:
        """A copy of the fields as JAX arrays, in a batch that is a pytree.

        Keys stay NumPy int64, since JAX would narrow them: take them from this batch, and not from
        one that has been through `jit`. Other integers that JAX would change are a `ValueError`.
        Text stays NumPy's too, and `jit` refuses it.
        """
        import jax

        register_pytree()

        def leaving(name: str, array: Any) -> Any:
            return None if name in _KEYS or holds_text(array) else for_jax(name, array)

        def placed(array: Any, moved: Any) -> Any:
            if moved is not None:
                return moved
            return np.array(array if holds_text(array) else as_array(array))

        arrays = {name: map_leaves(partial(leaving, name), x) for name, x in vars(self).items()}
        moved = jax.device_put(arrays, device)  # in one call, which is the quickest
        return batch_of(map_leaves(placed, vars(self), moved), origin_of(self))

    def by_time(self) -> list[TransitionBatch]:
        """A `(B, T, ...)` batch of windows as T batches of `(B, ...)` views, in order.

        Each step has as they are the fields of whole windows, such as `start_key` and `weight`.
        """
        per_window = origin_of(self).per_window
        apart = (*per_window, *["lengths"] * bool(lengths_in(self)))
        steps = {name: field for name, field in vars(self).items() if name not in apart}
        shapes = {tuple(array.shape[:2]) for _, array in walk(steps)}
        if len(shapes) != 1 or len(shape := shapes.pop()) != 2:
            raise ValueError("by_time needs (B, T, ...) fields, as sample_windows gives")
        return [self[:, t] for t in range(shape[1])]

    def returns(self, gamma: float, last_value: ArrayLike | None = None) -> NDArray[np.float32]:
        """The discounted return-to-go at each step of an episode `(T,)` or of windows `(B, T)`.

        Where a sequence does not end terminated, `last_value` (one number, or one for each
        window) is the value of its last `next_obs`; without it, that is a `ValueError`. Padding
        has a return of 0. Rows from `get` or a dataset are a `ValueError` unless each one
        terminated or leads to the next. Each component of a vector reward has its own return.
        """
        return discounted_returns(
            self, origin_of(self).links, real("gamma", gamma, 0, 1), last_value
        )

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        links, per_window = origin_of(self)
        tables = []
        if links and self.key is not None:  # a slice need not carry all of its source's links
            keys = np.array(as_array(self.key), np.int64)
            distances = distances_from(keys, links)
            tables.append((keys[distances != UNKNOWN], distances[distances != UNKNOWN]))
        return vars(self), {"links": tables, "per_window": per_window}

    def __setstate__(self, state: Any) -> None:
        fields, known = state if isinstance(state, tuple) else (state, {})
        vars(self).update(fields)
        links = tuple(Links(*table) for table in known.get("links", ()))
        if known.get("_is_episode"):  # as version 0.1.0 marked one
            links = (Links(as_array(self.key)),)
        self._origin = Origin(links, known.get("per_window", Origin().per_window))


def map_batch(function: Callable[[Any], Any], batch: TransitionBatch) -> TransitionBatch:
    """The same rows, with `function` applied to every array."""
    return batch._map(function)


def lengths_in(batch: TransitionBatch) -> dict[str, Any]:
    """Without fields that vary, an extra may have that name."""
    lengths = vars(batch).get("lengths")
    if not isinstance(lengths, dict):
        return {}
    return (
        lengths
        if all(isinstance(x, str) and x.partition(".")[0] in vars(batch) for x in lengths)
        else {}
    )


def origin_of(batch: TransitionBatch) -> Origin:
    return getattr(batch, "_origin", None) or Origin()


def set_origin(batch: TransitionBatch, origin: Origin) -> None:
    batch._origin = origin


def _copies(index: Any) -> bool:
    """Whether indexing by it gives a copy, and not a view."""
    parts = index if isinstance(index, tuple) else (index,)
    return any(isinstance(x, (list, tuple, range)) or getattr(x, "ndim", 0) for x in parts)


def _copy(array: Any) -> Any:
    return array.clone() if hasattr(array, "clone") else array.copy()


def _pinned(array: Any) -> Any:
    if isinstance(array, np.ndarray) and array.dtype.kind in "biuf":
        return to_tensor(array, "cpu").pin_memory().numpy()
    return array.pin_memory() if hasattr(array, "pin_memory") else array


def _refuse_float64(batch: TransitionBatch) -> None:
    for path, array in walk(vars(batch)):
        if str(getattr(array, "dtype", "")).endswith("float64"):
            raise TypeError(
                f"{dotted(path)!r} is float64, which Apple's GPU (mps) lacks; create the buffer "
                'with Field(shape, "float32") for it, leave it out with fields=..., or convert it '
                'with astype("float32") before to_torch'
            )


def batch_of(fields: dict[str, Tree], origin: Origin | None = None) -> TransitionBatch:
    """A batch that takes `fields`, which has at least the six standard ones, as its own."""
    batch = object.__new__(TransitionBatch)
    batch.__dict__ = fields
    if origin:
        batch._origin = origin
    return batch


def _join(how: str, batches: list[TransitionBatch]) -> TransitionBatch:
    if not batches:
        raise ValueError("there are no batches to join")
    for batch in batches:
        if not isinstance(batch, TransitionBatch):
            raise TypeError(f"pass a list of batches; this one has a {type(batch).__name__}")
    paths = [{path for path, _ in walk(vars(batch))} for batch in batches]
    if odd := set.union(*paths) - set.intersection(*paths):
        raise ValueError(f"only some of these batches have {sorted(map(dotted, odd))}")
    joined = map_leaves(partial(_join_arrays, how), *_of_one_width(batches))
    links = {id(table): table for batch in batches for table in origin_of(batch).links}
    origin = origin_of(batches[0])._replace(links=tuple(links.values()))
    return batch_of({**vars(batches[0]), **joined}, origin)


def _of_one_width(batches: list[TransitionBatch]) -> list[dict[str, Tree]]:
    """Their fields, with those that vary in length padded to the widest."""
    axes = {name: np.ndim(x) for name, x in lengths_in(batches[0]).items()}
    each = [batch.asdict() for batch in batches]
    if not axes:
        return each
    widths: dict[str, int] = {}
    for path, array in (leaf for fields in each for leaf in walk(fields)):
        if (name := dotted(path)) in axes:
            widths[name] = max(widths.get(name, 0), array.shape[axes[name]])

    def widened(path: Path, array: Any) -> Any:
        name = dotted(path)
        return pad_axis(array, axes[name], widths[name]) if name in axes else array

    return [map_paths(widened, fields) for fields in each]


def _join_arrays(how: str, *arrays: Any) -> Any:
    if len({library_of(array) for array in arrays}) > 1:
        arrays = tuple(map(as_array, arrays))
    if len(shapes := {np.shape(x)[how == "concatenate" :] for x in arrays}) > 1:
        raise ValueError(f"cannot {how} arrays whose shapes differ: {sorted(map(tuple, shapes))}")
    return getattr(library_of(arrays[0]), how)(arrays)


@cache
def register_pytree() -> None:
    from jax.tree_util import GetAttrKey, register_pytree_with_keys

    def flatten(batch: TransitionBatch) -> tuple[Any, Any]:
        names = tuple(sorted(vars(batch)))
        fields = [(GetAttrKey(name), vars(batch)[name]) for name in names]
        return fields, (names, origin_of(batch).per_window)

    def unflatten(structure: Any, fields: Iterable[Tree]) -> TransitionBatch:
        names, per_window = structure
        return batch_of(dict(zip(names, fields, strict=True)), Origin((), per_window))

    register_pytree_with_keys(TransitionBatch, flatten, unflatten)


def register_collation() -> None:
    """Teach a `DataLoader` to make tensors of a batch, or of a list of rows."""
    from torch.utils.data._utils.collate import default_collate_fn_map

    def collate(rows: Any, **_: Any) -> TransitionBatch:
        return (
            rows if isinstance(rows, TransitionBatch) else TransitionBatch.stack(rows)
        ).to_torch()

    default_collate_fn_map.setdefault(TransitionBatch, collate)
