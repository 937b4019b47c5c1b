"""A file for each episode, HDF5 or `.npz`, with T or T + 1 observations for T actions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ..._containers import files, npz
from ..._containers.archive import Archive, Group
from ..._containers.chunks import Rows
from ..._errors import FormatError
from ..episodes import Ends, by_last_row
from ..folder import CHUNK_NAMES, Folder
from ..hints import Hints
from ..indexes import INDEXES, read_index
from ..layout import Layout
from ..marks import before_the_end, flags_in
from ..names import DONES, OTHER_LAYOUTS, USUAL, Names, length_of, match_names, numbers_in, taken
from ..recording import Recording
from . import aloha

NAMES = USUAL | {
    "obs": (*USUAL["obs"], "observation", "image"),
    "next_obs": (*USUAL["next_obs"], "next_observation", "next_image"),
    "terminated": (*USUAL["terminated"], "is_terminal", "terminal", *DONES),
}
ENDS = (*NAMES["terminated"], *NAMES["truncated"], "discount", "is_last", "episode_terminals")
LIKE_AN_EPISODE = re.compile(
    r"(episode|ep|traj|trajectory|demo|rollout)[-_ ]?[0-9]+", re.IGNORECASE
)


def in_folder(folder: Folder, hints: Hints) -> Layout:
    """Episodes keep the numbers in their names, if each has one of its own."""
    found = [re.fullmatch(r"\D*([0-9]{1,18})\D*", Path(name).stem) for name in folder.files]
    paths = {int(x[1]): path for x, path in zip(found, folder.files.values(), strict=True) if x}
    if len(paths) < len(found):
        paths = dict(enumerate(folder.files.values()))
    return Layout(
        "a file for each episode",
        folder.label,
        folder.nbytes,
        paths,
        lambda number: opened(paths[number]),
        partial(match, known=NAMES, hints=hints),
        find_ends,
        has_final_obs=None,
        shares_cameras=True,
        bookkeeping=[aloha.LENGTHS],
        unused=folder.others,
    )


def in_file(file: Group, path: Path, hints: Hints) -> Layout | None:
    """A file that is named as an episode, or is in a folder that is, and holds no more than one."""
    names = [x for x in (path.stem, path.absolute().parent.name) if LIKE_AN_EPISODE.fullmatch(x)]
    if not (names or aloha.is_its(file)) or _sign_of_several(file, dict(hints.fields), {}, 0):
        return None
    return in_folder(Folder(file.label, {f"{[*names, 0][0]}{path.suffix}": path}, []), hints)


@contextmanager
def opened(path: Path) -> Iterator[Archive]:
    if not path.is_file():
        raise FormatError(f"{str(path)!r} is not a regular file; move it out of the folder")
    with files.opened(path) as file:
        yield aloha.Episode(file) if file.attribute("compress") else file


def match(archive: Archive, known: Mapping[str, tuple[str, ...]], hints: Hints) -> Names:
    """Each key of an observation may be an array of its own, which `like` or its length shows."""
    if "obs" in hints.fields and "next_obs" in known:
        known = {**known, "next_obs": (f"next_{hints.fields['obs']}",)}
    names, like = match_names(archive, known, hints.fields), hints.like.get("obs")
    keys = [x for x in like if x in archive.names] if isinstance(like, dict) else []
    if not keys and names.get("obs") in (None, "image") and "action" in names:
        final = (length_of(archive, names["action"]) or -2) + 1
        spare = [x for x in archive.names if x not in taken(names) or x == names.get("obs")]
        keys = [x for x in spare if length_of(archive, x) == final]
    if keys and "obs" not in hints.fields and (like or keys != [names.get("obs")]):
        names["obs"] = {key: key for key in keys}
    if not names.keys() & {"obs", "action"}:
        if isinstance(archive, npz.Reader):
            archive.refuse_pickled_dict()
        if "data" in archive.names or "traj_0" in archive.names:
            raise FormatError(f"{archive.label} is not one episode; name one file, not a folder")
    return names


def find_ends(recording: Recording, starts_with_reset: bool = False) -> Ends:
    archive, names = recording.archive, recording.names
    flags = {names[ours]: array for ours, array in recording.flags.items()}
    if sign := _sign_of_several(archive, names, flags, starts_with_reset):
        raise FormatError(
            f"{archive.label} is not one episode: it has {sign}. Load it alone, or if that ends "
            f'nothing, keep it as an extra, as in fields={{"extra": "NAME"}}. {CHUNK_NAMES}; '
            f"{OTHER_LAYOUTS}"
        )
    is_reset_alone = starts_with_reset and recording.rows == 1
    return by_last_row(
        recording._replace(flags={}) if is_reset_alone else recording, starts_with_reset
    )


def _sign_of_several(archive: Archive, names: Names, flags: dict[str, Rows], first: int) -> str:
    """Their rows would run together. A flag may stay set through an episode's last rows."""
    extras = taken({k: x for k, x in names.items() if k not in (*USUAL, "discount")})
    ends = [*ENDS, *(names[x] for x in ("terminated", "truncated") if x in names), *flags]
    for name in dict.fromkeys([*ends, "is_first", *INDEXES, "stepid"]):
        if name in extras or not (name in flags or name in archive.names):
            continue
        if name == "stepid":
            return "the 'stepid' of a DreamerV3 chunk"
        array = flags.get(name) or numbers_in(archive, name)
        if not array or (rows := [*array.shape, 0][0]) <= first + 1:
            continue
        try:
            if name in INDEXES:
                actions = length_of(archive, names.get("action") or _action_in(archive))
                is_several = len(set(read_index(archive, name, actions or rows).stops)) > 1
            elif name == "is_first":
                is_several = bool(flags_in(name, array, 1, rows).any())
            else:
                is_several = before_the_end(flags_in(name, array, first, rows))
        except FormatError:  # then it holds no flags
            continue
        if is_several:
            return f"{name!r} set inside it"
    return ""


def _action_in(archive: Archive) -> str:
    return next((name for name in USUAL["action"] if name in archive.names), "")
