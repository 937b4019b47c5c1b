"""A `Spec` as JSON, which files and segments both carry.

Whatever an earlier version did not write takes its default, so a new option needs no migration.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._errors import FormatError
from .._util.checks import whole
from .._util.tree import Tree
from .field import (
    Field,
    InSequence,
    bounded,
    bounds_of,
    dtype_name,
    limited,
    max_length_of,
    place_of,
    placed,
    varies,
)
from .options import KINDS, Options
from .schema import Schema
from .spec import Spec

MAX_JSON_BYTES = 2**26


def encode_spec(spec: Spec) -> dict[str, Any]:
    fields = spec.schema.fields
    return {
        "capacity": spec.capacity,
        "obs": _encode_fields(fields["obs"]),
        "action": _encode_fields(fields["action"]),
        "reward": _encode_fields(fields["reward"]),
        "extras": _encode_fields({name: fields[name] for name in spec.schema.extras}),
        "options": encode_options(spec.options),
        "salt": spec.salt,
        "metadata": spec.metadata,
    }


def decode_spec(encoded: dict[str, Any]) -> Spec:
    trees = {
        name: encoded[name] for name in ("obs", "action", "extras", "reward") if name in encoded
    }
    schema = Schema(**{name: _decode_fields(tree) for name, tree in trees.items()})
    options = _decode_options(encoded["options"])
    return Spec(encoded["capacity"], schema, options, encoded["salt"], encoded.get("metadata", {}))


def encode_options(options: Options) -> dict[str, Any]:
    encoded = dataclasses.asdict(options)
    for name in KINDS:
        if encoded[name] is not None:
            encoded[name]["kind"] = type(getattr(options, name)).__name__
    return encoded


def _decode_options(encoded: dict[str, Any]) -> Options:
    values = dict(encoded)
    for name, kinds in KINDS.items():
        if values.get(name) is not None:
            arguments = dict(values[name])
            kind = {kind.__name__: kind for kind in kinds}[arguments.pop("kind")]
            values[name] = _build(kind, arguments)
    options: Options = _build(Options, values)
    return options


def _build(kind: Any, arguments: dict[str, Any]) -> Any:
    if unknown := arguments.keys() - {field.name for field in dataclasses.fields(kind)}:
        raise FormatError(f"{kind.__name__} has no option {min(unknown)!r} here; upgrade shmreplay")
    return kind(**arguments)


def _encode_fields(tree: Tree) -> dict[str, Any]:
    if isinstance(tree, Field):
        field = {"shape": tree.shape, "dtype": dtype_name(tree.dtype), "bounds": bounds_of(tree)}
        length = {"max_length": max_length_of(tree)} if varies(tree) else {}
        place = {"in_sequence": own._asdict()} if (own := place_of(tree)) else {}
        return {**field, **length, **place}
    if isinstance(tree, tuple):
        return {"tuple": [_encode_fields(branch) for branch in tree]}
    return {"dict": [[key, _encode_fields(branch)] for key, branch in tree.items()]}


def _decode_fields(node: dict[str, Any]) -> Tree:
    if "tuple" in node:
        return tuple(_decode_fields(branch) for branch in node["tuple"])
    if "dict" in node:
        return {key: _decode_fields(branch) for key, branch in node["dict"]}
    field = bounded(tuple(node["shape"]), str(node["dtype"]), node["bounds"])
    if "in_sequence" in node:
        field = placed(field, InSequence(**node["in_sequence"]))
    return limited(field, whole("max_length", node["max_length"])) if varies(field) else field


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Report whatever goes wrong with untrusted JSON as a `FormatError`."""
    try:
        yield
    except FormatError:
        raise
    except (
        ValueError,
        TypeError,
        LookupError,
        ArithmeticError,
        RecursionError,
        SyntaxError,
    ) as error:
        raise FormatError(f"{what} is damaged ({type(error).__name__}: {error})") from None
