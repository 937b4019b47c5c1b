"""Numbering a file's tasks as another buffer does, so that a `task_index` means one thing."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import SchemaError
from .._spec.convert import convert
from .._spec.field import Field
from .._spec.metadata import as_metadata
from .._spec.schema import Schema
from .._util.checks import is_text

TASKS, INDEX = "tasks", "task_index"
WAY_OUT = "to keep the file's own numbers, pass like=buffer.fields"


def tasks_in(metadata: Any) -> list[Any]:
    tasks = metadata.get(TASKS) if isinstance(metadata, Mapping) else None
    return tasks if isinstance(tasks, list) else []


def index_leaves(schema: Schema) -> list[int]:
    """The positions of those that number tasks: an extra, or a key of the observation."""
    return [
        position
        for position, (_, path, field) in enumerate(schema.leaves)
        if path[-1] == INDEX and not is_text(field.dtype)
    ]


class Renumbering(NamedTuple):
    metadata: dict[str, Any]  # the other buffer's tasks, and then the new ones
    leaves: Collection[int] = ()  # whose values change
    numbers: NDArray[np.int64] = np.zeros(0, np.int64)  # for each of the file's tasks

    def apply(self, position: int, values: Any) -> Any:
        """To rows of that leaf. A negative number stands for no task, and stays."""
        if position not in self.leaves:
            return values
        old = convert(INDEX, Field(np.shape(values)[1:], "int64"), values, (len(values),))
        if (last := old.max(initial=0)) >= len(self.numbers):
            raise SchemaError(
                f"{INDEX!r} is {last}, but only {len(self.numbers):,} tasks have a text to be "
                f"renumbered by; {WAY_OUT}"
            )
        return np.where(old < 0, old, self.numbers[old.clip(0)])


def renumbering(schema: Schema, metadata: Mapping[str, Any], like: list[Any]) -> Renumbering:
    """Only if the rows have numbers, and both sides say what those mean."""
    own, leaves = tasks_in(metadata), index_leaves(schema)
    if not (own and like and leaves):
        return Renumbering({})
    if own[: len(like)] == like[: len(own)]:
        return Renumbering(_as_metadata(max(like, own, key=len)))
    tasks, numbers = _merged(own, like)
    return Renumbering(_as_metadata(tasks), leaves, numbers)


def _as_metadata(tasks: list[Any]) -> dict[str, Any]:
    try:
        return as_metadata({TASKS: tasks})
    except ValueError as error:
        raise SchemaError(f"its tasks cannot join those of like ({error}); {WAY_OUT}") from None


def _merged(own: list[Any], like: list[Any]) -> tuple[list[Any], NDArray[np.int64]]:
    """A task with no text, `None`, is the same as no other."""
    tasks, numbers = list(like), []
    known = {_text(task): number for number, task in reversed(list(enumerate(like)))}
    for task in own:
        number = len(tasks) if task is None else known.setdefault(_text(task), len(tasks))
        if number == len(tasks):
            tasks.append(task)
        numbers.append(number)
    return tasks, np.array(numbers, np.int64)


def _text(task: Any) -> str:
    return json.dumps(task, sort_keys=True)


def with_all_tasks(chosen: dict[str, Any], found: Mapping[str, Any]) -> dict[str, Any]:
    """`metadata=like.metadata` must not cut off the tasks that were appended to those."""
    some, every = tasks_in(chosen), tasks_in(found)
    return chosen | {TASKS: every} if some and some == every[: len(some)] else chosen
