"""A replay buffer for reinforcement learning that lives in shared memory."""

from importlib import import_module
from typing import TYPE_CHECKING

from . import _legacy
from ._batch import TransitionBatch
from ._buffer import ReplayBuffer, Stats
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
from ._read.source import Source
from ._read.views import BatchView
from ._spec.field import Field
from ._spec.options import (
    LinearSchedule,
    Options,
    Proportional,
    Queue,
    Rank,
    RateLimit,
    SharedFrames,
)
from ._util.public import public
from ._write import VectorWriter, Writer

__version__ = "0.4.0"

__all__ = [
    "Act", "BatchView", "BootstrapIterator", "BufferClosed", "BufferExists", "BufferFull",
    "BufferNotFound", "Collector", "Dataset", "EpisodeReport", "Field", "FillResult", "FormatError",
    "LinearSchedule", "LockTimeout", "Mix", "NotEnoughData", "Options", "OutOfSharedMemory",
    "Proportional", "Queue", "Rank", "RateLimit", "RateLimited", "ReplayBuffer", "SchemaError",
    "SharedFrames", "SharedWeights", "ShmReplayError", "Source", "StaleKeyError", "Stats",
    "Summary", "TransitionBatch", "TransitionIterator", "VectorWriter", "WorkerError", "Writer",
    "fill", "gae", "relabel", "summarize",
]  # fmt: skip

# Adding and sampling need none of these, so each is imported when it is first named.
_ON_DEMAND = {
    "Act": "._collect.policy",
    "BootstrapIterator": "._read.epochs",
    "Collector": "._collect.collector",
    "Dataset": "._read.dataset",
    "EpisodeReport": "._collect.reports",
    "FillResult": "._collect.result",
    "Mix": "._mix",
    "SharedWeights": "._weights.shared",
    "Summary": "._read.moments",
    "TransitionIterator": "._read.epochs",
    "fill": "._collect.fill",
    "gae": "._advantages",
    "relabel": "._read.goals",
    "summarize": "._read.summary",
}

if TYPE_CHECKING:
    from ._advantages import gae
    from ._collect.collector import Collector
    from ._collect.fill import fill
    from ._collect.policy import Act
    from ._collect.reports import EpisodeReport
    from ._collect.result import FillResult
    from ._mix import Mix
    from ._read.dataset import Dataset
    from ._read.epochs import BootstrapIterator, TransitionIterator
    from ._read.goals import relabel
    from ._read.moments import Summary
    from ._read.summary import summarize
    from ._weights.shared import SharedWeights
else:  # or type checkers would accept any name

    def __getattr__(name: str) -> object:
        if name not in _ON_DEMAND:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(_ON_DEMAND[name], __name__), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})


for _name in __all__ - _ON_DEMAND.keys():  # the others do this for themselves
    public(globals()[_name])
_legacy.map_old_modules()
