"""The same episodes, as each tool would save them. Step s of episode e has the id 20 e + s."""

import json
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._util.tree import walk

SIDES = (8, 12)


def seen(ids):
    return (ids[:, None, None, None] + np.arange(96).reshape(*SIDES, 1)).astype("u1")


class Episode(NamedTuple):
    number: int
    steps: int
    terminated: bool

    @property
    def ids(self):
        return 20 * self.number + np.arange(self.steps + 1)

    def arrays(self, **names):
        """Those that are asked for, by the names given. `every_obs` has T + 1 rows."""
        ids, is_last = self.ids[:-1], np.arange(self.steps) == self.steps - 1
        arrays = {
            "obs": seen(ids),
            "next_obs": seen(ids + 1),
            "every_obs": seen(self.ids),
            "action": ids[:, None] / 2,
            "reward": ids + 0.5,
            "cost": -ids,
            "terminated": is_last & self.terminated,
            "truncated": is_last > self.terminated,
            "done": is_last,
            "first": is_last[::-1],
            "number": np.full(self.steps, self.number),
        }
        return {theirs: arrays[ours] for ours, theirs in ({"cost": "cost"} | names).items()}


def joined(episodes, **names):
    each = [episode.arrays(**names) for episode in episodes]
    return {name: np.concatenate([x[name] for x in each]) for name in each[0]}


def after_a_reset(arrays):
    return {k: np.concatenate([0 * x[:1], x]).astype(x.dtype) for k, x in arrays.items()}


def save_npz(path, arrays):
    path.parent.mkdir(exist_ok=True)
    np.savez(path, **arrays)
    return path


def save_hdf5(path, tree, attributes=()):
    with pytest.importorskip("h5py").File(path, "w") as file:
        for parts, array in walk(tree):
            file["/".join(map(str, parts))] = array
        for group, name, value in attributes:
            file[group].attrs[name] = value
    return path


def save_zarr(path, tree):
    root = pytest.importorskip("zarr").open_group(str(path), mode="w")
    for parts, array in walk(tree):
        root["/".join(parts)] = array
    return path


STEPS = {"action": "actions", "reward": "rewards"}
D4RL = STEPS | {"obs": "observations", "terminated": "terminals", "truncated": "timeouts"}


def table(save=save_npz, index=lambda lengths: {}, **names):
    def write(folder, episodes):
        lengths = np.array([episode.steps for episode in episodes])
        return save(folder / "rows.npz", joined(episodes, **names) | index(lengths))

    return write


def indexed(name, values, **names):
    return table(index=lambda lengths: {name: values(lengths)}, obs="obs", **STEPS, **names)


def files(name, save, **names):
    def write(folder, episodes):
        for episode in episodes:
            save(folder / name.format(episode.number), episode.arrays(**names))
        return folder

    return write


def groups(prefix, **names):
    def write(folder, episodes):
        tree = {f"{prefix}{x.number}": x.arrays(**STEPS, **names) for x in episodes}
        return save_hdf5(folder / "demos.hdf5", tree)

    return write


def libero(folder, episodes):
    """Its first action has no observation before it, and is one more step towards a limit."""
    tree = {
        f"data/demo_{x.number}": after_a_reset(x.arrays(**STEPS, terminated="dones"))
        | {"obs": seen(x.ids)}
        for x in episodes
    }
    return save_hdf5(folder / "task_demo.hdf5", tree, [("data", "bddl_file_name", "task.bddl")])


def d3rlpy_2(folder, episodes):
    arrays = {"num_episodes": len(episodes)}
    for x in episodes:
        own = x.arrays(**STEPS, obs="observations") | {"terminated": x.terminated}
        arrays |= {f"{name}_{x.number}": array for name, array in own.items()}
    return save_hdf5(folder / "buffer.h5", arrays)


def as_dreamer_sees(episode):
    arrays = after_a_reset(
        episode.arrays(action="action", reward="reward", terminated="is_terminal")
    )
    return arrays | {"image": seen(episode.ids)}


def drq(folder, episodes):
    for episode in episodes:
        arrays = as_dreamer_sees(episode)
        arrays["discount"] = 1.0 - arrays.pop("is_terminal")
        save_npz(folder / f"20260101T000000_{episode.number}_{episode.steps}.npz", arrays)
    return folder


def dreamer(folder, episodes):
    each = [as_dreamer_sees(x) | {"is_first": x.ids == x.ids[0]} for x in episodes]
    arrays = {name: np.concatenate([x[name] for x in each]) for name in each[0]}
    arrays |= {name: np.roll(arrays[name], -1, 0) for name in ("action", "cost")}
    arrays["is_last"] = np.roll(arrays["is_first"], -1)
    for at in range(0, len(arrays["reward"]), 5):
        chunk = {name: x[at : at + 5] for name, x in arrays.items()}
        save_npz(folder / f"20260101T000000F{at}-c{at}-c{at + 5}-{len(chunk['cost'])}.npz", chunk)
    return folder


def diffusion_policy(folder, episodes):
    data = joined(episodes, obs="img", action="action", reward="reward")
    meta = {"episode_ends": np.cumsum([episode.steps for episode in episodes])}
    return save_zarr(folder / "demos.zarr", {"data": data, "meta": meta})


