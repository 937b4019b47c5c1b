"""The limits of a container, which the machine's own figures do not show."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def groups(controller: str) -> Iterator[tuple[int, Path]]:
    """The version and folder of each cgroup that may limit this process. Some may not exist."""
    lines: list[str] = []
    with suppress(OSError):
        lines = OWN_CGROUPS.read_text().splitlines()
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            version, root = (1, CGROUPS / controller) if controllers else (2, CGROUPS)
            own = Path(path.lstrip("/"))
            for part in (own, *own.parents):
                yield version, root / part


def core_quotas() -> Iterator[int]:
    """Rounded up."""
    for version, group in groups("cpu"):
        files = ("cpu.max",) if version == 2 else ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        with suppress(OSError, ValueError):  # not mounted, or "max"
            quota, period = map(int, " ".join((group / name).read_text() for name in files).split())
            if quota > 0:
                yield math.ceil(quota / period)


def memory_left() -> Iterator[int]:
    for version, group in groups("memory"):
        if version == 2:
            files, prefix = ("memory.max", "memory.current"), ""
        else:
            files, prefix = ("memory.limit_in_bytes", "memory.usage_in_bytes"), "total_"
        with suppress(OSError, ValueError, KeyError):  # not mounted, or no limit
            if (limit := int((group / files[0]).read_text())) > 2**62:  # version 1's "no limit"
                continue
            used = int((group / files[1]).read_text())
            stats = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
            cache = sum(int(stats[f"{prefix}{age}_file"]) for age in ("active", "inactive"))
            yield limit - used + cache
