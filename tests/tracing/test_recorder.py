"""Real runs. Their tasks sleep, so a busy machine changes little."""

import operator
import time
from dataclasses import replace
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from distributed import Client, wait

import mkscale
from clusters import local_cluster
from mkscale.study.analysis.lost_time import account, diagnose
from mkscale.study.analysis.traces import read_trace
from mkscale.study.measure.cluster import address_of
from mkscale.study.measure.network import Access
from mkscale.study.measure.pool import Workers, WorkerSettings
from studies import wait_until

pytestmark = pytest.mark.usefixtures("folder")

ACCESS = Access()
LOG_LENGTH = 10  # of Dask's logs in a cell's cluster


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with local_cluster(2, 2, None, tmp_path_factory.mktemp("dask"), ACCESS) as client:
        yield client


def traced(client, work):
    with mkscale.trace(client) as recording:
        work()
    recording.save("trace")
    return read_trace(Path("trace"))


def naps(client, seconds):
    wait(client.map(time.sleep, seconds, pure=False))


def verdict(trace, **known):
    # A busy machine stretches the block around the tasks, which these tests are not about.
    return diagnose(replace(trace, seconds=None), account(trace), **known)


def test_work_in_the_main_process_is_named_and_no_cause_among_the_tasks(client):
    trace = traced(client, lambda: (naps(client, [0.01] * 2), time.sleep(2)))
    assert diagnose(trace, account(trace)).cause == "outside"


def test_no_task_dependency_or_transfer_is_lost(client):
    """Each worker gets twice as many transfers as its own log keeps."""
    workers, count = list(client.nthreads()), 4 * LOG_LENGTH

    def relay():
        future = client.submit(np.ones, 100, key="=first;one", workers=workers[0])
        for step in range(1, count):
            future = client.submit(
                operator.neg, future, key=("hop", step), workers=workers[step % 2]
            )
        future.result()

    trace = traced(client, relay)
    kept = client.run(lambda dask_worker: len(dask_worker.transfer_incoming_log))
    assert kept == dict.fromkeys(workers, LOG_LENGTH)
    assert trace.parents == [[], *([step] for step in range(count - 1))]
    assert (trace.tasks["key"][0], trace.tasks["kind"][1]) == ("=first,one", "hop")
    assert trace.transfers["bytes"].tolist() == [800] * (count - 1)
    assert trace.workers["threads"].to_dict() == dict.fromkeys(workers, 2)
    assert (trace.memory.groupby("worker")["bytes"].min() > 1e7).tolist() == [True, True]
    assert client.run(lambda dask_worker: list(dask_worker.plugins)) == client.run(
        lambda: ["shuffle"]
    )


def test_a_repeated_key_a_failure_and_an_earlier_result(client):
    earlier = client.submit(abs, -1, pure=False)
    wait(earlier)

    def work():
        for _ in range(2):
            client.submit(abs, earlier, key="again").result()
            while "again" in client.run_on_scheduler(
                lambda dask_scheduler: [*dask_scheduler.tasks]
            ):
                time.sleep(0.01)
        wait(client.submit(operator.truediv, 1, 0, key="fails"))

    trace = traced(client, work)
    assert (trace.tasks["key"].tolist(), trace.parents) == (["again", "again#2", "fails"], [[]] * 3)


def test_overlapping_traces_and_a_retry_lose_nothing(client, tmp_path):
    def flaky(_):
        if not (tmp_path / "tried").exists():
            (tmp_path / "tried").touch()
            raise OSError

    here, there = client.nthreads()
    first, second = mkscale.trace(client), mkscale.trace(client)
    recordings = [first.__enter__(), second.__enter__()]
    for context in (first, second):
        source = client.submit(np.ones, 9, workers=here, pure=False)
        client.submit(flaky, source, workers=there, retries=1).result()
        context.__exit__(None, None, None)
    for recording, counts in zip(recordings, [(3, 1), (5, 2)], strict=True):
        recording.save("trace")
        trace = read_trace(Path("trace"))
        assert len(trace.tasks) == counts[0]
        assert len(trace.transfers) >= counts[1]


def test_a_client_that_leaves_in_the_block_leaves_no_plugin(client):
    def names(dask_worker=None, dask_scheduler=None):
        return [name for name in (dask_worker or dask_scheduler).plugins if "mkscale" in name]

    other = Client(address_of(client), security=client.security, set_as_default=False)
    with mkscale.trace(other):
        assert client.run_on_scheduler(names)
        other.close()
    wait_until(lambda: not any([client.run_on_scheduler(names), *client.run(names).values()]), 30)


def test_a_clock_that_is_an_hour_off(client):
    def shift(seconds):
        from distributed import metrics, worker

        metrics.time = worker.time = lambda: time.time() + seconds

    def chain():
        future = client.submit(time.sleep, 0.2, workers=right, pure=False)
        for place in (wrong, right):
            future = client.submit(lambda _: time.sleep(0.2), future, workers=place, pure=False)
        wait(future)

    right, wrong = client.nthreads()
    client.run(shift, 3600, workers=[wrong])
    trace = traced(client, chain)
    client.run(shift, 0, workers=[wrong])
    assert trace.makespan < 60
    assert (trace.tasks["start"][1:].to_numpy() > trace.tasks["end"][:-1].to_numpy() - 0.05).all()
    assert trace.transfers["start"].between(0, trace.makespan).tolist() == [True, True]


def test_passes_and_operations_of_a_fit(client):
    x, pca = mkscale.synthesize(80, shape=(8, 8)), mkscale.TwoPointPCA()
    tasks = traced(client, lambda: pca.fit(da.from_array(x, chunks=(20, 8, 8)))).tasks
    assert set(tasks["pass"].dropna()) == set(range(pca.n_iter_ + 1))
    first = tasks[(tasks["pass"] == 1) & (tasks["kind"] == "extend")]
    assert first["flops"].sum() == 2 * 80 * 40 * 3
    assert tasks[tasks["kind"].str.contains("featurize")]["flops"].sum() == 80 * 2.5 * 64 * 6


def test_too_few_chunks(client):
    trace = traced(client, lambda: naps(client, [1, 1]))
    assert verdict(trace, chunks=2).sentence.startswith("2 chunks cannot occupy 4 threads")
    assert verdict(trace).sentence.startswith("2 'sleep' tasks cannot occupy")


def test_one_slow_task(client):
    trace = traced(client, lambda: naps(client, [1] + [0.05] * 11))
    slow = trace.tasks["key"][trace.tasks["seconds"].idxmax()]
    assert verdict(trace).sentence.startswith(f"One slow task, {slow}")


def test_a_run_that_loses_little_unless_its_tasks_have_slowed(client):
    trace = traced(client, lambda: naps(client, [2] * 4))
    assert (verdict(trace).cause, verdict(trace, slowdown=1.6).cause) == ("none", "slower_tasks")


def test_a_late_worker(client, tmp_path):
    early = set(client.nthreads())

    def work():
        futures = client.map(time.sleep, [0.2] * 2000, pure=False)
        time.sleep(1.5)
        with Workers(1, WorkerSettings(4, None), ACCESS, tmp_path) as workers:
            workers.connect(address_of(client))
            client.wait_for_workers(3, 120)
            time.sleep(1)
            client.cancel(futures)

    trace = traced(client, work)
    (late,) = set(trace.workers.index) - early
    assert verdict(trace).sentence.startswith(f"Worker {late} started")
