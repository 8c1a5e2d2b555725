"""A failure here after an upgrade of Dask says which part of dask_internals.py must follow."""

import subprocess
import sys
import time

import dask
import dask.array as da
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import SchedulerPlugin, WorkerPlugin, get_worker, wait

import mkscale
from clusters import local_cluster
from mkscale.compute import dask_internals as internals

POLICY = {
    "distributed.scheduler.worker-saturation": 2.5,
    "distributed.scheduler.work-stealing": False,
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with local_cluster(2, 3, 10**9, tmp_path_factory.mktemp("dask"), policy=POLICY) as client:
        yield client


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def test_the_module_loads_neither_dask_nor_more_of_mkscale():
    code = f"import sys, {internals.__name__}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    ours = {name for name in loaded if name.startswith(("dask", "distributed", "mkscale"))}
    assert ours == {"mkscale", "mkscale.compute", internals.__name__}


def test_empty_block():
    block = internals.empty_block(da.from_array(np.ma.ones((4, 3), "u1"), asarray=False))
    assert (type(block), block.shape, block.dtype) == (np.ma.MaskedArray, (0, 0), "u1")


def test_array_of_blocks_fuses_and_spares_the_workers_dask_array(client):
    def read(block_id):
        return np.full((2, 3), block_id[0])

    x = internals.array_of_blocks(read, "read-0", ((2, 2), (3,)), np.empty((0, 0), int))
    blocks = x.map_blocks(np.negative).to_delayed().ravel()
    assert len(dict(blocks[0].dask)) == 2
    assert np.concatenate(dask.compute(*blocks)).tolist() == [[0] * 3] * 2 + [[-1] * 3] * 2
    assert not any(client.run(lambda: "dask.array" in sys.modules).values())


def test_cluster_of(client):
    assert internals.cluster_of(da.ones(3)) is client
    with dask.config.set(scheduler="threads"):
        assert internals.cluster_of(da.ones(3)) is None


def test_machine_memory():
    assert 2**27 < internals.machine_memory() <= psutil.virtual_memory().total


def test_without_http_each_server_has_one_port(client):
    def ports():
        return sum(link.status == "LISTEN" for link in psutil.Process().net_connections())

    assert list(client.run(ports).values()) == [1, 1]
    assert client.scheduler_info()["services"] == {}


def test_threads_and_memory(client):
    assert client.submit(lambda: internals.threads_and_memory(get_worker())).result() == (3, 10**9)


def test_tasks_run(client):
    before = sum(client.run(internals.tasks_run).values())
    wait(client.map(abs, range(7), pure=False))
    assert sum(client.run(internals.tasks_run).values()) == before + 7


def test_describe_scheduling(client):
    found = client.run_on_scheduler(internals.describe_scheduling)
    assert found == {"worker_saturation": "2.5", "work_stealing": False}


def test_known_tasks_and_unreleased_keys(client, monkeypatch):
    future = client.submit(abs, 1, key="held")
    wait(future)
    assert "held" in internals.known_tasks(client) - internals.unreleased_keys(client)
    with monkeypatch.context() as patch:
        patch.delitem(client.futures, "held")
        assert "held" in internals.unreleased_keys(client)
    del future
    assert soon(lambda: "held" not in internals.known_tasks(client))


def test_running_key(client):
    assert client.submit(internals.running_key, key=("own", 1)).result() == ("own", 1)


def test_workers_of(client):
    def described(dask_scheduler):
        workers = internals.workers_of(dask_scheduler)
        return {name: [w.host, w.nthreads, w.resources] for name, w in workers.items()}

    expected = {name: ["127.0.0.1", 3, {}] for name in client.nthreads()}
    assert client.run_on_scheduler(described) == expected


def test_scheduler_clock(client):
    async def ask(dask_worker):
        return await internals.scheduler_clock(dask_worker)

    client.run_on_scheduler(lambda dask_scheduler: internals.serve_clock(dask_scheduler))
    begun, told, ended = internals.now(), client.run(ask), internals.now()
    assert [begun < there < ended for there in told.values()] == [True, True]
    assert ended == pytest.approx(time.time(), abs=5)


def test_what_plugins_learn_of_runs_and_transfers(client):
    class OnScheduler(SchedulerPlugin):
        def start(self, scheduler):
            self.scheduler, self.seen = scheduler, {}

        def transition(self, key, start, finish, *_, **details):
            if finish == "memory":
                task = internals.describe_task(self.scheduler, key)
                self.seen[key] = task, internals.reported_run(details)

    class OnWorker(WorkerPlugin):
        def setup(self, worker):
            self.worker, self.seen = worker, {}
            internals.watch_transfers(worker, "spy", lambda *said: self.seen.update(arrival=said))

        def transition(self, key, start, finish, **_):
            if finish == "error":
                self.seen[key] = internals.failed_run(self.worker, key)

        def teardown(self, worker):
            internals.unwatch_transfers(worker, "spy")

    def seen(dask_worker=None, dask_scheduler=None):
        return internals.plugin_of(dask_worker or dask_scheduler, "spy").seen

    here, there = client.nthreads()
    client.register_plugin(OnScheduler(), name="spy")
    client.register_plugin(OnWorker(), name="spy")
    source = client.submit(np.ones, 100, key="source", workers=here)
    with dask.annotate(flops=5):
        nap = client.submit(lambda x: time.sleep(0.3) or x, source, key="nap-1", workers=there)
    wait(client.submit(lambda _: time.sleep(0.3) or 1 / 0, nap, key="fails", workers=there))
    (kind, needed, annotations), run = client.run_on_scheduler(seen)["nap-1"]
    on_worker = client.run(seen)[there]
    assert (kind, list(needed), annotations["flops"]) == ("nap", ["source"], 5)
    assert (run["worker"], run["bytes"]) == (there, 800)
    assert all(0.29 < each["end"] - each["start"] < 30 for each in (run, on_worker["fails"]))
    assert tuple(on_worker["arrival"][:2]) == (here, 800)
    assert time.time() - 60 < on_worker["arrival"][2] < on_worker["arrival"][3] < time.time()

    client.unregister_scheduler_plugin("spy")
    client.run_on_scheduler(
        lambda dask_scheduler: internals.remove_worker_plugin(dask_scheduler, "spy")
    )
    assert soon(
        lambda: not any(client.run(lambda dask_worker: "spy" in dask_worker.plugins).values())
    )


def test_set_clock_offset_moves_a_tasks_times(client):
    class Shifted(WorkerPlugin):
        def setup(self, worker):
            self.worker = worker

        def transition(self, *_, **__):
            internals.set_clock_offset(self.worker, 3600)

    def starts(dask_worker):
        return [(internals.failed_run(dask_worker, key) or {}).get("start") for key in keys]

    here = min(client.nthreads())
    client.register_plugin(Shifted(), name="shifted")
    futures = client.map(abs, range(20), workers=here, pure=False)
    keys = [future.key for future in wait(futures).done]
    client.unregister_worker_plugin("shifted")
    # A heartbeat may undo it for a task, but not for all.
    assert max(client.run(starts, workers=[here])[here]) > time.time() + 3000


def test_a_trace_needs_no_mkscale_on_the_workers(tmp_path):
    def forget():
        sys.modules.update({name: None for name in sys.modules if name.startswith("mkscale")})

    with local_cluster(2, 1, None, tmp_path) as client:
        client.run(forget)
        here, there = client.nthreads()
        with mkscale.trace(client) as recording:
            source = client.submit(np.ones, 100, key="source", workers=here)
            wait(client.submit(np.sum, source, key="sum", workers=there))
    recording.save(tmp_path)
    assert pd.read_csv(tmp_path / "tasks.csv")["key"].tolist() == ["source", "sum"]
    assert pd.read_csv(tmp_path / "transfers.csv")["bytes"].tolist() == [800]
