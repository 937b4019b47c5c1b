"""Every option, on every layout. A new layout needs only its line in `layouts.py`."""

import json

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._cli import main
from shmreplay._util.tree import map_leaves, walk

from ..support import assert_same, everything, exists
from .layouts import SIDES, Episode, drq, each_layout, libero, minari, seen

pytestmark = [each_layout, pytest.mark.filterwarnings("ignore:.* has no next observations")]

APART = ("apart", "timeouts")
MIXED = [Episode(0, 4, True), Episode(1, 6, False), Episode(2, 3, True)]


def ending(terminated, episodes=MIXED):
    return [episode._replace(terminated=terminated) for episode in episodes]


@pytest.fixture
def load(layout, tmp_path_factory):
    def load(episodes, /, **options):
        source = layout.write(tmp_path_factory.mktemp("rows é"), episodes)
        return layout.load(source, **{"fields": {"price": layout.cost}} | options)

    return load


@pytest.fixture
def said(layout):
    """What it takes for `MIXED` to load as it is."""
    return {"max_episode_steps": 6} if layout.flags == "none" else {}


def only_leaf(obs):
    ((_, leaf),) = walk(obs)
    return leaf


def assert_holds(buffer, layout, episodes, view=lambda pictures: pictures):
    with buffer:
        stored, size = list(buffer.episodes()), len(buffer)
    assert size == sum(map(len, stored))
    for rows, episode in zip(stored, episodes, strict=True):
        ids = episode.ids[: episode.steps - (not (layout.knows_ends or episode.terminated))]
        is_last = ids == ids[-1]
        following = ids + ~(is_last & episode.terminated & (not layout.knows_ends))
        assert_same(only_leaf(rows.obs), view(seen(ids)))
        assert_same(only_leaf(rows.next_obs), view(seen(following)))
        assert (rows.action[:, 0] * 2).tolist() == (rows.reward - 0.5).tolist() == ids.tolist()
        assert rows["price" if hasattr(rows, "price") else "cost"].tolist() == (-ids).tolist()
        assert_same(rows.terminated, is_last & episode.terminated)
        assert_same(rows.truncated, is_last > episode.terminated)


def test_flags_decide_and_nothing_else_does(layout, load, name):
    if layout.flags != "none":
        assert_holds(load(MIXED), layout, MIXED)
        return
    with pytest.raises(sr.FormatError, match='3 to 6 steps.*ends="truncated".*max_episode_steps=6'):
        load(MIXED, name=name, persist=True)
    assert not exists(name)


def test_episodes_of_one_length(layout, load):
    episodes = [Episode(number, 5, True) for number in range(3)]
    if layout.flags in ("one", "timeouts"):
        limit = 5 + layout.unseen_steps
        with pytest.raises(sr.FormatError, match=f'ends="terminated".*max_episode_steps={limit}'):
            load(episodes)
        episodes = episodes[:2]
    assert_holds(load(episodes), layout, ending(layout.flags != "none", episodes))


@pytest.mark.parametrize("ends", ["terminated", "truncated"])
def test_ends(layout, load, ends):
    alike = ending(ends == "terminated")
    assert_holds(load(alike if layout.flags in APART else MIXED, ends=ends), layout, alike)
    if layout.flags in APART:
        with pytest.raises(sr.FormatError, match=f'leave out ends="{ends}"'):
            load(MIXED, ends=ends)


def test_max_episode_steps(layout, load):
    limit = 6 + layout.unseen_steps
    assert_holds(load(ending(True), max_episode_steps=limit), layout, MIXED)
    if layout.flags in APART:
        with pytest.raises(sr.FormatError, match="leave out max_episode_steps"):
            load(MIXED, max_episode_steps=limit)
    else:
        with pytest.raises(sr.FormatError, match=f"episode of {limit} steps"):
            load(ending(True), max_episode_steps=limit - 1)


def test_episodes(layout, load, said):
    assert_holds(load(MIXED, episodes=[2, 1, 2], **said), layout, MIXED[1:])
    assert_holds(load(MIXED, episodes=[0, 2], ends="terminated"), layout, MIXED[::2])
    with pytest.raises(sr.FormatError, match="no episode 3; it has 3"):
        load(MIXED, episodes=[3], **said)


