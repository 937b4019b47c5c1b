"""Finding out that one episode's steps were stored apart, before a read takes them for many.

That happens when several environments share one stream, or steps are given to a plain `extend`.
Its mark is a *cut*, a row without a flag or a next step, whose `next_obs` is the `obs` of a later
row that starts an episode. Among few states that also happens by chance, but then as often with an
earlier row.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from .._batch import TransitionBatch
from .._errors import StaleKeyError
from .._spec.field import most_bytes
from .._util.tree import walk
from .base import DEFAULT_TERMS, BaseReader, Keys
from .options import rows_with

GLANCE = 2**12  # rows among which to look for cuts
N_GLANCES = 3  # at a time
STRETCH = 2**15  # rows among which to look for what continues them
MAX_OBS_BYTES = 2**28  # that are read for a stretch
PROBES = 256  # cuts that are followed up in one
SIGMAS = 5  # by which chance is ruled out
PROOFS = 3  # that are enough, where no observation repeats
CHUNK = 64


def check_joins(reader: BaseReader, new: range, tail: int) -> bool:
    """Raise if the steps of the new rows are interleaved. Gives whether most stand alone."""
    glances, checked, are_alone = min(math.ceil(len(new) / GLANCE), N_GLANCES), None, False
    for end in (new.stop - age for age in _spread(len(new) - GLANCE, glances)):
        first = max(end - STRETCH, tail)
        with suppress(StaleKeyError):  # writers are evicting them
            if first == checked or len(_cuts_in(reader, max(end - GLANCE, tail), end)[0]) < PROOFS:
                continue
            checked, end = first, min(first + STRETCH, new.stop)
            try:
                are_alone |= _check_stretch(reader, first, end)
            except StaleKeyError:
                are_alone |= _check_stretch(reader, (first + end) // 2, end)
    return are_alone


def _spread(last: int, count: int) -> list[int]:
    """Evenly from 0, as integers."""
    return [last * i // max(count - 1, 1) for i in range(count)]


def _cuts_in(reader: BaseReader, first: int, end: int) -> tuple[TransitionBatch, TransitionBatch]:
    """Their links, and those of all the rows."""
    keys = np.arange(first, end, dtype=np.int64)
    keys = keys[~reader.are_discarded(keys)]
    links = reader.read(rows_with((), "episode", "step", "to_next"), keys)
    lasts = links[links["_to_next"] <= 0]
    flags = reader.read(rows_with(("terminated", "truncated")), lasts.key)
    cuts = lasts[~(flags.terminated | flags.truncated)]
    # A few streams that end are runs that were resumed. Many are a new writer for every few steps.
    return cuts if 32 * _ends_stream(cuts).sum() > len(keys) else cuts[~_ends_stream(cuts)], links


def _ends_stream(rows: TransitionBatch) -> NDArray[np.bool_]:
    ends: NDArray[np.bool_] = (rows["_to_next"] == 0) & (rows["_episode"] >= 0)
    return ends


def _check_stretch(reader: BaseReader, first: int, end: int) -> bool:
    cuts, links = _cuts_in(reader, first, end)
    keys, starts = links.key, links.key[links["_step"] == 0]
    if _are_continued(reader, cuts.key, cuts.key - cuts["_to_next"], starts, keys):
        raise ValueError(
            "this read spans steps, but most of this buffer's cut episodes go on in a later row "
            "that is not joined to them: a row is joined only to its own writer's last. Give each "
            "environment its own buffer.writer(), use buffer.vector_writer for vector steps, or "
            "pass consecutive=True to extend for one environment's steps"
        )
    return 2 * int(np.count_nonzero((cuts["_step"] == 0) & ~_ends_stream(cuts))) > len(keys)


def _are_continued(reader: BaseReader, cuts: Keys, sequels: Keys, starts: Keys, keys: Keys) -> bool:
    """`sequels` are the next rows of the cuts' own streams. One that goes on was cut on purpose."""
    fields = walk(reader.spec.schema.fields["obs"])
    size = sum(most_bytes(field) for _, field in fields)
    if min(len(cuts), len(starts)) < PROOFS:
        return False
    starts = starts[: MAX_OBS_BYTES // (size + 1) + 2 * PROOFS]
    # Not the newest, whose episodes may be yet to go on.
    count = max(int(np.count_nonzero(cuts <= starts[-1])) // 2, PROOFS)
    probes = _spread(count - 1, min(count, PROBES, len(starts)))
    cuts, sequels = cuts[probes], sequels[probes]

    places = defaultdict(list)  # of each observation among the starts
    for place, obs in enumerate(_hashes(reader, "obs", starts)):
        places[obs].append(place)
    # How many starts away the nearest match is, in each direction.
    ahead, behind = np.full((2, len(cuts)), np.inf)
    own_places = (np.searchsorted(starts, cuts, "right") - 1).tolist()
    for i, obs in enumerate(_hashes(reader, "next_obs", cuts)):
        matches, own = places.get(obs, []), own_places[i]
        later = bisect_right(matches, own)
        if later < len(matches) and starts[matches[later]] != sequels[i]:
            ahead[i] = matches[later] - own
        if later:
            behind[i] = own + 1 - matches[later - 1]
    if (found := np.isfinite(ahead).sum()) < PROOFS or 2 * found <= len(cuts):
        return False
    some = _hashes(reader, "obs", keys[: len(starts) + PROBES])
    return len(set(some)) == len(some) or _beats_chance(ahead, behind)


def _beats_chance(ahead: NDArray[np.float64], behind: NDArray[np.float64]) -> bool:
    """Whether, within some distance, most have a later match, and far more than an earlier one."""
    distances = np.unique(ahead[np.isfinite(ahead)])[:, None]
    later, earlier = ahead <= distances, behind <= distances
    wins, losses = (later & ~earlier).sum(1), (earlier & ~later).sum(1)
    return bool(((later.mean(1) > 0.5) & (wins - losses > SIGMAS * np.sqrt(wins + losses))).any())


def _hashes(reader: BaseReader, field: str, keys: Keys) -> list[int]:
    plan, hashes = reader.plan(rows_with((field,))), list[int]()
    for at in range(0, len(keys), CHUNK):
        arrays = reader.carry_out(plan, keys[at : at + CHUNK], DEFAULT_TERMS, ())
        leaves = (arrays[place] for _, place in walk(plan.places[field]))
        # Those that vary in length are bytes already.
        values = (x if x.dtype == object else map(bytes, x.reshape(len(x), -1)) for x in leaves)
        hashes += map(hash, zip(*values, strict=True))
    return hashes
