"""One archive with an array for each field, whose rows are in the order that they happened.

This says which arrays mark its ends, and `../tables.py` finds the episodes from them.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

from ..._containers import npz
from ..._containers.archive import Archive, Group, plain_path
from ..._containers.files import size_of
from ..._errors import FormatError
from ..._util.tree import walk
from ..episodes import Ends
from ..hints import Hints
from ..indexes import INDEXES, Index, read_index
from ..layout import Layout
from ..names import D3RLPYS, DONES, OTHER_LAYOUTS, USUAL, Names, lacking, match_names, taken
from ..reel import Reel, leaves_of
from ..tables import by_marks
from . import mbrl


def has_observations(archive: Archive, hints: Hints) -> bool:
    """As one array or group for all its rows."""
    given = [plain_path(name).partition("/")[0] for _, name in walk(hints.names.get("obs"))]
    return any(name in archive.names for name in [*filter(None, given)] or USUAL["obs"])


def in_file(file: Group, path: Path, hints: Hints) -> Layout:
    return layout_of(file, path, _match(file, hints.names), hints, indexed_in=file)


def layout_of(archive: Group, path: Path, names: Names, hints: Hints, indexed_in: Group) -> Layout:
    marks = _marks_of_ends(archive, names, hints.fields)
    indexes = [name for name in INDEXES if name in indexed_in.names]
    missing = [name for name in ("obs", "action") if not names.get(name)]
    has_ends = marks or indexes or names.keys() & {"terminated", "truncated"}
    if (missing or "reward" in names) and not (has_ends or hints.max_episode_steps):
        missing.append("terminated")
    if missing and "episode_0" in archive.names:
        raise FormatError(
            f"{archive.label} has a group for each episode; if it is Minari's, load it by its id, "
            f"with shmreplay.integrations.minari or as minari:ID; {OTHER_LAYOUTS}"
        )
    if missing:
        found = {ours: theirs for ours, theirs in names.items() if isinstance(theirs, str)}
        raise lacking(archive, missing, found, hints.fields, marks)
    used = [*marks, *indexes[:1]]

    def index_of(rows: int) -> Index | None:
        """Where flags say all, one that does not fit is no fault: the rows may be shuffled."""
        try:
            return read_index(indexed_in, indexes[0], rows) if indexes else None
        except FormatError:
            if marks or "truncated" in names or {"terminated", "next_obs"} <= names.keys():
                return None
            raise

    def find_ends(reel: Reel) -> Ends:
        obs, following = (leaves_of(reel.arrays.get(name)) for name in ("obs", "next_obs"))
        if {x.label for x in obs} & {x.label for x in following}:
            raise _same_observations(archive.label)
        ends = by_marks(reel, marks, index_of(reel.rows), hints)
        if (by_age := mbrl.by_age(reel, ends.episodes)) is not None:
            ends.episodes, layout.is_by_age = by_age, True
            used.append(mbrl.TRAJECTORIES)
        return ends

    layout = Layout(
        kind="a table",
        label=archive.label,
        nbytes=size_of(path),
        numbers=[0],
        open=lambda _: nullcontext(archive),
        match=lambda _: names,
        find_ends=find_ends,
        has_tables=True,
        bookkeeping=used,
    )
    return layout


def _match(archive: Archive, given: Names) -> Names:
    names = match_names(archive, USUAL, given)
    if isinstance(archive, npz.Reader) and names.get("obs") not in archive.names:
        archive.refuse_pickled_dict()
    if "obs" not in names and given.get("next_obs") in USUAL["obs"]:
        raise _same_observations(archive.label)
    return names


def _marks_of_ends(archive: Archive, names: Names, given: Mapping[str, str]) -> list[str]:
    """Flags that do not say why. Without rewards `terminals` is one, and leaves `names`."""
    marks = [D3RLPYS]
    is_d4rls = names.get("terminated") == "terminals" and "terminated" not in given
    if is_d4rls and not (names.keys() & {"reward", "truncated"} or D3RLPYS in archive.names):
        marks.append(names.pop("terminated"))  # OGBench marks every end with it
    has_reasons = "terminated" in names and ("truncated" in names or "next_obs" in names)
    marks += () if has_reasons else DONES
    return [name for name in marks if name in archive.names and name not in taken(names)]


def _same_observations(label: str) -> FormatError:
    return FormatError(
        f"one array of {label} cannot be both obs and next_obs; leave next_obs out of fields, and "
        "it is taken from the next row"
    )
