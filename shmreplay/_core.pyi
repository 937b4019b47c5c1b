from collections.abc import Callable
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

MUTEX_KIND: str
LAYOUT_VERSION: int
HUGE_PAGE: int
MAX_KEY: int
MAX_CAPACITY: int
MAX_LEAVES: int
MAX_DIMS: int
MAX_STACK: int

def map_file(fd: int, size: int, /) -> NDArray[np.uint8]: ...
def start_writeback(fd: int, /) -> None: ...
def use_huge_pages(memory: NDArray[np.uint8], /) -> bool: ...

@final
class Plan:
    def __new__(
        cls, outputs: list[tuple[str, str, int, int, bool]], needs: str, /, **query: Any
    ) -> Plan: ...

@final
class Core:
    def __new__(
        cls,
        *,
        capacity: int,
        leaves: tuple[tuple[Any, ...], ...],
        n_obs: int,
        n_action: int,
        convert: Callable[[int, Any, tuple[int, ...]], NDArray[Any]],
        reject: bool,
        salt: int,
        seed: int,
        lock_timeout: float,
        frames: tuple[int, int],
        priority: tuple[str, float, float, int, int] | None,
        limit: tuple[float, float],
    ) -> Core: ...
    def layout(self) -> tuple[int, dict[str, Any]]: ...
    def open(self, memory: NDArray[np.uint8], /, *contents: int) -> None: ...
    def close(self) -> None: ...
    def counts(self) -> tuple[int, int, int, int, int, int, int, int, float]: ...
    def check(self) -> str | None: ...
    def rebalance(self) -> None: ...
    def clear(self, timeout: float | None, /) -> None: ...
    def read(
        self,
        plan: Plan,
        shape_or_keys: tuple[int, ...] | NDArray[np.int64],
        beta: float,
        min_size: int,
        out: tuple[Any, ...],
        /,
    ) -> tuple[NDArray[Any], ...]: ...
    def update(
        self, keys: NDArray[np.int64], values: tuple[Any, ...], timeout: float | None, /
    ) -> int: ...
    def update_priorities(self, keys: NDArray[np.int64], errors: NDArray[Any], /) -> int: ...
    def priorities(self, keys: NDArray[np.int64], /) -> NDArray[np.float32]: ...
    def unchanged(self, keys: NDArray[np.int64], edits: int, /) -> NDArray[np.bool_]: ...

@final
class Stream:
    def __new__(
        cls, core: Core, lanes: int = 0, limited: bool = True, overwrite: bool = False
    ) -> Stream: ...
    def add(self, priority: Any, timeout: float | None, /, *leaves: Any) -> int: ...
    def extend(
        self,
        rows: int,
        consecutive: bool,
        fresh: bool,
        priority: Any,
        timeout: float | None,
        /,
        *leaves: Any,
    ) -> NDArray[np.int64]: ...
    def step(self, priority: Any, timeout: float | None, /, *leaves: Any) -> Any: ...
    def reset(self, obs: tuple[Any, ...], mask: NDArray[np.bool_] | None, /) -> None: ...
    def cut(self, first_lane: int = 0, /) -> None: ...

@final
class Pause:
    def __new__(cls, core: Core, timeout: float | None, /) -> Pause: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...
