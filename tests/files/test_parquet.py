"""Parquet files that are damaged, far larger than they look, or out of order."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import shmreplay as sr

from .lerobot import (
    assert_steps,
    edit_tables,
    ids_of,
    observed,
    one,
    pa,
    pq,
    write,
    write_table,
)
from .refusals import assert_refused

pytestmark = pytest.mark.extras
parquet = pytest.importorskip("shmreplay._containers.parquet")

FLIP_BITS = """
import sys, warnings
from pathlib import Path
import shmreplay as sr

warnings.simplefilter("ignore")
root, path = map(Path, sys.argv[1:])
data, refused = path.read_bytes(), 0
footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
for at in range(footer, footer + 600):
    path.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 3]) + data[at + 1 :])
    try:
        sr.ReplayBuffer.load(root).close()
    except sr.FormatError:
        refused += 1
print(refused)
"""


def test_a_flipped_bit_in_a_footer_never_ends_the_process(tmp_path):
    path = one(write(tmp_path, "v2.1", None, {0: 3}), "*.parquet")
    command = [sys.executable, "-c", FLIP_BITS, tmp_path, path]
    assert int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout) > 100


def test_episodes_that_are_out_of_order_do_not_each_decode_their_row_group(tmp_path, monkeypatch):
    def counted(*args, **options):
        for batch in iter_batches(*args, **options):
            decoded.append(len(batch))
            yield batch

    iter_batches, decoded, costs = pq.ParquetFile.iter_batches, [], []
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counted)
    for count in (20, 80):
        root = write(
            tmp_path / str(count),
            "v3.0",
            "bytes",
            lengths := dict.fromkeys(range(count), 3) | {0: 4},
        )
        paths = sorted(root.glob("data/*/*"), reverse=True)
        table = pa.concat_tables(map(pq.read_table, paths))
        for path in paths:
            path.unlink()
        write_table(paths[-1], table)
        assert_steps(root, ids_of(lengths))
        costs.append(sum(decoded) / len(table))
        decoded.clear()
    assert costs[1] < 1.5 * costs[0]


@pytest.mark.parametrize("long_rows", [1, 90])
@pytest.mark.parametrize("wrap", [str, lambda text: [text, ""]])
def test_a_text_that_is_too_long_is_refused_before_it_is_expanded(tmp_path, long_rows, wrap):
    said = [wrap("")] * (91 - long_rows) + [wrap("a" * 10**6)] * long_rows
    write(tmp_path, "v2.1", None, {0: 91}, lambda x: x.update({"observation.said": said}))
    edit_tables(tmp_path, "data/*/*", list, dictionary_pagesize_limit=10**7)
    tracemalloc.start()
    assert_refused(tmp_path, "'observation.said' .* 1,000,000 characters.* 65,536.*like=")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7
    assert list(observed(tmp_path, like={"obs": {"state": sr.Field(2)}})) == ["state"]


def test_each_text_is_held_once(tmp_path):
    texts = ["a" * 10**5] * 50 + [None, *map(str, range(1000))]
    write_table(path := tmp_path / "tasks", {"task": texts})
    file = parquet.File(path, "tasks")
    assert sum(batch.nbytes for _, batch in file.batches("task")) < 2 * 10**5
    assert file.values("task") == texts
    file.close()


def test_lists_that_pack_well_are_read_a_few_at_a_time(tmp_path):
    write_table(path := tmp_path / "masks", {"mask": [*np.zeros((500, 5000), "u1")]})
    file = parquet.File(path, "masks")
    assert max(batch.nbytes for _, batch in file.batches("mask")) < 10_000
    file.close()
