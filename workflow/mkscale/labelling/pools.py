"""Where batches are solved: in this machine's threads or processes."""

import math
from abc import ABC, abstractmethod
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from mkscale.compute.base import Grid
from mkscale.compute.memory import free_memory
from mkscale.compute.processes import PROCESS_BYTES, ProcessPool
from mkscale.labelling.batches import Batch, Outcomes
from mkscale.physics.solver import LARGE_VOXELS

# With less work than this, processes would take longer to start than they save.
_WORTH_PROCESSES = 2**20
_LEAST_VOXELS = 2**11  # A smaller sample takes no less time.


class Pool(ABC):
    # What a future raises if its worker has died.
    losses: tuple[type[BaseException], ...] = ()

    def __init__(self) -> None:
        self.under_way: dict[int, float] = {}  # the share that is done of a row, if it is known

    @abstractmethod
    def capacity(self) -> int:
        """How many batches may be out at once."""

    @abstractmethod
    def submit(self, batch: Batch) -> Future[Outcomes]: ...

    @abstractmethod
    def close(self) -> None:
        """Whatever is still being solved is given up."""


def local_pool(cores: int, grid: Grid, samples: int, bytes_each: int) -> Pool:
    """Small samples spend much of their time in Python, where threads would take turns."""
    voxels = math.prod(grid)
    if voxels >= LARGE_VOXELS:
        return Threads(1, threads_each=cores)
    count = max(1, min(cores, samples, int(free_memory() / (bytes_each + PROCESS_BYTES))))
    if 1 < count < samples and samples * max(voxels, _LEAST_VOXELS) >= _WORTH_PROCESSES:
        return Processes(count)
    return Threads(count, threads_each=1)


class Threads(Pool):
    def __init__(self, count: int, threads_each: int) -> None:
        super().__init__()
        self._count, self._threads_each, self._closed = count, threads_each, False
        self._executor = ThreadPoolExecutor(count)

    def capacity(self) -> int:
        return self._count + 1

    def submit(self, batch: Batch) -> Future[Outcomes]:
        return self._executor.submit(batch.solve, self._threads_each, self._note)

    def _note(self, row: int, share: float) -> None:
        if self._closed:  # A thread can only be stopped from within.
            raise CancelledError
        self.under_way[row] = share

    def close(self) -> None:
        self._closed = True
        self._executor.shutdown(cancel_futures=True)


class Processes(Pool):
    losses = (BrokenProcessPool,)

    def __init__(self, count: int) -> None:
        super().__init__()
        self._count, self._processes = count, ProcessPool(count)

    def capacity(self) -> int:
        return 2 * self._count

    def submit(self, batch: Batch) -> Future[Outcomes]:
        return self._processes.submit(batch.solve, 1)

    def close(self) -> None:
        self._processes.close()
