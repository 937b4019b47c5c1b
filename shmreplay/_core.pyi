from collections.abc import Callable
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

C_LIBRARY: str
LAYOUT_VERSION: int
HUGE_PAGE: int
MAX_KEY: int
MAX_CAPACITY: int
MAX_LEAVES: int
MAX_DIMS: int
MAX_STACK: int
NO_PRIORITY: int
RANK: int
PROPORTIONAL: int
GIVEN: int
NEWEST: int
UNIFORM: int
STRATIFIED: int
DISTINCT: int
BOOTSTRAP: int
BY_STEP: int
BY_EPISODE: int
BY_COMPLETE_EPISODE: int
PAD_ZERO: int
PAD_REPEAT: int
PAD_ABSORBING: int
PAD_NEVER: int
FROM_START: int
FROM_LAST: int
FROM_FOLLOWING: int
FROM_OBS: int
FROM_NEXT_OBS: int
OUT_KEY: int
OUT_MASK: int
OUT_START_KEY: int
OUT_WEIGHT: int
OUT_PROBABILITY: int
OUT_RETURN: int
OUT_DISCOUNT: int
OUT_STEPS: int
OUT_HAS_NEXT: int
OUT_SLOT: int
OUT_EPISODE: int
OUT_EDITS: int
OUT_TO_NEXT: int

def map_file(fd: int, size: int, /) -> NDArray[np.uint8]: ...
def start_writeback(fd: int, /) -> None: ...
def use_huge_pages(memory: NDArray[np.uint8], /) -> bool: ...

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
        priority: tuple[int, float, float, int],
        limit: tuple[float, float],
    ) -> Core: ...
    def layout(self) -> tuple[int, int, int, int, int, int, int, tuple[int, ...]]: ...
    def open(self, memory: NDArray[np.uint8], /, *contents: int) -> None: ...
    def close(self) -> None: ...
    def status(self) -> tuple[int, int, int, int, int, int, int, int, float]: ...
    def check(self) -> str | None: ...
    def rebalance(self) -> None: ...
    def clear(self, timeout: float | None, /) -> None: ...
    def fail(self, message: str | None, /) -> None: ...
    def read(
        self,
        query: tuple[Any, ...],
        outputs: tuple[tuple[int, int, str], ...],
        needs: str,
        shape_or_keys: tuple[int, ...] | NDArray[np.int64],
        beta: float,
        min_size: int,
        timeout: float | None,
        out: tuple[Any, ...] | None,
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
        self, rows: int, consecutive: bool, priority: Any, timeout: float | None, /, *leaves: Any
    ) -> NDArray[np.int64]: ...
    def step(self, priority: Any, timeout: float | None, /, *leaves: Any) -> Any: ...
    def reset(self, obs: tuple[Any, ...], mask: NDArray[np.bool_] | None, /) -> None: ...
    def cut(self, first_lane: int = 0, /) -> None: ...

@final
class Pause:
    def __new__(cls, core: Core, timeout: float | None, /) -> Pause: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...
