"""Forecast a stage on many workers, from real traces of that many sharing this machine's cores.

Rounds, tasks and bytes are counted. The times are simulated: each trace is replayed with its
tasks' processor times, the measured cost of the client and scheduler, and a stated network.
"""

import argparse
import fcntl
import math
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dask
import fits
import numpy as np
import pandas as pd
from distributed import Event, WorkerPlugin
from replay import Cluster, Round, Task, on_one_worker, replay
from tqdm import tqdm

import mkscale
from mkscale.compute.machine import usable_cores

NODES, NETWORK_RATE, LATENCY = 4, 10e9 / 8, 50e-6
REPEATS = 3


class TimingThreadPoolExecutor(ThreadPoolExecutor):
    """It notes each task's processor time. By the `lock` file, tasks can run `in_turn`."""

    def __init__(self, worker, lock, in_turn):
        super().__init__(1)
        self.worker, self.lock, self.in_turn, self.seconds = worker, lock, in_turn, Counter()

    def submit(self, function, *args):
        (task,) = self.worker.state.executing
        return super().submit(self.timed, str(task.key), partial(function, *args))

    def timed(self, key, work):
        with self.lock.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX if self.in_turn else fcntl.LOCK_SH)
            start, result = time.thread_time(), work()
            self.seconds[key] = time.thread_time() - start
            return result


class ProcessorTimes(WorkerPlugin):
    """Unlike a trace's times, these leave out a task's waiting for a core."""

    def __init__(self, lock, in_turn):
        self.settings = lock, in_turn

    def setup(self, worker):
        worker.executors["default"] = TimingThreadPoolExecutor(worker, *self.settings)


def processor_times(client):
    found = client.run(lambda dask_worker: dask_worker.executors["default"].seconds)
    return sum(found.values(), Counter())


def worker_costs(client):
    """A worker's seconds for an empty task and for its end of a transfer, and the latter's rate."""

    def spent(work):
        before = sum(client.run(time.process_time).values())
        work()
        return sum(client.run(time.process_time).values()) - before

    def chain(size, places, count=200):
        future = client.submit(np.ones, size, np.uint8, pure=False)
        for number in range(count):
            future = client.submit(
                np.asarray, future, workers=places[number % len(places)], pure=False
            )
        future.exception()

    both = list(client.nthreads())[:2]
    cases = [(1, both[:1]), (1, both), (2**21, both)]
    turns = [[spent(partial(chain, *case)) / 200 for case in cases] for _ in range(REPEATS)]
    idle, small, large = np.median(turns, axis=0)
    return idle, (small - idle) / 2, 2 * 2**21 / (large - small)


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
    """The rounds, the client's seconds after the last, the bytes between workers, and the time."""
    with mkscale.trace(client) as recording, sampled_clocks() as clocks:
        client.submit(abs, 0, pure=False).result()  # Its end ties the trace's clock to ours.
        begun = time.perf_counter()
        work()
        seconds = time.perf_counter() - begun
    recording.save(folder)
    table = pd.read_csv(Path(folder, "tasks.csv"), dtype={"depends_on": str})
    spent = processor_times(client)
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
    return rounds, last, pd.read_csv(Path(folder, "transfers.csv"))["bytes"].sum(), seconds


def scheduler_seconds(client, count=1000):
    """For each task of a graph that is already there. It runs in another thread of this process."""
    first = client.submit(Event.wait, gate := Event(), pure=False)
    tasks = [dask.delayed(max)(first, number) for number in range(count)]
    last = client.compute(dask.delayed(sum)(tasks))
    client.submit(abs, 0, pure=False).result()
    before = time.process_time()
    gate.set()
    last.result()
    return (time.process_time() - before) / count


def forecast(client, work, folder, costs):
    """A row of the table, from one recording."""
    workers = len(client.nthreads())
    rounds, last, between, seconds = record(client, work, folder)
    node, spread = (
        Cluster(*costs, NETWORK_RATE, LATENCY, math.ceil(workers / nodes)) for nodes in (1, NODES)
    )
    return {
        "Rounds": len(rounds),
        "Tasks": sum(len(one.tasks) for one in rounds),
        "MB": between / 1e6,
        "Client": last + sum(one.client_seconds for one in rounds),
        "1 node": replay(rounds, last, node),
        f"{NODES} nodes": replay(rounds, last, spread),
        "On one worker": replay(on_one_worker(rounds), last, node),
        "Measured": seconds if workers <= usable_cores() else np.nan,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stage", choices=["fit", "label"], default="fit")
    parser.add_argument("--samples", type=int, default=8000)
    parser.add_argument("--chunks", type=int, default=48)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 8, 16, 32, 48])
    parser.add_argument("--repeats", type=int, default=REPEATS)
    parser.add_argument("--traces", type=Path, help="a folder in which to keep them")
    parser.add_argument("--folder", type=Path, help="in which to keep the samples for a next run")
    options = parser.parse_args()
    fits.enter_cell_environment()
    with fits.cluster(2) as client:
        costs = np.median([scheduler_seconds(client) for _ in range(3)]), *worker_costs(client)
    print("A task costs the scheduler {:.2g} s and its worker {:.2g} s.".format(*costs))
    print(f"A transfer costs each end {costs[2]:.2g} s, and runs at {costs[3] / 1e6:.0f} MB/s.\n")
    with tempfile.TemporaryDirectory() as folder:
        stored = partial(fits.stored, options.folder or folder, chunks=options.chunks)
        stage, table = fits.fit if options.stage == "fit" else fits.label, {}
        work = partial(stage, *stored(options.samples))
        warm_up = work if options.stage == "fit" else partial(stage, *stored(2 * options.chunks))
        for workers in tqdm(options.workers, "Clusters"):
            traces = Path(options.traces or folder, f"{workers}-workers")
            with fits.cluster(workers) as client:
                fits.median_seconds(warm_up, repeats=1)
                # Crowded tasks would push each other out of the processor's caches.
                in_turn = workers > usable_cores()
                client.register_plugin(ProcessorTimes(Path(folder, "turn"), in_turn))
                rows = [forecast(client, work, traces, costs) for _ in range(options.repeats)]
            table[workers] = pd.DataFrame(rows).median()
    print("Seconds are simulated, but for the client's and the last. By the number of workers:")
    print(pd.DataFrame(table).T.to_string(float_format="{:.4g}".format, na_rep=""))


if __name__ == "__main__":
    main()
