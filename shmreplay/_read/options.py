"""The options of draws as types, so that editors and type checkers see through `**options`."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

from .._batch import TransitionBatch

Method = Literal["uniform", "stratified"]
Padding = Literal["repeat", "zero"]
Pad = Literal["zero", "absorbing"] | None
Unit = Literal["step", "episode"]
Future = Literal["uniform", "final", "episode", "geometric"]
Stack = int | Mapping[str, int] | None


class DrawOptions(TypedDict, total=False):
    fields: Iterable[str] | None
    n_frames: Stack
    padding: Padding
    newest: int | None
    min_size: int
    timeout: float | None
    out: TransitionBatch | None


class PriorityOptions(TypedDict, total=False):
    method: Method | None
    beta: float | None


class BootstrapOptions(DrawOptions, total=False):
    n_step: int
    gamma: float | None
    next_fields: Iterable[str]
    future: Future | None
    future_fields: Iterable[str] | None


class SampleOptions(BootstrapOptions, PriorityOptions, total=False):
    replace: bool


class OtherWindowOptions(DrawOptions, PriorityOptions, total=False):
    pad_values: Mapping[str, Any] | None
    burn_in: int
    across_episodes: bool
    start_fields: Iterable[str]


class WindowOptions(OtherWindowOptions, total=False):
    pad: Pad
    by: Unit
    stride: int
