"""Traces small enough to work out on paper."""

import itertools
import json
import sys
from pathlib import Path

import numpy as np
import pytest

from mkscale.cli.main import main
from mkscale.study.analysis.lost_time import PARTS, Account, measures, what_changed
from mkscale.study.analysis.traces import read_trace

pytestmark = pytest.mark.usefixtures("folder")

HEADER = "key,kind,worker,resource,start,end,depends_on\n"
# A runs a (10-14) and d (17-20). B runs b (10-11) and c (15-17). c needs a; d needs b and c.
DIAMOND = (
    HEADER
    + "d,sum,A,cpu,17,20,b;c\na,load,A,cpu,10,14,\nb,load,B,cpu,10,11,\nc,mid,B,cpu,15,17,a\n"
)


def measured(tasks, **others):
    for name, text in {"tasks": tasks, **others}.items():
        Path(f"{name}.csv").write_bytes(text.encode())
    return measures(read_trace(Path("tasks.csv")))


def test_a_diamond():
    found = measured(DIAMOND)
    assert (found["makespan"], found["critical_path"], found["area_bound"]) == pytest.approx(
        (10, 9, 5)
    )
    assert found["critical_tasks"] == ["a", "c", "d"]
    assert found["idleness"] == pytest.approx({"A": 30, "B": 70})
    # c is ready for one second before it starts.
    assert list(found["thread_seconds"].values()) == pytest.approx([10, 0, 9, 1, 0])


def test_idle_workers_threads_transfers_and_a_late_start():
    workers = "worker,node,resource,threads,joined\nA,n,cpu,2,0\nB,n,cpu,1,0\nC,m,cpu,1,16\n"
    found = measured(DIAMOND, workers=workers, transfers="worker,start,end,bytes\nB,14,14.75,9\n")
    assert found["area_bound"] == pytest.approx(10 / 4)
    assert found["idleness"] == pytest.approx({"A": 65, "B": 70, "C": 100})
    assert list(found["thread_seconds"].values()) == pytest.approx([10, 0.75, 23, 0.25, 6])


def test_the_area_bound_shares_kinds_between_cpu_and_gpu():
    """An fft takes 8 s or 1 s, and a dot 2 s or 1 s; io was seen only on the CPU.

    The GPU takes all 4 ffts and y of the 4 dots: 4 + y = 3 + 2 (4 - y), so y = 7/3.
    """
    runs = {"C,cpu": [("fft", 8), ("dot", 2), ("io", 3)], "G,gpu": [("fft", 1), ("dot", 1)] * 3}
    lines = []
    for place, tasks in runs.items():
        for (kind, seconds), end in zip(tasks, np.cumsum([s for _, s in tasks]), strict=True):
            lines.append(f"{len(lines)},{kind},{place},{end - seconds},{end},\n")
    found = measured(HEADER + "".join(lines))
    assert found["area_bound"] == pytest.approx(19 / 3)
    on_gpu = {
        r["kind"]: (r["actual"], r["ideal"]) for r in found["split"] if r["resource"] == "gpu"
    }
    assert on_gpu == {"fft": pytest.approx((0.75, 1)), "dot": pytest.approx((0.75, 7 / 12))}


def test_outliers_are_judged_within_their_kind_and_resource():
    """For 1 to 8 and one more, Q1 is 3 and Q3 is 7, so the limit is 13."""
    groups = {"a,A,cpu": [*range(1, 9), 13.1], "b,B,cpu": [*range(1, 9), 13], "a,G,gpu": [0.1] * 30}
    lines = [
        f"{group[2]}{i},{group},{0.7 * i},{0.7 * i + s},\n"
        for group, seconds in groups.items()
        for i, s in enumerate(seconds)
    ]
    assert measured(HEADER + "".join(lines))["outliers"] == ["A8"]


