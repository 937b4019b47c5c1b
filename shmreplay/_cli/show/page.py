"""An episode as a page of plots."""

from __future__ import annotations

import itertools
import math
from typing import Any, BinaryIO

import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from ..._read.options import rows_with
from ..._spec.schema import Leaf
from ..._util.checks import is_text
from ..text import printable
from .episode import Episode
from .pictures import Camera, is_drawable
from .series import Series

FRAMES_IN_STRIP, MAX_STRIPS, MAX_PANELS, MAX_NOTES = 8, 8, 24, 4
WIDTH, MARGIN, GAP, PANEL_HEIGHT = 12, 0.15, 0.06, 2.1  # inches
FRAME_WIDTH = (WIDTH - 2 * MARGIN + GAP) / FRAMES_IN_STRIP - GAP
FEW_VALUES = 8  # in a step, which then get a panel each
MAX_LINES = 10  # of one array; more are a heat map
MAX_POINTS, MAX_CELLS = 2**13, 2**10  # across a plot and a heat map, of about a thousand pixels
LARGEST = 1e150  # matplotlib's arithmetic overflows on the largest floats
ALARM = "magenta"  # as a pixel that is not finite is
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # names are users' text
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.2,
    "legend.frameon": False,
}


class Page:
    """Places things in inches from the top left, so that every panel's steps line up."""

    def __init__(self, height: float) -> None:
        self.figure, self._height = Figure((WIDTH, height)), height

    def write(self, top: float, text: str, **style: Any) -> None:
        self.figure.text(MARGIN / WIDTH, 1 - top / self._height, text, va="top", **style)

    def axes(self, left: float, top: float, width: float, height: float) -> Axes:
        bottom = 1 - (top + height) / self._height
        return self.figure.add_axes((left / WIDTH, bottom, width / WIDTH, height / self._height))

    def panel(self, top: float, column: int, columns: int) -> Axes:
        """With room for its title, its scales and a legend."""
        width = WIDTH / columns
        return self.axes(column * width + 0.75, top + 0.35, width - 1.3, PANEL_HEIGHT - 0.85)


