"""An interval for the median of repeats. A cell stops by it, and the tables hold it."""

import math
import statistics
from collections.abc import Iterable
from functools import cache

CONFIDENCE = 0.95


def median_interval(values: Iterable[float]) -> tuple[float, float, float]:
    """(low, high, confidence) for the median, whatever the distribution.

    It is the narrowest symmetric pair of sorted values that reaches 95 %. Fewer than six values
    cannot reach that, and give their range with the confidence that it has.
    """
    ordered = sorted(values)
    if len(ordered) < 2:
        return math.nan, math.nan, math.nan
    dropped, confidence = _dropped_at_each_end(len(ordered))
    return ordered[dropped], ordered[-1 - dropped], confidence


def is_within(values: list[float], share: float) -> bool:
    """Whether the values have a 95 % interval that reaches at most that share from their median."""
    low, high, confidence = median_interval(values)
    middle = statistics.median(values)
    return confidence >= CONFIDENCE and max(middle - low, high - middle) <= share * middle


@cache
def _dropped_at_each_end(count: int) -> tuple[int, float]:
    dropped, missing, ways = 0, 1, 1 << (count - 1)
    while 1 - (missing + math.comb(count, dropped + 1)) / ways >= CONFIDENCE:
        dropped += 1
        missing += math.comb(count, dropped)
    return dropped, 1 - missing / ways
