"""A replay buffer class for the off-policy models of Stable-Baselines3."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common import buffers
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecNormalize

from ..._batch import TransitionBatch
from ..._buffer import ReplayBuffer, store_of
from ..._importers.hints import Hints
from ..._open import opened
from ..._read.place import go_on_with_lanes
from ..._read.reader import Reader
from ..._read.views import view_slots
from ..._spec.field import Field
from ..._util.checks import real, whole
from ..._util.tree import map_leaves
from ._model import calling_model, check_scale, with_scale
from ._priorities import Beta, Priorities
from ._steps import Steps

# A model that both writes and draws would wait for itself under a rate limit.
_OPTIONS = ("priority", "frames", "metadata", "name", "path", "persist", "seed", "lock_timeout")


class SharedReplayBuffer(buffers.ReplayBuffer):
    """Pass as `replay_buffer_class` to DQN, SAC or TD3. Its `buffer` is the `ReplayBuffer`.

    `replay_buffer_kwargs` may have `n_steps`, `gamma` (by default the model's),
    `handle_timeout_termination`, and these options of `ReplayBuffer`: `priority`, `frames`,
    `metadata`, `name`, `path`, `persist`, `seed` and `lock_timeout`. It pickles with its data, as
    `save_replay_buffer` needs, and resumes with any number of environments. `observations`,
    `rewards` and the other arrays of the base class are read-only.

    With a `priority`, the critics' loss is weighted row by row, and each drawn row's priority
    becomes its absolute TD error, the largest over the critics. `beta` is a number, or a function
    of the batches drawn so far; by default it is the priority's own.

    Raises `ValueError` for what it would otherwise ignore: the model's own `n_steps`, which
    Stable-Baselines3 does not pass on, `optimize_memory_usage`, and other options. So does
    training, for actions that are not scaled to [-1, 1], or a loss that cannot be weighted.
    """

    _priorities: Priorities | None = None

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: int = 1,
        gamma: float | None = None,
        beta: Beta = None,
        **options: Any,
    ) -> None:
        if optimize_memory_usage:
            raise ValueError(
                'instead of optimize_memory_usage, pass replay_buffer_kwargs={"frames": '
                "shmreplay.SharedFrames(...)}, which saves more and keeps time limits"
            )
        if unusable := [name for name in options if name not in _OPTIONS]:
            raise ValueError(
                f"{unusable[0]} cannot be used here; the buffer's options are {_OPTIONS}"
            )
        if options.get("priority") is not None:
            self._priorities = Priorities(beta)
        elif beta is not None:
            raise ValueError(
                "beta weights a draw by priority; pass priority too, or leave out beta"
            )
        model = calling_model("_setup_model")
        if (wanted := getattr(model, "n_steps", 1)) not in (1, n_steps):
            raise ValueError(
                "Stable-Baselines3 does not pass n_steps to a custom buffer; use "
                f'replay_buffer_kwargs={{"n_steps": {wanted}}} instead'
            )
        self.n_steps = whole("n_steps", n_steps)
        self.gamma = real("gamma", getattr(model, "gamma", 0.99) if gamma is None else gamma, 0, 1)

        # The base class's constructor would allocate its arrays, so it is not called.
        self.observation_space, self.action_space = observation_space, action_space
        self.obs_shape = get_obs_shape(observation_space)  # type: ignore[assignment]
        self.action_dim = get_action_dim(action_space)
        self.device = get_device(device)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination

        is_box = isinstance(action_space, spaces.Box)
        action = Field(action_space.shape or (), "float32") if is_box else action_space
        options.setdefault("seed", _seed())
        options["metadata"] = with_scale(options.get("metadata"), model)
        capacity = max(whole("buffer_size", buffer_size, 0) // n_envs, 1) * n_envs
        self.buffer = ReplayBuffer(capacity, observation_space, action, **options)
        self._start_writing(n_envs)

    def _start_writing(self, n_envs: int) -> None:
        self.n_envs, self.buffer_size = n_envs, max(self.buffer.capacity // n_envs, 1)
        self._store = store_of(self.buffer)
        self._steps = Steps(self._store, n_envs)
        self._first_key = self._store.counts().head  # that environment 0 will be given

    def __getstate__(self) -> dict[str, Any]:
        remade = ("buffer", "_store", "_steps", "_first_key", "_priorities")
        state = {name: x for name, x in vars(self).items() if name not in remade}
        if self._priorities:
            state["priorities"] = self._priorities.state()
        with tempfile.TemporaryDirectory() as folder:
            self.buffer.save(path := Path(folder, "buffer.npz"))
            return {**state, "file": path.read_bytes(), "lanes": self._steps.stream.lanes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        model, lanes = calling_model("load_replay_buffer"), state.pop("lanes", None)
        options: dict[str, Any] = {}
        if lanes is None:  # an earlier release's file does not say what it would draw next
            options["seed"] = _seed()
        wanted = getattr(model, "replay_buffer_kwargs", {})
        if "priorities" in state:
            self._priorities = Priorities.restored(*state.pop("priorities"))
        elif wanted.get("priority") is not None:  # or the model would go on unweighted
            self._priorities = Priorities(wanted.get("beta"))
            options["priority"] = wanted["priority"]
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "buffer.npz")).write_bytes(state.pop("file"))
            vars(self).update(state)
            if model:
                self._take_returns_of(model)
            with opened(path, Hints()) as saved:
                options["metadata"] = with_scale(saved.spec.metadata, model)
            self.buffer = ReplayBuffer.load(path, **options)
        self._start_writing(self.n_envs)
        go_on_with_lanes(Reader(self._store), self._steps.stream, lanes or [])

    def _take_returns_of(self, model: OffPolicyAlgorithm) -> None:
        """Rows do not depend on `n_steps` or `gamma`, so the model that loads them decides."""
        wanted, own_steps = model.replay_buffer_kwargs, getattr(model, "n_steps", 1)
        n_steps = wanted.get("n_steps", self.n_steps if own_steps == 1 else own_steps)
        self.n_steps, gamma = whole("n_steps", n_steps), wanted.get("gamma")
        self.gamma = real("gamma", model.gamma if gamma is None else gamma, 0, 1)

    def _grid(self) -> _Grid:
        counts = self._store.counts()
        skipped = (self._first_key - counts.origin) % self.n_envs
        written = max(counts.head - counts.origin - skipped, 0)
        return _Grid(self.buffer.capacity, self.buffer_size * self.n_envs, skipped, written)

    @property
    def pos(self) -> int:  # type: ignore[override]
        return self._grid().written // self.n_envs % self.buffer_size

    @property
    def full(self) -> bool:  # type: ignore[override]
        return self.size() == self.buffer_size

    def size(self) -> int:
        """In steps of all the environments, as Stable-Baselines3 counts."""
        return min(len(self.buffer), self._grid().written) // self.n_envs

    observations = property(lambda self: self._observations("obs"))
    next_observations = property(lambda self: self._observations("next_obs"))
    actions = property(lambda self: self._array(attrgetter("action"), self.action_dim))
    rewards = property(lambda self: self._array(attrgetter("reward")))
    dones = property(lambda self: self._array(_dones))
    timeouts = property(lambda self: self._array(_timeouts))

    def _observations(self, name: str) -> Any:
        if self.buffer.options.frames:
            raise AttributeError(
                "observations in shared frames are not one array; with this object's `buffer`, "
                f"use buffer.get(buffer.keys()[-100:]).{name} for the newest 100"
            )
        if isinstance(self.obs_shape, dict):
            return {
                key: self._array(lambda rows, key=key: getattr(rows, name)[key], *shape)
                for key, shape in self.obs_shape.items()
            }
        return self._array(attrgetter(name), *self.obs_shape)

    def _array(self, column: Callable[[TransitionBatch], Any], *shape: int) -> NDArray[Any]:
        """A column of the ring as a read-only `(buffer_size, n_envs, *shape)`."""
        array: NDArray[Any] = self._grid().arrange(column(view_slots(self._store)))
        array = array.reshape(self.buffer_size, self.n_envs, *shape)
        array.flags.writeable = False
        return array

    def reset(self) -> None:
        """Drop every row."""
        self.buffer.clear()

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: NDArray[Any],
        reward: NDArray[Any],
        done: NDArray[Any],
        infos: list[dict[str, Any]],
    ) -> None:
        """Store a step of each environment, given as `(n_envs, ...)`."""
        if len(done) != self.n_envs:  # a loaded buffer is not told of its new model's environments
            self._start_writing(len(done))
        terminated = truncated = self._steps.no_ends
        if np.count_nonzero(done):
            terminated = np.array(done, bool).reshape(self.n_envs)
            if self.handle_timeout_termination:
                truncated = terminated & _timed_out(infos)
                terminated &= ~truncated
        self._steps.add(obs, action, next_obs, reward, terminated, truncated)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """A batch, in the shapes and dtypes of Stable-Baselines3's own buffers."""
        if not self._priorities:
            return self._as_samples(self._draw(batch_size, env), env)
        batch = self._draw(batch_size, env, **self._priorities.options())
        return self._priorities.weighted(self._as_samples(batch, env), batch, self.buffer)

    def _draw(self, batch_size: int, env: VecNormalize | None, **how: Any) -> TransitionBatch:
        if env is not None and self.n_steps > 1:
            return self._draw_normalizing_each_step(batch_size, env, how)
        batch: TransitionBatch = self.buffer.sample(
            batch_size, n_step=self.n_steps, gamma=self.gamma, **how
        )
        batch.reward = self._normalize_reward(batch.reward, env)
        return batch

    def _get_samples(self, batch_inds: NDArray[Any], env: VecNormalize | None = None) -> Any:
        """As `sample` without weights, for a random environment's step at each position."""
        envs = np.random.randint(self.n_envs, size=len(batch_inds))  # noqa: NPY002
        positions = np.asarray(batch_inds, np.int64)
        if ((positions < -self.buffer_size) | (positions >= self.buffer_size)).any():
            raise IndexError(f"positions must be below buffer_size, {self.buffer_size:,}")
        cells = positions * self.n_envs + envs
        with self.buffer.paused():  # other processes may be writing
            rows, slots = view_slots(self._store), self._grid().slots(cells)
            if (rows.key[slots] < 0).any():
                raise IndexError(f"only {self.size():,} positions hold steps; use sample()")
            batch = self.buffer.get(rows.key[slots], n_step=self.n_steps, gamma=self.gamma)
            batch.reward = np.zeros(len(slots), np.float32)
            for step in range(self.n_steps):
                rewards = self._normalize_reward(rows.reward[slots], env)
                batch.reward += np.where(step < batch.n_steps, self.gamma**step * rewards, 0)
                slots = (slots + self._store.arrays().by_slot("next")[slots]) % self.buffer.capacity
        return self._as_samples(batch, env)

    def _as_samples(self, batch: TransitionBatch, env: VecNormalize | None) -> Any:
        def tensor(array: Any, dtype: Any = None) -> torch.Tensor:
            array = np.asarray(array, dtype)
            return torch.as_tensor(array[:, None] if array.ndim == 1 else array, device=self.device)

        if isinstance(self.action_space, spaces.Box):
            check_scale(batch.action, self._store.spec.metadata)
        is_dict = isinstance(self.observation_space, spaces.Dict)
        return (DictReplayBufferSamples if is_dict else ReplayBufferSamples)(
            observations=map_leaves(tensor, self._normalize_obs(batch.obs, env)),
            actions=tensor(batch.action.reshape(-1, self.action_dim)),
            next_observations=map_leaves(tensor, self._normalize_obs(batch.next_obs, env)),
            dones=tensor(batch.terminated, np.float32),
            rewards=tensor(batch.reward, np.float32),
            discounts=tensor(self.gamma**batch.n_steps, np.float32) if self.n_steps > 1 else None,
        )

    def _draw_normalizing_each_step(
        self, batch_size: int, env: VecNormalize, how: dict[str, Any]
    ) -> TransitionBatch:
        """`VecNormalize` clips rewards, so they must be summed after it and not before."""
        windows = self.buffer.sample_windows(batch_size, self.n_steps, **how)
        steps = windows.mask.sum(axis=1)
        batch: TransitionBatch = windows[np.arange(len(steps)), steps - 1]
        first = windows[:, 0]
        batch.obs, batch.action, batch.key, batch.n_steps = (
            first.obs,
            first.action,
            first.key,
            steps,
        )
        rewards = self._normalize_reward(windows.reward, env) * windows.mask
        batch.reward = rewards @ self.gamma ** np.arange(self.n_steps)
        return batch


class _Grid(NamedTuple):
    """Where in the ring lie the cells of a flattened `(buffer_size, n_envs)` array.

    Cell i is slot i, unless the ring was filled with another number of environments.
    """

    capacity: int
    cells: int
    skipped: int  # the first rows, too few for a step of every environment
    written: int  # the rows since

    def slots(self, cells: NDArray[np.int64]) -> NDArray[np.int64]:
        ages = (self.written - 1 - cells) % self.cells
        return (self.skipped + self.written - 1 - ages) % self.capacity

    def arrange(self, column: NDArray[Any]) -> NDArray[Any]:
        is_aligned = self.cells == self.capacity and not self.skipped
        return column if is_aligned else column[self.slots(np.arange(self.cells))]


def _timed_out(infos: list[dict[str, Any]]) -> NDArray[np.bool_]:
    if isinstance(infos, Mapping):
        raise TypeError(
            "infos must be a list with a dict for each environment; with Gymnasium's vector "
            "environments, pass handle_timeout_termination=False, and `terminated` as `done`"
        )
    return np.array([bool(info.get("TimeLimit.truncated")) for info in infos])


def _dones(rows: TransitionBatch) -> Any:
    return (rows.terminated | rows.truncated).astype(np.float32)


def _timeouts(rows: TransitionBatch) -> Any:
    return (rows.truncated & ~rows.terminated).astype(np.float32)


def _seed() -> int:
    """From the generator that a model's `seed` sets, so that a seeded run repeats."""
    return int(np.random.randint(2**31))  # noqa: NPY002