@pytest.mark.parametrize("seed", range(15))
def test_random_schedules_against_brute_force(seed):
    rng, free, tasks = np.random.default_rng(seed), np.zeros(4, int), []
    for key in range(14):
        parents, lane = [p for p in range(key) if rng.random() < 0.2], rng.integers(4)
        start = max([free[lane], *(tasks[p][2] for p in parents)]) + rng.integers(3)
        free[lane] = start + rng.integers(1, 6)
        tasks.append((lane // 2, start, free[lane], parents))
    lines = [
        f"{k},x,{w},cpu,{a},{b},{';'.join(map(str, p))}\n" for k, (w, a, b, p) in enumerate(tasks)
    ]
    found = measured(
        HEADER + "".join(rng.permutation(lines)),
        workers="worker,resource,threads\n0,cpu,2\n1,cpu,2",
    )

    def longest(key):
        return tasks[key][2] - tasks[key][1] + max(map(longest, tasks[key][3]), default=0)

    parts, nothing = found["thread_seconds"], 0
    for now in range(min(task[1] for task in tasks), max(free)):
        running = sum(a <= now < b for _, a, b, _ in tasks)
        ready = sum(now < a and all(tasks[p][2] <= now for p in ps) for _, a, _, ps in tasks)
        nothing += max(0, 4 - running - ready)
    assert found["critical_path"] == max(map(longest, range(14)))
    assert (sum(parts.values()), parts["nothing_ready"]) == (4 * found["makespan"], nothing)
    assert max(found["area_bound"], found["critical_path"]) <= found["makespan"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff"
        + DIAMOND.replace("\n", "\r\n").replace("key,kind", "Key, KIND").replace("cpu", "CPU"),
        "My run\n\n" + DIAMOND.replace(",", "\t").replace("\na", "\n\na") + "\n",
        DIAMOND.replace("b;c", '"b; c;"').replace(",", ";").replace(";14;", ";14,0;"),
    ],
)
def test_a_table_as_people_save_it(text):
    assert measured(text) == measured(DIAMOND)


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["mkscale", "trace", *arguments])
        assert main() == 0
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DIAMOND.replace("14,\n", "14,d\n"), "has a cycle: .*a"),
        (DIAMOND.replace("14,\n", "14,a\n"), "has a cycle: a -> a"),
        (DIAMOND.replace("b;c", "b;z"), "line 2 depends on 'z', which is no task"),
        (DIAMOND.replace(",end,", ",stop,"), "has no column end"),
        (DIAMOND.replace("15,17", "15,soon"), "line 5 has 'soon' as end"),
        (DIAMOND.replace("15,17", ",17"), "line 5 has no start"),
        (DIAMOND.replace("15,17", "18,17"), "line 5 ends at 17.0, before"),
        (DIAMOND.replace("\nb,", "\na,"), "line 4 repeats the key 'a'"),
        (DIAMOND.replace("B,cpu", "B,tpu"), "resource 'tpu'"),
        (DIAMOND.replace(",worker,", ",host,").replace("A", "worker"), "has no column worker\\."),
        (HEADER, "has no task"),
        ("", "is not a table"),
    ],
)
def test_a_wrong_trace_is_explained(command, text, message):
    Path("tasks.csv").write_text(text)
    with pytest.raises(SystemExit, match=f"^Error: tasks.csv.*{message}"):
        command("tasks.csv")


def test_the_command_and_its_export(command):
    expected = measured(DIAMOND + "e,load,A,cpu,11,12,\n")
    assert json.loads(command("tasks.csv", "--json")) == expected
    assert "Critical path  9 s in 3 tasks" in command(".", "--chrome", "out.json")
    events = [e for e in json.loads(Path("out.json").read_text())["traceEvents"] if e["ph"] == "X"]
    spans = {event["args"]["key"]: (event["ts"], event["dur"]) for event in events}
    assert (len(spans), spans["c"]) == (5, (5e6, 2e6))
    for one, other in itertools.combinations(sorted(events, key=lambda event: event["ts"]), 2):
        apart = (one["pid"], one["tid"]) != (other["pid"], other["tid"])
        assert apart or one["ts"] + one["dur"] <= other["ts"]
    with pytest.raises(SystemExit, match="would overwrite"):
        command("tasks.csv", "--html", "tasks.csv")


def test_equal_tasks_are_no_outliers_in_seconds_since_1970():
    starts = 1760000000 + 0.37 * np.arange(40)
    lines = [f"{start},x,A,cpu,{start:.2f},{start + 0.3:.2f},\n" for start in starts]
    assert measured(HEADER + "".join(lines))["outliers"] == []


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (
            ["a,x,A,cpu,0,10,", "b,x,B,cpu,0,1,"],
            "One slow task, a, took 10 s where its kind takes 1 s",
        ),
        (["a,x,A,cpu,0,1,", "b,x,B,cpu,1,2,a", "c,x,A,cpu,2,3,b"], "each other's results"),
        (["a,x,A,cpu,0,1,", "b,x,B,cpu,0,1,", "c,x,A,cpu,1,2,"], "3 'x' tasks do not divide"),
        (["a,x,A,cpu,0,1,", "b,x,A,cpu,3,4,"], "were not started"),
        (
            [
                "a,x,A,cpu,0,1,",
                "b,x,B,cpu,0,1,",
                *(f"{n},x,A,cpu,{n},{n + 1}," for n in range(1, 9)),
            ],
            "work_stealing",
        ),
    ],
)
def test_diagnoses(rows, words):
    assert words in measured(HEADER + "\n".join(rows))["diagnosis"]


def test_more_tasks_at_once_than_threads_give_a_warning():
    with pytest.warns(UserWarning, match="workers.csv"):
        measured(HEADER + "a,x,A,cpu,0,1,\nb,x,A,cpu,0,1,")


@pytest.mark.parametrize(
    ("after", "said"),
    [
        ({"computing": 8, "nothing_ready": 2.4}, "the added threads were well used"),
        ({"computing": 8, "nothing_ready": 4}, "of 1 s, is that the main process's own steps"),
        ({"computing": 14, "nothing_ready": 4}, "of 3 s, is that the same tasks ran slower"),
        (
            {"computing": 8, "nothing_ready": 4, "transfers": 4},
            "of 2 s, is that the workers waited",
        ),
    ],
)
def test_a_run_on_more_workers_is_told_by_what_changed(after, said):
    def run(threads, seconds):
        makespan, standstill = sum(seconds.values()) / threads, seconds["nothing_ready"] / threads
        return Account(threads, makespan, dict.fromkeys(PARTS, 0) | seconds, None, standstill)

    told = what_changed(run(1, {"computing": 8, "nothing_ready": 2}), run(2, after), "1 worker")
    assert "against 10 s on 1 worker and 5 s if" in told
    assert said in told
