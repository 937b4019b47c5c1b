"""Where things were in earlier releases. Users' pickles still name those modules."""

import sys
from importlib import import_module

_MOVED = {
    "_dataset": "_read.dataset",
    "_field": "_spec.field",
    "_iterators": "_read.epochs",
    "_options": "_spec.options",
}


def map_old_modules() -> None:
    for old, new in _MOVED.items():
        sys.modules[f"shmreplay.{old}"] = import_module(f"shmreplay.{new}")