def lerobot(folder, episodes):
    pa, pq, _ = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet", "av"))
    names = {"action": "action", "reward": "next.reward", "terminated": "next.done"}
    for name in ("meta", "data/chunk-000"):
        (folder / name).mkdir(parents=True)
    (folder / "meta/info.json").write_text(json.dumps({"codebase_version": "v2.1"}))
    for x in episodes:
        columns = {name: array.tolist() for name, array in x.arrays(**names).items()}
        kind = pa.list_(pa.list_(pa.list_(pa.uint8())))
        columns["observation.map"] = pa.array(seen(x.ids[:-1]).tolist(), kind)
        pq.write_table(pa.table(columns), folder / f"data/chunk-000/episode_{x.number:06}.parquet")
    return folder


def minari(folder, episodes):
    minari, spaces = pytest.importorskip("minari"), pytest.importorskip("gymnasium.spaces")
    names = STEPS | {"every_obs": "observations"}
    names |= {"terminated": "terminations", "truncated": "truncations"}
    each = [episode.arrays(**names) for episode in episodes]
    buffers = [
        minari.data_collector.EpisodeBuffer(infos={"cost": x.pop("cost")}, **x) for x in each
    ]
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that it has no author, and so on
        patch.setenv("MINARI_DATASETS_PATH", str(folder))
        return minari.create_dataset_from_buffers(
            "rows-v0",
            buffers,
            observation_space=spaces.Box(0, 255, (*SIDES, 1), np.uint8),
            action_space=spaces.Box(0, 99, (1,)),
        )


class Layout(NamedTuple):
    write: Callable
    flags: str  # "apart", "timeouts" (which are apart once one is set), "one" or "none"
    knows_ends: bool = True  # what a last step led to
    cost: str = "cost"
    unseen_steps: int = 0
    obs: str = "obs"

    def load(self, source, **options):
        if self.write is not minari:
            return sr.ReplayBuffer.load(source, **options)
        return pytest.importorskip("shmreplay.integrations.minari").load(source, **options)


PAIR = {"terminated": "terminated", "truncated": "truncated"}
CORE = {
    "transitions": Layout(
        table(**D4RL, next_obs="next_observations"), "timeouts", obs="observations"
    ),
    "no next_obs": Layout(table(**D4RL), "timeouts", False, obs="observations"),
    "d3rlpy 1": Layout(
        table(**STEPS, obs="obs", terminated="terminals", done="episode_terminals"), "apart", False
    ),
    "flags of starts": Layout(table(**STEPS, obs="obs", first="episode_starts"), "none", False),
    "episode_ends": Layout(indexed("episode_ends", np.cumsum), "none", False),
    "episode_lengths": Layout(
        indexed("episode_lengths", list, terminated="terminals"), "one", False
    ),
    "episode_starts": Layout(indexed("episode_starts", lambda n: n.cumsum() - n), "none", False),
    "episode_index": Layout(
        table(**STEPS, obs="obs", next_obs="next_obs", number="episode_index"), "none"
    ),
    "npz files": Layout(files("ep{}.npz", save_npz, **STEPS, obs="obs"), "none", False),
    "a folder each": Layout(
        files("episode_{:03}/traj.npz", save_npz, **STEPS, every_obs="rgb", terminated="dones"),
        "one",
        obs="rgb",
    ),
    "DrQ-v2": Layout(drq, "apart", obs="image"),
    "DreamerV3": Layout(dreamer, "apart", obs="image"),
}
WITH_EXTRAS = {
    "D4RL": Layout(table(save_hdf5, **D4RL), "timeouts", False, obs="observations"),
    "a table in Zarr": Layout(table(save_zarr, **D4RL), "timeouts", False, obs="observations"),
    "HDF5 files": Layout(files("traj_{}.h5", save_hdf5, **STEPS, **PAIR, every_obs="obs"), "apart"),
    "ALOHA": Layout(
        files("episode_{}.hdf5", save_hdf5, **STEPS, obs="observations/images/top"),
        "none",
        False,
        obs="observations/images/top",
    ),
    "robomimic": Layout(
        groups("data/demo_", obs="obs", next_obs="next_obs", terminated="dones"), "one"
    ),
    "robomimic, no next_obs": Layout(
        groups("data/demo_", obs="obs", terminated="dones"), "one", False
    ),
    "LIBERO": Layout(libero, "one", unseen_steps=1),
    "ManiSkill": Layout(groups("traj_", every_obs="obs", **PAIR), "apart"),
    "d3rlpy 2": Layout(d3rlpy_2, "apart", False, obs="observations"),
    "Diffusion Policy": Layout(diffusion_policy, "none", False, obs="img"),
    "LeRobot": Layout(lerobot, "one", False, obs="observation.map"),
    "Minari": Layout(minari, "apart", cost="infos/cost"),
}
each_layout = pytest.mark.parametrize(
    "layout",
    [pytest.param(x, id=name) for name, x in CORE.items()]
    + [pytest.param(x, id=name, marks=pytest.mark.extras) for name, x in WITH_EXTRAS.items()],
)
