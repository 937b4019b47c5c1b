"""`summarize`: the statistics that people normalise by."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from .._errors import SchemaError
from .._spec.field import element_of
from .._spec.schema import Leaf
from .._util.checks import as_names, is_text
from .._util.public import public
from .._util.tree import walk
from .moments import NONE, MomentsByPath, Summary
from .source import Source, reader_of


@public
def summarize(source: Source, fields: Iterable[str] | None = None) -> dict[str, Summary]:
    """The `min`, `max`, `mean`, `std` and `not_finite` of each array, by its dotted name.

    It is one pass over the stored rows, in float64 and in bounded memory. It holds up no writer,
    and counts as no sampled row. If writers overwrite a buffer's rows before it reaches them, it
    takes newer ones in their place; for a dataset that is a `StaleKeyError`.

    Arrays that would share a name are named by their keys instead: `obs['a.b']`, `obs['a']['b']`.

    Args:
        fields: Only these, or parts such as "obs.joints". Text is left out.
    """
    if not isinstance(source, Source):
        raise TypeError(
            f"summarize takes a buffer or another Source, not a {type(source).__name__}"
        )
    schema = (reader := reader_of(source)).spec.schema
    names = tuple(schema.fields) if fields is None else as_names("fields", fields) or ()
    leaves = [schema.leaves[at] for _, at in walk(schema.select("fields", names, schema.fields))]
    for name in () if fields is None else names:
        if all(is_text(schema.leaves[at].field.dtype) for at in schema.leaves_named(name)):
            raise SchemaError(f"{name!r} is text, which has no mean; leave it out of fields")
    return summaries(leaves, reader.moments(names, False), False)


def summaries(leaves: Sequence[Leaf], moments: MomentsByPath, pooled: bool) -> dict[str, Summary]:
    return {
        name: moments.get(path, NONE).summary(() if pooled else element_of(field).shape)
        for name, path, field in named_apart(leaves)
        if not is_text(field.dtype)
    }


def named_apart(leaves: Sequence[Leaf]) -> list[Leaf]:
    """Each with a name of its own. An extra keeps its name, as it does in `fields=`."""
    taken, named = Counter(leaf.name for leaf in leaves), []
    for name, (root, *keys), _ in leaves:
        if taken[name] > 1 and keys:
            name = f"{root}{''.join(f'[{key!r}]' for key in keys)}"
            while name in taken:  # by an extra that is spelt so
                name += "~"
            taken[name] = 1
        named.append(name)
    return [leaf._replace(name=name) for leaf, name in zip(leaves, named, strict=True)]
