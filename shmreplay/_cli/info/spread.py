"""The figures and the histogram that `info` gives for returns, lengths and priorities."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

HISTOGRAM_BINS = 6

Json = dict[str, Any] | None


def for_json(number: Any) -> float | None:
    return float(number) if math.isfinite(number) else None


def spread_of(chunks: Callable[[], Iterable[NDArray[Any]]]) -> tuple[Json, Json]:
    """In two passes, so that none of the values are kept. No spread gives no histogram."""
    count, total, least, most, low, high = 0, 0.0, math.inf, -math.inf, math.inf, -math.inf
    are_whole = True
    with np.errstate(invalid="ignore"):
        for values in (chunk.astype(float) for chunk in chunks()):
            count, total = count + len(values), total + values.sum()
            least, most = values.min(initial=least), values.max(initial=most)
            finite = values[np.isfinite(values)]
            low, high = finite.min(initial=low), finite.max(initial=high)
            are_whole = are_whole and bool((finite % 1 == 0).all())
    if not count:
        return None, None
    figures = {"mean": total / count, "min": least, "max": most}
    summary = {"count": count, **{name: for_json(x) for name, x in figures.items()}}
    if not low < high:
        return summary, None
    edges = np.unique(np.linspace(low, high, HISTOGRAM_BINS + 1))
    if max(-low, high) < 2**31 and are_whole:  # whole numbers get whole bins
        width = math.ceil((high - low + 1) / HISTOGRAM_BINS)
        edges = np.arange(low, high + width + 1, width)
    counts = np.zeros(len(edges) - 1, np.int64)
    for values in chunks():  # a learner may have changed priorities since the first pass
        counts += np.histogram(values[np.isfinite(values)].astype(float).clip(low, high), edges)[0]
    return summary, {"edges": edges.tolist(), "counts": counts.tolist()} if counts.any() else None
