"""What the caller of `load` says about a recording, beyond what the data does."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from .._checkpoint.like import fields_like
from .._checkpoint.tasks import tasks_in
from .._errors import FormatError
from .._spec.schema import STANDARD
from .._util.checks import whole
from .._util.tree import Tree

MAX_IMAGE_SIDE = 2**14
ENDS = ("terminated", "truncated")
FLAGS = (*ENDS, "discount")  # which say how episodes end, and are not stored as they are


@dataclass
class Hints:
    fields: Mapping[str, str] = field(default_factory=dict)
    max_episode_steps: int | None = None
    like: Mapping[str, Tree] = field(default_factory=dict)
    episodes: Iterable[int] | str | None = None
    image_size: tuple[int, int] | None = None
    ends: str | None = None
    obs_after_action: bool | None = None
    tasks: list[Any] = field(default_factory=list)  # those of the buffer that `like` was

    @classmethod
    def checked(
        cls,
        *,
        fields: Any = None,
        max_episode_steps: Any = None,
        like: Any = None,
        episodes: Any = None,
        image_size: Any = None,
        ends: Any = None,
        obs_after_action: Any = None,
    ) -> Hints:
        fields = {} if fields is None else fields
        if not isinstance(fields, Mapping) or not all(isinstance(x, str) for x in fields.values()):
            raise TypeError(f"fields must map our names to the file's, not be {fields!r}")
        if max_episode_steps is not None:
            max_episode_steps = whole("max_episode_steps", max_episode_steps)
        if not isinstance(episodes, (Iterable, type(None))) or isinstance(episodes, bytes):
            raise TypeError(
                f"episodes must be numbers, such as range(40), or a mask's name, not {episodes!r}"
            )
        if image_size is not None:
            if isinstance(image_size, str) or np.shape(image_size) != (2,):
                raise TypeError(f"image_size must be (height, width), not {image_size!r}")
            image_size = tuple(whole("image_size", x, 1, MAX_IMAGE_SIDE) for x in image_size)
        if ends is not None and (not isinstance(ends, str) or ends not in ENDS):
            raise ValueError(f"ends must be one of {ENDS}, not {ends!r}")
        if not isinstance(obs_after_action, (bool, np.bool_, type(None))):
            raise TypeError(f"obs_after_action must be True or False, not {obs_after_action!r}")
        return cls(
            fields=fields,
            max_episode_steps=max_episode_steps,
            tasks=tasks_in(getattr(like, "metadata", None)),
            like=fields_like(like),
            episodes=episodes,
            image_size=image_size,
            ends=ends,
            obs_after_action=None if obs_after_action is None else bool(obs_after_action),
        )

    @cached_property
    def names(self) -> dict[str, Tree]:
        """`fields`, with names such as "obs.images.top" gathered into one observation."""
        names: dict[str, Tree] = {}
        for ours, theirs in sorted(self.fields.items(), key=lambda item: item[0].count(".")):
            *groups, key = ours.split(".") if ours.startswith(("obs.", "next_obs.")) else [ours]
            group = names
            for name in groups:
                if isinstance(group := group.setdefault(name, {}), str):
                    raise ValueError(f"fields has both {ours!r} and all of {name!r}; leave one out")
            group[key] = theirs
        return names

    @property
    def names_a_flag(self) -> bool:
        return not self.fields.keys().isdisjoint(FLAGS)

    @property
    def says_how_they_end(self) -> bool:
        return bool(self.ends or self.max_episode_steps or self.names_a_flag)

    def picked(
        self,
        label: str,
        numbers: Collection[int],
        masks: Callable[[str], Iterable[int]] | None = None,
    ) -> list[int]:
        """Those of a recording's episodes that are wanted, each once, in its own order."""
        if (wanted := self.episodes) is None:
            return sorted(numbers)
        if isinstance(wanted, str):
            if not masks:
                raise FormatError(
                    f"{label} has no masks, so episodes must be numbers, not {wanted!r}"
                )
            wanted = masks(wanted)
        picked = set()
        for number in (whole("each of episodes", x, -(2**62), 2**62) for x in wanted):
            if number not in numbers:
                raise FormatError(
                    f"{label} has no episode {number}; it has {len(numbers):,}, numbered from "
                    f"{min(numbers)} to {max(numbers)}"
                )
            picked.add(number)
        if not picked:
            raise ValueError(f"episodes picks nothing from {label}; name some, or leave it out")
        return sorted(picked)

    def extras_among(self, names: Collection[str]) -> list[str]:
        """Those of `like` that a file has by the same name, unless `fields` gives another."""
        return [x for x in self.like if x in names and x not in STANDARD and x not in self.fields]
