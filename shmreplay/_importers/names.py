"""Finding the array for each of our fields among an archive's."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress

from .._containers.archive import Archive, listed, plain_path
from .._errors import FormatError
from .._util.tree import Tree, walk

OTHER_LAYOUTS = "for another layout, read it yourself and store each episode with add_episode"
USUAL = {
    "obs": ("obs", "observations"),
    "action": ("action", "actions"),
    "next_obs": ("next_obs", "next_observations"),
    "reward": ("reward", "rewards"),
    "terminated": ("terminated", "terminals", "terminations"),
    "truncated": ("truncated", "timeouts", "truncations"),
}
GYMNASIUMS = [("terminated", "truncated"), ("terminations", "truncations")]
DONES = ("done", "dones")  # set at either kind of end

Names = dict[str, Tree]  # by ours: the archive's name, or a dict of those that make up one field


def match_names(
    archive: Archive, known: Mapping[str, tuple[str, ...]], given: Mapping[str, Tree]
) -> Names:
    """Those `given`, and for each other of ours, the first of its `known` names that is free."""
    free, names = set(archive.names) - set(map(plain_path, taken(given))), dict(given)
    for ours, theirs in known.items():
        if found := [name for name in theirs if name in free]:
            names.setdefault(ours, found[0])
    return names


def taken(names: Mapping[str, Tree]) -> list[str]:
    return [theirs for _, theirs in walk(names)]


def length_of(archive: Archive, name: str) -> int | None:
    """Of an array, or of all those in a group, if it can be loaded."""
    with suppress(FormatError):
        lengths = {array.shape[:1] for _, array in walk(archive.open(name))}
        return next(iter(lengths.pop()), None) if len(lengths) == 1 else None
    return None


def lacking(archive: Archive, missing: list[str], used: Collection[str]) -> FormatError:
    """It suggests naming arrays only if enough of them are as long as those that were found."""
    states = [name for name in ("env_states", "states") if name in archive.names]
    if missing == ["obs"] and states:
        return FormatError(
            f"{archive.label} has no observations; to use the simulator's states, pass "
            f'fields={{"obs": "{states[0]}"}}'
        )
    lengths = {length_of(archive, name) for name in used}
    spare = [length_of(archive, name) for name in archive.other_than(used)[:100]]
    fits = [n for n in spare if n is not None and lengths <= {n}]
    hint = ""
    if max(map(fits.count, fits), default=0) >= len(missing):
        hint = f'if they have other names, say which, as in fields={{"{missing[0]}": "NAME"}}; '
    return FormatError(
        f"{archive.label} has no array for {missing}, among {listed(archive.names)}; "
        f"{hint}{OTHER_LAYOUTS}"
    )
