"""Batches of tensors, gathered ahead of the learner or by a `DataLoader`.

Needs the `torch` extra.
"""

from __future__ import annotations

import atexit
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from .._batch import TransitionBatch, lengths_in, map_batch, register_collation
from .._read.options import SampleOptions, request_for
from .._read.source import Source
from .._read.waiting import LONGEST_NAP, Watch, watching
from .._util.checks import as_names, whole
from .._util.tree import walk

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["prefetch"]

Draw = Callable[[TransitionBatch | None], TransitionBatch]  # it may fill the batch that it is given

register_collation()


def prefetch(
    buffer: Source | Callable[[], TransitionBatch],
    batch_size: int | None = None,
    *,
    device: Any = "cpu",
    depth: int = 2,
    **sample_options: Unpack[SampleOptions],
) -> Generator[TransitionBatch, None, None]:
    """An endless run of `buffer.sample(batch_size, **sample_options)`, as tensors on `device`.

    `buffer` is any `Source`, or a function that returns a new batch at each call.

    A background thread keeps up to `depth` batches ready, so each reflects the buffer of up to that
    many steps ago. For a GPU it gathers into pinned memory, and copies on a stream of its own. No
    batch is ever overwritten. The errors of a draw are raised in the loop, and leaving the loop
    stops the thread; if the generator has a name, call its `close()`. The unrolls that `take` had
    given it and the loop never got go back to their handle, for its next takes.
    """
    if hasattr(buffer, "sample"):
        draw = _sampling(buffer, batch_size, dict(sample_options))
    elif not callable(buffer):
        raise TypeError(
            f"buffer must be a ReplayBuffer, another Source or a function, not {buffer!r}"
        )
    elif batch_size is not None or sample_options:
        raise TypeError("a function makes its own batches; pass batch_size and options inside it")
    else:
        draw = partial(_calling, buffer)
    return _Prefetcher(draw, torch.device(device), depth).batches()


def _sampling(source: Any, batch_size: int | None, options: dict[str, Any]) -> Draw:
    if batch_size is None:
        raise TypeError("prefetch needs a batch_size, unless it is given a function")
    if "out" in options or not options.get("copy", True):
        raise ValueError("prefetch gives batches that are their own; leave out out= and copy=")
    # An iterator would not last for a second draw.
    options |= {name: as_names(name, x) for name, x in options.items() if name.endswith("fields")}
    if options.get("offsets"):
        options["offsets"] = dict(dict(request_for("sample", options)[1:])["offsets"])

    def draw(out: TransitionBatch | None) -> Any:
        keeps_shape = out is not None and not lengths_in(out)
        return source.sample(batch_size, out=out if keeps_shape else None, **options)

    return draw


def _calling(function: Callable[[], Any], _: TransitionBatch | None) -> TransitionBatch:
    if not isinstance(batch := function(), TransitionBatch):
        raise TypeError(f"the function must return a TransitionBatch, not a {type(batch).__name__}")
    return batch


def _pinned_array(value: Any) -> Any:
    return value.pin_memory().numpy() if isinstance(value, torch.Tensor) else value


def _own_text(value: Any) -> Any:
    """It stays behind when the rest is copied to a device, where the next draw would change it."""
    return value if isinstance(value, torch.Tensor) else value.copy()


class _Prefetcher:
    def __init__(self, draw: Draw, device: torch.device, depth: int) -> None:
        self._draw, self._watch, self._stopped_itself = draw, Watch(), False
        if device.type == "cuda" and device.index is None:  # each thread has its own current one
            device = torch.device("cuda", torch.cuda.current_device())
        self._device = device
        self._ready: queue.SimpleQueue[TransitionBatch | BaseException] = queue.SimpleQueue()
        self._undoing: deque[list[Callable[[], None]]] = deque()  # for each batch not yet given
        self._room = threading.Semaphore(whole("depth", depth, 1, 1024))

    def batches(self) -> Generator[TransitionBatch, None, None]:
        thread = threading.Thread(target=self._work, name="shmreplay-prefetch", daemon=True)

        def stop() -> None:
            self._watch.giving_up.set()
            self._room.release()
            self._stopped_itself = thread is threading.current_thread()  # as it collected garbage
            if not self._stopped_itself:
                thread.join()
                self._give_back()

        thread.start()
        atexit.register(stop)  # a thread that the exit catches inside torch aborts the process
        try:
            while True:
                yield self._take()
        finally:
            atexit.unregister(stop)
            stop()

    def _give_back(self) -> None:
        while self._undoing:
            for undo in reversed(self._undoing.pop()):
                undo()

    def _take(self) -> TransitionBatch:
        batch = None
        while batch is None:
            # The rate limit lets a pauser draw, but makes our thread wait for the paused writers.
            if self._ready.empty() and any(x.is_in_own_pause() for x in self._watch.limited_by):
                return self._draw(None).to_torch(self._device)
            with suppress(queue.Empty):
                batch = self._ready.get(timeout=LONGEST_NAP)
        if isinstance(batch, BaseException):
            raise batch
        self._undoing.popleft()
        self._room.release()
        if self._device.type == "cuda":  # or the thread's stream could reuse the memory
            for _, tensor in walk(vars(batch)):
                if isinstance(tensor, torch.Tensor):
                    tensor.record_stream(torch.cuda.current_stream(self._device))
        return batch

    def _work(self) -> None:
        watching.set(self._watch)
        try:
            is_cuda, pinned = self._device.type == "cuda", None
            if is_cuda:
                torch.cuda.set_device(self._device)
            stream = torch.cuda.Stream(self._device) if is_cuda else None  # type: ignore[no-untyped-call]
            while self._room.acquire() and not self._watch.giving_up.is_set():
                self._watch.undoing = []
                self._undoing.append(self._watch.undoing)
                batch = self._draw(pinned)
                if is_cuda:
                    if batch is not pinned:
                        pinned = batch = map_batch(_pinned_array, batch.to_torch())
                    with torch.cuda.stream(stream):  # each copy blocks, so `pinned` is then free
                        self._ready.put(map_batch(_own_text, batch.to_torch(self._device)))
                else:
                    self._ready.put(batch.to_torch(self._device))
        except BaseException as error:
            self._ready.put(error)
        if self._stopped_itself:
            self._give_back()