def draw(episode: Episode, file: BinaryIO, kind: str) -> None:
    schema = episode.reader.spec.schema
    names = ("reward", "action", "obs", *schema.extras)
    leaves = [episode.leaves[at] for name in names for at in schema.leaves_of(name)]
    leaves = [x for x in leaves if 0 not in x.field.shape]
    leaves = [x for x in leaves if x.path[0] != "obs" or not is_drawable(x.field)]
    numbers = [leaf for leaf in leaves if not is_text(leaf.field.dtype)]
    cameras, steps = episode.cameras(), episode.spread(FRAMES_IN_STRIP, end=1)
    strips = [(x.name, _strip(episode, x, steps)) for x in cameras[:MAX_STRIPS]]
    panels, fixed = [], {}
    for leaf in numbers[:MAX_PANELS]:
        if (series := _series(episode, leaf)).is_fixed and leaf.name in schema.extras:
            fixed[leaf.name] = series.first[0, 0]
        else:
            panels.append(series)
    if sum(series.size for series in panels) <= FEW_VALUES:
        panels = [part for series in panels for part in series.apart()]

    is_terminated = episode.reader.read(rows_with(("terminated",)), episode.keys[-1:]).terminated
    notes = [f"{episode.caption}, {'terminated' if is_terminated[0] else 'truncated'}"]
    notes += _words(episode, leaves)[:MAX_NOTES]
    notes += [", ".join(f"{name}: {value!s}" for name, value in fixed.items())] * bool(fixed)
    left_out = [x.name for x in cameras[MAX_STRIPS:]] + [x.name for x in numbers[MAX_PANELS:]]
    notes += [f"{len(left_out)} not drawn: {', '.join(left_out)}"] * bool(left_out)

    rows = math.ceil(len(panels) / 2)
    heights = [0.45 + 0.2 * len(notes), *(_strip_height(pictures[0]) for _, pictures in strips)]
    heights += [PANEL_HEIGHT] * (rows + 1)
    with matplotlib.style.context(["default", STYLE]):
        page = Page(sum(heights))
        page.write(0.1, _label(episode.place, 90), size=13, weight="bold")
        page.write(0.38, "\n".join(_label(note, 130) for note in notes), size=10, linespacing=1.3)
        tops = list(itertools.accumulate(heights))
        for top, (name, pictures) in zip(tops, strips, strict=False):
            _draw_strip(page, top, name, pictures, steps)
        for i, series in enumerate(panels):
            axes = page.panel(tops[len(strips) + i // 2], i % 2, min(len(panels) - i // 2 * 2, 2))
            _draw_series(axes, series, len(episode.keys))
        _draw_returns(page.panel(tops[-2], 0, 1), episode)
        page.figure.savefig(file, format=kind, dpi=100)


def _strip(episode: Episode, camera: Camera, steps: NDArray[np.int64]) -> list[NDArray[np.uint8]]:
    pictures = [x for (chunk,) in episode.values([camera.leaf], steps) for x in camera.take(chunk)]
    return list(map(camera.as_rgb, pictures))


def _series(episode: Episode, leaf: Leaf) -> Series:
    steps = len(episode.keys) + (leaf.path[0] == "obs")
    bins = MAX_CELLS if math.prod(leaf.field.shape) > MAX_LINES else MAX_POINTS
    return Series.of(leaf.name, steps, bins, (x for (x,) in episode.values([leaf])))


def _words(episode: Episode, leaves: list[Leaf]) -> list[str]:
    """Each field of text at the first step, and the task if a recording has named it."""
    words, tasks = [], episode.reader.spec.metadata.get("tasks")
    for leaf in leaves:
        if is_text(leaf.field.dtype) or leaf.name == "task_index":
            first = next(episode.values([leaf], np.zeros(1, np.int64)))[0][0].tolist()
            if is_text(leaf.field.dtype):
                words.append(f"{leaf.name}: {first}")
            elif isinstance(tasks, list) and type(first) is int and 0 <= first < len(tasks):
                words.append(f"task: {tasks[first]}")
    return words


def _label(text: str, length: int = 50) -> str:
    """What the font lacks is written as an escape, and not as an empty box."""
    glyphs = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()
    text = "".join(c if ord(c) in glyphs else ascii(c)[1:-1] for c in printable(text[: 2 * length]))
    return text if len(text) <= length else f"{text[: length - 3]}..."


def _strip_height(picture: NDArray[Any]) -> float:
    return 0.6 + FRAME_WIDTH * min(len(picture) / len(picture[0]), 1.5)


def _draw_strip(page: Page, top: float, name: str, pictures: list[Any], steps: Any) -> None:
    page.write(top + 0.05, _label(name, 130), size=10)
    for i, (picture, step) in enumerate(zip(pictures, steps, strict=True)):
        left, height = MARGIN + i * (FRAME_WIDTH + GAP), _strip_height(picture) - 0.6
        axes = page.axes(left, top + 0.27, FRAME_WIDTH, height)
        axes.imshow(picture, interpolation="nearest" if len(picture) < 100 else "antialiased")
        axes.set(xlabel=f"step {step:,}", xticks=[], yticks=[], frame_on=False)


def _plottable(values: NDArray[Any]) -> NDArray[np.float64]:
    clipped: NDArray[np.float64] = values.astype(float).clip(-LARGEST, LARGEST)
    return clipped


def _mark_not_finite(axes: Axes, series: Series) -> str:
    """Also gives words for a title."""
    places = series.places[series.not_finite.any(1)]
    axes.plot(
        places,
        np.ones(len(places)),
        "v",
        color=ALARM,
        transform=axes.get_xaxis_transform(),
        clip_on=False,
        scalex=False,
        scaley=False,
    )
    return f", {series.not_finite.sum():,} not finite" if len(places) else ""


def _draw_heat_map(axes: Axes, series: Series) -> None:
    values, lows, highs = map(_plottable, (series.first, series.low, series.high))
    low, high = np.fmin.reduce(lows), np.fmax.reduce(highs)
    scaled = (values - low) / np.where(high > low, high - low, 1) - (high == low)
    scaled[series.not_finite[:, : scaled.shape[1]] > 0] = np.nan
    colours = matplotlib.colormaps["viridis"].with_extremes(bad=ALARM, under="0.9")
    extent = -0.5, len(scaled) * series.stride - 0.5, scaled.shape[1] - 0.5, -0.5
    axes.imshow(
        scaled.T, colours, aspect="auto", interpolation="nearest", vmin=0, vmax=1, extent=extent
    )


def _draw_series(axes: Axes, series: Series, steps: int) -> None:
    remark, count, size = _mark_not_finite(axes, series), series.first.shape[1], series.size
    if count > MAX_LINES:
        _draw_heat_map(axes, series)
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        which = f"first {count} of {size:,}" if count < size else count
        remark += f" ({which} values, each dark to yellow, or grey if constant)"
    else:
        is_whole = series.first.dtype.kind != "f"  # a choice, with nothing between two of them
        dots = "." if is_whole or series.steps <= 50 else ""
        places, values = series.points()
        lines = axes.plot(
            places, _plottable(values), dots if is_whole else f"{dots}-", markersize=4
        )
        axes.yaxis.set_major_locator(
            MaxNLocator(5, integer=is_whole, min_n_ticks=1, steps=[1, 2, 5, 10])
        )
        if count > 1:
            labels, compact = map(str, range(count)), {"labelspacing": 0.15, "handlelength": 1}
            axes.legend(lines, labels, loc="center left", bbox_to_anchor=(1, 0.5), **compact)
    axes.set_title(_label(series.name, 24 if count > MAX_LINES else 50) + remark)
    axes.set(xlabel="step", xlim=(-0.5, steps + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))


def _draw_returns(axes: Axes, episode: Episode) -> None:
    returns, at = episode.among.returns, episode.number
    series = Series.of("returns", len(returns), MAX_POINTS, [returns])
    remark, (places, values) = _mark_not_finite(axes, series), series.points()
    axes.plot(
        places, _plottable(values), ".", markersize=6 if len(returns) < 300 else 2, color="0.45"
    )
    axes.axvline(at, color="C3", linewidth=0.8)
    axes.plot(at, returns[at], "o", color="C3", markersize=7)
    axes.set_title(f"returns of the complete episodes, with this one in red{remark}")
    axes.set(xlabel="episode", xlim=(-0.5 - len(returns) / 100, len(returns) * 1.01 - 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
