"""The one path from any layout into a buffer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ... import _core
from ..._errors import FormatError, SchemaError
from ..._spec.options import Options
from ..._spec.schema import STANDARD, Schema
from ..._spec.spec import Spec
from ..._store import Store
from ..._util.checks import whole
from ..._util.tree import Tree
from ..chunks import bar_if_slow

OTHER_LAYOUTS = "for another layout, read it yourself and store each episode with add_episode"


@dataclass
class Hints:
    """What the caller says about a layout, beyond what the data does."""

    fields: Mapping[str, str]
    max_episode_steps: int | None

    @classmethod
    def checked(cls, fields: Any, max_episode_steps: Any) -> Hints:
        fields = {} if fields is None else fields
        if not isinstance(fields, Mapping) or not all(isinstance(x, str) for x in fields.values()):
            raise TypeError(f"fields must map our names to the file's, not be {fields!r}")
        if max_episode_steps is not None:
            max_episode_steps = whole("max_episode_steps", max_episode_steps)
        return cls(fields, max_episode_steps)

    def refuse_limit(self, label: str) -> None:
        if self.max_episode_steps:
            raise FormatError(
                f"{label} says which ends are time limits, so leave out max_episode_steps"
            )


class Run(NamedTuple):
    """Rows that come one after another."""

    label: str  # of the file that they are from
    values: dict[str, Tree]  # every field, as (N, ...)
    fresh: bool  # they continue no earlier run's episode
    consecutive: bool = True


@dataclass
class DataSet:
    label: str
    kind: str
    nbytes: int  # on disk
    spaces: dict[str, Any]  # obs, action, the extras, and perhaps reward
    count: int
    runs: Iterable[Run]
    unused: list[str]
    remarks: list[str] = field(default_factory=list)
    end: str = "last"  # what to call the rows that are stored last
    format_version = None

    def __post_init__(self) -> None:
        if self.count > _core.MAX_KEY // 2:
            raise FormatError(f"{self.label} is damaged: it claims {self.count:,} rows")
        spaces = self.spaces
        extras = {name: space for name, space in spaces.items() if name not in STANDARD}
        with checking(self.label):
            schema = Schema(spaces["obs"], spaces["action"], extras, spaces.get("reward"))
        self.spec = Spec(min(max(self.count, 1), _core.MAX_CAPACITY), schema, Options(), 0)

    def populate(self, store: Store) -> None:
        store.start()
        # Rows that do not fit pass through too, so that the oldest kept is no false episode start.
        stream, schema = _core.Stream(store.core, overwrite=True), store.spec.schema
        with bar_if_slow("load", self.count, " rows") as bar:
            for label, values, fresh, consecutive in self.runs:
                standard = tuple(values.pop(name) for name in STANDARD)
                with checking(label):
                    leaves = schema.flatten(standard, values, batched=True)
                    keys = stream.extend(len(standard[3]), consecutive, fresh, None, None, *leaves)
                bar.update(len(keys))
        self.count = store.counts().head


@contextmanager
def checking(label: str) -> Iterator[None]:
    try:
        yield
    except SchemaError as error:
        raise FormatError(f"{label} cannot be loaded: {error}") from None
