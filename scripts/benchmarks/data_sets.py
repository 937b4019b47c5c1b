"""The same episodes in each layout, and for the newer ones, a plain way to load them."""

import json
import os
import warnings

import h5py
import numpy as np

import shmreplay as sr

WIDTH, ACTIONS = 39, 8


def episodes(count):
    """Of about 100 steps, each with T + 1 observations. The first is the only longest."""
    rng = np.random.default_rng(0)
    for steps in [120, *rng.integers(80, 120, count - 1)]:
        obs, actions = rng.random((steps + 1, WIDTH), "f4"), rng.random((steps, ACTIONS), "f4")
        yield obs, actions, rng.random(steps, "f4"), np.arange(steps) == steps - 1


def columns(count):
    obs, actions, rewards, ends = zip(*episodes(count), strict=True)
    parts = ([x[:-1] for x in obs], [x[1:] for x in obs], actions, rewards, ends)
    names = ("observations", "next_observations", "actions", "rewards", "terminals")
    return dict(zip(names, map(np.concatenate, parts), strict=True))


def save_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)
    return path


def npz_table(folder, count):
    np.savez(folder / "rows.npz", **columns(count))
    return folder / "rows.npz"


def gzip_table(folder, count):
    return save_hdf5(folder / "rows.hdf5", columns(count), compression="gzip")


def float64_table(folder, count):
    return save_hdf5(folder / "rows.hdf5", {k: x.astype(float) for k, x in columns(count).items()})


def groups(name, folder, count, arrays_of):
    each = enumerate(arrays_of(*episode) for episode in episodes(count))
    arrays = {name.format(n=n, key=key): x for n, arrays in each for key, x in arrays.items()}
    return save_hdf5(
        folder / "demos.hdf5", arrays | {"num_episodes": count} if "/" not in name else arrays
    )


def robomimic(folder, count):
    def demo(obs, actions, rewards, ends):
        seen = {"obs/state": obs[:-1], "next_obs/state": obs[1:]}
        return seen | {"actions": actions, "rewards": rewards, "dones": ends}

    return groups("data/demo_{n}/{key}", folder, count, demo)


def maniskill(folder, count):
    def trajectory(obs, actions, rewards, ends):
        flags = {"terminated": ends, "truncated": ends & False}
        return {"obs": obs, "actions": actions, "rewards": rewards} | flags

    return groups("traj_{n}/{key}", folder, count, trajectory)


def d3rlpy(folder, count):
    def episode(obs, actions, rewards, _):
        return {
            "observations": obs[:-1],
            "actions": actions,
            "rewards": rewards,
            "terminated": True,
        }

    return groups("{key}_{n}", folder, count, episode)


def after_a_reset(array):
    return np.concatenate([0 * array[:1], array]).astype(array.dtype)


def drq(folder, count):
    for number, (obs, *others) in enumerate(episodes(count)):
        action, reward, ends = map(after_a_reset, others)
        arrays = {"observation": obs, "action": action, "reward": reward, "discount": 1.0 - ends}
        np.savez_compressed(folder / f"{number:06}.npz", **arrays)
    return folder


def dreamer(folder, count):
    rows = columns(count)
    ends = rows["terminals"]
    arrays = {"image": rows["observations"], "action": rows["actions"], "reward": rows["rewards"]}
    arrays |= {"is_first": np.roll(ends, 1), "is_last": ends, "is_terminal": ends}
    for at in range(0, len(ends), 1024):
        chunk = {name: x[at : at + 1024] for name, x in arrays.items()}
        name = f"20260101T000000F{at:09}-c{at}-c{at + 1024}-{len(chunk['reward'])}.npz"
        np.savez_compressed(folder / name, **chunk)
    return folder


def lerobot(folder, count):
    import pyarrow as pa
    import pyarrow.parquet as pq

    (folder / "meta").mkdir()
    (folder / "meta/info.json").write_text(json.dumps({"codebase_version": "v2.1"}))
    for n, (obs, actions, rewards, ends) in enumerate(episodes(count)):
        path = folder / f"data/chunk-{n // 1000:03}/episode_{n:06}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        lists = {"observation.state": list(obs[:-1]), "action": list(actions)}
        pq.write_table(pa.table(lists | {"next.reward": rewards, "next.done": ends}), path)
    return folder


def minari(folder, count):
    import minari
    from gymnasium.spaces import Box

    buffer = minari.data_collector.EpisodeBuffer
    buffers = [
        buffer(observations=o, actions=a, rewards=r, terminations=ends, truncations=ends & False)
        for o, a, r, ends in episodes(count)
    ]
    os.environ["MINARI_DATASETS_PATH"] = str(folder)
    spaces = {"observation_space": Box(0, 1, (WIDTH,)), "action_space": Box(0, 1, (ACTIONS,))}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that it has no author, and so on
        return minari.create_dataset_from_buffers("rows-v0", buffers, **spaces).storage.data_path


