"""Tables that lack next observations, or mark their ends in other ways."""

import numpy as np
import pytest

import shmreplay as sr

from ..support import everything, exists

pytestmark = pytest.mark.filterwarnings("ignore:.*no next observations")


def table(count, **marks):
    """Row i sees i, and each mark is given as its rows."""
    rows = np.arange(count)
    flags = {name: np.isin(rows, where) for name, where in marks.items()}
    return {"obs": np.tile(rows[:, None], 6), "actions": rows, "rewards": rows} | flags


def loaded(path, arrays, **options):
    """Each row as its action, its next observation and its flags."""
    np.savez(path, **arrays)
    with sr.ReplayBuffer.load(path, **options) as buffer:
        rows, lengths = everything(buffer), [len(episode) for episode in buffer.episodes()]
    assert (rows.obs == rows.action[:, None]).all()
    assert (rows.reward == rows.action).all()
    flags = [
        "T" * int(a) + "t" * int(b) for a, b in zip(rows.terminated, rows.truncated, strict=True)
    ]
    cells = zip(rows.action, rows.next_obs[:, 0], flags, strict=True)
    return " ".join(f"{a}>{b}{flag}" for a, b, flag in cells), lengths


@pytest.mark.parametrize(
    ("marks", "limit", "rows", "lengths"),
    [
        ({"terminals": [1], "timeouts": [4]}, None, "0>1 1>1T 2>3 3>4t 5>6", [2, 2]),
        ({"terminations": [6], "truncations": [2]}, None, "0>1 1>2t 3>4 4>5 5>6 6>6T", [2, 4]),
        ({"terminals": [2], "timeouts": [0, 2, 3, 6]}, None, "1>2 2>2Tt 4>5 5>6t", [2, 2]),
        ({"terminals": [1, 2], "episode_terminals": [2, 6]}, None,
         "0>1 1>2 2>2T 3>4 4>5 5>6t", [3, 3]),
        ({"episode_starts": [0, 3]}, 4, "0>1 1>2 2>2T 3>4 4>5 5>6t", [3, 3]),
        ({"done": [2, 4]}, 3, "0>1 1>2t 3>4 4>4T 5>6", [2, 2]),
        ({"dones": [2, 4], "timeouts": [2]}, None, "0>1 1>2t 3>4 4>4T 5>6", [2, 2]),
        ({"dones": [2, 4], "terminals": [4]}, None, "0>1 1>2t 3>4 4>4T 5>6", [2, 2]),
        ({"terminals": [3]}, 3, "0>1 1>2t 3>3T 4>5 5>6t", [2, 1, 2]),
        ({"terminals": [2]}, 3, "0>1 1>2 2>2T 3>4 4>5t", [3, 2]),
    ],
)  # fmt: skip
def test_each_way_of_marking_ends(path, marks, limit, rows, lengths):
    assert loaded(path, table(7, **marks), max_episode_steps=limit) == (rows, lengths)


@pytest.mark.parametrize("seed", range(20))
def test_rows_without_next_observations_match_a_plain_loop(path, seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 60))
    terminated, truncated = rng.random((2, count)) < 0.15
    expected = []
    for i in range(count):
        if terminated[i]:
            expected.append(f"{i}>{i}T" + "t" * int(truncated[i]))
        elif not truncated[i] and i + 1 < count:
            expected.append(f"{i}>{i + 1}" + "t" * int(truncated[i + 1] and not terminated[i + 1]))
    arrays = table(count) | {"terminals": terminated, "timeouts": truncated}
    assert loaded(path, arrays)[0] == " ".join(expected)


def test_a_warning_counts_the_dropped_rows(path):
    with pytest.warns(UserWarning, match="so 2 last rows.*dropped$"):
        loaded(path, table(7, terminals=[1], timeouts=[4]))
    with pytest.warns(UserWarning, match="so 1 last rows.*give max_episode_steps"):
        loaded(path, table(7, terminals=[1]))


