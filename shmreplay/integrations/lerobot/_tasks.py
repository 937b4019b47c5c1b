"""The texts of a recording's tasks."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..._checkpoint.tasks import INDEX, TASKS
from ..._spec.field import Field
from ..._spec.schema import Schema

WAY_OUT = "to give every row one task, pass task="


def has_index(schema: Schema) -> bool:
    field = schema.fields.get(INDEX)
    return isinstance(field, Field) and field.dtype.kind in "iu" and field.shape in [(), (1,)]


def texts_of(metadata: dict[str, Any], is_indexed: bool) -> list[str]:
    """LeRobot needs a text for each row, so where there is none it is empty."""
    tasks = metadata.get(TASKS) or [None]
    if not isinstance(tasks, list) or not all(isinstance(x, (str, type(None))) for x in tasks):
        raise ValueError(f'metadata["{TASKS}"] must be a list of texts; {WAY_OUT}')
    if len(tasks) > 1 and not is_indexed:
        raise ValueError(
            f"metadata has {len(tasks):,} tasks, but no integer extra {INDEX!r} says which is a "
            f"row's; {WAY_OUT}"
        )
    return [text or "" for text in tasks]


def check_indices(indices: Any, texts: list[str]) -> None:
    if len(odd := indices[(indices < 0) | (indices >= len(texts))]):
        raise ValueError(
            f'a row\'s {INDEX!r} is {odd[0]}, for which metadata["{TASKS}"] has no text; {WAY_OUT}'
        )


def write_tasks(path: Path, texts: list[str]) -> None:
    """LeRobot reads it with pandas, and expects the texts to be the index."""
    kinds = {INDEX: ("int64", "int64"), "task": ("unicode", "object")}
    columns = [
        {"name": x, "field_name": x, "pandas_type": theirs, "numpy_type": numpys, "metadata": None}
        for x, (theirs, numpys) in kinds.items()
    ]
    frame = {"index_columns": ["task"], "column_indexes": [], "columns": columns}
    table = pa.table({INDEX: range(len(texts)), "task": texts})
    with pa.OSFile(str(path), "wb") as file:
        pq.write_table(table.replace_schema_metadata({"pandas": json.dumps(frame)}), file)
