"""The commands and their arguments."""

from __future__ import annotations

import argparse
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from typing import Any, NoReturn

from .. import __version__
from .._collect.arguments import MAX_WORKERS
from .._importers.hints import ENDS, MAX_IMAGE_SIDE
from .._spec.lengths import MAX_LENGTH
from .._spec.options import SharedFrames
from .._store.shm.names import check_name
from .._write import MAX_ENVS
from . import info, manage, monitor, show
from .fill import DEFAULT_SIZE, run_fill
from .places import where
from .text import UsageError

USUAL_QUALITY = 90


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def count(text: str, low: int = 1, high: int = 2**31) -> int:
    match = re.fullmatch(
        r"([0-9]+(?:\.[0-9]*)?(?:e\+?[0-9]{1,2})?)([kmg]?)", text.lower().replace("_", "")
    )
    if match:
        value = Decimal(match[1]) * 1000 ** " kmg".index(match[2] or " ")
        if low <= value <= high and value == int(value):
            return int(value)
    raise argparse.ArgumentTypeError(
        f"{text!r} is not a whole number from {low} to {high:,}, like 1000000, 1_000_000, 1e6 or 1M"
    )


def name_or_path(text: str) -> str:
    try:
        return text if where(text)["path"] else check_name(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def as_path(text: str) -> str:
    return text if os.path.dirname(text) else os.path.join(os.curdir, text)


def add_home(parser: Parser, what: str, *, required: bool) -> None:
    """Both set `name`, in which a path always has a separator."""
    add = parser.add_mutually_exclusive_group(required=required).add_argument
    add("--name", type=name_or_path, help=f"{what}, which stays in shared memory")
    add("--path", type=as_path, dest="name", metavar="PATH", help="the same, in this file")


def name_pair(text: str) -> tuple[str, str]:
    ours, _, theirs = text.partition("=")
    if not (ours and theirs):
        raise argparse.ArgumentTypeError(f"{text!r} is not OURS=THEIRS, like terminated=done")
    return ours, theirs


@dataclass
class Ranges:
    """Their numbers, as often as a file is opened."""

    ranges: list[range]

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self.ranges)


def episode_numbers(text: str) -> Iterable[int] | str:
    """What has a letter is a mask's name."""
    if any(map(str.isalpha, text)):
        return text
    parts = [re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", x.strip()) for x in text.split(",")]
    ranges = [range(int(x[1]), int(x[2] or x[1]) + 1) if x else range(0) for x in parts]
    if not all(ranges):
        raise argparse.ArgumentTypeError(f"{text!r} is not numbers like 0-39,45, or a mask's name")
    return Ranges(ranges)


def height_and_width(text: str) -> tuple[int, ...]:
    if len(sides := re.split("[xX,]", text)) != 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not HEIGHTxWIDTH, like 96x128")
    return tuple(count(side.strip(), 1, MAX_IMAGE_SIDE) for side in sides)


def jpeg_frames(text: str, others: str = "") -> SharedFrames:
    if not (match := re.fullmatch(r"jpeg(?::([1-9][0-9]?|100))?", text)):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not {others}jpeg, or jpeg with a quality from 1 to 100, like jpeg:75"
        )
    return SharedFrames(jpeg=int(match[1] or USUAL_QUALITY))


def any_frames(text: str) -> SharedFrames:
    if text in ("shared", "compressed"):
        return SharedFrames(compress=text == "compressed")
    return jpeg_frames(text, "shared, compressed, ")


def add_jpeg_option(add: Callable[..., Any]) -> None:
    add(
        "--frames",
        type=jpeg_frames,
        metavar="jpeg[:QUALITY]",
        help=f"keep its cameras as JPEG, which is lossy (default quality: {USUAL_QUALITY})",
    )


def limits(text: str) -> int | dict[str, int]:
    if "=" not in text:
        return count(text, 1, MAX_LENGTH)
    pairs = (part.rpartition("=") for part in text.split(","))
    return {name.strip(): count(limit.strip(), 1, MAX_LENGTH) for name, _, limit in pairs}


def add_layout_options(add: Callable[..., Any]) -> None:
    add(
        "--fields",
        type=name_pair,
        nargs="+",
        action="extend",
        default=[],
        metavar="OURS=THEIRS",
        help="which array of another tool's file is which, as in terminated=done",
    )
    add("--ends", choices=ENDS, help="how its episodes ended, if it does not say")
    add(
        "--obs-after-action",
        action=argparse.BooleanOptionalAction,
        help="whether each observation was recorded after the action in its row",
    )
    add(
        "--max-episode-steps",
        type=count,
        metavar="N",
        help="its time limit, if it does not say why episodes ended",
    )
    add(
        "--episodes",
        type=episode_numbers,
        metavar="WHICH",
        help="only these: numbers, as in 0-39,45, or the name of a robomimic mask",
    )
    add(
        "--image-size",
        type=height_and_width,
        metavar="HxW",
        help="scale its pictures to this height and width, as in 96x128",
    )


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError(f"{text!r} is not a JSON object, like '{{\"g\": 9.81}}'")
    return value


