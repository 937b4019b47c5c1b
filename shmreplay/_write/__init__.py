"""Writers: streams of steps, in each of the conventions that environments use."""

from .vector import MAX_ENVS, VectorWriter
from .writer import Writer

__all__ = ["MAX_ENVS", "VectorWriter", "Writer"]
