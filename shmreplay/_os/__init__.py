"""The operating system. This is the one place that asks which it is.

`files` and `processes` have the same functions on each. `host` is what else differs.
"""

import sys

from .. import _core
from .base import Host

host: Host
if sys.platform == "win32":
    from .windows import files, processes
    from .windows.host import Windows

    host = Windows()
else:
    from .posix import files, processes

    if sys.platform == "linux" and _core.MUTEX_KIND != "owner word":
        from .posix.linux import Linux

        host = Linux()
    else:
        from .posix.macos import MacOS

        host = MacOS()

__all__ = ["files", "host", "processes"]
