"""Where feature blocks live: in this process, or on the workers of a Dask cluster."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from mkscale.arrays import Array, is_dask
from mkscale.model.blocks import featurize
from mkscale.model.features import Features


class Placement(Protocol):
    groups: list[list[int]]  # the blocks that one task handles together

    def on_group(self, group: list[int], function: Callable[..., Any], *args: Any) -> Any:
        """Start `function(blocks, *args)` where the group's blocks are."""

    def anywhere(self, function: Callable[..., Any], *args: Any) -> Any:
        """Start `function(*args)`, where `args` may be the outcome of earlier calls."""

    def gather(self, started: Any) -> Any:
        """Wait for one outcome or a list of them."""


class InProcess:
    def __init__(self, blocks: list[Any]) -> None:
        self.blocks = blocks
        self.groups = [list(range(len(blocks)))]

    def on_group(self, group: list[int], function: Callable[..., Any], *args: Any) -> Any:
        return function([self.blocks[index] for index in group], *args)

    def anywhere(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)

    def gather(self, started: Any) -> Any:
        return started


class OnCluster:
    """Blocks stay where Dask made them, and each pass costs one task for each worker thread."""

    def __init__(self, client: Any, delayed_blocks: list[Any]) -> None:
        from distributed import wait

        self.client = client
        self.blocks = client.compute(delayed_blocks)
        wait(self.blocks)
        for block in self.blocks:
            if block.status != "finished":
                block.result()  # raises the task's own error
        holders = client.who_has(self.blocks)
        self.homes = [min(holders[block.key], default=None) for block in self.blocks]
        held = defaultdict(list)
        for index, home in enumerate(self.homes):
            held[home].append(index)
        threads = client.nthreads()
        self.groups = [
            indices[thread :: threads.get(home, 1)]
            for home, indices in held.items()
            for thread in range(min(threads.get(home, 1), len(indices)))
        ]

    def on_group(self, group: list[int], function: Callable[..., Any], *args: Any) -> Any:
        home = self.homes[group[0]]
        blocks = [self.blocks[index] for index in group]
        near = {"workers": home, "allow_other_workers": True} if home else {}
        return self.client.submit(function, blocks, *args, pure=False, **near)

    def anywhere(self, function: Callable[..., Any], *args: Any) -> Any:
        return self.client.submit(function, *args, pure=False)

    def gather(self, started: Any) -> Any:
        return self.client.gather(started)


def place(x: Array, features: Features) -> Placement:
    """Compute the features of every block of `x`, once, with the scheduler that `x` would use."""
    if not is_dask(x):
        return InProcess([featurize(x, features)])
    from dask.base import compute, get_scheduler

    # As an array operation it fuses with reading, so raw samples neither pile up nor travel.
    mapped = x.map_blocks(featurize, features, meta=np.empty((0,) * x.ndim))
    blocks = list(mapped.to_delayed().ravel())
    client = getattr(get_scheduler(collections=[x]), "__self__", None)
    if hasattr(client, "who_has"):
        return OnCluster(client, blocks)
    return InProcess(list(compute(*blocks)))
