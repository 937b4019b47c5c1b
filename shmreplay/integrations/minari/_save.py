"""A buffer's rows, as a Minari recording."""

from __future__ import annotations

import errno
import string
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
import minari
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_dataset import parse_dataset_id
from minari.dataset.minari_storage import MinariStorage
from minari.namespace import create_namespace, list_local_namespaces
from minari.storage import get_dataset_path

from ..._batch import TransitionBatch
from ..._buffer import ReplayBuffer, store_of
from ..._containers.chunks import bar_if_slow
from ..._envs.fit import mismatch, unscaled
from ..._envs.source import EnvSource, spaces_of
from ..._errors import SchemaError
from ..._read.options import rows_with
from ..._spec.field import Field, bounds_of, width_of
from ..._spec.schema import Schema
from ..._util.checks import is_text
from ..._util.interrupts import deferred
from ..._util.tree import Tree, map_leaves
from ..._util.warn import warn
from .._moment import moment_of
from ._load import OUR_METADATA


def save(buffer: ReplayBuffer, dataset_id: str, env: Any = None) -> minari.MinariDataset:
    """Write the rows that are live now, exactly: images are not made JPEGs.

    What is stored of each episode becomes an episode, and so does each unrelated row. One that has
    no flag is truncated. Extras become infos, after a row of zeros for the reset. The recording
    appears whole or not at all, and is returned. Writers wait as they do for `ReplayBuffer.save`.

    Args:
        dataset_id: Such as "mine/random-v0".
        env: An id, a factory or an environment, whose spaces and spec to record. Without it, the
            spaces follow from the buffer's fields, and have no bounds unless they are discrete.

    Raises `FileExistsError` if the id is taken, and `NotEnoughData` if the buffer is empty.
    """
    if not isinstance(buffer, ReplayBuffer):
        raise TypeError(f"save takes a ReplayBuffer, not {buffer!r}")
    target, schema = check_id(dataset_id), store_of(buffer).spec.schema
    _check_keys(schema)
    if schema.varying:
        raise SchemaError(
            f"{schema.leaves[schema.varying[0]].name!r} varies in length, which Minari cannot "
            "store; save the buffer as an .npz file"
        )
    own_spaces = _space_of(schema.fields["obs"]), _space_of(schema.fields["action"])
    given_spaces, spec = (own_spaces, None) if env is None else _describe(env)
    if error := mismatch(given_spaces, schema):
        raise error
    if env is not None and (error := unscaled(given_spaces, buffer.metadata)):
        raise error

    with deferred(), tempfile.TemporaryDirectory(".tmp", ".shmreplay-", get_dataset_path()) as work:
        (draft := Path(work, "draft").absolute()).mkdir()  # Minari cannot size a relative one
        storage = MinariStorage.new(draft / "data", *given_spaces, spec, jpeg_encoding=False)
        storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__})
        if metadata := buffer.metadata:
            storage.update_metadata({OUR_METADATA: metadata})
        _write_rows(buffer, storage)
        if (namespace := parse_dataset_id(dataset_id)[0]) not in (None, *list_local_namespaces()):
            create_namespace(str(namespace))
        draft.rename(target)
    dataset: minari.MinariDataset = minari.load_dataset(dataset_id)
    return dataset


def check_id(dataset_id: str) -> Path:
    """Where a recording of this id would go, if the id is well formed and free."""
    try:
        parse_dataset_id(dataset_id)
    except (ValueError, TypeError):
        raise ValueError(f"{dataset_id!r} is not a Minari id, such as mine/random-v0") from None
    if (target := Path(get_dataset_path(dataset_id))).exists():
        advice = "this Minari recording exists; choose another id, or use `minari delete`"
        raise FileExistsError(errno.EEXIST, advice, str(target))
    return target


def _check_keys(schema: Schema) -> None:
    def check(tree: Tree) -> None:
        for key, branch in tree.items() if isinstance(tree, dict) else ():
            if not isinstance(key, str) or "/" in key or key in ("", "."):
                raise SchemaError(f"Minari cannot store the key {key!r}; use a word, without '/'")
            check(branch)
        for branch in tree if isinstance(tree, tuple) else ():
            check(branch)

    check(schema.fields)


def _describe(env: Any) -> tuple[tuple[Any, Any], EnvSpec | None]:
    if not (source := EnvSource(env, None)).is_instance:
        with source.make() as made:
            return _describe(made)
    spec = env.spec if isinstance(env, gym.Env) else None
    try:
        if spec:
            spec.to_json()
    except (TypeError, ValueError) as error:
        warn(f"the environment's spec is left out, because it is not plain data: {error}")
        spec = None
    return spaces_of(env), spec


def _space_of(fields: Tree) -> spaces.Space[Any]:
    if isinstance(fields, dict):
        return spaces.Dict([(key, _space_of(branch)) for key, branch in fields.items()])
    if isinstance(fields, tuple):
        return spaces.Tuple(map(_space_of, fields))
    return _leaf_space(fields)


def _leaf_space(field: Field) -> spaces.Space[Any]:
    shape, dtype = field.shape, field.dtype.type
    if is_text(field.dtype):
        if shape or dtype is not np.str_:
            raise SchemaError(
                f"Minari has no space for {field}; make it an extra, or a Text for each string"
            )
        return spaces.Text(width_of(field.dtype), min_length=0, charset=string.printable)
    if (bounds := bounds_of(field)) is None:
        if field.dtype.kind in "iu":
            return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
        low, high = (0, 1) if field.dtype.kind == "b" else (-np.inf, np.inf)
        return spaces.Box(low, high, shape, dtype)
    least, most = (np.broadcast_to(limit, shape) for limit in bounds)
    if dtype is np.int8 and shape and bounds == (0, 1):
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    if dtype is not np.int64:  # Minari would widen a discrete space
        return spaces.Box(least, most, shape, dtype)
    if shape:
        return spaces.MultiDiscrete(most - least + 1, start=least)
    return spaces.Discrete(int(most - least + 1), start=int(least))


def _write_rows(buffer: ReplayBuffer, storage: MinariStorage) -> None:
    def episodes() -> Iterator[EpisodeBuffer]:
        for keys in moment.episodes():
            yield _as_episode(moment.reader.read(rows_with(None), keys), moment.reader.spec.schema)
            bar.update(len(keys))

    with moment_of(buffer) as moment, bar_if_slow("save", len(moment.keys), " rows") as bar:
        storage.update_episodes(episodes())


def _as_episode(rows: TransitionBatch, schema: Schema) -> EpisodeBuffer:
    rows.truncated[-1] |= ~rows.terminated[-1]  # Minari's episodes all end with a flag
    return EpisodeBuffer(
        observations=map_leaves(_with_last, rows.obs, rows.next_obs),
        actions=map_leaves(_for_hdf5, rows.action),
        rewards=rows.reward,
        terminations=rows.terminated,
        truncations=rows.truncated,
        infos={name: map_leaves(_after_zeros, rows[name]) for name in schema.extras},
    )


def _with_last(obs: Any, next_obs: Any) -> Any:
    return _for_hdf5(np.concatenate([obs, next_obs[-1:]]))


def _after_zeros(values: Any) -> Any:
    return _for_hdf5(np.concatenate([np.zeros_like(values[:1]), values]))


def _for_hdf5(values: Any) -> Any:
    return values.astype(h5py.string_dtype()) if values.dtype.kind == "U" else values
