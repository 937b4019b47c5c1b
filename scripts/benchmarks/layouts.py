"""Loading each layout: against a plain loop, at ten times the size, and against a commit."""

import os
import tempfile
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import releases
from bulk import private_megabytes
from data_sets import PLAINLY_READ, RELEASED, load
from pages import ROOT
from results import Cost, Results, figure
from timing import interleave, seconds_for

EPISODES = 1000


@contextmanager
def written(write, episodes):
    with tempfile.TemporaryDirectory() as folder:
        data_set = write(Path(folder), episodes)
        os.sync()
        yield data_set if isinstance(data_set, tuple) else (data_set, None)


def layouts():
    warnings.simplefilter("ignore")
    head = ["seconds", "times a plain loop's", "ten times as many: times as long", "and extra MB"]
    table, costs = [[f"{EPISODES:,} episodes", *head]], []
    for name, write in (RELEASED | PLAINLY_READ).items():
        with written(write, EPISODES) as (few, plainly), written(write, 10 * EPISODES) as (many, _):
            load(few)
            megabytes = private_megabytes(partial(load, many))
            calls = [partial(load, few), partial(load, many), *filter(None, [plainly])]
            rounds = {call: partial(seconds_for, call) for call in calls}
            ours, larger, *theirs = interleave(rounds, rounds=3).values()
        factor = figure(ours / theirs[0]) if theirs else ""
        table.append([name, figure(ours), factor, figure(larger / ours), f"{megabytes:.0f}"])
        costs += [Cost(f"load {name}", "a plain loop", ours / x, 1.5) for x in theirs]
    return Results(table, costs)


def against(commit):
    table, costs = [["seconds to load", "working tree", commit, "times as long"]], []
    with (
        releases.built(commit) as package,
        releases.timer_in(package, __file__) as earlier,
        releases.timer_in(ROOT, __file__) as present,
    ):
        for name, write in RELEASED.items():
            with written(write, EPISODES) as (path, _):
                turns = {"now": partial(present, path), "then": partial(earlier, path)}
                now, then = interleave(turns, rounds=7).values()
            table.append([name, figure(now), figure(then), figure(now / then)])
            costs.append(Cost(f"load {name}", commit, now / then, 1.1))
    return Results(table, costs)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    releases.serve(partial(seconds_for, load))
