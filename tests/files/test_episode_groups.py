"""robomimic, ManiSkill and d3rlpy 2. Step s of episode e has the id 100 e + s."""

import json

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._cli import main
from shmreplay._util.tree import map_leaves, walk

from ..support import as_rgb, assert_same, everything
from .refusals import assert_refused

h5py = pytest.importorskip("h5py")
pytestmark = pytest.mark.extras
load = sr.ReplayBuffer.load

LENGTHS, FLAGGED = {0: 4, 2: 6, 9: 3, 10: 6}, (0, 10)


def seen(ids):
    pictures = (ids[:, None, None, None] + np.arange(8 * 12 * 3).reshape(8, 12, 3)).astype("u1")
    return {"arm": {"joints": np.stack([ids, -ids], 1).astype("f4")}, "camera": pictures}


def demo(number, steps, **changes):
    """Its first step is flagged too, which ends nothing."""
    ids = 100 * number + np.arange(steps)
    flags = (ids % 100 == 0) | ((ids % 100 == steps - 1) & (number in FLAGGED))
    arrays = {"obs": seen(ids), "next_obs": seen(ids + 1), "actions": ids[:, None] / 2}
    return arrays | {"rewards": ids, "dones": flags.astype(int)} | changes


def write(path, tree):
    with h5py.File(path, "w") as file:
        for parts, array in walk(tree):
            file["/".join(map(str, parts))] = array
    return path


def robomimic(path, edit=lambda number, arrays: {}, lengths=LENGTHS):
    demos = {n: demo(n, steps) for n, steps in lengths.items()}
    data = {f"demo_{n}": arrays | edit(n, arrays) for n, arrays in demos.items()}
    return write(path, {"data": data, "mask": {"valid": np.array([b"demo_10", b"demo_2"])}})


def maniskill(path, name="obs"):
    groups = {}
    for number, steps in LENGTHS.items():
        arrays = demo(number, steps, obs=None, next_obs=None)
        arrays |= {name: seen(100 * number + np.arange(steps + 1))}
        flags = {"terminated": arrays.pop("dones") > 0, "truncated": np.arange(steps) == 5}
        groups[f"traj_{number}"] = arrays | flags
    return write(path, groups)


def d3rlpy(path, lengths=(4, 6, 3)):
    arrays = {"num_episodes": len(lengths), "version": "2.1", "columns": ["observations"]}
    for number, steps in enumerate(lengths):
        each = demo(number, steps)
        arrays |= {f"observations_{number}_{j}": x for j, (_, x) in enumerate(walk(each["obs"]))}
        arrays |= {f"actions_{number}": each["actions"], f"terminated_{number}": number != 1}
        arrays[f"rewards_{number}"] = each["rewards"][:, None]
    return write(path, arrays)


def assert_episodes(buffer, expected, repeats_last=False, nest=lambda obs: obs):
    """`expected` has each episode's rows, and whether it terminated."""
    episodes = list(buffer.episodes())
    assert len(buffer) == sum(steps for steps, _ in expected.values())
    for episode, (number, (steps, terminated)) in zip(episodes, expected.items(), strict=True):
        ids, is_last = 100 * number + np.arange(steps), np.arange(steps) == steps - 1
        following = ids + ~(is_last & terminated & repeats_last)
        assert_same((episode.obs, episode.next_obs), (nest(seen(ids)), nest(seen(following))))
        assert_same((episode.action[:, 0] * 2, episode.reward), (ids.astype("f4"),) * 2)
        assert_same(
            (episode.terminated, episode.truncated), (is_last & terminated, is_last > terminated)
        )


BY_FLAGS = {n: (steps, n in FLAGGED) for n, steps in LENGTHS.items()}


def test_robomimics_demos_are_in_numeric_order_and_end_as_their_last_flag_says(path):
    with h5py.File(robomimic(path), "a") as file:
        file["data"].attrs["env_args"] = json.dumps(args := {"env_kwargs": {"control_freq": 20}})
        file["data"].attrs["problem_info"] = np.bytes_('{"language_instruction": "open it"}')
    assert_episodes(buffer := load(path), BY_FLAGS)
    assert buffer.metadata == {"env_args": args, "fps": 20, "tasks": ["open it"]}
    assert buffer.options.frames.only == ("camera",)
    assert_episodes(load(path, max_episode_steps=6), BY_FLAGS | {10: (6, False)})
    never = {n: (steps, False) for n, steps in LENGTHS.items()}
    assert_episodes(load(path, fields={"truncated": "dones"}), never)


