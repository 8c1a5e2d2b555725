"""A Dask cluster like a cell's, but unwatched, for the tests and the benchmarks."""

from contextlib import contextmanager

from mkscale.study.measure.cluster import address_of, running_scheduler, wait_for_workers
from mkscale.study.measure.network import Access
from mkscale.study.measure.pool import Workers, WorkerSettings


@contextmanager
def local_cluster(workers, threads, memory_limit, scratch, access=None, policy=None, **more):
    """Yield the cluster's client. `more` has further `WorkerSettings`."""
    access, settings = access or Access(), WorkerSettings(threads, memory_limit, **more)
    started = Workers(workers, settings, access, scratch)
    with running_scheduler(access, policy or {}) as client, started:
        started.connect(address_of(client))
        wait_for_workers(client, workers, local=started)
        yield client
