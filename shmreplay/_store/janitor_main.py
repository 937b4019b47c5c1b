"""The janitor's program. Of the package, it imports only from the folder of `_os` it is given."""

import json
import sys
from contextlib import suppress
from importlib import import_module

if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    import_module("processes").detach()
    files, watched = import_module("files"), set[tuple[str, int | None, str]]()
    for verb, path, inode, memory in map(json.loads, sys.stdin):
        (watched.add if verb == "watch" else watched.discard)((path, inode, memory))
    for path, inode, memory in watched:
        with suppress(OSError):
            if memory:
                files.remove_memory(memory)
            files.remove(path, inode)