def load(path):
    if os.path.basename(path) != "data":
        return sr.ReplayBuffer.load(path, **NEEDS.get(os.path.basename(path), {})).close()
    import minari

    from shmreplay.integrations.minari import load

    return load(minari.MinariDataset(path)).close()


def add_all(rows, episodes, obs=None, **options):
    with sr.ReplayBuffer(rows, obs or sr.Field(WIDTH), sr.Field(ACTIONS), **options) as buffer:
        for obs, actions, rewards in episodes:
            buffer.add_episode(obs, actions, rewards, True)


def with_last_repeated(obs):
    return np.concatenate([obs, obs[-1:]])


def add_table(obs, actions, rewards, stops):
    obs, actions, rewards = (np.split(x, stops[:-1]) for x in (obs, actions, rewards))
    add_all(stops[-1], zip(map(with_last_repeated, obs), actions, rewards, strict=True))


def indexed(folder, count):
    rows = columns(count)
    arrays = {name: rows[name] for name in ("observations", "actions", "rewards")}
    np.savez(
        path := folder / "indexed.npz", **arrays, episode_ends=rows["terminals"].nonzero()[0] + 1
    )

    def plainly():
        with np.load(path) as file:
            add_table(*file.values())

    return path, plainly


def diffusion_policy(folder, count):
    import zarr

    rows, root = columns(count), zarr.open_group(path := folder / "demos.zarr", mode="w")
    arrays = {"data/state": rows["observations"], "data/action": rows["actions"]}
    arrays |= {
        "data/reward": rows["rewards"],
        "meta/episode_ends": rows["terminals"].nonzero()[0] + 1,
    }
    for name, array in arrays.items():
        root.create_array(name, data=array, chunks=(4096, *array.shape[1:]))

    def plainly():
        root = zarr.open_group(path, mode="r")
        add_table(*(root[name][:] for name in arrays))

    return path, plainly


def episode_files(suffix, save, opened):
    def write(folder, count):
        names, paths, rows = ("obs", "actions", "rewards", "dones"), [], 0
        for number, episode in enumerate(episodes(count)):
            paths.append(folder / f"episode_{number}{suffix}")
            save(paths[-1], dict(zip(names, episode, strict=True)))
            rows += len(episode[1])

        def read(path):
            with opened(path) as file:
                return [file[name][:] for name in names][:3]

        return folder, lambda: add_all(rows, map(read, paths))

    return write


def aloha(folder, count):
    """A hundredth as many episodes, with a camera of 240 x 320."""
    import cv2

    scene = cv2.resize(np.random.default_rng(0).integers(0, 256, (30, 60, 3), "u1"), (440, 240))
    jpegs = [cv2.imencode(".jpg", scene[:, at : at + 320])[1] for at in range(120)]
    padded = np.array([np.pad(x, (0, max(map(len, jpegs)) - len(x))) for x in jpegs])
    paths, rows = [], 0
    for number, (obs, actions, *_) in enumerate(episodes(count // 100)):
        seen = {"observations/qpos": obs[:-1], "observations/images/top": padded[: len(actions)]}
        paths.append(save_hdf5(folder / f"episode_{number}.hdf5", seen | {"action": actions}))
        with h5py.File(paths[-1], "a") as file:
            file.attrs["compress"] = True
        rows += len(actions)

    def read(path):
        with h5py.File(path) as file:
            pictures = [cv2.imdecode(row, 1) for row in file["observations/images/top"][:]]
            obs = {"qpos": with_last_repeated(file["observations/qpos"][:])}
            obs["top"] = np.array(pictures + pictures[-1:])
            return obs, file["action"][:], np.zeros(len(pictures))

    obs = {"qpos": sr.Field(WIDTH), "top": sr.Field((240, 320, 3), "uint8")}
    return folder, lambda: add_all(
        rows, map(read, paths), obs, frames=sr.SharedFrames(only=["top"])
    )


NEEDS = {name: {"ends": "terminated"} for name in ("indexed.npz", "demos.zarr")}
RELEASED = {
    "a table in .npz": npz_table,
    "a table in HDF5, compressed": gzip_table,
    "a table in HDF5, of float64": float64_table,
    "robomimic": robomimic,
    "ManiSkill": maniskill,
    "d3rlpy 2": d3rlpy,
    "DrQ-v2": drq,
    "DreamerV3": dreamer,
    "LeRobot, no video": lerobot,
    "Minari": minari,
}
PLAINLY_READ = {
    "a table with an index": indexed,
    "Diffusion Policy's Zarr": diffusion_policy,
    "an .npz for each episode": episode_files(".npz", lambda path, x: np.savez(path, **x), np.load),
    "an HDF5 file for each episode": episode_files(".hdf5", save_hdf5, h5py.File),
    "ALOHA, with JPEG": aloha,
}