def build_parser() -> Parser:
    parser = Parser(
        prog="shmreplay",
        description="Fill and manage replay buffers in shared memory.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"shmreplay {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(
        word: str, run: Callable[..., int | None], summary: str, *, json: bool = False
    ) -> Any:
        sub = commands.add_parser(word, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(run=run)
        if json:
            sub.add_argument("--json", action="store_true", help="print JSON, and nothing else")
        return sub.add_argument

    add = command(
        "fill", run_fill, "fill a buffer from an environment, with a random policy", json=True
    )
    add("env", metavar="ENV", help="a Gymnasium id: CartPole-v1, or ale_py:ALE/Pong-v5")
    number = {"type": count, "metavar": "N"}
    add("--size", **number, help="rows to have at the end (default: the capacity)")
    add("--capacity", **number, help=f"rows that fit (default: the size, or {DEFAULT_SIZE:,})")
    add(
        "--workers",
        type=lambda text: count(text, 0, MAX_WORKERS),
        metavar="N",
        help="processes (default: one a core)",
    )
    add(
        "--num-envs",
        type=lambda text: count(text, 1, MAX_ENVS),
        metavar="N",
        default=1,
        help="environments in each worker (default: 1)",
    )
    add("--seed", type=lambda text: count(text, 0, 2**64), metavar="N", help="repeat a run")
    add("--max-episode-steps", **number, help="truncate episodes here")
    add("--env-kwargs", type=json_object, metavar="JSON", help="arguments for gymnasium.make")
    add("--priority", choices=("rank", "proportional"), help="give the buffer priorities")
    add(
        "--frames",
        type=any_frames,
        metavar="shared|compressed|jpeg[:QUALITY]",
        help=f"store each frame once; jpeg is lossy (default quality: {USUAL_QUALITY})",
    )
    add(
        "--max-length",
        type=limits,
        metavar="N",
        help="of a Sequence or a Graph: one limit, or several, as in obs.nodes=50,obs=400",
    )
    add_home(commands.choices["fill"], "attach to or create this buffer", required=False)
    add("--out", metavar="FILE", help="save the buffer here, or as minari:ID; also after Ctrl-C")
    add("--quiet", action="store_true", help="print no progress and no summary")

    command("ls", monitor.run_ls, "list the buffers in shared memory", json=True)
    add = command("info", info.run_info, "describe a buffer or a file", json=True)
    add("target", metavar="NAME_OR_FILE", help="also a folder of episodes, or minari:ID")
    add("--values", action="store_true", help="also each field's range, mean and count of NaN")
    add_layout_options(add)
    add = command("show", show.run_show, "draw one episode, as a film or a page of plots")
    add("target", metavar="NAME_OR_FILE", help="also a folder of episodes, or minari:ID")
    add(
        "--episode",
        type=show.which_episode,
        default="last",
        metavar="WHICH",
        help="a number among the complete episodes, from 0, or best, worst or last (the default)",
    )
    add(
        "--out",
        type=show.drawing,
        required=True,
        metavar="FILE",
        help=".mp4 or .gif for a film, or .png for a page",
    )
    add_layout_options(add)
    add = command("watch", monitor.run_watch, "show a buffer's rates until Ctrl-C")
    add("name", type=name_or_path, metavar="NAME_OR_PATH")

    add = command("save", manage.run_save, "save a buffer, or what a file holds, as a checkpoint")
    add("target", metavar="NAME_OR_FILE", help="also a folder of episodes, or minari:ID")
    add("file", metavar="FILE", help="an .npz file, minari:ID, or lerobot:FOLDER")
    add("--fps", type=float, help="for LeRobot: steps a second (default: from the metadata)")
    add("--task", metavar="TEXT", help="for LeRobot: every row's task (default: from the metadata)")
    add("--no-video", dest="video", action="store_false", help="for LeRobot: cameras as exact PNGs")
    add_jpeg_option(add)
    add_layout_options(add)
    add = command("load", manage.run_load, "load a file into a buffer that stays")
    add("file", metavar="FILE", help="also a folder of episodes, or minari:ID")
    add_home(commands.choices["load"], "the new buffer", required=True)
    add_jpeg_option(add)
    add_layout_options(add)
    add = command("rm", manage.run_rm, "remove buffers; processes that are attached keep working")
    add("names", type=name_or_path, metavar="NAME_OR_PATH", nargs="+")
    command("clean", manage.run_clean, "remove unused buffers, except persistent ones")
    return parser
