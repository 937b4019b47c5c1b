"""`shmreplay fill`."""

from __future__ import annotations

import json
import math
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

from .._buffer import ReplayBuffer, store_of
from .._collect.fill import fill
from .._collect.result import FillResult
from .._errors import BufferNotFound, NotEnoughData
from .._spec.field import max_length_of, varies
from .._spec.lengths import with_limits
from .._spec.options import Proportional, Rank, SharedFrames
from .._util.tree import dotted, walk
from .frames import choose_frames, spelled
from .places import check_can_save, save_at, where
from .text import UsageError, complain, explain, printable, say_kept

DEFAULT_SIZE = 100_000
PRIORITIES: dict[str, type[Rank | Proportional]] = {"rank": Rank, "proportional": Proportional}


def run_fill(args: Namespace) -> None:
    if args.out is not None:
        try:
            check_can_save(args.out)
        except (OSError, ValueError) as error:
            raise UsageError(f"--out: {explain(error)}") from None
    with _stdout_to_stderr(), _buffer_for(args) as buffer:
        try:
            result = fill(
                buffer,
                args.env,
                args.size,
                workers=args.workers,
                num_envs=args.num_envs,
                seed=args.seed,
                env_kwargs=args.env_kwargs,
                max_episode_steps=args.max_episode_steps,
                progress=not args.quiet,
            )
        except KeyboardInterrupt:
            if args.out is not None and len(buffer):  # an empty buffer is not worth an old file
                with suppress(NotEnoughData):
                    complain(f"interrupted; saved {_save(buffer, args):,} rows to {args.out}")
            raise
        saved = 0 if args.out is None else _save(buffer, args)
        size, capacity = len(buffer), buffer.capacity
    _report(args, result, size, capacity, saved)


def _save(buffer: ReplayBuffer, args: Namespace) -> int:
    from .._envs.source import EnvSource

    env = EnvSource(args.env, args.env_kwargs, args.max_episode_steps)
    return save_at(args.out, buffer, env.make)


@contextmanager
def _buffer_for(args: Namespace) -> Iterator[ReplayBuffer]:
    from .._envs.fit import mismatch
    from .._envs.source import with_text

    existing = None
    if args.name:
        with suppress(BufferNotFound):
            existing = ReplayBuffer.attach(**where(args.name))
    if existing is not None:
        _check_matches(existing, args)
    capacity = args.capacity or args.size or DEFAULT_SIZE if existing is None else existing.capacity
    if args.size and args.size > capacity:
        raise UsageError(f"--size {args.size:,} is above the capacity of {capacity:,}; lower it")
    spaces = _spaces_of(args)
    if existing is not None:
        with existing:
            # `fill` does not look if the buffer is already full.
            schema = store_of(existing).spec.schema
            if error := mismatch(with_text(spaces, schema), schema):
                raise error
            yield existing
        return

    priority = PRIORITIES[args.priority]() if args.priority else None
    keep: dict[str, Any] = where(args.name) | {"persist": True} if args.name else {}
    frames = choose_frames(args, spaces) if args.frames else None
    if frames and not args.quiet:
        complain(f"chose {spelled(frames)}")
    options = {"priority": priority, "frames": frames, "max_length": args.max_length} | keep
    with ReplayBuffer(capacity, *spaces, seed=args.seed, **options) as buffer:
        try:
            yield buffer
        finally:
            if not len(buffer):  # a fill that failed at once leaves nothing
                buffer.unlink()


def _check_matches(buffer: ReplayBuffer, args: Namespace) -> None:
    if args.capacity not in (None, buffer.capacity):
        raise UsageError(f"{args.name} has a capacity of {buffer.capacity:,}; leave out --capacity")
    if args.priority and not isinstance(buffer.options.priority, PRIORITIES[args.priority]):
        raise UsageError(
            f"{args.name} has priority={buffer.options.priority}; leave out --priority"
        )
    frames = buffer.options.frames
    if args.frames not in (
        None,
        frames and SharedFrames(compress=frames.compress, jpeg=frames.jpeg),
    ):
        raise UsageError(f"{args.name} has frames={frames and spelled(frames)}; leave out --frames")
    if args.max_length:
        fields = {name: buffer.fields[name] for name in ("obs", "action")}
        held, asked = (
            {dotted(path): max_length_of(x) for path, x in walk(tree) if varies(x)}
            for tree in (fields, with_limits(fields, args.max_length))
        )
        if held != asked:
            raise UsageError(f"{args.name} has the limits {held}; leave out --max-length")


def _spaces_of(args: Namespace) -> tuple[Any, Any]:
    from .._envs.source import spaces_of

    try:
        with warnings.catch_warnings():  # fill makes the environment again, and warns then
            warnings.simplefilter("ignore")
            return spaces_of(args.env, args.env_kwargs)
    except Exception as error:
        needs_import = args.env.startswith("ALE/")
        hint = f" Try ale_py:{args.env}" if needs_import else ""
        raise ValueError(f"cannot make {args.env}: {explain(error)}{hint}") from None


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Environments print banners, from C too, and standard output is for the result alone."""
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)


def _report(args: Namespace, result: FillResult, size: int, capacity: int, saved: int) -> None:
    if args.json:
        report = {"env": args.env, "name": args.name, "file": args.out, "size": size}
        report |= {"capacity": capacity, **asdict(result)}
        if not math.isfinite(result.mean_return):
            report["mean_return"] = None
        print(json.dumps(report))
    elif not args.quiet:
        added, seconds = result.transitions, result.seconds
        print(f"Added {added:,} transitions in {seconds:.1f} s ({added / seconds:,.0f} a second).")
        if result.episodes:
            print(f"{result.episodes:,} episodes ended; mean return {result.mean_return:.4g}.")
        if args.name:
            say_kept(args.name, size)
        if args.out is not None:
            print(f"Saved {saved:,} rows to {printable(args.out)}.")
        elif not args.name:
            print("Nothing was kept: use --name, --path or --out to keep the rows.")
