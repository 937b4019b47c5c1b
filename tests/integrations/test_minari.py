import json
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr

from ..cli.command import as_json, shmreplay
from ..sized import played
from ..support import add_episode, assert_same, everything, exists, run_script

minari, h5py = pytest.importorskip("minari"), pytest.importorskip("h5py")
ours = pytest.importorskip("shmreplay.integrations.minari")
pytestmark = pytest.mark.extras

OBS = spaces.Dict(
    angle=spaces.Box(-1, 1, (2,), np.float64),
    image=spaces.Box(0, 255, (32, 32, 3), np.uint8),
    pair=spaces.Tuple((spaces.Discrete(3, start=1), spaces.MultiBinary(2))),
)
ACTION = spaces.MultiDiscrete([2, 5])


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


def samples(space, count):
    batched = gym.vector.utils.batch_space(space, count)
    batched.seed(count)
    return batched.sample()


def episode(steps, terminated, **others):
    last = np.arange(steps) == steps - 1
    return minari.data_collector.EpisodeBuffer(
        observations=samples(OBS, steps + 1),
        actions=samples(ACTION, steps),
        rewards=np.arange(steps, dtype="f4"),
        terminations=last & terminated,
        truncations=last & (not terminated),
        **others,
    )


def create(episodes, **options):
    options = {"observation_space": OBS, "action_space": ACTION, "jpeg_encoding": False} | options
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that it has no author, and so on
        return minari.create_dataset_from_buffers("mine/test-v0", episodes, **options)


def contents(episode):
    names = ("observations", "actions", "rewards", "terminations", "truncations")
    return {name: getattr(episode, name) for name in names}


def test_a_data_set_goes_in_and_out_exactly():
    episodes = [episode(4, True), episode(1, False), episode(6, False)]
    create(episodes)
    with ours.load("mine/test-v0", priority=sr.Rank()) as buffer:
        assert (len(buffer), buffer.capacity) == (11, 11)
        assert buffer.fields["obs"]["angle"] == sr.Field(2, "float64")
        assert_same(everything(buffer).next_obs["image"][:4], episodes[0].observations["image"][1:])
        row = buffer.get(0)
        with pytest.raises(sr.SchemaError, match="values from"):
            buffer.add(row.obs, [0, 5], row.obs, 0, False)
        ours.save(buffer, "other/name/copy-v1")
    copy = minari.load_dataset("other/name/copy-v1")
    assert (copy.action_space, copy.observation_space["pair"]) == (ACTION, OBS["pair"])
    for read, written in zip(copy, episodes, strict=True):
        assert_same(contents(read), contents(written))
    assert {*minari.list_local_datasets()} == {"mine/test-v0", "other/name/copy-v1"}


def test_jpeg_images_and_filtered_data_sets_load_as_minari_reads_them():
    dataset = create([episode(4, True), episode(2, False)], jpeg_encoding=True)
    short = dataset.filter_episodes(lambda episode: len(episode) == 2)
    assert_same(everything(ours.load(short)).obs["image"], dataset[1].observations["image"][:-1])


def test_extras_and_vector_rewards_come_back(make):
    buffer = make(extras={"cost": sr.Field(2)}, reward=sr.Field(3))
    steps = np.arange(3)
    costs, rewards = np.tile(steps[:, None] + 1, 2), np.tile(steps[:, None], 3)
    buffer.add_episode(np.arange(4), steps, rewards, True, cost=costs)
    ours.save(buffer, "costs-v0")
    with pytest.warns(UserWarning, match=r"not used: \['infos/cost'\]"):
        ours.load("costs-v0").close()
    assert_same(
        everything(ours.load("costs-v0", fields={"cost": "infos/cost"})), everything(buffer)
    )
    for fields in ({"cost": "infos/price"}, {"obs": "infos/cost"}, {"cost": "rewards"}):
        with pytest.raises(sr.FormatError, match="infos/cost"):
            ours.load("costs-v0", fields=fields)


def test_a_save_that_cannot_work_leaves_nothing(make, root):
    buffer = make()
    with pytest.raises(sr.NotEnoughData, match="empty"):
        ours.save(buffer, "mine/open-v0")
    add_episode(buffer, [5, 6])
    with pytest.raises(sr.SchemaError, match="environment"):
        ours.save(buffer, "mine/open-v0", "CartPole-v1")
    with pytest.raises(sr.SchemaError, match="a/b"):
        ours.save(make(obs={"a/b": sr.Field()}), "mine/open-v0")
    for bad in ("unversioned", "../up-v0", "/top-v0"):
        with pytest.raises(ValueError, match="not a Minari id"):
            ours.save(buffer, bad)
    assert not os.listdir(root)
    assert ours.save(buffer, "mine/open-v0").total_steps == 1
    with pytest.raises(FileExistsError):
        ours.save(buffer, "mine/open-v0")


def outline(dataset):
    """Each episode's observations, and the steps that are terminated and truncated."""
    return [
        (
            x.observations.tolist(),
            *(np.flatnonzero(y).tolist() for y in (x.terminations, x.truncations)),
        )
        for x in dataset
    ]


