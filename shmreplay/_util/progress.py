"""Progress on standard error: a bar on a terminal, and an occasional plain line anywhere else."""

from __future__ import annotations

import sys
import threading
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

if TYPE_CHECKING:
    _Base = tqdm[Any]
else:
    _Base = tqdm


class Bar(_Base):
    monitor_interval = 0  # a monitor thread would make forking workers unsafe


Bar.set_lock(threading.RLock())  # tqdm's own is a semaphore, which a kill leaves in /dev/shm


class _Lines:
    def write(self, text: str) -> None:
        if text := text.strip():
            print(text, file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass


def progress_bar(label: str, total: int | None, unit: str, *, show: bool, delay: float = 0) -> Bar:
    options: dict[str, Any] = {"dynamic_ncols": True, "delay": delay}
    if show and not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        options = {"file": _Lines(), "ncols": 0, "mininterval": 10, "delay": delay}
    return Bar(desc=label, total=total, unit=unit, unit_scale=True, disable=not show, **options)
