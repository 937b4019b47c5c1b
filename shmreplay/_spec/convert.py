"""The one place that decides which values a field accepts."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import SchemaError
from .._util.checks import as_array, is_text, unboxed
from .field import Field, bounds_of, max_length_of, varies
from .text import as_text


def convert(name: str, field: Field, value: Any, lead: tuple[int, ...] = ()) -> NDArray[Any]:
    """`value` as a new C-contiguous array of `lead + field.shape`, or a `SchemaError`.

    Where the field varies in length, `lead` is the shape of an array of such arrays.
    """
    if varies(field):
        return _of_any_length(name, field, value, lead)
    shape = lead + field.shape
    array = _as_values(name, field, value)
    if not field.shape and array.shape == (*lead, 1):
        array = array.reshape(lead)
    if array.shape != shape:
        if array.size or 0 not in lead:
            rows = f" (a leading {lead}, then the field's {field.shape})" if lead else ""
            raise SchemaError(f"{name!r} expects shape {shape}{rows}, but got {array.shape}")
        array = array.reshape(shape)  # no rows, as in []
    return _cast(name, field, array)


def _cast(name: str, field: Field, array: NDArray[Any]) -> NDArray[Any]:
    if field.dtype.kind in "biu" and array.size:
        _check_integers(name, field, array)
    try:
        if array.dtype == field.dtype:
            return np.array(array, field.dtype, order="C")
        with np.errstate(all="ignore", over="raise"):
            return np.array(array, field.dtype, order="C")
    except OverflowError:
        raise SchemaError(f"{name!r} expects {field.dtype}, but got a larger integer") from None
    except FloatingPointError:
        raise _too_large(name, field, array) from None


def _of_any_length(name: str, field: Field, value: Any, lead: tuple[int, ...]) -> NDArray[Any]:
    if lead:
        is_listed = isinstance(value, (list, tuple)) or len(getattr(value, "shape", ()))
        if not is_listed or len(value) != lead[0]:
            got = f"{len(value):,}" if is_listed else f"a {type(value).__name__}"
            raise SchemaError(f"{name!r} expects a list of {lead[0]:,} arrays, but got {got}")
        rows = np.empty(lead, object)
        for at, row in enumerate(value):
            rows[at] = _of_any_length(name, field, row, lead[1:])
        return rows
    array, each = _as_values(name, field, value), field.shape[1:]
    if not array.ndim or (array.shape[1:] != each and array.shape != (0,)):
        raise SchemaError(f"{name!r} expects shape {field.shape}, but got {array.shape}")
    if len(array) > (limit := max_length_of(field) or 0):
        raise SchemaError(
            f"{name!r} has length {len(array):,}, and its max_length is {limit:,}; shorten it, or "
            "create the buffer with a larger max_length"
        )
    return _cast(name, field, array if len(array) else array.reshape(0, *each))


def _too_large(name: str, field: Field, array: NDArray[Any]) -> SchemaError:
    """An infinity that was given is no overflow."""
    with np.errstate(invalid="ignore"):
        finite = array[(array > -np.inf) & (array < np.inf)]
    limit = float(np.finfo(field.dtype).max)
    worst = finite.max() if finite.max() > limit else finite.min()
    advice = "scale or clip them"
    if name != "reward" and field.dtype.itemsize < 8:
        advice += ", or give the field a wider dtype (in load, with like=)"
    return SchemaError(
        f"{name!r} expects {field.dtype} values from {-limit:g} to {limit:g}, but got {worst!s}; "
        f"{advice}"
    )


def _as_values(name: str, field: Field, value: Any) -> NDArray[Any]:
    try:
        array = as_array(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise SchemaError(
            f"{name!r} expects {field}, but got a {type(value).__name__} that is not one: {error}"
        ) from None
    if is_text(field.dtype):
        return as_text(name, field, array)
    if isinstance(value, (list, tuple)) and array.dtype.kind == "f" and field.dtype.kind != "f":
        array = np.array(value, object)  # one float in a list must not round its large integers
    if array.dtype.kind == "O":
        items = [unboxed(item) for item in array.ravel()]
        if all(isinstance(item, numbers.Real) for item in items):
            return np.array(items, object).reshape(array.shape)
    if array.dtype.kind not in "biuf":
        raise SchemaError(
            f"{name!r} expects {field.dtype} of shape {field.shape}, "
            f"but got {type(value).__name__} with dtype {array.dtype}"
        )
    return array


def _check_integers(name: str, field: Field, array: NDArray[Any]) -> None:
    def refuse(expected: str, got: Any) -> SchemaError:
        return SchemaError(f"{name!r} expects {expected}, but got {got}")

    if array.dtype.kind in "fO":
        with np.errstate(invalid="ignore"):
            fractions = np.asarray(array % 1 != 0)
        if fractions.any():
            raise refuse(f"whole numbers ({field.dtype})", array[fractions][0])
    if array.dtype != field.dtype:
        is_flag = field.dtype.kind == "b"
        low, high = (0, 1) if is_flag else (np.iinfo(field.dtype).min, np.iinfo(field.dtype).max)
        for extreme in (int(array.min()), int(array.max())):
            if not low <= extreme <= high:
                raise refuse(f"{field.dtype} values from {low} to {high}", extreme)
    if (bounds := bounds_of(field)) is not None:
        exact = array.astype(field.dtype, copy=False)
        low, high = bounds
        outside = np.asarray((exact < low) | (exact > high))
        if outside.any():
            raise refuse(f"values from {low} to {high}", exact[outside][0])
