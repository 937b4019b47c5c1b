"""Importing this makes `TransitionBatch` a pytree, as `to_jax` does. Needs the `jax` extra."""

from .._batch import register_pytree

__all__: list[str] = []

register_pytree()
