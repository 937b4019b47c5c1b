"""A Minari recording, as a layout."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from typing import Any

import minari
import minari.dataset._storages.hdf5_storage  # so that a missing h5py or Pillow is named at once
import numpy as np
from minari.storage import get_dataset_path

from ..._buffer import ReplayBuffer, buffer_from
from ..._checkpoint.like import checking
from ..._containers import hdf5
from ..._containers.archive import MAX_EXPANSION, parsing
from ..._containers.chunks import Rows, held
from ..._containers.files import size_of
from ..._errors import FormatError
from ..._importers.hints import Hints
from ..._importers.imported import Imported, imported
from ..._importers.layout import Layout
from ..._importers.reel import leaves_of
from ..._importers.tables import by_flags
from ..._load import load as load_store
from ..._spec.field import Field
from ..._spec.schema import STANDARD
from ..._util.checks import is_text
from ..._util.tree import Tree, map_leaves

NAMES = {
    "obs": "observations",
    "action": "actions",
    "reward": "rewards",
    "terminated": "terminations",
    "truncated": "truncations",
}
OUR_METADATA = "shmreplay_metadata"  # the key, among Minari's, under which `save` keeps a buffer's
DESCRIPTIONS = ("dataset_id", "description", "algorithm_name", "ref_min_score", "ref_max_score")


def load(
    dataset: str | minari.MinariDataset,
    *,
    capacity: int | None = None,
    fields: Mapping[str, str] | None = None,
    **options: Any,
) -> ReplayBuffer:
    """A new buffer with a recording's episodes, spaces and dtypes.

    Args:
        dataset: The id of one that has been downloaded, or a `MinariDataset`.
        fields: Extras to take from each step's infos: `{"success": "infos/success"}`.
        capacity, options: As for `ReplayBuffer.load`.

    Raises `FileNotFoundError` for an unknown id, and otherwise as `ReplayBuffer.load` does.
    """
    others = ("max_episode_steps", "like", "episodes", "image_size", "ends", "obs_after_action")
    hints = Hints.checked(fields=fields, **{name: options.pop(name, None) for name in others})
    return buffer_from(load_store, opened(dataset, hints), capacity, options)


@contextmanager
def opened(given: str | minari.MinariDataset, hints: Hints) -> Iterator[Imported]:
    dataset = _by_id(given) if isinstance(given, str) else given
    if not isinstance(dataset, minari.MinariDataset):
        raise TypeError(f"dataset must be an id or a MinariDataset, not {given!r}")
    with imported(_layout(dataset, hints), hints) as rows:
        yield rows


def _layout(dataset: minari.MinariDataset, hints: Hints) -> Layout:
    label, folder = _label(dataset.id), Path(dataset.storage.data_path)
    for ours, theirs in hints.names.items():
        if ours in STANDARD or not theirs.startswith("infos/"):
            raise FormatError(
                f'{label} has only its infos to map, as in fields={{"cost": "infos/cost"}}'
            )
    for file in folder.glob("*.hdf5"):
        with hdf5.opened(file, repr(str(file))) as reader:
            reader.check_all()

    def episode(number: int) -> AbstractContextManager[_Episode]:
        with parsing(called := f"episode {number} of {label}"):
            return nullcontext(_Episode(next(dataset.iterate_episodes([number])), called))

    nbytes = size_of(folder)
    spaces: dict[str, Any] = {"obs": dataset.observation_space, "action": dataset.action_space}
    names, numbers = NAMES | dict(hints.fields), set(map(int, dataset.episode_indices))
    with parsing(label), checking(label):
        if not 0 <= (rows := dataset.total_steps) <= MAX_EXPANSION * nbytes:
            raise FormatError(f"{label} is damaged: it claims {rows:,} steps")
        metadata, needs_survey = _metadata_of(dataset), hints.episodes is not None
        if numbers:
            first = _Episode(dataset[0], label)
            spaces["reward"] = Field(np.squeeze(first.open("rewards").read(0, 1)).shape)
            names |= {name: f"infos/{name}" for name in hints.extras_among(first.infos)}
            extras = [first.open(name) for name in names.values() if name.startswith("infos/")]
            # Text is as wide as the longest.
            needs_survey |= any(is_text(array.dtype) for array in leaves_of(tuple(extras)))
    return Layout(
        kind="Minari",
        label=label,
        nbytes=nbytes,
        numbers=numbers,
        open=episode,
        match=lambda _: names,
        find_ends=by_flags,
        has_final_obs=True,
        spaces=spaces,
        rows=None if needs_survey else rows,
        metadata=metadata,
    )


class _Episode:
    """An `Archive` of what Minari has read."""

    def __init__(self, data: Any, label: str) -> None:
        self._data, self.label, self.infos = data, label, data.infos or {}
        self.names = list(NAMES.values())

    def open(self, name: str, like: Tree = None) -> Tree:
        if name in self.names:
            return map_leaves(partial(self._held, name), getattr(self._data, name))
        try:
            infos = map_leaves(_decoded, reduce(getitem, name.split("/")[1:], self.infos))
        except (LookupError, TypeError):
            has = self.other_than(())
            raise FormatError(f"{self.label} has no array {name!r}; it has {has}") from None
        steps = len(self._data.rewards)  # infos may have a row for the reset, which is no step's
        return map_leaves(
            lambda x: self._held(name, x[1:] if x.shape[:1] == (steps + 1,) else x), infos
        )

    def _held(self, name: str, values: Any) -> Rows:
        return held(f"{name!r} in {self.label}", np.asarray(values))

    def other_than(self, used: Collection[str]) -> list[str]:
        taken = {name.split("/")[1] for name in used if name.startswith("infos/")}
        return [f"infos/{key}" for key in self.infos if key not in taken]


def _metadata_of(dataset: minari.MinariDataset) -> dict[str, Any]:
    known = dataset.storage.metadata
    if OUR_METADATA in known:
        return dict(known[OUR_METADATA])
    env = {"env": dataset.spec.env_spec.id} if dataset.spec.env_spec else {}
    return env | {key: known[key] for key in DESCRIPTIONS if known.get(key) is not None}


def _decoded(info: Any) -> Any:
    """Strings come as objects, and from HDF5 as bytes."""
    if (array := np.asarray(info)).dtype != object:
        return array
    items = [x.decode() if isinstance(x, bytes) else x for x in array.flat]
    return np.array(items).reshape(array.shape) if all(type(x) is str for x in items) else array


def _label(dataset_id: str) -> str:
    return f"the Minari recording {dataset_id!r}"


def _by_id(dataset_id: str) -> minari.MinariDataset:
    if not (get_dataset_path(dataset_id) / "data").is_dir():
        raise FileNotFoundError(
            f"{_label(dataset_id)} is not in {get_dataset_path()}; get it with `minari download`, "
            "or set MINARI_DATASETS_PATH"
        )
    with parsing(_label(dataset_id)):
        dataset: minari.MinariDataset = minari.load_dataset(dataset_id)
    return dataset
