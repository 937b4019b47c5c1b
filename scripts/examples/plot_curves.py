"""Train the three agents on five seeds each, and draw their curves: plot_curves.py FILE.png"""

import sys

import acer
import apex_dqn
import pets_ensemble
from matplotlib.figure import Figure

PANELS = [
    (apex_dqn, {"title": "Ape-X DQN", "xlabel": "updates", "ylabel": "greedy return"}),
    (
        pets_ensemble,
        {"title": "PETS ensemble", "xlabel": "epochs", "ylabel": "held-out error", "yscale": "log"},
    ),
    (acer, {"title": "ACER", "xlabel": "environment steps", "ylabel": "return"}),
]

if __name__ == "__main__":
    path, figure = sys.argv[1], Figure(figsize=(11, 3.2), layout="constrained")
    for axes, (example, labels) in zip(figure.subplots(1, 3), PANELS, strict=True):
        for seed in range(5):
            axes.plot(*zip(*example.train(seed), strict=True), linewidth=1.2)
        axes.set(**labels)
        axes.locator_params("x", nbins=5)
    figure.savefig(path, dpi=100)
