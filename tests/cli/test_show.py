"""`shmreplay show`."""

import errno
import io
import os
import sys
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest

import shmreplay as sr
from shmreplay import _core
from shmreplay._cli import show as command
from shmreplay._cli.show.episode import Episode
from shmreplay._cli.show.pictures import cameras_in, is_drawable
from shmreplay._cli.show.series import Series
from shmreplay._spec.schema import Leaf

from ..support import add_episode, add_steps, as_rgb

RNG = np.random.default_rng(0)
COLOUR = RNG.integers(256, size=(9, 11, 13, 3), dtype="u1")
GREY = COLOUR[..., 0]


def stacks(frames, count, join, axis):
    """The frames from the fourth on, each after some earlier ones."""
    return np.stack([join(frames[t + 1 - count : t + 1], axis) for t in range(3, len(frames))])


def shown(observations):
    leaf = Leaf("obs", ("obs",), sr.Field(observations.shape[1:], observations.dtype))
    assert is_drawable(leaf.field)
    cameras = cameras_in(leaf, observations[:-1], observations[1:])
    return np.array([list(map(x.as_rgb, x.take(observations))) for x in cameras])


FIRST = np.moveaxis(COLOUR, -1, 1)
LAYOUTS = {
    "grey": (GREY[3:], GREY),
    "one channel, last": (GREY[3:, ..., None], GREY),
    "one channel, first": (GREY[3:, None], GREY),
    "colour": (COLOUR[3:], COLOUR),
    "channels first": (FIRST[3:], COLOUR),
    "with alpha": (np.concatenate([COLOUR, ~GREY[..., None]], -1)[3:], COLOUR),
    "four greys": (stacks(GREY, 4, np.stack, 0), GREY),
    "three greys, last": (stacks(GREY, 3, np.stack, -1), GREY),
    "four greys, last": (stacks(GREY, 4, np.stack, -1), GREY),
    "newest first": (stacks(GREY, 4, np.stack, 0)[:, ::-1], GREY),
    "joined, as DrQ's": (stacks(FIRST, 3, np.concatenate, 0), COLOUR),
    "joined, last": (stacks(COLOUR, 3, np.concatenate, -1), COLOUR),
    "stacked colour": (stacks(COLOUR, 4, np.stack, 0), COLOUR),
    "stacked, channels first": (stacks(FIRST, 2, np.stack, 0), COLOUR),
    "stacked last": (stacks(COLOUR, 4, np.stack, -1), COLOUR),
    "floats to 1": (COLOUR[3:] / np.float32(255), COLOUR),
    "floats about 0": (COLOUR[3:] / 255 - 0.5, COLOUR),
    "floats to 255": ((COLOUR[3:] // 2).astype("f2"), COLOUR // 2),
    "depth": (GREY[3:].astype("u2") * 200, GREY),
    "a mask": (GREY[3:] > 99, (GREY > 99) * 255),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_shows_its_newest_frame(layout):
    observations, frames = LAYOUTS[layout]
    expected = frames[3:] if frames.ndim == 4 else frames[3:, ..., None].repeat(3, -1)
    np.testing.assert_array_equal(shown(observations), expected[None])


def test_frames_that_do_not_slide_are_cameras_and_nan_is_magenta():
    both = np.stack([COLOUR, ~COLOUR])
    np.testing.assert_array_equal(shown(both.swapaxes(0, 1)), both)
    holed = np.ones((2, 8, 8))
    holed[1, 0, 0] = np.nan
    assert shown(holed)[0, :, 0, 0].tolist() == [[255, 255, 255], [255, 0, 255]]


def test_other_arrays_are_no_pictures():
    for shape, dtype in [(99, "u1"), ((4, 17), "f4"), ((4, 128), "u1"), ((1024, 3), "f4")]:
        assert not is_drawable(sr.Field(shape, dtype))
    assert not is_drawable(sr.Field((9, 9), "S1"))


@pytest.fixture
def av():
    return pytest.importorskip("av")


@pytest.fixture
def pages(monkeypatch):
    """The figures that have been saved."""
    figure, saved = pytest.importorskip("matplotlib.figure").Figure, []
    save = figure.savefig
    monkeypatch.setattr(figure, "savefig", lambda x, *a, **k: saved.append(x) or save(x, *a, **k))
    return saved


def filmed(make, returns, **options):
    """Two cameras of odd sizes. One brightens with each step, and the other with each episode."""
    obs = {"a": sr.Field((243, 21 * 5, 3), "u1"), "b": sr.Field((9, 9), "f4")}
    buffer = make(20, obs, **options)
    for number, total in enumerate(returns):
        steps = np.arange(4, dtype="u1") * 60
        seen = {"a": np.multiply.outer(steps, np.ones((243, 105, 3), "u1"))}
        seen["b"] = np.full((4, 9, 9), number / 5)
        buffer.add_episode(seen, [0] * 3, [total, 0, 0], True)
    return buffer


@pytest.mark.extras
@pytest.mark.parametrize("kind", ["mp4", "GIF"])
def test_a_film_has_every_observation_side_by_side(make, run, av, tmp_path, monkeypatch, kind):
    options = {"queue": sr.Queue(1), "metadata": {"fps": 10}, "frames": sr.SharedFrames(spare=1)}
    buffer, out = filmed(make, [1, 5, 2], **options), tmp_path / f"film.{kind}"
    buffer.save(tmp_path / "saved")
    before = buffer.stats()
    monkeypatch.delattr(_core, "Pin")
    for target in (buffer.name, tmp_path / "saved"):
        assert "episode 1 (3 complete)" in run("show", target, "--episode", "best", "--out", out)
        with av.open(str(out)) as film:
            frames = list(film.decode(video=0))
            pictures = as_rgb(frames).astype(int)
        assert [frame.time for frame in frames] == pytest.approx([0, 0.1, 0.2, 0.3])
        assert pictures.shape == (4, 244, 348, 3)
        assert np.abs(pictures[:, 120, 50].T - [0, 60, 120, 180]).max() <= 3
        assert np.abs(pictures[:, 120, 230] - 51).max() <= 3
    assert buffer.stats() == before


@pytest.mark.extras
def test_episodes_are_chosen_among_the_complete(make, run, av, tmp_path):
    buffer = filmed(make, [99, 1, np.nan, 5, -2, 3, 0])  # the first has lost its start
    show = ("show", buffer.name, "--out", tmp_path / "film.mp4", "--episode")
    for which, number in {"best": 2, "worst": 3, "last": 5, 0: 0, -2: 4}.items():
        assert f"episode {number} (6 complete)" in run(*show, which)
    assert "episode 5 (6 complete)" in run(*show[:-1])
    assert "numbered from 0 to 5" in run(*show, 6, status=1)


@pytest.mark.extras
def test_an_overwritten_episode_is_chosen_again_and_never_half_drawn(
    make, run, av, tmp_path, monkeypatch
):
    buffer, cameras, out = filmed(make, [1] * 6), Episode.cameras, tmp_path / "film.mp4"
    rows, overwrites = buffer.get(buffer.keys()), [True]

    def after_a_write(episode):
        if overwrites and overwrites.pop():
            buffer.extend(rows, consecutive=True, timeout=0)
        return cameras(episode)

    monkeypatch.setattr(Episode, "cameras", after_a_write)
    assert "episode 2 (6" in run("show", buffer.name, "--episode", "best", "--out", out)
    earlier, overwrites = out.read_bytes(), [True] * 99
    assert "keep overwriting" in run("show", buffer.name, "--episode", 0, "--out", out, status=1)
    assert (list(tmp_path.iterdir()), out.read_bytes()) == ([out], earlier)


@pytest.mark.extras
def test_a_page_has_frames_numbers_and_returns_and_text_stays_text(make, run, pages, tmp_path):
    odd = "$\\nope{$ \x1b放"
    obs = {"eye": sr.Field((11, 13, 3), "u1"), odd: sr.Field(2, "f8"), "wide": sr.Field(300)}
    extras = {"say": sr.Field((), "U16"), "task_index": sr.Field((), "i8"), "none": sr.Field(0)}
    buffer = make(obs=obs, extras=extras, metadata={"tasks": ["-", "pick"]})
    seen = {"eye": COLOUR[:4], odd: [[0, 1], [np.nan, 1e308], [2, -1e308], [3, np.inf]]}
    seen["wide"] = RNG.normal(size=(4, 300))
    for total in (7, 9, np.nan):
        others = {"say": [odd] * 3, "task_index": [1] * 3, "none": np.zeros((3, 0))}
        buffer.add_episode(seen, [2, 0, 1], [0, 0, total], False, **others)
    run("show", buffer.name, "--episode", "best", "--out", tmp_path / "page.png")
    assert (tmp_path / "page.png").read_bytes().startswith(b"\x89PNG")

    (page,), escaped = pages, "$\\nope{$ \\x1b\\u653e"
    assert page.texts[1].get_text().splitlines() == [
        "episode 1 (3 complete), 3 steps, return 9, truncated",
        f"say: {escaped}",
        "task: pick",
        "task_index: 1",
    ]
    np.testing.assert_array_equal([x.images[0].get_array() for x in page.axes[:4]], COLOUR[:4])
    panels = {axes.get_title("left"): axes for axes in page.axes[4:]}
    reward, action, numbers, wide, returns = panels.values()
    assert list(panels)[2] == f"obs.{escaped}, 2 not finite"
    assert reward.lines[-1].get_ydata().tolist() == [0, 0, 9]
    assert action.lines[-1].get_ydata().tolist() == [2, 0, 1]
    assert numbers.lines[0].get_xdata().tolist() == [1, 3]
    assert wide.images[0].get_array().shape == (256, 4)
    np.testing.assert_array_equal(returns.lines[1].get_ydata(), [7, 9, np.nan])
    assert returns.lines[-1].get_xydata().tolist() == [[1, 9]]


@pytest.mark.extras
def test_arrays_whose_names_collide_are_each_drawn(make, run, av, pages, tmp_path):
    number, picture = sr.Field(), sr.Field((11, 13, 3), "u1")
    obs = {"x": number, "a.b": number, "a": {"b": number}, "eye": picture}
    buffer = make(obs=obs, extras={"obs.x": number, "obs.eye": number})
    seen = {"x": [1] * 3, "a.b": [2, 3, 4], "a": {"b": [5, 6, 7]}, "eye": COLOUR[:3]}
    buffer.add_episode(seen, [0, 0], [0, 0], True, **{"obs.x": [8, 9], "obs.eye": [3, 3]})
    for out in ("film.gif", "page.png"):
        run("show", buffer.name, "--out", tmp_path / out)
    (page,) = pages
    np.testing.assert_array_equal([x.images[0].get_array() for x in page.axes[:3]], COLOUR[:3])
    assert page.texts[1].get_text().endswith("obs.eye: 3.0")
    assert {x.get_title("left"): x.lines[-1].get_ydata().tolist() for x in page.axes[5:-1]} == {
        "obs['x']": [1, 1, 1],
        "obs['a.b']": [2, 3, 4],
        "obs['a']['b']": [5, 6, 7],
        "obs.x": [8, 9],
    }


@pytest.mark.parametrize("chunk", [1, 7, 100])
@pytest.mark.parametrize("dtype", ["bool", "int64", "float16"])
def test_a_series_keeps_each_bins_first_least_and_greatest(dtype, chunk):
    values = np.random.default_rng(0).integers(-3, 4, (100, 300)).astype(dtype)
    series = Series.of("x", 100, 21, (values[at : at + chunk] for at in range(0, 100, chunk)))
    bins = values[:, :256].reshape(20, 5, 256)
    expected = np.stack([bins[:, 0], bins.min(1), bins.max(1)], 1).reshape(60, 256)
    np.testing.assert_array_equal(series.points()[1], expected, strict=True)


@pytest.mark.extras
def test_a_long_episodes_page_keeps_its_spikes_and_not_its_rows(make, run, pages, tmp_path):
    def peak(steps):
        obs, rewards = np.ones((steps + 1, 300), "f4"), np.zeros(steps)
        obs[1001, 7], obs[2002, 299], rewards[1501], rewards[1502] = np.nan, np.inf, 9, -4
        buffer = make(steps, sr.Field(300))
        buffer.add_episode(obs, np.zeros(steps, int), rewards, True)
        tracemalloc.start()
        run("show", buffer.name, "--out", tmp_path / "page.png")
        taken = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return taken

    short = peak(3000)
    assert peak(20_000) < 1.2 * short
    reward, _, wide, _ = pages[-1].axes
    steps, rewards = reward.lines[-1].get_data()
    assert (steps[rewards != 0].tolist(), rewards[rewards != 0].tolist()) == ([1500] * 2, [-4, 9])
    assert wide.get_title("left").startswith("obs, 2 not finite")
    assert wide.lines[0].get_xdata().tolist() == [1000, 2000]
    assert np.argwhere(wide.images[0].get_array().mask).tolist() == [[7, 1000 // 20]]


@pytest.mark.extras
@pytest.mark.parametrize("kind", ["mp4", "gif"])
@pytest.mark.parametrize(("count", "shape"), [(9, (8, 64)), (1, (1000, 5000)), (1, (5000, 999))])
def test_a_film_of_any_cameras_fits(make, run, av, tmp_path, kind, count, shape):
    buffer = make(1, (sr.Field(shape, "u1"),) * count)
    greys = 25 * np.arange(1, count + 1, dtype="u1")
    buffer.add_episode(tuple(np.full((2, *shape), grey) for grey in greys), [0], [0], True)
    run("show", buffer.name, "--out", out := tmp_path / f"film.{kind}")
    with av.open(str(out)) as film:
        picture = as_rgb([next(film.decode(video=0))])[0, ..., 0].astype(int)
    assert 2048 < max(picture.shape) <= 4096
    if count == 1:
        assert picture.shape[0] / picture.shape[1] == pytest.approx(shape[0] / shape[1], 0.01)
    middles = picture[120::240, 960::1920] if count > 1 else picture[99, 99]
    assert np.abs(middles.ravel()[:count] - greys).max() <= 3


@pytest.mark.extras
@pytest.mark.parametrize("kind", ["mp4", "gif", "png"])
@pytest.mark.parametrize("buffering", [1, 2**20])
def test_a_full_disk_is_one_line(make, run, av, pages, tmp_path, monkeypatch, kind, buffering):
    class Disk(io.BytesIO):
        def write(self, data):
            if self.tell() + len(data) > 300:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(data)

    @contextmanager
    def on_a_full_disk(path):
        with io.BufferedWriter(Disk(), buffering) as file:
            yield file

    monkeypatch.setattr(command, "replacing", on_a_full_disk)
    complaint = run("show", filmed(make, [1]).name, "--out", tmp_path / f"x.{kind}", status=1)
    assert complaint == f"shmreplay: [Errno {errno.ENOSPC}] {os.strerror(errno.ENOSPC)}\n"


@pytest.mark.extras
def test_a_page_of_another_tools_single_step(run, pages, tmp_path):
    arrays = {"obs": [[1, 2]], "next_obs": [[3, 4]], "a": [0], "reward": [0], "terminated": [1]}
    np.savez(tmp_path / "t.npz", **arrays, truncated=[0])
    run("show", tmp_path / "t.npz", "--fields", "action=a", "--out", tmp_path / "page.png")
    panels = {axes.get_title("left"): axes for axes in pages[0].axes}
    assert panels["obs[1]"].lines[-1].get_ydata().tolist() == [2, 4]


@pytest.mark.extras
def test_without_a_complete_episode_nothing_is_written(make, run, pages, tmp_path):
    add_steps(buffer := make(), 3)
    assert "no complete episode" in run("show", buffer.name, "--out", tmp_path / "x.png", status=1)
    assert not list(tmp_path.iterdir())


def test_mistakes_name_the_way_out(make, run, tmp_path, monkeypatch):
    add_episode(buffer := make(), range(3))
    monkeypatch.chdir(tmp_path)
    for library, module in [("av", "film"), ("matplotlib.style", "page")]:
        monkeypatch.setitem(sys.modules, library, None)
        monkeypatch.delitem(sys.modules, f"shmreplay._cli.show.{module}", raising=False)
    for arguments, status, message in [
        ((buffer.name, "--out", "x.mp4"), 1, "for a page of plots, pass --out x.png"),
        ((buffer.name, "--out", "x.png"), 1, "pip install matplotlib"),
        ((filmed(make, [1]).name, "--out", "x.gif"), 1, "pip install av"),
        ((buffer.name, "--out", "x.avi"), 2, "must end in .mp4 or .gif"),
        ((buffer.name, "--out", "no/x.png"), 1, "does not exist"),
        ((buffer.name, "--out", "x.png", "--episode", "first"), 2, "best, worst or last"),
        (("nothing", "--out", "x.png"), 1, "no buffer or file is named"),
    ]:
        assert message in run("show", *arguments, status=status)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:.*has no rewards")
@pytest.mark.extras
def test_without_rewards_no_episode_is_the_best(tmp_path, run, pages):
    np.savez(path := tmp_path / "episode_0.npz", obs=np.arange(4), action=np.arange(3))
    said = run("show", path, "--episode", "best", "--out", tmp_path / "page.png", status=1)
    assert "every return is NaN" in said