def test_fields_give_the_observation_other_keys(layout, load, said):
    fields = {"price": layout.cost, "obs.images.top": layout.obs}
    if layout.write is minari:
        with pytest.raises(sr.FormatError, match="only its infos"):
            load(MIXED, fields=fields)
        return
    buffer = load(MIXED, fields=fields, **said)
    assert [path for path, _ in walk(buffer.fields["obs"])] == [("images", "top")]
    assert_holds(buffer, layout, MIXED)


def test_image_size(layout, load, said):
    buffer = load(MIXED, image_size=(4, 6), **said)
    assert_holds(buffer, layout, MIXED, lambda pictures: pictures[:, 1::2, 1::2])


def test_like(layout, load, said):
    obs = map_leaves(lambda _: sr.Field((*SIDES, 1), "int32"), load(MIXED, **said).fields["obs"])
    buffer = load(MIXED, like={"obs": obs, "cost": sr.Field((), "f8")}, fields={}, **said)
    assert buffer.fields["cost"] == sr.Field((), "f8")
    assert_holds(buffer, layout, MIXED, lambda pictures: pictures.astype("int32"))


def test_the_options_of_a_buffer_and_a_save(layout, load, said, tmp_path):
    frames = sr.SharedFrames(compress=True)
    buffer = load(MIXED, frames=frames, priority=sr.Rank(), path=tmp_path / "rows", **said)
    buffer.save(tmp_path / "rows.npz")
    assert_holds(buffer, layout, MIXED)
    assert_holds(sr.ReplayBuffer.load(tmp_path / "rows.npz"), layout, MIXED)


@pytest.mark.extras
def test_jpeg(layout, load, said, monkeypatch):
    simplejpeg = pytest.importorskip("simplejpeg")
    calls, encode = [], simplejpeg.encode_jpeg
    monkeypatch.setattr(simplejpeg, "encode_jpeg", lambda *x: calls.append(1) or encode(*x))
    monkeypatch.setattr("shmreplay._containers.chunks.CHUNK_BYTES", 2000)
    options = {"image_size": (32, 48), **said}
    exact = everything(load(MIXED, **options))
    buffer = load(MIXED, frames=sr.SharedFrames(jpeg=90), **options)
    rows, given = everything(buffer), [only_leaf(x) for x in (exact.obs, exact.next_obs)]
    assert len(calls) == len(np.unique(np.concatenate(given), axis=0))
    assert [len(x) for x in buffer.episodes()] == [len(x) for x in load(MIXED, **said).episodes()]
    for name, pictures in zip(("obs", "next_obs"), given, strict=True):
        assert 0 < np.abs(only_leaf(vars(rows).pop(name)) - pictures.astype(int)).mean() < 1
        del vars(exact)[name]
    assert_same(rows, exact)


def test_like_a_field_of_varying_length(layout, load, said, make):
    like = make(action=sr.Field(None), max_length=3).fields["action"]
    rows = everything(buffer := load(MIXED, like={"action": like}, **said))
    assert rows.lengths["action"].tolist() == [1] * len(rows)
    assert_holds(buffer, layout, MIXED)


def test_obs_after_action(layout, load):
    episodes, options = ending(True), {"ends": "terminated", "obs_after_action": True}
    if layout.write in (libero, drq):  # which are so already
        assert_holds(load(episodes, **options), layout, episodes)
        return
    if layout.knows_ends:
        with pytest.raises(sr.FormatError, match="both before and after"):
            load(episodes, **options)
        return
    rows = everything(load(episodes, **options))
    later = np.concatenate([episode.ids[1:-1] for episode in episodes])
    assert_same(only_leaf(rows.obs), seen(later - 1))
    assert_same(only_leaf(rows.next_obs), seen(later))
    assert (rows.action[:, 0] * 2).tolist() == (rows.reward - 0.5).tolist() == later.tolist()
    assert np.flatnonzero(rows.terminated).tolist() == [2, 7, 9]


@pytest.mark.filterwarnings("ignore:these arrays")
def test_info_describes_it_even_if_its_ends_are_unclear(layout, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    source = layout.write(tmp_path, MIXED)
    assert (
        main(["info", "minari:rows-v0" if layout.write is minari else str(source), "--json"]) == 0
    )
    about, is_unclear = json.loads(capsys.readouterr().out), layout.flags == "none"
    assert about["size"] == 13 - (not (layout.knows_ends or is_unclear))
    assert about["lengths"]["count"] == 3
    assert ("--ends truncated" in (about["unclear_ends"] or "")) == is_unclear
