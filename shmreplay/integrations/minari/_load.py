"""A Minari data set, as runs of rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from operator import getitem, itemgetter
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
from ..._errors import FormatError
from ..._importers.columns import as_steps
from ..._importers.data_set import NO_SCALING, DataSet, Hints, Run
from ..._importers.limits import Endings
from ..._load import load as load_source
from ..._spec.field import Field
from ..._spec.schema import STANDARD
from ..._util.checks import is_text
from ..._util.interrupts import checkpoint
from ..._util.tree import Tree, map_leaves, walk

OUR_METADATA = "shmreplay_metadata"  # the key, among Minari's, under which `save` keeps a buffer's
DESCRIPTIONS = ("dataset_id", "description", "algorithm_name", "ref_min_score", "ref_max_score")


def load(
    dataset: str | minari.MinariDataset,
    *,
    capacity: int | None = None,
    fields: Mapping[str, str] | None = None,
    **options: Any,
) -> ReplayBuffer:
    """A new buffer with a data set's episodes, spaces and dtypes.

    Args:
        dataset: The id of one that has been downloaded, or a `MinariDataset`.
        fields: Extras to take from each step's infos: `{"success": "infos/success"}`.
        capacity, options: As for `ReplayBuffer.load`.

    Raises `FileNotFoundError` for an unknown id, and otherwise as `ReplayBuffer.load` does.
    """
    others = ("max_episode_steps", "like", "episodes", "image_size")
    hints = Hints.checked(fields, *(options.pop(name, None) for name in others))
    return buffer_from(load_source, opened(dataset, hints), capacity, options)


@contextmanager
def opened(given: str | minari.MinariDataset, hints: Hints) -> Iterator[DataSet]:
    dataset = _by_id(given) if isinstance(given, str) else given
    if not isinstance(dataset, minari.MinariDataset):
        raise TypeError(f"dataset must be an id or a MinariDataset, not {given!r}")
    label, folder = _label(dataset.id), Path(dataset.storage.data_path)
    hints.refuse(label, episodes="pass its filter_episodes()", image_size=NO_SCALING)
    for ours, theirs in hints.fields.items():
        if ours in STANDARD or not theirs.startswith("infos/"):
            raise FormatError(
                f'{label} has only its infos to map, as in fields={{"cost": "infos/cost"}}'
            )
    for file in folder.glob("*.hdf5"):
        with hdf5.opened(file, repr(str(file))) as reader:
            reader.check_all()

    nbytes = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    spaces: dict[str, Any] = {"obs": dataset.observation_space, "action": dataset.action_space}
    fields, unused = dict(hints.fields), []
    with parsing(label), checking(label):
        if not 0 <= (count := dataset.total_steps) <= MAX_EXPANSION * nbytes:
            raise FormatError(f"{label} is damaged: it claims {count:,} steps")
        metadata = _metadata_of(dataset)
        if len(dataset):
            first = dataset[0]
            spaces["reward"] = Field(np.squeeze(first.rewards[0]).shape)
            fields |= {name: f"infos/{name}" for name in hints.extras_among(first.infos or ())}
            extras = _extras(label, first, fields)
            if any(is_text(array.dtype) for _, array in walk(extras)):  # as wide as the longest
                for episode in dataset.iterate_episodes():
                    checkpoint()
                    extras = map_leaves(_wider, extras, _extras(label, episode, fields))
            spaces |= map_leaves(lambda array: Field(array.shape[1:], array.dtype), extras)
            taken = {name.split("/")[1] for name in fields.values()}
            unused = [f"infos/{key}" for key in first.infos or () if key not in taken]
    runs = _runs(dataset, fields, Endings(hints) if hints.max_episode_steps else None)
    yield DataSet(label, "Minari", nbytes, hints, spaces, count, runs, unused, metadata=metadata)


def _metadata_of(dataset: minari.MinariDataset) -> dict[str, Any]:
    known = dataset.storage.metadata
    if OUR_METADATA in known:
        return dict(known[OUR_METADATA])
    env = {"env": dataset.spec.env_spec.id} if dataset.spec.env_spec else {}
    return env | {key: known[key] for key in DESCRIPTIONS if known.get(key) is not None}


def _wider(array: Any, other: Any) -> Any:
    return other if is_text(array.dtype) and other.itemsize > array.itemsize else array


def _decoded(info: Any) -> Any:
    """Strings come as objects, and from HDF5 as bytes."""
    if (array := np.asarray(info)).dtype != object:
        return array
    items = [x.decode() if isinstance(x, bytes) else x for x in array.flat]
    return np.array(items).reshape(array.shape) if all(type(x) is str for x in items) else array


def _label(dataset_id: str) -> str:
    return f"the Minari data set {dataset_id!r}"


def _by_id(dataset_id: str) -> minari.MinariDataset:
    if not (get_dataset_path(dataset_id) / "data").is_dir():
        raise FileNotFoundError(
            f"{_label(dataset_id)} is not in {get_dataset_path()}; get it with `minari download`, "
            "or set MINARI_DATASETS_PATH"
        )
    with parsing(_label(dataset_id)):
        dataset: minari.MinariDataset = minari.load_dataset(dataset_id)
    return dataset


def _extras(label: str, episode: Any, fields: Mapping[str, str]) -> dict[str, Tree]:
    """Infos may have a row for the reset too, which belongs to no step."""
    extras, steps = {}, len(episode.rewards)
    for ours, theirs in fields.items():
        try:
            infos = map_leaves(_decoded, reduce(getitem, theirs.split("/")[1:], episode.infos))
        except (LookupError, TypeError):
            has = [f"infos/{key}" for key in episode.infos or ()]
            raise FormatError(f"{label} has no array {theirs!r}; it has {has}") from None
        if any(array.shape[:1] not in [(steps,), (steps + 1,)] for _, array in walk(infos)):
            raise FormatError(f"{theirs!r} in {label} does not have a row for each step")
        extras[ours] = map_leaves(itemgetter(slice(-steps, None)), infos)
    return extras


def _runs(
    dataset: minari.MinariDataset, fields: Mapping[str, str], endings: Endings | None
) -> Iterator[Run]:
    episodes = dataset.iterate_episodes()
    for index in dataset.episode_indices:
        checkpoint()
        with parsing(label := f"episode {index} of {_label(dataset.id)}"):
            episode = next(episodes)
            values = as_steps(episode.observations) | _extras(label, episode, fields)
        values |= {"action": episode.actions, "reward": episode.rewards}
        terminated, truncated = np.array(episode.terminations), np.array(episode.truncations)
        if endings and (terminated[-1:].any() or truncated[-1:].any()):
            is_true_end = endings.is_true_end(label, len(terminated), bool(terminated[-1].any()))
            terminated[-1], truncated[-1] = is_true_end, not is_true_end
        values |= {"terminated": terminated, "truncated": truncated}
        yield Run(label, values, fresh=True)