def test_with_next_observations_no_row_is_dropped(path):
    arrays = table(5, done=[2, 3])
    arrays["next_obs"] = arrays["obs"] + 1
    assert loaded(path, arrays, max_episode_steps=3)[0] == "0>1 1>2 2>3t 3>4T 4>5"
    assert loaded(path, arrays, fields={"truncated": "done"})[0] == "0>1 1>2 2>3t 3>4t 4>5"


def test_other_observations_do_not_take_the_usual_next_ones(path):
    arrays = table(4, terminals=[3])
    arrays |= {"state": arrays["obs"], "obs": -arrays["obs"], "next_obs": -arrays["obs"] - 1}
    with pytest.warns(UserWarning, match=r"not used: \['obs', 'next_obs'\]"):
        assert loaded(path, arrays, fields={"obs": "state"})[0] == "0>1 1>2 2>3 3>3T"
    arrays["next_state"] = arrays["state"] + 1
    with pytest.warns(UserWarning, match="not used"):
        assert loaded(path, arrays, fields={"obs": "state"})[0] == "0>1 1>2 2>3 3>4T"


@pytest.mark.parametrize(
    ("marks", "options", "message"),
    [
        ({"done": [3]}, {}, "'done'.*time limit.*terminated.*truncated.*max_episode_steps=4"),
        ({"episode_terminals": [3]}, {}, "'episode_terminals'.*time limit"),
        ({"done": [3]}, {"max_episode_steps": 3}, "episode of 4 steps"),
        ({"done": [1]}, {"max_episode_steps": 3}, "episode of 5 steps"),
        ({"terminals": [], "timeouts": [3]}, {"max_episode_steps": 4}, "leave out max_episode"),
        ({"terminals": []}, {"fields": {"next_obs": "obs"}}, "both obs and next_obs"),
        ({"terminals": []}, {"fields": {"obs": "obs", "next_obs": "obs"}}, "both obs and next_obs"),
        ({"over": [3]}, {}, r"no array for \['terminated'\].*fields=.*add_episode"),
    ],
)
def test_an_ambiguous_table_is_refused(path, name, marks, options, message):
    np.savez(path, **table(7, **marks))
    with pytest.raises(sr.FormatError, match=message):
        sr.ReplayBuffer.load(path, name=name, persist=True, **options)
    assert not exists(name)


def test_names_are_not_suggested_where_they_cannot_help(path):
    """As imitation saves two episodes, each with one more observation than actions."""
    steps = {"acts": np.zeros(8), "rews": np.zeros(8), "infos": np.array([{}] * 8)}
    np.savez(path, obs=np.zeros((10, 3)), indices=[4], terminal=[True, True], **steps)
    with pytest.raises(sr.FormatError, match="add_episode") as caught:
        sr.ReplayBuffer.load(path)
    assert "fields" not in str(caught.value)


def test_a_time_limit_is_not_for_our_own_files(make, path):
    make().save(path)
    with pytest.raises(ValueError, match="max_episode_steps is for other tools"):
        sr.ReplayBuffer.load(path, max_episode_steps=5)


def episodes(lengths, **marks):
    """With next observations, which show where each episode stops."""
    arrays = table(sum(lengths), **marks)
    stops = np.isin(arrays["actions"], np.cumsum(lengths) - 1)
    return arrays | {"next_obs": np.where(stops[:, None], -1, arrays["obs"] + 1)}


def ends(path, arrays, **options):
    np.savez(path, **arrays)
    rows = everything(sr.ReplayBuffer.load(path, **options))
    return np.flatnonzero(rows.terminated).tolist(), np.flatnonzero(rows.truncated).tolist()


@pytest.mark.parametrize(
    "names",
    [
        ["terminals"],
        ["terminated"],
        ["terminals", "timeouts"],
        ["terminated", "truncated"],
        ["terminals", "episode_terminals"],
    ],
)
def test_terminals_at_the_time_limit_are_truncated(path, names):
    arrays = episodes([5, 5, 5, 2], **dict.fromkeys(names, (4, 9, 14)))
    assert ends(path, arrays, max_episode_steps=5) == ([], [4, 9, 14])
    if names[-1] in ("truncated", "episode_terminals"):  # these mean what they say
        assert ends(path, arrays)[0] == [4, 9, 14]
    else:
        with pytest.raises(sr.FormatError, match="5 steps in 3 episodes.*max_episode_steps=5"):
            ends(path, arrays)
    assert ends(path, arrays, fields={"terminated": names[0]})[0] == [4, 9, 14]


