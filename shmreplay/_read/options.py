"""The options of draws as types, so that editors and type checkers see through `**options`."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

from .._batch import TransitionBatch

Method = Literal["uniform", "stratified"]
Padding = Literal["repeat", "zero"]
Pad = Literal["zero", "absorbing"] | None
Unit = Literal["step", "episode"]


class DrawOptions(TypedDict, total=False):
    fields: Iterable[str] | None
    min_size: int
    timeout: float | None
    out: TransitionBatch | None


class PriorityOptions(TypedDict, total=False):
    method: Method | None
    beta: float | None


class BootstrapOptions(DrawOptions, total=False):
    n_step: int
    gamma: float | None
    n_frames: int | None
    padding: Padding
    next_fields: Iterable[str]


class SampleOptions(BootstrapOptions, PriorityOptions, total=False):
    replace: bool


class OtherWindowOptions(DrawOptions, PriorityOptions, total=False):
    pad_values: Mapping[str, Any] | None
    burn_in: int