@pytest.mark.parametrize("frames", [None, sr.SharedFrames(spare=3)])
def test_every_row_is_saved_and_what_has_no_flag_is_truncated(make, frames):
    buffer = make(12, frames=frames)
    add_episode(buffer, [0, 1, 2, 3, 4], end="terminated")  # which loses its start
    add_episode(buffer, [10, 11, 12], end="truncated")
    add_episode(buffer, [20, 21, 22], end=None)  # which the next row cuts
    buffer.extend([30, 31, 32], [0] * 3, [31, 32, 33], [0] * 3, [False, True, False])
    add_episode(buffer, [40, 41, 42, 43], end=None)  # which is still open
    before = everything(buffer)
    assert outline(ours.save(buffer, "all-v0")) == [
        ([2, 3, 4], [1], []),
        ([10, 11, 12], [], [1]),
        ([20, 21, 22], [], [1]),
        ([30, 31], [], [0]),
        ([31, 32], [0], []),
        ([32, 33], [], [0]),
        ([40, 41, 42, 43], [], [2]),
    ]
    assert_same(everything(buffer), before)
    with ours.load("all-v0") as loaded:
        for name in ("obs", "action", "next_obs", "reward", "terminated"):
            assert_same(everything(loaded)[name], before[name])


def test_interleaved_episodes_are_saved_apart(make):
    buffer = make(5)
    writers = {0: buffer.writer(), 10: buffer.writer()}
    for step in range(3):
        for first, writer in writers.items():
            writer.add(first + step, 0, first + step + 1, 0, False)
    with buffer.paused():
        saved = ours.save(buffer, "apart-v0")
    assert outline(saved) == [([10, 11, 12, 13], [], [2]), ([1, 2, 3], [], [1])]


def test_a_writer_evicts_only_what_has_been_saved(make, monkeypatch):
    buffer, convert, evicted = make(6), ours._save._as_episode, []
    for first in (0, 10, 20):
        add_episode(buffer, range(first, first + 3), end="terminated")

    def after_all_that_can_be_written(*arguments):
        with pytest.raises(sr.LockTimeout), ThreadPoolExecutor() as other:
            for _ in range(9):
                other.submit(buffer.add, 99, 0, 99, 0, True, timeout=0).result()
        evicted.append(buffer.stats().added - 6)
        return convert(*arguments)

    monkeypatch.setattr(ours._save, "_as_episode", after_all_that_can_be_written)
    assert [x.observations[0] for x in ours.save(buffer, "busy-v0")] == [0, 10, 20]
    assert evicted == [0, 2, 4]


def test_scaled_actions_are_not_recorded_as_an_unscaled_environments():
    with sr.ReplayBuffer.for_env("Pendulum-v1", 5, metadata={"sb3_scaled_actions": True}) as buffer:
        buffer.add([1, 0, 0], [1], [1, 0, 0], 0, True)
        with pytest.raises(ValueError, match="RescaleAction"):
            ours.save(buffer, "scaled-v0", "Pendulum-v1")
        assert ours.save(buffer, "scaled-v0").total_steps == 1


def test_an_environments_keys_must_be_nested_as_the_buffers(make):
    buffer, env = make(obs={"a.b": sr.Field()}), gym.Env()
    env.observation_space = spaces.Dict(a=spaces.Dict(b=spaces.Box(0, 1, ())))
    env.action_space = spaces.Discrete(2)
    with pytest.raises(sr.SchemaError, match="nested in another way"):
        ours.save(buffer, "nested-v0", env)


def link_elsewhere(data):
    with h5py.File(data / "main_data.hdf5", "a") as file:
        file["episode_0/infos"] = h5py.ExternalLink("other.hdf5", "/")


def lose_an_episode(data):
    with h5py.File(data / "main_data.hdf5", "a") as file:
        del file["episode_1"]


def lose_an_action(data):
    with h5py.File(data / "main_data.hdf5", "a") as file:
        file["episode_1/actions"].resize(1, 0)


def claim_too_much(data):
    metadata = json.loads((data / "metadata.json").read_text())
    (data / "metadata.json").write_text(json.dumps(metadata | {"total_steps": 10**12}))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (link_elsewhere, "another file"),
        (lose_an_episode, "episode 1 of.*damaged"),
        (lose_an_action, "episode 1 of.*action"),
        (claim_too_much, "claims"),
        (lambda data: os.truncate(data / "main_data.hdf5", 3000), "main_data.*damaged"),
        (lambda data: os.truncate(data / "metadata.json", 30), "test-v0.*damaged"),
    ],
)
def test_a_damaged_data_set_is_refused(root, name, spoil, message):
    create([episode(4, True), episode(2, False)])
    spoil(root / "mine/test-v0/data")
    with pytest.raises(sr.FormatError, match=message):
        ours.load("mine/test-v0", name=name, persist=True)
    assert not exists(name)