@pytest.mark.parametrize(
    ("lengths", "marks"),
    [
        ([5, 5], {"terminals": [4, 9]}),
        ([5, 5, 4], {"terminals": [4, 9, 13]}),
        ([5, 5, 5, 6], {"terminals": [4, 9, 14]}),
        ([1, 1, 1], {"terminals": [0, 1, 2]}),
        ([5, 5, 5, 5], {"terminals": [4, 9, 14], "timeouts": [19]}),
        ([5, 5, 5], {"terminated": [4, 9, 14], "truncated": []}),
    ],
)
def test_other_terminals_are_believed(path, lengths, marks):
    assert ends(path, episodes(lengths, **marks))[0] == next(iter(marks.values()))


@pytest.mark.parametrize(
    ("lengths", "marks", "expected"),
    [
        ([5, 3, 5], {"terminals": [4, 7, 12]}, ([7], [4, 12])),
        ([5, 3, 5], {"terminals": [4, 7, 12], "timeouts": []}, ([7], [4, 12])),
        ([5, 5, 5], {"terminals": [9]}, ([9], [4, 14])),  # it leaves time limits unmarked
        ([5, 5, 5], {"dones": []}, ([], [4, 9, 14])),
        ([15], {"done": []}, ([], [4, 9, 14])),
        ([5, 5, 2], {"episode_terminals": [], "terminals": []}, ([], [4, 9])),
        ([5, 5, 2], {"episode_starts": []}, ([], [4, 9])),
        ([2, 5, 3], {"dones": [6, 9]}, ([9], [6])),  # two logs, of which the first was cut
        ([2, 5, 5], {"dones": []}, ([], [6, 11])),
    ],
)
def test_steps_are_counted_from_each_episodes_start(path, lengths, marks, expected):
    assert ends(path, episodes(lengths, **marks), max_episode_steps=5) == expected


@pytest.mark.parametrize("marks", [{"dones": range(4, 40, 5)}, {"dones": []}, {"terminals": [4]}])
@pytest.mark.parametrize(
    "order", [np.random.default_rng(0).permutation(40), np.arange(40).reshape(4, 10).T.ravel()]
)
def test_a_time_limit_needs_rows_in_order(path, marks, order):
    arrays = {name: x[order] for name, x in episodes([5] * 8, **marks).items()}
    with pytest.raises(sr.FormatError, match="not in order, as their next_obs show"):
        ends(path, arrays, max_episode_steps=5)


def test_an_end_whose_start_was_overwritten_is_not_guessed(path):
    with pytest.raises(sr.FormatError, match="not in order.*row 7"):
        ends(path, episodes([5, 2, 3], dones=[4, 9]), max_episode_steps=5)


def test_rounding_and_nan_are_no_disorder(path):
    arrays = episodes([5, 5], dones=[4, 9])
    scale = np.array([0.1] * 5 + [np.nan])
    arrays |= {"obs": (arrays["obs"] * scale).astype("f4"), "next_obs": arrays["next_obs"] * scale}
    assert ends(path, arrays, max_episode_steps=5) == ([], [4, 9])


def test_a_file_with_no_rows_gets_a_warning(path):
    with pytest.warns(UserWarning, match="rows é.* has no rows"):
        assert ends(path, table(0, terminals=[])) == ([], [])


@pytest.mark.parametrize(
    ("others", "advice"),
    [
        ({"safe": True, "version": 1, "Nstep": False, "cache": None}, "cpprb.*get_all_transitions"),
        ({}, r"numpy.savez\(path, \*\*arrays\)"),
    ],
)
def test_a_pickled_dict_is_named_as_one(path, others, advice):
    with pytest.raises(sr.FormatError, match=f"pickled.*{advice}"):
        ends(path, {"data": table(3)} | others)
