"""Copying an `EzPickle` environment, whose own copy runs its constructor and forgets any change."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
from gymnasium.utils.env_checker import data_equivalence

from .._util.copies import stand_in
from .._util.warn import warn

ALE_SETTINGS = (
    "color_averaging",
    "frame_skip",
    "max_lives",
    "max_num_frames",
    "max_num_frames_per_episode",
    "paddle_max",
    "paddle_min",
    "palette",
    "repeat_action_probability",
    "restricted_action_set",
    "reward_max",
    "reward_min",
    "rom_file",
    "truncate_on_loss_of_life",
)


def attributes_to_keep(env: Any) -> dict[str, Any]:
    """Those that make a copy the same as `env`. Raises `ValueError` if a change would be lost.

    It is all or none, as keeping some could part them from a simulator that they are tied to.
    """
    attributes: dict[str, Any] = vars(env)
    if _succeeds(stand_in, attributes):
        return attributes
    drawing = [name for name, x in attributes.items() if type(x).__module__.startswith("pygame")]
    # Pickling builds nothing, whereas Box2D prints an error for each half-built copy.
    opaque = [
        name
        for name, x in attributes.items()
        if name not in drawing and not _succeeds(cloudpickle.dumps, x)
    ]
    with closing(stand_in(env)) as remade:
        changed = _changed_attributes(env, remade, {"spec", *drawing, *opaque})
        if "ale" in opaque:
            opaque.remove("ale")
            ours, theirs = _settings_of(env.ale), _settings_of(remade.ale)
            changed += [f"ale's {name}" for name in ours if ours[name] != theirs[name]]
    problem = f"{type(env).__name__} cannot be copied, only made again"
    if changed:
        raise ValueError(
            f"{problem}, which would lose the change to its {', '.join(changed)}; pass a factory "
            "that makes the environment and changes it, or its id with env_kwargs"
        )
    if opaque:
        warn(
            f"{problem}, so any change inside its {', '.join(opaque)} is lost; pass its id or a "
            "factory instead"
        )
    return {}


def _changed_attributes(env: Any, remade: Any, ignored: set[str]) -> list[str]:
    """Those whose difference outlasts a reset. Any other is a cache, or an episode's state."""
    names = _differing(env, remade, [name for name in vars(env) if name not in ignored])
    if not names:
        return []
    with closing(stand_in(env)) as probe:
        unique = _differing(probe, remade, names)  # to every instance, as an id or a time is
        names = [name for name in names if name not in unique]
        vars(probe).update(stand_in({name: vars(env)[name] for name in names}))
        for each in (probe, remade):
            each.reset(seed=0)
            each.action_space.seed(0)
            each.step(each.action_space.sample())  # some attributes appear only now
        return _differing(probe, remade, [name for name in names if hasattr(remade, name)])


def _differing(first: Any, second: Any, names: list[str]) -> list[str]:
    return [name for name in names if not _same(vars(first).get(name), vars(second).get(name))]


def _same(first: Any, second: Any) -> bool:
    with suppress(Exception):
        if data_equivalence(first, second, exact=True):
            return True
    with suppress(Exception):  # for objects with no `==` of their own
        return pickle.dumps(first) == pickle.dumps(second)
    return False


def _succeeds(function: Callable[[Any], Any], value: Any) -> bool:
    try:
        function(value)
    except Exception:
        return False
    return True


def _settings_of(ale: Any) -> dict[str, Any]:
    state = ale.cloneState()
    settings = {name: ale.getString(name) for name in ALE_SETTINGS}
    return settings | {"mode": state.getCurrentMode(), "difficulty": state.getDifficulty()}
