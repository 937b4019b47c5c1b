"""A crew's progress bar, with the mean return of its recent episodes."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .._util.progress import progress_bar
from .crew import Crew

RECENT_EPISODES = 100


@contextmanager
def showing(label: str, total: int | None, show: bool, crew: Crew) -> Iterator[Callable[[], None]]:
    """Gives a function that brings the bar up to date."""
    totals = deque([(0, 0.0)])  # of episodes and of their returns, each time that one had ended

    def update() -> None:
        episodes, returns = crew.total("episodes"), crew.total("total_return")
        if episodes > totals[-1][0]:
            totals.append((episodes, returns))
            while episodes - totals[1][0] >= RECENT_EPISODES:
                totals.popleft()
            mean = (returns - totals[0][1]) / (episodes - totals[0][0])
            bar.set_postfix_str(f"recent return {mean:.4g}", refresh=False)
        bar.update(crew.total("transitions") - bar.n)

    with progress_bar(label, total, " steps", show=show) as bar:
        yield update