def test_episodes_are_picked_by_number_or_mask(path, capsys):
    for picked in ("valid", [10, 2]):
        assert_episodes(load(robomimic(path), episodes=picked), {2: (6, False), 10: (6, True)})
    assert main(["info", str(path), "--json", "--episodes", "valid"]) == 0
    assert json.loads(capsys.readouterr().out)["size"] == 12
    assert_refused(path, r"no mask 'test'; it has \['valid'\]", episodes="test")
    assert_refused(robomimic(path, lengths={2: 3}), "'demo_10', which is gone", episodes="valid")


def test_without_next_obs_a_demo_that_failed_is_truncated(path):
    robomimic(path, lambda n, x: {"next_obs": None})
    with pytest.warns(UserWarning, match="2 last rows"):
        assert_episodes(load(path), BY_FLAGS | {2: (5, False), 9: (2, False)}, repeats_last=True)
    expected = {n: (steps, True) for n, steps in LENGTHS.items()}
    assert_episodes(load(path, ends="terminated"), expected, repeats_last=True)


def test_isaac_lab_has_no_rewards_and_arrays_of_other_lengths(path):
    absent = dict.fromkeys(("next_obs", "rewards", "dones"))
    robomimic(path, lambda n, x: absent | {"initial_state": {"arm": [[0.0]]}, "states": x["obs"]})
    with pytest.warns(UserWarning, match="no rewards|not used: .'initial_state'.$") as caught:
        rows = everything(load(path, fields={"states": "states"}))
    assert len(caught) == 2
    assert_same((rows.states, rows.reward), (rows.obs, np.full(19, np.nan, "f4")))


def test_fields_and_like_choose_keys(path):
    robomimic(path)
    joints = lambda obs: obs["arm"]["joints"]  # noqa: E731
    with pytest.warns(UserWarning, match=r"not used: \['next_obs/camera', 'obs/camera'\]"):
        assert_episodes(load(path, fields={"obs": "obs/arm/joints"}), BY_FLAGS, nest=joints)
    buffer = load(path, like={"obs": {"camera": sr.Field((8, 12, 3), "uint8")}})
    assert_episodes(buffer, BY_FLAGS, nest=lambda obs: {"camera": obs["camera"]})


def test_equal_lengths_are_suspected_of_being_a_time_limit(path):
    robomimic(path, lambda n, x: {"dones": np.ones(5)}, dict.fromkeys(range(3), 5))
    with pytest.raises(sr.FormatError, match="'dones' after 5 steps.*max_episode_steps=5"):
        load(path)
    assert everything(load(path, fields={"terminated": "dones"})).terminated.sum() == 3


@pytest.mark.filterwarnings("ignore:.* has no rewards")
def test_pictures_are_blended_and_depths_are_not(path):
    av = pytest.importorskip("av")

    def edit(number, arrays):
        camera = arrays["obs"]["camera"]
        obs = {"camera": camera, "depth": camera[..., :1] / 2, "first": np.moveaxis(camera, 3, 1)}
        return {
            "obs": obs | {"points": camera / 2},
            "next_obs": None,
            "dones": None,
            "rewards": None,
        }

    before = everything(load(robomimic(path, edit))).obs
    after = everything(load(path, image_size=(4, 6))).obs
    frames = (av.VideoFrame.from_ndarray(x, "rgb24") for x in before["camera"])
    camera = as_rgb(frames, height=4, width=6)
    changed = {"camera": camera, "first": np.moveaxis(camera, 3, 1)}
    assert_same(after, before | changed | {"depth": before["depth"][:, 1::2, 1::2]})


def test_next_obs_that_lead_elsewhere_are_kept_with_a_warning(path):
    robomimic(
        path,
        lambda n, x: {
            "next_obs": map_leaves(np.zeros_like, x["obs"]) | {"camera": ~x["obs"]["camera"]}
        },
    )
    with pytest.warns(UserWarning, match="demo_0.* not the next row's obs"):
        rows = everything(load(path))
    assert len(rows) == 19
    assert_same(rows.next_obs["camera"], ~rows.obs["camera"])