def test_the_commands_write_and_read_data_sets(name):
    options = (
        "--size",
        250,
        "--workers",
        0,
        "--max-episode-steps",
        100,
        "--env-kwargs",
        '{"g": 2}',
    )
    done = shmreplay("fill", "Pendulum-v1", *options, "--out", "minari:mine/random-v0")
    assert "Saved 250 rows" in done.stdout
    dataset = minari.load_dataset("mine/random-v0")
    assert [len(episode) for episode in dataset] == [100, 100, 50]
    assert dataset.action_space == gym.make("Pendulum-v1").action_space
    assert (dataset.env_spec.max_episode_steps, dataset.recover_environment().unwrapped.g) == (
        100,
        2,
    )

    assert as_json("info", "minari:mine/random-v0")["lengths"]["count"] == 3
    assert "250 rows" in shmreplay("load", "minari:mine/random-v0", "--name", name).stdout
    shmreplay("save", name, "minari:mine/again-v0")
    assert minari.load_dataset("mine/again-v0").total_steps == 250
    assert (
        "exists"
        in shmreplay("fill", "CartPole-v1", "--out", "minari:mine/again-v0", status=2).stderr
    )
    assert "minari download" in shmreplay("info", "minari:mine/none-v0", status=1).stderr


@pytest.mark.parametrize("missing", ["minari", "h5py", "PIL"])
def test_without_a_library_the_error_says_what_to_install(missing):
    code = f"""
        sys.modules[{missing!r}] = None
        try:
            import shmreplay.integrations.minari
        except ImportError as error:
            print(error)
    """
    assert 'run: pip install "minari[hdf5]' in run_script(code)


def test_like_chooses_keys_dtypes_and_infos():
    source = episode(4, True, infos={"cost": np.arange(5.0)})
    create([source])
    like = {"obs": {"angle": sr.Field(2)}, "cost": sr.Field((), "i1"), "absent": sr.Field()}
    rows = everything(ours.load("mine/test-v0", like=like))
    assert_same(rows.obs, {"angle": source.observations["angle"][:-1].astype("f4")})
    assert_same(rows.cost, np.arange(1, 5, dtype="i1"))


def test_terminations_at_the_time_limit_are_truncated():
    create([episode(4, True), episode(2, True)])
    rows = everything(ours.load("mine/test-v0", max_episode_steps=4))
    assert np.flatnonzero(rows.truncated).tolist() == [3]
    assert np.flatnonzero(rows.terminated).tolist() == [5]


def test_text_and_metadata_go_there_and_back(make):
    extras = {"note": sr.Field(2, "U9"), "code": sr.Field((), "S2")}
    metadata = {"tasks": ["é"], "author": 3}
    buffer = make(9, {"said": spaces.Text(5)}, spaces.Text(2), extras=extras, metadata=metadata)
    for note in ("a", "é" * 9, "b c"):
        buffer.add_episode({"said": ["", "où ?"]}, ["go"], [0], True, note=[[note, ""]], code=["x"])
    assert ours.save(buffer, "mine/text-v0")[0].observations == {"said": ["", "où ?"]}
    with ours.load("mine/text-v0", fields={name: f"infos/{name}" for name in extras}) as loaded:
        assert_same(everything(loaded), everything(buffer))
        assert loaded.metadata == metadata
    with pytest.raises(sr.FormatError, match="of 9 characters"):
        ours.load("mine/text-v0", like={"note": sr.Field(2, "U8"), "code": extras["code"]})
    with pytest.raises(sr.SchemaError, match="Minari has no space for"):
        ours.save(make(obs=sr.Field(2, "U3")), "mine/other-v0")


def test_a_data_sets_description_becomes_metadata():
    dataset = create([episode(2, True)], description="a test", algorithm_name="random")
    with ours.load(dataset, metadata={"algorithm_name": "mine", "run": 2}) as loaded:
        known = {"dataset_id": "mine/test-v0", "description": "a test"}
        assert loaded.metadata == known | {"algorithm_name": "mine", "run": 2}
    dataset.storage.update_metadata({"ref_max_score": float("nan")})
    with pytest.warns(UserWarning, match="'ref_max_score' of .* was left out"):
        loaded = ours.load(dataset)
    with loaded:
        assert loaded.metadata == known | {"algorithm_name": "random"}


def test_fields_of_varying_length_are_refused(make, root):
    with pytest.raises(sr.SchemaError, match="'obs.things' varies in length.*npz"):
        ours.save(played(make), "mine/things-v0")
    assert not any(root.iterdir())


def test_jpeg_is_saved_as_the_pictures_that_it_reads_as(make):
    pytest.importorskip("simplejpeg")
    buffer = make(obs=OBS["image"], frames=sr.SharedFrames(jpeg=50))
    buffer.add_episode(samples(OBS["image"], 4), [0] * 3, [0] * 3, True)
    with ours.load(ours.save(buffer, "mine/film-v0")) as loaded:
        assert_same(everything(loaded), everything(buffer))
