"""Our own formats: writing, reading and restoring them.

`native.py` reads a checkpoint, and `segment.py` a buffer's own file. Either gives a `SavedBuffer`
(`restore.py`), whose `populate` copies the arrays. Rows that must take another form go through a
private buffer, and `live.py` writes them anew.
"""