def test_empty_demos_are_skipped_with_a_warning(path):
    with h5py.File(robomimic(path, lengths=LENGTHS | {1: 0}), "a") as file:
        file.create_group("data/demo_3")
    with pytest.warns(UserWarning, match=r"have no steps: \[1, 3\]"):
        assert_episodes(load(path), BY_FLAGS)
    assert_refused(path, "no episode with any steps", episodes=[1, 3])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": np.zeros(2)}, r"'rewards' in 'data/demo_9' .* shape \(2,\)"),
        ({"rewards": None}, "'reward' is missing in 'data/demo_9'"),
        ({"rewards": {"a": np.zeros(3)}}, "demo_9.* must be one array"),
        ({"next_obs": None}, "missing in 'data/demo_9'"),
        ({"actions": np.zeros((3, 2))}, r"shape \(2,\) in 'data/demo_9'.* in 'data/demo_0'"),
        ({"actions": None}, r"demo_9.* no array for \['action'\]"),
        ({"dones": np.full(3, 0.5)}, "demo_9.* whole numbers"),
        ({"actions": h5py.ExternalLink("other", "x")}, "demo_9.* leads to another file"),
    ],
)
def test_a_demo_that_is_unlike_the_others_is_named(path, changes, message):
    assert_refused(robomimic(path, lambda n, x: changes if n == 9 else {}), message)
    assert len(load(path, episodes=[0, 2, 10])) == 16


def test_one_demo_still_loads_as_a_table(path):
    names = {"obs": "obs", "action": "actions", "reward": "rewards", "terminated": "dones"}
    fields = {ours: f"data/demo_0/{theirs}" for ours, theirs in names.items()}
    with pytest.warns(UserWarning, match="not used"):
        assert [len(x) for x in load(robomimic(path), fields=fields).episodes()] == [1, 3]


def test_maniskill_has_an_observation_after_the_last_step(path):
    with h5py.File(maniskill(path), "a") as file:
        for group in file.values():
            group.create_group("obs/extra")
    path.with_suffix(".json").write_text('{"env_info": {"env_id": "Pick-v1"}}', "utf-16")
    assert_episodes(buffer := load(path), BY_FLAGS)
    assert buffer.metadata == {"env_args": {"env_id": "Pick-v1"}}
    rows = everything(load(path, fields={"joints": "obs/arm/joints"}))
    assert_same(rows.joints, rows.obs["arm"]["joints"])
    assert_refused(path, "traj_2.* leave out max_episode_steps", max_episode_steps=6)
    assert_episodes(
        load(path, episodes=[0, 10], max_episode_steps=6), {0: (4, True), 10: (6, False)}
    )
    path.with_suffix(".json").write_text("{")
    with pytest.warns(UserWarning, match="json' is cut short.* lacks env_args"):
        assert_episodes(load(path), BY_FLAGS)


def test_maniskills_states_serve_as_observations(path):
    with h5py.File(maniskill(path, "env_states"), "a") as file:
        for group in file.values():
            group.create_group("obs")
    assert_refused(path, 'fields={"obs": "env_states"}')
    with pytest.warns(UserWarning, match=r"not used: \['obs'\]"):
        assert_episodes(load(path, fields={"obs": "env_states"}), BY_FLAGS)


def test_d3rlpy_2_drops_the_last_row_of_an_episode_that_did_not_terminate(path):
    options = {"repeats_last": True, "nest": lambda obs: tuple(x for _, x in walk(obs))}
    with pytest.warns(UserWarning, match="1 last rows"):
        assert_episodes(load(d3rlpy(path)), {0: (4, True), 1: (5, False), 2: (3, True)}, **options)
    with pytest.warns(UserWarning, match="3 last rows"):
        assert not everything(load(path, fields={"truncated": "terminated"})).terminated.any()
    assert_refused(path, "episode 1 .* leave out max_episode_steps", max_episode_steps=6)


@pytest.mark.parametrize("lost", ["observations_2_0", "observations_2_1", "terminated_2", "_2"])
def test_d3rlpy_2_with_arrays_missing_is_refused(path, lost):
    with h5py.File(d3rlpy(path), "a") as file:
        for name in [name for name in file if lost in name]:
            del file[name]
    assert_refused(path, "episode 2 in")


def test_a_folder_stands_for_its_only_hdf5_file(tmp_path):
    path = maniskill(tmp_path / "trajectory.h5")
    (tmp_path / "README.md").touch()
    with load(tmp_path) as by_folder, load(path) as by_file:
        assert_same(everything(by_folder), everything(by_file))
    maniskill(tmp_path / "more.hdf5")
    pytest.raises(sr.FormatError, load, tmp_path).match("more.hdf5.*name one file")
