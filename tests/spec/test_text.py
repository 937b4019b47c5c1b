"""Fields of text. The model has one too, so its tests cover every read of every source."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import shmreplay as sr

from ..support import assert_same, everything

U4, S4 = sr.Field((), "U4"), sr.Field((), "S4")


class Echo(gym.Env):
    """Observes the last action, after "go". Its info has that too, twice over."""

    observation_space = spaces.Dict(said=spaces.Text(4), step=spaces.Discrete(4))
    action_space = spaces.Text(4)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return {"said": "go", "step": 0}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        obs = {"said": action, "step": self.steps}
        return obs, 0.0, self.steps == 3, False, {"twice": action * 2}


def test_fields_are_named_as_numpy_takes_them(make):
    fields = make(obs=(spaces.Text(7), sr.Field(2, ">U3")), action=sr.Field((), "S5")).fields
    assert repr((fields["obs"], fields["action"])) == (
        "((Field((), 'U7'), Field((2,), 'U3')), Field((), 'S5'))"
    )
    for dtype in (str, bytes, "U0", object):
        pytest.raises(sr.SchemaError, sr.Field, (), dtype).match('a given width, such as "U64"')


@pytest.mark.parametrize(
    ("field", "given", "stored"),
    [
        (U4, "把它放🙂", "把它放🙂"),
        (U4, "", ""),
        (U4, " a\0 ", " a\0 "),
        (U4, np.str_("ab"), "ab"),
        (U4, np.array("ab"), "ab"),
        (U4, np.array("abcd", ">U4"), "abcd"),
        (U4, np.array("abcd", "U99"), "abcd"),
        (U4, ["ab"], "ab"),
        (U4, "éééé".encode(), "éééé"),
        (U4, np.array("é".encode()), "é"),
        (S4, b"\xff\0a", b"\xff\0a"),
        (S4, np.bytes_(b"ab"), b"ab"),
        (S4, "éé", "éé".encode()),
        (sr.Field(2, "U4"), ("a", b"bc"), ["a", "bc"]),
        (sr.Field(2, "U4"), np.array(["a", "bc"], object), ["a", "bc"]),
        (sr.Field(2, "U4"), np.array(["a", "-", "bc"], "U4")[::2], ["a", "bc"]),
    ],
)
def test_text_that_fits_comes_back_whole(make, field, given, stored):
    buffer = make(action=field)
    assert_same(buffer.get(buffer.add(0, given, 0, 0, True)).action, np.array(stored, field.dtype))


WRITES = {
    "add": lambda b, x: b.add("a", 0, "b", 0, True, note=x),
    "add's obs": lambda b, x: b.add(x, 0, "b", 0, True, note="n"),
    "extend": lambda b, x: b.extend(["a", x], [0, 0], ["a"] * 2, [0, 0], [0, 0], note=["n"] * 2),
    "add_episode": lambda b, x: b.add_episode(["a", x], [0], [0], True, note=["n"]),
    "update": lambda b, x: b.update([0, 0], note=["m", x]),
    "reset": lambda b, x: b.writer().reset(x),
    "append": lambda b, x: b.writer().append("a", 0, 0, False, note=x),
    "vector": lambda b, x: b.vector_writer(2, "next_step").reset(("a", x)),
    "final_obs": lambda b, x: step_to_an_end(b, np.array([None, x], object)),
    "pad_values": lambda b, x: b.get_windows([0], 2, pad_values={"note": x}),
}


def step_to_an_end(buffer, final_obs):
    writer, info = buffer.vector_writer(2, "same_step"), {"final_obs": final_obs}
    writer.reset(("s", "s"))
    return writer.step([0, 0], ("on", "new"), [0, 0], [0, 1], False, info, note=("n", "n"))


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("field", [U4, S4])
def test_nothing_is_cut_or_spelt_out(make, field, write):
    buffer = make(obs=field, extras={"note": field})
    buffer.add("a", 0, "b", 0, True, note="n")
    before = everything(buffer)
    for value, message in [
        ("abcde", "'abcde', of 5 .*; widen the field to [US]5"),
        (b"abcde", "of 5"),
        (np.str_("abcde"), "of 5"),
        (np.array("abcde"), "of 5"),
        ("ab\0", "last NUL"),
        (12, "12, of type int"),
        (np.float32(1), "of type float"),
        (b"\xff" if field is U4 else "\ud800", "not UTF-8"),
    ]:
        pytest.raises(sr.SchemaError, WRITES[write], buffer, value).match(message)
    assert_same(everything(buffer), before)
    WRITES[write](buffer, "abcd")


def test_bytes_are_counted_as_bytes_and_text_is_no_number(make):
    pytest.raises(sr.SchemaError, make(action=S4).add, 0, "ééé", 0, 0, True).match("6 bytes")
    pytest.raises(sr.SchemaError, make().add, "1", 0, 0, 0, True).match("expects float32")


def test_a_batch_of_final_observations_may_be_a_tuple_of_strings(make):
    buffer = make(obs=U4, extras={"note": U4})
    assert buffer.get(step_to_an_end(buffer, ("", "last"))).next_obs.tolist() == ["on", "last"]
    pytest.raises(sr.SchemaError, step_to_an_end, buffer, ("", "final")).match("of 5")


def test_arrays_of_another_width_are_not_mistaken_for_the_fields(make):
    buffer, zeros = make(obs=sr.Field((), "U9"), action=U4), np.zeros(2)
    texts = np.array(["ab", "cd"])
    keys = buffer.extend(texts, texts.astype("U9"), texts, zeros, zeros)
    for _ in range(2):  # large arrays are used again once they are dropped
        batch = buffer.get(keys.repeat(5000), fields=["obs", "action"])
        assert (batch.obs.dtype, batch.action.dtype) == ("U9", "U4")
        assert batch.obs.tolist() == batch.action.tolist() == texts.repeat(5000).tolist()
        del batch
    assert buffer.get(keys.repeat(5000), fields=["action"]).action.dtype == "U4"
    out = buffer.get(keys)
    out.obs = texts
    pytest.raises(ValueError, buffer.get, keys, out=out).match("U9")
    with pytest.raises(sr.SchemaError, match="of 5 characters"):
        buffer.extend(texts, np.array(["a", "abcde"]), texts, zeros, zeros)


@pytest.mark.parametrize("compress", [None, False, True])
def test_frames_the_queue_and_files_keep_text(make, tmp_path, compress):
    obs = {"words": sr.Field(2, "U5"), "bytes": sr.Field((2, 3), "S3"), "x": sr.Field(2, "f8")}
    frames = None if compress is None else sr.SharedFrames(2, compress=compress)
    options = {"frames": frames, "queue": sr.Queue(3), "extras": {"note": sr.Field((), "S3")}}
    buffer = make(9, obs, U4, path=tmp_path / "file", **options)
    steps = np.arange(7)[:, None] + [0, 1]
    seen = {
        "words": np.char.multiply("é", steps % 6).astype("U5"),
        "bytes": steps[..., None].repeat(3, 2).astype("S3"),
        "x": steps * 1.0,
    }
    buffer.add_episode(seen, [*"abcdef"], [0] * 6, True, note=[*"uvwxyz"])
    rows = everything(buffer)
    assert_same(rows.next_obs, {key: x[1:] for key, x in seen.items()})
    assert buffer.take(1).action.tolist() == [[*"abc"]]
    buffer.save(tmp_path / "saved")
    other = {"frames": sr.SharedFrames(2, compress=not compress)} if frames else {}
    for opened in (
        sr.ReplayBuffer.load(tmp_path / "saved"),
        sr.ReplayBuffer.load(tmp_path / "saved", **other),
        sr.ReplayBuffer.load(tmp_path / "file"),
        sr.ReplayBuffer.attach(path=tmp_path / "file"),
    ):
        with opened:
            assert_same(everything(opened), rows)
            assert opened.take(1).note.tolist() == [[b"x", b"y", b"z"]]


def test_like_gives_another_width_and_never_cuts(make, tmp_path):
    narrow, wide = make(action=U4), make(action=sr.Field((), "U9"))
    narrow.add(0, "abc", 1, 0, True)
    wide.add(0, "abcdefghi", 1, 0, True)
    pytest.raises(sr.SchemaError, sr.Mix, [narrow, wide]).match("'U9'.*'U4'.*like=")
    narrow.save(tmp_path / "ours.npz")
    rows = {name: x for name, x in everything(narrow).asdict().items() if name in narrow.fields}
    np.savez(tmp_path / "theirs.npz", **rows)
    for file in (tmp_path / "ours.npz", tmp_path / "theirs.npz"):
        with sr.ReplayBuffer.load(file) as same, sr.ReplayBuffer.load(file, like=wide) as widened:
            assert same.fields == narrow.fields
            assert set(sr.Mix([widened, wide]).sample(2).action) == {"abc", "abcdefghi"}
        for like, message in [
            ({"action": sr.Field((), "U2")}, "of 3 characters"),
            ({"action": sr.Field()}, "expects float32"),
            ({"obs": U4}, "of type float"),
        ]:
            pytest.raises(sr.FormatError, sr.ReplayBuffer.load, file, like=like).match(message)


def test_a_table_of_text_is_cut_into_episodes(tmp_path):
    arrays = dict.fromkeys(("actions", "rewards", "terminals", "timeouts"), np.zeros(3))
    np.savez(tmp_path / "t.npz", observations=[*"abx"], next_observations=[*"bcy"], **arrays)
    with sr.ReplayBuffer.load(tmp_path / "t.npz") as buffer:
        assert buffer.get_windows([0], 3).obs.tolist() == [["a", "b", ""]]


def test_a_goal_is_not_cut_in_relabelling(make):
    buffer = make(obs={"achieved_goal": sr.Field((), "U9"), "desired_goal": U4})

    def relabelled(reached):
        obs = {"achieved_goal": reached, "desired_goal": "key"}
        batch = buffer.get([buffer.add(obs, 0, obs, 0, True)], future="final")
        return sr.relabel(batch, lambda reached, goal, _: reached == goal, share=1)

    assert relabelled("door").obs["desired_goal"].tolist() == ["door"]
    pytest.raises(sr.SchemaError, relabelled, "kitchen").match("of 7 characters")


def assert_echoes(buffer, count):
    rows = everything(buffer)
    assert len(rows) == count
    assert rows.action.tolist() == rows.next_obs["said"].tolist()
    assert set(rows.obs["said"][rows.obs["step"] == 0]) == {"go"}
    return rows


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_vector_writer_takes_gymnasiums_tuples(make, mode):
    envs, buffer = SyncVectorEnv([Echo] * 2, autoreset_mode=mode), make(20, *spaces_of_echo())
    writer = buffer.vector_writer(envs)
    writer.reset(envs.reset()[0])
    for step in range(5):
        writer.step(actions := ("a" * (step % 4 + 1), str(step)), *envs.step(actions))
    assert_echoes(buffer, 8 if mode == AutoresetMode.NEXT_STEP else 10)


def spaces_of_echo():
    return Echo.observation_space, Echo.action_space


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"policy": lambda env, *_: lambda *_: env.action_space.sample()},
        {"vector_policy": lambda envs, *_: lambda *_: envs.action_space.sample()},
    ],
)
def test_fill_stores_text_and_stops_at_what_is_too_long(make, how):
    how = how | {"workers": 0, "num_envs": 2, "from_info": ["twice"], "progress": False, "seed": 0}
    buffer = make(40, *spaces_of_echo(), extras={"twice": spaces.Text(8)})
    sr.fill(buffer, Echo, **how)
    rows = assert_echoes(buffer, 40)
    assert rows.twice.tolist() == [action * 2 for action in rows.action.tolist()]
    assert set(map(len, rows.action)) == {1, 2, 3, 4}
    with pytest.raises((sr.SchemaError, sr.WorkerError), match="'twice' expects text"):
        sr.fill(make(40, *spaces_of_echo(), extras={"twice": U4}), Echo, **how)


def test_fill_refuses_at_once_what_cannot_work(make):
    how = {"workers": 0, "progress": False}
    with pytest.raises(sr.SchemaError, match=r"holds 'action' as Field\(\(\), 'U4'\)"):
        sr.fill(make(9, sr.Field(4), U4), "CartPole-v1", **how)
    with pytest.raises(ValueError, match="not 'log_prob'"):
        sr.fill(make(9, *spaces_of_echo(), extras={"log_prob": sr.Field()}), Echo, **how)
