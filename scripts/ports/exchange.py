"""exchange.py write|read FOLDER: files that one system writes, for another to read."""

import json
import sys
import warnings
from pathlib import Path

import shmreplay as sr
from tests.compat.contents import buffer_contents
from tests.compat.freeze import BUFFERS, varied

warnings.simplefilter("ignore")
action, folder = sys.argv[1], Path(sys.argv[2])
for name, options in BUFFERS.items():
    saved, live, contents = (folder / f"{name}.{kind}" for kind in ("npz", "buffer", "json"))
    if action == "write":
        folder.mkdir(exist_ok=True)
        with varied(**options, path=live) as buffer:
            buffer.save(saved, compress=name != "plain")
        with sr.ReplayBuffer.load(saved, seed=0) as buffer:
            contents.write_text(json.dumps(buffer_contents(buffer)))
    else:
        for buffer in (
            sr.ReplayBuffer.load(saved, seed=0),
            sr.ReplayBuffer.attach(path=live, seed=0),
        ):
            with buffer:
                buffer.check()
                assert buffer_contents(buffer) == json.loads(contents.read_text()), name
print(f"ok: {action} {folder} on {sys.platform}")
