"""Sharing one loop among threads. It pays only for work that lets go of the GIL."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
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

    def job(self, count: int, prepare: Callable[[int], Callable[..., None]]) -> Callable[[], None]:
        """A loop to run many times. `prepare(member)` gives that member's `work(start, stop)`."""
        works = [prepare(member) for member in range(self.size)]
        if self.size == 1:
            return partial(works[0], 0, count)
        return partial(self.share, count, lambda member, *span: works[member](*span))

    def share(self, count: int, work: Callable[[int, int, int], object]) -> None:
        """Call `work(member, start, stop)` for parts of `range(count)`, none of them empty."""
        parts = min(self.size, count)
        spans = itertools.pairwise(count * part // parts for part in range(parts + 1))
        own, *others = [(member, *span) for member, span in enumerate(spans)]
        futures = [self._pool.submit(work, *other) for other in others]
        work(*own)
        for future in futures:
            future.result()
