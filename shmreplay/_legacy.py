"""Where things were in earlier releases. Users' pickles still name those modules."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType

_MOVED = {
    "_collect.api": "_collect.result",
    "_dataset": "_read.dataset",
    "_field": "_spec.field",
    "_iterators": "_read.epochs",
    "_options": "_spec.options",
}


def _look_up(module: str, name: str) -> object:
    if name.startswith("__"):  # as tools ask of every module, which is no reason to import it
        raise AttributeError(name)
    return getattr(import_module(module), name)


def map_old_modules() -> None:
    for old, new in _MOVED.items():
        module = ModuleType(f"shmreplay.{old}")
        vars(module)["__getattr__"] = partial(_look_up, f"shmreplay.{new}")
        sys.modules[module.__name__] = module
