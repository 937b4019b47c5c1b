"""What a buffer or a pickled value holds, as JSON. It uses only what the first release had."""

import dataclasses

import numpy as np

import shmreplay as sr


def plain(value):
    if isinstance(value, (sr.Dataset, sr.TransitionIterator)):
        parts = value.split(0.5, "episode", seed=0) if isinstance(value, sr.Dataset) else value
        return [plain(part[:]) for part in parts]
    if isinstance(value, sr.TransitionBatch):
        return plain(value.asdict())
    if isinstance(value, (sr.Field, BaseException, sr.Act)):
        return repr(value)
    if dataclasses.is_dataclass(value):
        return {"class": type(value).__name__} | plain(vars(value))
    if isinstance(value, dict):
        if isinstance(pictures := value.get("camera"), np.ndarray):  # some pixels are enough
            value = value | {"camera": {"jpeg pixels": pictures[..., ::7, ::11, :]}}
        return {str(key): plain(branch) for key, branch in value.items()}
    if isinstance(value, (tuple, list)):
        return [plain(branch) for branch in value]
    if isinstance(value, (np.ndarray, np.generic)):
        return [
            value.dtype.name,
            (value.astype(str) if value.dtype.kind == "S" else value).tolist(),
        ]
    return value


def buffer_contents(buffer):
    keys, stats = buffer.keys(), buffer.stats()
    spans = buffer.get(keys, n_step=3, gamma=0.5, fields=["reward"], next_fields=["action"])
    return plain(
        {
            **({"metadata": buffer.metadata} if getattr(buffer, "metadata", None) else {}),
            "about": (buffer.capacity, buffer.fields, buffer.options, stats.added, stats.episodes),
            "rows": buffer.get(keys),
            "spans": spans,
            "episodes": [episode.key for episode in buffer.episodes()],
            "priorities": buffer.priorities(keys) if buffer.options.priority else None,
            "resample": np.unique(buffer.sample_bootstrap(2000, 2).key[1]),
            "even steps": np.unique(
                buffer.sample_windows(2000, 2, stride=2, method="uniform").start_key
            ),
        }
    )
