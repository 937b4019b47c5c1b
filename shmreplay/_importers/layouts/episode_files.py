"""A file for each episode, HDF5 or `.npz`, with T or T + 1 observations for T actions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from ..._containers import files, npz
from ..._containers.archive import Archive, Group
from ..._containers.chunks import Rows
from ..._containers.zarr_files import is_zarr
from ..._errors import FormatError
from ..episodes import Ends, by_last_row
from ..folder import CHUNK_NAMES, LIKE_AN_EPISODE, Folder, numbers_of
from ..hints import FLAGS, Hints
from ..indexes import INDEXES, read_index
from ..layout import Layout
from ..marks import before_the_end, flags_in
from ..names import (
    D3RLPYS,
    DONES,
    OTHER_LAYOUTS,
    SUCCESS,
    USUAL,
    Names,
    length_of,
    match_names,
    numbers_in,
    taken,
)
from ..reel import Reel
from ..rewards import LIKE_A_REWARD
from . import aloha

NAMES = USUAL | {
    "obs": (*USUAL["obs"], "observation", "image"),
    "next_obs": (*USUAL["next_obs"], "next_observation", "next_image"),
    "terminated": (*USUAL["terminated"], "is_terminal", "terminal", *DONES),
}
ENDS = (*NAMES["terminated"], *NAMES["truncated"], "discount", "is_last", D3RLPYS)
NO_OBSERVATIONS = {*ENDS, *SUCCESS, "is_first"}


def in_folder(folder: Folder, hints: Hints) -> Layout:
    paths = dict(zip(numbers_of(folder, hints), folder.files.values(), strict=True))
    return Layout(
        kind="a file for each episode",
        label=folder.label,
        nbytes=folder.nbytes,
        numbers=paths,
        open=lambda number: opened(paths[number]),
        match=partial(_match, hints),
        find_ends=find_ends,
        has_final_obs=None,
        shares_cameras=True,
        bookkeeping=[aloha.LENGTHS],
        unused=folder.others,
    )


def in_file(file: Group, path: Path, hints: Hints) -> Layout | None:
    """A file that is named as an episode, or is in a folder that is."""
    names = [x for x in (path.stem, path.absolute().parent.name) if LIKE_AN_EPISODE.fullmatch(x)]
    return alone(file, path, hints, *names[:1]) if names or aloha.is_its(file) else None


def alone(file: Group, path: Path, hints: Hints, name: str = "") -> Layout | None:
    """Unless it holds several episodes."""
    if _sign_of_several(file, match_names(file, NAMES, hints.names)):
        return None
    return in_folder(Folder(file.label, {name or path.name: path}, []), hints)


@contextmanager
def opened(path: Path) -> Iterator[Archive]:
    if not (path.is_file() or is_zarr(path)):
        raise FormatError(f"{str(path)!r} is not a regular file; move it out of the folder")
    with files.opened(path) as file:
        yield aloha.Episode(file) if file.attribute("compress") else file


def _match(hints: Hints, archive: Archive) -> Names:
    """A `discount` for each step is a flag, as it is in dm_env, if there is no other."""
    names = match(archive, NAMES, hints)
    is_free = "discount" in archive.names and "discount" not in taken(names)
    is_needed = is_free and "action" in names and "terminated" not in names
    if is_needed and length_of(archive, "discount") == length_of(archive, names["action"]):
        names["discount"] = "discount"
    return names


def match(archive: Archive, known: Mapping[str, tuple[str, ...]], hints: Hints) -> Names:
    """Each key of an observation may be an array of its own, which `like` or its length shows."""
    names, like = match_names(archive, known, hints.names), hints.like.get("obs")
    if "obs" not in hints.names:
        keys = [x for x in like if x in archive.names] if isinstance(like, dict) else []
        if keys := keys or _with_a_final_row(archive, names):
            names["obs"] = {key: key for key in keys}
    if not names.keys() & {"obs", "action"}:
        if isinstance(archive, npz.Reader):
            archive.refuse_pickled_dict()
        if "data" in archive.names or "traj_0" in archive.names:
            raise FormatError(
                f"{archive.label} is not one episode; name one file, such as that, and not a folder"
            )
    return names


def _with_a_final_row(archive: Archive, names: Names) -> list[str]:
    """The arrays of T + 1 rows, if they can only be an observation that has no name of its own."""
    if names.get("obs") not in (None, "image") or "action" not in names:
        return []
    if not (steps := length_of(archive, names["action"])):
        return []
    others = {*taken({k: x for k, x in names.items() if k != "obs"}), *NO_OBSERVATIONS}
    spare = [x for x in archive.names if x not in others and not LIKE_A_REWARD.search(x)]
    lengths = {name: length_of(archive, name) for name in spare}
    keys = [name for name in spare if lengths[name] == steps + 1]
    if "obs" in names:
        return keys if "image" in keys and len(keys) > 1 else []
    # Beside wider arrays of T rows, mere numbers may be a goal that has that length by chance.
    is_doubtful = all(numbers_in(archive, x) for x in keys) and any(
        lengths[x] == steps and not numbers_in(archive, x) for x in spare
    )
    return [] if is_doubtful else keys


def find_ends(reel: Reel, starts_with_reset: bool = False) -> Ends:
    archive, names = reel.archive, reel.names
    flags = {names[ours]: array for ours, array in reel.flags.items()}
    if sign := _sign_of_several(archive, names, flags, int(starts_with_reset)):
        raise FormatError(
            f"{archive.label} is not one episode: it has {sign}. Load it alone, or if that ends "
            f'nothing, keep it as an extra, as in fields={{"extra": "NAME"}}. {CHUNK_NAMES}; '
            f"{OTHER_LAYOUTS}"
        )
    if starts_with_reset and reel.rows == 1:  # whose flags are placeholders
        reel = reel._replace(flags={})
    return by_last_row(reel, starts_with_reset)


def _sign_of_several(
    archive: Archive, names: Names, opened: Mapping[str, Rows] = {}, first: int = 0
) -> str:
    """Of episodes whose rows would run together, unless the caller made that array an extra."""
    extras = taken({k: x for k, x in names.items() if k not in (*USUAL, "discount")})
    present = set(archive.names).difference(extras)
    if "stepid" in present:
        return "the 'stepid' of a DreamerV3 chunk"
    flags = [names[ours] for ours in FLAGS if ours in names]
    for name in dict.fromkeys(
        [*flags, *(x for x in (*ENDS, "is_first", *INDEXES) if x in present)]
    ):
        array = opened.get(name) or numbers_in(archive, name)
        with suppress(FormatError):  # then it holds no flags
            if array and array.shape and _parts(archive, names, name, array, first):
                return f"{name!r} set inside it"
    return ""


def _parts(archive: Archive, names: Names, name: str, array: Rows, first: int) -> bool:
    """Whether it marks several episodes. A flag may stay set through an episode's last rows."""
    if (rows := array.shape[0]) <= first + 1:
        return False
    if name in INDEXES:
        steps = "action" in names and length_of(archive, names["action"])
        return len(set(read_index(archive, name, steps or rows).stops)) > 1
    if name == "is_first":
        return bool(flags_in(name, array, 1, rows).any())
    kind = "discount" if name == names.get("discount") else name
    return before_the_end(flags_in(kind, array, first, rows))
