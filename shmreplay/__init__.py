"""A replay buffer for reinforcement learning that lives in shared memory."""

from ._batch import TransitionBatch
from ._buffer import ReplayBuffer, Stats
from ._collect.api import Collector, FillResult, fill
from ._collect.policy import Act
from ._dataset import Dataset
from ._errors import (
    BufferClosed,
    BufferExists,
    BufferFull,
    BufferNotFound,
    FormatError,
    LockTimeout,
    NotEnoughData,
    OutOfSharedMemory,
    RateLimited,
    SchemaError,
    ShmReplayError,
    StaleKeyError,
    WorkerError,
)
from ._field import Field
from ._iterators import BootstrapIterator, TransitionIterator
from ._options import LinearSchedule, Options, Proportional, Rank, RateLimit, SharedFrames
from ._views import BatchView
from ._writers import VectorWriter, Writer

__version__ = "0.1.0"

__all__ = [
    "Act", "BatchView", "BootstrapIterator", "BufferClosed", "BufferExists", "BufferFull",
    "BufferNotFound", "Collector", "Dataset", "Field", "FillResult", "FormatError",
    "LinearSchedule", "LockTimeout", "NotEnoughData", "Options", "OutOfSharedMemory",
    "Proportional", "Rank", "RateLimit", "RateLimited", "ReplayBuffer", "SchemaError",
    "SharedFrames", "ShmReplayError", "StaleKeyError", "Stats", "TransitionBatch",
    "TransitionIterator", "VectorWriter", "WorkerError", "Writer", "fill",
]  # fmt: skip
