"""The paths that a recording's description gives, none of which may lead out of its folder."""

from __future__ import annotations

import glob
import re
import string
from collections.abc import Collection, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from ...._errors import FormatError

CAMERAS = ("video_key", "image_key")


def inside(root: Path, path: str, source: str) -> Path:
    """By its text alone, since Hugging Face's cache makes each file a link to somewhere else."""
    return root.joinpath(*_parts(path, source))


def _parts(path: str, source: str) -> tuple[str, ...]:
    parsed = PureWindowsPath(path)  # which takes either separator
    drives = [PureWindowsPath(part).drive for part in parsed.parts]
    if parsed.anchor or any(drives) or ".." in parsed.parts or "\0" in path or not parsed.parts:
        raise FormatError(f"{source} has the path {path!r}, which is not inside the recording")
    return parsed.parts


class Template:
    """A path with places for numbers and a camera's name, as in `{episode_index:06d}.parquet`."""

    def __init__(self, root: Path, text: Any, source: str, allowed: Collection[str]) -> None:
        self._root, self._source = root, source
        try:
            self._text = "/".join(_parts(text, source)) if isinstance(text, str) else "{"
            self._pieces = list(string.Formatter().parse(self._text))
        except FormatError:
            raise
        except ValueError:
            raise FormatError(f"{source} has {text!r}, which is no template of a path") from None
        for _, name, spec, conversion in self._pieces:
            form = "s?" if name in CAMERAS else "(0[0-9]{1,2})?d?"
            if name is not None and (
                name not in allowed or conversion or not re.fullmatch(form, spec or "")
            ):
                raise FormatError(
                    f"{source} has the template {text!r}, but it may only have places for "
                    f"{list(allowed)}, as in {{{next(iter(allowed))}:03d}}"
                )
        self.names = {name for _, name, _, _ in self._pieces if name}

    def path(self, numbers: dict[str, int], camera: str = "") -> Path:
        text = self._text.format_map(numbers | dict.fromkeys(CAMERAS, camera))
        return inside(self._root, text, self._source)

    def existing(self, camera: str = "") -> Iterator[tuple[Path, dict[str, str]]]:
        """Each file that it could name, of that camera or any, with what is in its places."""
        pattern = form = ""
        for text, name, _, _ in self._pieces:
            wild, group = ("[0-9]*", "([0-9]{1,18})") if name else ("", "")
            if name in CAMERAS:
                wild, group = glob.escape(camera) if camera else "?*", "(.+)"
            pattern, form = pattern + glob.escape(text) + wild, form + re.escape(text) + group
        names = [name for _, name, _, _ in self._pieces if name]
        for found in glob.iglob("/".join(_parts(pattern, self._source)), root_dir=self._root):
            if match := re.fullmatch(form, found.replace("\\", "/")):
                yield self._root / found, dict(zip(names, match.groups(), strict=True))
