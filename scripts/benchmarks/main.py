"""Run the benchmarks. A full run also rewrites the tables and the chart of docs/performance.md."""

import argparse
import multiprocessing
import os
import platform
import re
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path

import bulk
import calls
import contention
import psutil
import scaling

DOCS = Path(__file__).parents[2] / "docs"
BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        *(calls.vector, calls.pixel, contention.together, bulk.fill),
        *(calls.size, contention.latency, contention.writers, calls.other, bulk.files),
    )
}
ON_REQUEST = {"scaling": scaling.scaling}  # it needs more cores than the rest were measured on
PACKAGES = ["numpy", "gymnasium", "cpprb", "tianshou", "torchrl", "stable-baselines3", "torch"]


def markdown(table):
    heading, *rows = table
    lines = [heading, ["---", *["---:"] * (len(heading) - 1)], *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def ratio_table(ratios):
    rows = [
        [
            r.work,
            r.against,
            f"{r.ratio:,.0f}" if r.ratio >= 100 else f"{r.ratio:.3g}",
            f"{r.target:g}" + (" (missed)" if r.ratio < r.target else ""),
        ]
        for r in ratios
    ]
    return [["work", "against", "times as fast", "aim"], *rows]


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


def draw_chart(ratios, path):
    from matplotlib.figure import Figure

    axes = Figure(figsize=(9, 0.3 * len(ratios) + 0.9), layout="constrained").subplots()
    labels = [f"{r.work}  vs  {r.against.split(' (')[0]}" for r in ratios]
    bars = axes.barh(labels, [r.ratio - 1 for r in ratios], left=1, color="#3573b9")
    for bar, r in zip(bars, ratios, strict=True):
        text = f" {r.ratio:,.0f}x" if r.ratio >= 10 else f" {r.ratio:.2f}x"
        axes.text(max(r.ratio, 1), bar.get_center()[1], text, va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="times as fast, in the same run", ylim=(len(ratios) - 0.4, -0.6))
    axes.set_xlim(0.7, 3 * max(r.ratio for r in ratios))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    axes.figure.savefig(path, dpi=110)


def rewrite(page, sections):
    """Replace what stands between `<!-- name -->` and `<!-- end -->`."""
    text = page.read_text()
    for name, content in sections.items():
        before, marker, rest = text.partition(f"<!-- {name} -->\n")
        text = before + marker + content + "\n" + rest[rest.index("<!-- end -->") :]
    page.write_text(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    known = BENCHMARKS | ON_REQUEST
    parser.add_argument("only", nargs="*", help=f"run and print only some of: {' '.join(known)}")
    only = parser.parse_args().only
    if unknown := set(only) - known.keys():
        parser.error(f"there is no benchmark named {unknown.pop()}")

    sections, ratios, cpu_times = {}, [], psutil.cpu_times()
    for name in only or BENCHMARKS:
        # Each starts in a fresh process, with nothing of the last one's heap or imports.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            results = pool.submit(known[name]).result()
        sections[name] = markdown(results.table)
        ratios += results.ratios
        print(f"\n{sections[name]}", flush=True)
    if ratios:
        sections["ratios"] = markdown(ratio_table(ratios))
        print(f"\n{sections['ratios']}")
    stolen = f"The host took {share_stolen_since(cpu_times):.1%} of the busy time."
    sections["machine"] = f"{machine()}\n{stolen}"
    print(f"\n{sections['machine']}")
    if not only:
        rewrite(DOCS / "performance.md", sections)
        draw_chart(ratios, DOCS / "performance.png")


if __name__ == "__main__":
    main()
