"""Batches of tensors, gathered ahead of the learner. Needs the `torch` extra."""

from __future__ import annotations

import atexit
import math
import queue
import threading
import time
from collections.abc import Generator
from typing import Any

import torch

from .._batch import TransitionBatch
from .._buffer import ReplayBuffer
from .._checks import check_reachable, real, whole
from .._errors import NotEnoughData, RateLimited
from .._plans import as_names
from .._tree import walk
from ._pause import is_in_own_pause

__all__ = ["prefetch"]

_SLICE_SECONDS = 0.05  # how long the thread waits for anything before it looks whether to stop


def prefetch(
    buffer: Any, batch_size: int, *, device: Any = "cpu", depth: int = 2, **sample_options: Any
) -> Generator[TransitionBatch, None, None]:
    """An endless run of `buffer.sample(batch_size, **sample_options)`, as tensors on `device`.

    A background thread keeps up to `depth` batches ready, so each reflects the buffer of up to that
    many steps ago. For a GPU it gathers into pinned memory, and copies on a stream of its own. No
    batch is ever overwritten. The errors of `sample` are raised in the loop, and leaving the loop
    stops the thread; if the generator has a name, call its `close()`. `buffer` is a `ReplayBuffer`
    or a `ShardedBuffer`.
    """
    if not hasattr(buffer, "sample"):
        raise TypeError(f"buffer must be a ReplayBuffer or a ShardedBuffer, not {buffer!r}")
    if "out" in sample_options or not sample_options.get("copy", True):
        raise ValueError("prefetch gives batches that are their own; leave out out= and copy=")
    return _Prefetcher(buffer, batch_size, torch.device(device), depth, sample_options).batches()


class _Prefetcher:
    def __init__(
        self,
        buffer: Any,
        batch_size: int,
        device: torch.device,
        depth: int,
        options: dict[str, Any],
    ) -> None:
        self._buffer, self._batch_size, self._options = buffer, batch_size, options
        timeout = options.pop("timeout", None)
        self._timeout = None if timeout is None else real("timeout", timeout, 0, math.inf)
        if self._timeout == math.inf:
            distinct = 1 if options.get("replace", True) else batch_size
            check_reachable(max(options.get("min_size", 1), distinct), buffer.capacity)
        for name in options.keys() & {"fields", "next_fields"}:  # an iterator would last one batch
            options[name] = as_names(name, options[name])
        if device.type == "cuda" and device.index is None:  # each thread has its own current one
            device = torch.device("cuda", torch.cuda.current_device())
        self._device = device
        self._ready: queue.SimpleQueue[TransitionBatch | BaseException] = queue.SimpleQueue()
        self._room = threading.Semaphore(whole("depth", depth, 1, 1024))
        self._stopping = threading.Event()

    def batches(self) -> Generator[TransitionBatch, None, None]:
        thread = threading.Thread(target=self._work, name="shmreplay-prefetch", daemon=True)

        def stop() -> None:
            self._stopping.set()
            self._room.release()
            if thread is not threading.current_thread():  # garbage is collected in any thread
                thread.join()

        thread.start()
        atexit.register(stop)  # a thread that the exit catches inside torch aborts the process
        try:
            while True:
                yield self._draw_here() if self._would_wait_for_itself() else self._take()
        finally:
            atexit.unregister(stop)
            stop()

    def _would_wait_for_itself(self) -> bool:
        """The rate limit lets a pauser draw, but makes our thread wait for the paused writers."""
        local = self._buffer if isinstance(self._buffer, ReplayBuffer) else self._buffer._local
        is_limited = local is not None and local.options.limit is not None
        return is_limited and self._ready.empty() and is_in_own_pause(local)

    def _draw_here(self) -> TransitionBatch:
        batch: TransitionBatch = self._buffer.sample(
            self._batch_size, timeout=self._timeout, **self._options
        )
        return batch.to_torch(self._device)

    def _take(self) -> TransitionBatch:
        batch = self._ready.get()
        if isinstance(batch, BaseException):
            raise batch
        self._room.release()
        if self._device.type == "cuda":  # or the thread's stream could reuse the memory
            for _, tensor in walk(vars(batch)):
                tensor.record_stream(torch.cuda.current_stream(self._device))
        return batch

    def _work(self) -> None:
        try:
            is_cuda, pinned = self._device.type == "cuda", None
            if is_cuda:
                torch.cuda.set_device(self._device)
            stream = torch.cuda.Stream(self._device) if is_cuda else None  # type: ignore[no-untyped-call]
            while self._room.acquire() and (batch := self._sample(pinned)) is not None:
                if is_cuda:
                    if pinned is None:
                        pinned = batch = batch.to_torch()._map(lambda t: t.pin_memory().numpy())
                    with torch.cuda.stream(stream):  # each copy blocks, so `pinned` is then free
                        self._ready.put(batch.to_torch(self._device))
                else:
                    self._ready.put(batch.to_torch(self._device))
        except BaseException as error:
            self._ready.put(error)

    def _sample(self, out: TransitionBatch | None) -> TransitionBatch | None:
        """As `sample`, but waiting in slices. `None` once the loop has been left."""
        if not isinstance(self._buffer, ReplayBuffer):  # slices would waste the shards' parts
            waiting = {"timeout": self._timeout, "_stopping": self._stopping}
            return (
                None
                if self._stopping.is_set()
                else self._buffer.sample(self._batch_size, out=out, **waiting, **self._options)
            )
        deadline = time.monotonic() + (math.inf if self._timeout is None else self._timeout)
        while not self._stopping.is_set():
            wait = min(max(deadline - time.monotonic(), 0), _SLICE_SECONDS)
            try:
                batch: TransitionBatch = self._buffer.sample(
                    self._batch_size, timeout=wait, out=out, **self._options
                )
                return batch
            except (NotEnoughData, RateLimited) as error:
                never_waits = self._timeout is None and isinstance(error, NotEnoughData)
                if never_waits or time.monotonic() >= deadline:
                    raise
        return None
