"""Making POSIX shared memory whose name is ours to remove."""

from __future__ import annotations


def create(name: str, size: int) -> None:
    """Python's resource tracker forgets it at once, since it would remove the name at exit."""
    from multiprocessing import resource_tracker
    from multiprocessing.shared_memory import SharedMemory

    try:
        # The tracker complains of a name that it lacks, and a failing SharedMemory unregisters it.
        resource_tracker.register(f"/{name}", "shared_memory")
        SharedMemory(name, create=True, size=size).close()
    finally:
        resource_tracker.register(f"/{name}", "shared_memory")
        resource_tracker.unregister(f"/{name}", "shared_memory")
