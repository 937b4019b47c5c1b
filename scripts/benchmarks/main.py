"""Run the benchmarks. A full run also rewrites their page, and the README's headline."""

import argparse
import multiprocessing
import os
import platform
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import metadata
from pathlib import Path

import actors
import agents
import bulk
import calls
import contention
import corrections
import disk
import exports
import floors
import frames
import growth
import heavy
import jpeg
import large
import layouts
import lengths
import loading
import locks
import psutil
import releases
import robots
import sb3_steps
import scaling
import sources
import stalls
import summary
import unrolls
import values
from pages import PERFORMANCE, markdown, rewrite, sections_of

# Each returns `Results`, whose table goes in the section of the page that has its name.
BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        *(calls.vector, calls.pixel, large.large, contention.together, bulk.fill),
        *(agents.agents, sources.sources),
        *(frames.frames, growth.growth, frames.deflate),
        *(lengths.lengths, corrections.corrections),
        *(actors.actors, unrolls.queue),
        *(sb3_steps.sb3, floors.floors, stalls.stalls),
        *(calls.size, contention.latency, contention.writers, calls.other, bulk.files),
        *(loading.hdf5, layouts.layouts, robots.robots, exports.export),
        *(values.values, disk.disk, locks.locks),
    )
}
ON_REQUEST = {
    "jpeg": jpeg.jpeg,  # it needs a robot's video
    "scaling": scaling.scaling,  # it needs more cores than the rest were measured on
}
# These take a commit, and are only printed, since the docs describe one version.
AGAINST = {"releases": releases.releases, "heavy": heavy.heavy, "released-layouts": layouts.against}
PACKAGES = ["numpy", "gymnasium", "cpprb", "tianshou", "torchrl", "stable-baselines3", "torch"]


def machine():
    installed = {
        package.name.lower().replace("_", "-"): package.version
        for package in metadata.distributions()
    }
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    kernel = platform.release().split("-")[0]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {cpu[1] if cpu else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Linux {kernel}, "
        f"Python {platform.python_version()}.\n{versions}."
    )


def share_stolen_since(before):
    """A virtual machine's host can stop its cores, which upsets the races most of all."""
    now = psutil.cpu_times()
    stolen = now.steal - before.steal
    return stolen / (stolen + now.user - before.user + now.system - before.system)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    known = BENCHMARKS | ON_REQUEST | AGAINST
    parser.add_argument("only", nargs="*", help=f"run and print only some of: {' '.join(known)}")
    parser.add_argument(
        "--write", action="store_true", help="also rewrite their tables, and the ratios from them"
    )
    parser.add_argument(
        "--against",
        metavar="COMMIT",
        help=f"what {', '.join(AGAINST)} compare with (default: {releases.DEFAULT_COMMIT})",
    )
    parser.add_argument(
        "--video",
        type=Path,
        action="append",
        help="a robot's video for jpeg, in place of a synthetic one; it may be repeated",
    )
    args = parser.parse_args()
    known["jpeg"] = partial(jpeg.jpeg, args.video)
    for name, benchmark in AGAINST.items():
        known[name] = partial(benchmark, args.against or releases.DEFAULT_COMMIT)
    names, write = args.only or list(BENCHMARKS), args.write or not args.only
    if unknown := set(names) - known.keys():
        parser.error(f"there is no benchmark named {unknown.pop()}")
    if args.against and not AGAINST.keys() & names:
        parser.error(f"--against is for {', '.join(AGAINST)}; name one of them too")
    if write and AGAINST.keys() & names:
        parser.error("comparisons with a commit are only printed; leave out --write")
    if write and (missing := set(names) - sections_of(PERFORMANCE).keys()):
        parser.error(f"add <!-- {missing.pop()} --> and <!-- end --> to {PERFORMANCE} first")

    cpu_times = psutil.cpu_times()
    for name in names:
        # Each starts in a fresh process, with nothing of the last one's heap or imports.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            results = pool.submit(known[name]).result()
        print(f"\n{markdown(results.table)}", flush=True)
        if write:  # at once, so that a later failure costs none of it
            rewrite(PERFORMANCE, {name: markdown(results.table)})
        if results.ratios:
            print(f"\n{markdown(results.targets())}", flush=True)
    about = f"{machine()}\nThe host took {share_stolen_since(cpu_times):.1%} of the busy time."
    print(f"\n{about}")
    if not args.only:
        rewrite(PERFORMANCE, {"machine": about})
    if write:
        summary.write()


if __name__ == "__main__":
    main()
