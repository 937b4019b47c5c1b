"""Stepping environments one at a time, each with a policy of its own."""

from __future__ import annotations

import math
import time
from collections.abc import Generator
from dataclasses import dataclass

from .._envs.source import Env
from .._util.checks import as_array
from .infos import info_value
from .job import Job
from .policy import Act, Policy, copied, with_info
from .step_writers import BlockWriter, DirectWriter


@dataclass
class Actor:
    env: Env
    index: int  # over all workers
    act: Policy
    writer: DirectWriter | BlockWriter
    job: Job

    def steps(self, seed: int | None) -> Generator[int, int, None]:
        """Send it a number of steps to take. It gives back how many it had no time for."""
        env, act, writer, clock = self.env, self.act, self.writer, time.monotonic
        store, from_info, reports = writer.step, self.job.from_info, self.job.reports
        action_from_info = self.job.action_from_info
        left, due = (yield 0), clock() + writer.seconds
        while True:
            obs, info = env.reset(seed=seed)
            writer.reset(obs)
            seed, total, length, ended = None, 0.0, 0, False
            while not ended:
                action, extras = act(obs, info), None
                if type(sent := action) is not int:
                    if isinstance(action, Act):
                        action, extras = action.action, copied(action.extras)
                    sent = copied(action)
                obs, reward, terminated, truncated, info = env.step(sent)
                if action_from_info and info.get("action") is not None:
                    action = info["action"]
                if from_info:
                    extras = with_info(extras or {}, {x: info_value(info, x) for x in from_info})
                if extras:
                    store(action, obs, reward, terminated, truncated, **extras)
                else:
                    store(action, obs, reward, terminated, truncated)
                total += (
                    reward if type(reward) is float else float(as_array(reward).sum(dtype=float))
                )
                length += 1
                if ended := terminated or truncated:
                    writer.end_episode(total)
                    if reports:
                        reports.send([self.index], [total], [length], [bool(terminated)], [info])
                if not (left := left - 1) or clock() > due:
                    left, due = (yield left), clock() + writer.seconds


def take_turns(actors: list[Actor], seeds: list[int], quota: int | None, turn: int) -> None:
    """Each takes an equal share of the quota, `turn` steps at a time, whatever their timing."""
    runs = [actor.steps(seed) for actor, seed in zip(actors, seeds, strict=True)]
    count = len(runs)
    shares = [
        math.inf if quota is None else quota // count + (i < quota % count) for i in range(count)
    ]
    for run in runs:
        next(run)
    while any(shares):
        for i, run in enumerate(runs):
            left, writer = int(min(shares[i], turn)), actors[i].writer
            shares[i] -= left
            while left:
                try:
                    wanted = min(left, writer.room)
                    left -= wanted - run.send(wanted)
                finally:  # steps before an error are kept
                    writer.commit()
