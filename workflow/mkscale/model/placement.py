"""Where feature blocks live: in this process, or on the workers of a Dask cluster."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mkscale.compute.arrays import Array, is_dask
from mkscale.compute.dask_internals import cluster_of
from mkscale.compute.devices import Device
from mkscale.model.blocks import featurize
from mkscale.model.features import Features


class Placement:
    """Blocks in this process, where every call runs at once."""

    def __init__(self, blocks: list[Any], rows: Sequence[int]) -> None:
        self.blocks, self.rows = blocks, rows
        self.groups = [list(range(len(blocks)))]  # one task handles a group's blocks together
        self.passes = 0  # begun in this fit, for traces

    def on_group(self, group: list[int], function: Callable[..., Any], *args: Any) -> Any:
        return self.call(function, [self.blocks[index] for index in group], *args)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`, where `args` may hold the outcome of earlier calls."""
        return function(*args)

    def compute(self, *outcomes: Any) -> tuple[Any, ...]:
        """The values of outcomes, or of lists of them."""
        return outcomes


class ClusterPlacement(Placement):
    """Blocks stay where Dask made them. A pass is one graph, with a task for each thread."""

    def __init__(self, client: Any, delayed_blocks: list[Any], rows: Sequence[int]) -> None:
        from distributed import wait

        super().__init__(client.compute(delayed_blocks), rows)
        self.client = client
        wait(self.blocks)
        for block in self.blocks:
            if block.status != "finished":
                block.result()  # raises the task's own error
        holders = client.who_has(self.blocks)
        held = defaultdict(list)
        for index, block in enumerate(self.blocks):
            held[min(holders[block.key], default=None)].append(index)
        threads = client.nthreads()
        self._homes = {index: worker for worker, indices in held.items() for index in indices}
        self.groups = [
            indices[thread :: threads.get(worker, 1)]
            for worker, indices in held.items()
            for thread in range(min(threads.get(worker, 1), len(indices)))
        ]

    def on_group(self, group: list[int], function: Callable[..., Any], *args: Any) -> Any:
        import dask

        # A spilled block looks small, and Dask would rather move it than the other arguments.
        with dask.annotate(workers=self._homes[group[0]], allow_other_workers=True):
            return super().on_group(group, function, *args)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        import dask

        with dask.annotate(pca_pass=self.passes):
            return dask.delayed(function, pure=False)(*args)

    def compute(self, *outcomes: Any) -> tuple[Any, ...]:
        import dask

        return dask.compute(*outcomes, scheduler=self.client, optimize_graph=False)


def place(x: Array, features: Features, device: Device, memory_limit: int | None) -> Placement:
    """Compute the features of every block of `x`, once, with the scheduler that `x` would use."""
    if not is_dask(x):
        return Placement([featurize(x, features, device, memory_limit)], x.shape[:1])
    import dask

    # As an array operation it fuses with reading, so raw samples neither pile up nor travel.
    mapped = x.map_blocks(featurize, features, device, memory_limit, meta=np.empty((0,) * x.ndim))
    blocks = list(mapped.to_delayed().ravel())
    if client := cluster_of(x):
        return ClusterPlacement(client, blocks, x.chunks[0])
    return Placement(list(dask.compute(*blocks)), x.chunks[0])
