"""Sharing one loop among threads. It pays only for work that lets go of the GIL."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self


class Team:
    """Threads that last as long as the `with` block."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._pool = ThreadPoolExecutor(size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def share(self, count: int, work: Callable[[int, int, int], object]) -> None:
        """Call `work(member, start, stop)` for parts of `range(count)`, none of them empty."""
        parts = min(self.size, count)
        spans = itertools.pairwise(count * part // parts for part in range(parts + 1))
        own, *others = [(member, *span) for member, span in enumerate(spans)]
        futures = [self._pool.submit(work, *other) for other in others]
        work(*own)
        for future in futures:
            future.result()
