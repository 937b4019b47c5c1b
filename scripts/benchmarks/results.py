"""What a benchmark returns: a table for the docs, and targets that are only printed."""

from dataclasses import dataclass, field


@dataclass
class Ratio:
    """Some work against a baseline, and what we aim for."""

    work: str
    baseline: str
    ratio: float
    target: float


class Speedup(Ratio):
    unit = "times as fast"

    def missed(self):
        return self.ratio < self.target


@dataclass
class Gain(Speedup):
    """Of something other than time."""

    unit: str = ""


class Cost(Ratio):
    unit = "times as long"

    def missed(self):
        return self.ratio > self.target


@dataclass
class Results:
    """A table, whose first row is its heading, and any speedups or costs."""

    table: list
    ratios: list = field(default_factory=list)

    @classmethod
    def of(cls, ratios):
        """For a benchmark whose table is just its ratios, which are all of one kind."""
        rows = [[r.work, r.baseline, figure(r.ratio)] for r in ratios]
        return cls([["work", "baseline", ratios[0].unit], *rows], ratios)

    def targets(self):
        rows = [
            [
                r.work,
                r.baseline,
                f"{figure(r.ratio)} {r.unit}",
                f"{r.target:g}" + " (missed)" * int(r.missed()),
            ]
            for r in self.ratios
        ]
        return [["work", "baseline", "ratio", "target"], *rows]


def figure(number):
    return f"{number:,.0f}" if number >= 99.95 else f"{number:#.3g}"
