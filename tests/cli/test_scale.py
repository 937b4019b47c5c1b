"""What `info` and `show` cost follows the rows that there are."""

import json

import numpy as np

from shmreplay._read import episodes, reader


def test_info_sorts_each_row_only_a_few_times_however_many_streams(make, run, monkeypatch):
    streams, steps, sizes, unique = 2000, 5, [], np.unique
    buffer, zeros = make(streams * steps), np.zeros(streams)
    writer = buffer.vector_writer(num_envs=streams, autoreset_mode="next_step")
    writer.reset(zeros)
    for step in range(steps):
        writer.step(zeros, zeros, np.arange(streams), zeros + (step == steps - 1))
    monkeypatch.setattr(reader, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(
        episodes.np, "unique", lambda x, **how: sizes.append(len(x)) or unique(x, **how)
    )
    returns = json.loads(run("info", buffer.name, "--json"))["returns"]
    assert returns == {"count": streams, "mean": steps * 999.5, "min": 0, "max": steps * 1999}
    assert len(buffer) <= sum(sizes) < 3 * len(buffer)
