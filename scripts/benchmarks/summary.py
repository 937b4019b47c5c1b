"""How we compare with the fastest peer at each work: the ratios, the chart and the headline.

All three are worked out from the tables on the page of benchmarks, so they agree with the page
however many of its tables were last rewritten. Run this file to redraw them, timing nothing.
"""

import textwrap
from typing import NamedTuple

from pages import DOCS, PERFORMANCE, README, markdown, numbers_in, rewrite, sections_of
from results import figure

# Work at which no peer is timed, and the nearest at which one is.
STAND_INS = {
    "3-step sample": "uniform sample",
    "rank sample + update": "proportional sample + update",
    "exact rank sample + update": "proportional sample + update",
    "add, exact rank": "add, proportional",
    "add, rank": "add, proportional",
}
CHARTED = [
    "add",
    "extend of 64",
    "uniform sample",
    "3-step sample",
    "windows 32 x 64",
    "proportional sample + update",
    "rank sample + update",
    "pixel sample",
    "learner beside a writer, proportional",
    "fill",
]


class Lead(NamedTuple):
    peer: str
    times_as_fast: float


def leads(sections):
    """Our lead over the fastest peer, for each work."""
    vector, pixel, together, fill = (
        numbers_in(sections[name]) for name in ("vector", "pixel", "together", "fill")
    )
    found = {}

    for work, times in vector.items():
        theirs = STAND_INS.get(work, work)
        time, peer = min((t, name) for name, t in vector[theirs].items() if name != "shmreplay")
        found[work] = Lead(
            peer if theirs == work else f"{peer} ({theirs})", time / times["shmreplay"]
        )

    times = {name: row["µs a call"] for name, row in pixel.items()}
    ours = [name for name in times if name.startswith("shmreplay")]
    peer = min((name for name in times if name not in ours), key=times.get)
    for name in ours:
        found[name.replace("shmreplay", "pixel sample")] = Lead(peer, times[peer] / times[name])

    ours = [name for name in together if name.startswith("shmreplay")]
    for work, column in [
        ("adds beside a learner", "adds a second"),
        ("learner beside a writer", "learner steps a second"),
    ]:
        rate, peer = max((row[column], name) for name, row in together.items() if name not in ours)
        for name in ours:
            found[name.replace("shmreplay", work)] = Lead(peer, together[name][column] / rate)

    rates = {name: row["steps a second"] for name, row in fill.items()}
    baseline, *ours = rates
    return found | {name: Lead(baseline, rates[name] / rates[baseline]) for name in ours}


def table(leads):
    rows = [[work, peer, figure(ratio)] for work, (peer, ratio) in leads.items()]
    return markdown([["work", "fastest peer", "times as fast"], *rows])


def brief(ratio):
    return f"{ratio:,.0f}" if ratio >= 9.95 else f"{ratio:#.2g}"


def headline(leads):
    def lead(work):
        peer, ratio = leads[work]
        return f"{brief(ratio)} times as fast as {peer.replace(' MP', ' in multiprocess mode')}"

    return textwrap.fill(
        "On a million rows, against the fastest peer at each work: "
        f"`add` is {lead('add')}, a uniform batch {lead('uniform sample')}, "
        f"and a prioritized sample with its update {lead('proportional sample + update')}. "
        "With a writer running beside it, a prioritized learner is "
        f"{lead('learner beside a writer, proportional')}.",
        width=105,
    )


def draw_chart(leads, path):
    from matplotlib.figure import Figure

    axes = Figure(figsize=(9, 0.32 * len(CHARTED) + 0.9), layout="constrained").subplots()
    ratios = [leads[work].times_as_fast for work in CHARTED]
    axes.barh(CHARTED, [ratio - 1 for ratio in ratios], left=1, color="#3573b9")
    for row, work in enumerate(CHARTED):
        peer, ratio = leads[work]
        axes.text(max(ratio, 1), row, f" {brief(ratio)}x  vs {peer}", va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="times as fast as the fastest peer, in the same run")
    axes.set(xlim=(0.8 * min(1, *ratios), 5 * max(ratios)), ylim=(len(CHARTED) - 0.4, -0.6))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    axes.figure.savefig(path, dpi=110)


def write():
    found = leads(sections_of(PERFORMANCE))
    rewrite(PERFORMANCE, {"ratios": table(found)})
    rewrite(README, {"headline": headline(found)})
    draw_chart(found, DOCS / "pictures/performance.png")


if __name__ == "__main__":
    write()
