"""A recorded fit, played again as if every worker had a core of its own."""

import heapq
from collections import defaultdict
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Task:
    worker: int
    seconds: float  # of its worker's processor
    size: float  # of its result, in bytes
    parents: tuple[int, ...] = ()


@dataclass(frozen=True)
class Round:
    client_seconds: float  # before its first task is ready
    tasks: dict[int, Task]


@dataclass(frozen=True)
class Cluster:
    scheduler_seconds: float  # for each task: half to send it, and half to hear of its end
    worker_seconds: float  # likewise, besides the task itself
    transfer_seconds: float  # for each end of a transfer, besides its bytes
    process_rate: float  # the bytes a second that a worker can send or receive
    network_rate: float  # and that a node can
    latency: float
    workers_on_node: int


def on_one_worker(rounds):
    """The same tasks. Where none depends on another, that is how one worker would run them."""
    return [
        replace(one, tasks={key: replace(task, worker=0) for key, task in one.tasks.items()})
        for one in rounds
    ]


def replay(rounds, last_seconds, cluster):
    """The seconds that it takes. Each process, and each node's link, does one thing at a time."""
    free, ends, now = defaultdict(float), {}, 0.0
    tasks = {key: task for one in rounds for key, task in one.tasks.items()}
    held = {(key, task.worker): 0 for key, task in tasks.items()}

    def use(resources, earliest, seconds):
        end = max(earliest, *(free[resource] for resource in resources)) + seconds
        free.update(dict.fromkeys(resources, end))
        return end

    def sent_by(worker, earliest, seconds):
        """Its event loop interrupts its task, as when both are pinned to one core."""
        start = use([("sending", worker)], earliest, seconds) - seconds
        use([worker], start, seconds)
        for key, end in ends.items():
            ends[key] += seconds if tasks[key].worker == worker and end > start else 0
        return start + seconds

    def fetched(key, worker, asked):
        if (key, worker) not in held:
            source, size = tasks[key].worker, tasks[key].size
            each_end = cluster.transfer_seconds + size / cluster.process_rate
            arrived = sent_by(source, asked + cluster.latency, each_end)
            here, there = (number // cluster.workers_on_node for number in (worker, source))
            if here != there:
                arrived = use([("out", there), ("in", here)], arrived, size / cluster.network_rate)
            held[key, worker] = use([worker], arrived + cluster.latency, each_end)
        return held[key, worker]

    for one in rounds:
        waiting = {key: set(task.parents) & set(one.tasks) for key, task in one.tasks.items()}
        events = [(now + one.client_seconds, key, "ready") for key in waiting if not waiting[key]]
        heapq.heapify(events)
        while events:
            time, key, kind = heapq.heappop(events)
            if kind == "ended" and time < (later := ends[key] + cluster.latency):
                heapq.heappush(events, (later, key, kind))
                continue
            task, now = tasks[key], use(["scheduler"], time, cluster.scheduler_seconds / 2)
            if kind == "ready":
                sent = now + cluster.latency
                start = max(
                    [sent, *(fetched(parent, task.worker, sent) for parent in task.parents)]
                )
                ends[key] = use([task.worker], start, task.seconds + cluster.worker_seconds)
                heapq.heappush(events, (ends[key] + cluster.latency, key, "ended"))
                continue
            for other, parents in waiting.items():
                if key in parents:
                    parents.remove(key)
                    if not parents:
                        heapq.heappush(events, (now, other, "ready"))
    return now + last_seconds
