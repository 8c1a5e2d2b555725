"""Adds up where each worker's time went, over a cell's timed repeats."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distributed import Client

from mkscale.compute import stopwatch
from mkscale.compute.dask_internals import tasks_run


class Profiles:
    def __init__(self) -> None:
        self.tasks = Counter[str]()
        self._calls: dict[tuple[str, str], list[float]] = defaultdict(list)

    @contextmanager
    def noting(self, client: Client, *, counts: bool) -> Iterator[None]:
        """The warm-up is noted too, so that it does the same work, but does not count."""
        earlier = Counter(client.run(tasks_run))
        client.run(stopwatch.start)
        yield
        noted = client.run(stopwatch.stop)
        if counts:
            self.tasks.update(Counter(client.run(tasks_run)) - earlier)
            for address, sections in noted.items():
                for section, calls in sections.items():
                    self._calls[address, section] += calls

    def table(self, address: str, thread_seconds: float) -> list[dict[str, Any]]:
        return [
            {
                "section": section,
                "calls": len(calls := self._calls[address, section]),
                "seconds": sum(calls),
                "share": sum(calls) / thread_seconds,
                "mean_seconds": sum(calls) / len(calls) if calls else None,
                "least_seconds": min(calls, default=None),
                "greatest_seconds": max(calls, default=None),
            }
            for section in stopwatch.SECTIONS
        ]
