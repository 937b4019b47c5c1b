"""Saving LeRobot recordings, which `ReplayBuffer.load` reads. Needs the `robots` extra."""

from ..._util.extras import needing

with needing("robots", "pyarrow av"):
    from ._save import save

__all__ = ["save"]
