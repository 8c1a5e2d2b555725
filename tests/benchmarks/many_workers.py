"""Forecast `fit` on many workers, from real traces of that many sharing this machine's cores.

Rounds, tasks and bytes are counted. The times are simulated: each trace is replayed with its
tasks' processor times, the measured cost of the client and scheduler, and a stated network.
"""

import argparse
import fcntl
import math
import os
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import fits
import numpy as np
import pandas as pd
from distributed import Event, WorkerPlugin, wait
from replay import Cluster, Round, Task, replay

import mkscale
from mkscale.compute.machine import usable_cores

NODES, NETWORK_RATE, LATENCY = 4, 10e9 / 8, 50e-6
REPEATS = 3


class TimingThreadPoolExecutor(ThreadPoolExecutor):
    """It notes each task's processor time. With a `lock` file, all workers' tasks take turns."""

    def __init__(self, worker, lock):
        super().__init__(1)
        self.worker, self.lock, self.seconds = worker, lock, Counter()

    def submit(self, function, *args):
        (task,) = self.worker.state.executing
        return super().submit(self.timed, str(task.key), partial(function, *args))

    def timed(self, key, work):
        with open(self.lock or os.devnull, "w") as file:
            if self.lock:
                fcntl.flock(file, fcntl.LOCK_EX)
            start, result = time.thread_time(), work()
            self.seconds[key] = time.thread_time() - start
            return result


class ProcessorTimes(WorkerPlugin):
    """Unlike a trace's times, these leave out a task's waiting for a core."""

    def __init__(self, lock):
        self.lock = lock

    def setup(self, worker):
        worker.executors["default"] = TimingThreadPoolExecutor(worker, self.lock)


def processor_times(client):
    found = client.run(lambda dask_worker: dask_worker.executors["default"].seconds)
    return sum(found.values(), Counter())


def worker_costs(client):
    """A worker's seconds for an empty task, and the bytes a second that it sends or receives."""

    def spent(work):
        before = sum(client.run(time.process_time).values())
        work()
        return sum(client.run(time.process_time).values()) - before

    def chain(size, count=100):
        future = client.submit(np.ones, size, np.uint8, pure=False)
        for number in range(count):
            future = client.submit(
                np.asarray, future, workers=places[number % len(places)], pure=False
            )
        future.exception()

    places = list(client.nthreads())[:2]
    idle = spent(lambda: client.gather(client.map(abs, range(500), pure=False))) / 500
    small, large = spent(lambda: chain(1)), spent(lambda: chain(2**21))
    return idle, 2 * 100 * 2**21 / (large - small)


@contextmanager
def sampled_clocks():
    """Pairs of the time and this process's processor time, which idle workers cannot inflate."""
    clocks, done = [], threading.Event()

    def sample():
        while not done.wait(0.005):
            clocks.append((time.perf_counter(), time.process_time()))

    (thread := threading.Thread(target=sample)).start()
    try:
        yield clocks
    finally:
        done.set()
        thread.join()


def record(client, work, folder):
    """The rounds, the client's seconds after the last, and the bytes between workers."""
    with mkscale.trace(client) as recording, sampled_clocks() as clocks:
        client.submit(abs, 0, pure=False).result()  # Its end ties the trace's clock to ours.
        begun = time.perf_counter()
        work()
        seconds = time.perf_counter() - begun
    recording.save(folder)
    table, spent = pd.read_csv(Path(folder, "tasks.csv")), processor_times(client)
    now, table = table["end"].iloc[0], table.iloc[1:].sort_values("submitted", ignore_index=True)
    ending, numbers = now + seconds, {key: number for number, key in enumerate(table["key"])}
    wall, processor = np.transpose(clocks)
    client_clock = partial(np.interp, xp=wall - begun + now, fp=processor)
    workers = {address: number for number, address in enumerate(client.nthreads())}
    # A round begins where all tasks so far had ended before the next was submitted.
    is_first = table["submitted"] > table["end"].cummax().shift(fill_value=0)
    rounds = []
    for _, rows in table.fillna({"depends_on": ""}).groupby(is_first.cumsum()):
        tasks = {
            number: Task(
                workers[row["worker"]],
                spent[row["key"]],
                row["bytes"],
                tuple(numbers[key] for key in row["depends_on"].split(";") if key),
            )
            for number, row in rows.iterrows()
        }
        rounds.append(Round(client_clock(rows["submitted"].min()) - client_clock(now), tasks))
        now = rows["end"].max()
    last = client_clock(ending) - client_clock(now)
    return rounds, last, pd.read_csv(Path(folder, "transfers.csv"))["bytes"].sum()


def scheduler_seconds(client, count=1000):
    """For each task of a graph that is already there. It runs in another thread of this process."""
    gate = Event()
    first = client.submit(Event.wait, gate, pure=False)
    futures = client.map(max, [first] * count, range(count), pure=False)
    client.submit(abs, 0, pure=False).result()
    before = time.process_time()
    gate.set()
    wait(futures)
    return (time.process_time() - before) / count


def forecast(client, work, folder, costs):
    """A row of the table, from one recording."""
    workers = len(client.nthreads())
    rounds, last, between = record(client, work, folder)
    serial = last + sum(one.client_seconds for one in rounds)
    row = [len(rounds), sum(len(one.tasks) for one in rounds), between / 1e6, serial]
    for on_node in (workers, math.ceil(workers / NODES)):
        row.append(replay(rounds, last, Cluster(*costs, NETWORK_RATE, LATENCY, on_node)))
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=8000)
    parser.add_argument("--chunks", type=int, default=48)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 8, 16, 48])
    parser.add_argument("--traces", type=Path, help="a folder in which to keep them")
    parser.add_argument("--folder", type=Path, help="in which to keep the samples for a next run")
    options = parser.parse_args()
    fits.enter_cell_environment()
    with fits.cluster(2) as client:
        costs = scheduler_seconds(client), *worker_costs(client)
    print("A task costs the scheduler {:.2g} s and its worker {:.2g} s.".format(*costs))
    print(f"A worker sends or receives {costs[2] / 1e6:.0f} MB/s. Medians of {REPEATS}:\n")
    print("Workers  Rounds   Tasks      MB  Client  Simulated: 1 node, 4 nodes  Measured")
    with tempfile.TemporaryDirectory() as folder:
        store, y = fits.stored(options.folder or folder, options.samples, options.chunks)
        work = partial(fits.fit, store, y)
        for workers in options.workers:
            traces = Path(options.traces or folder, f"{workers}-workers")
            with fits.cluster(workers) as client:
                has_cores = workers <= usable_cores()  # If not, it only warms up.
                (real,) = fits.median_seconds(work, repeats=REPEATS if has_cores else 1)
                client.register_plugin(ProcessorTimes(Path(folder, "turn")))
                rows = [forecast(client, work, traces, costs) for _ in range(REPEATS)]
            line = "{:7} {:7.0f} {:7.0f} {:7.0f} {:7.3f} {:18.3f} {:8.3f}"
            measured = f"{real:9.3f}" if has_cores else ""
            print(line.format(workers, *np.median(rows, axis=0)), measured, flush=True)


if __name__ == "__main__":
    main()
