import multiprocessing
import os
import signal
import subprocess
from functools import partial
from types import SimpleNamespace

import psutil
import pytest

import workloads
from mkscale.errors import MkscaleError
from mkscale.study.measure.supervisor import supervise
from mkscale.study.measure.watch import catches_spikes, cpu_seconds, foreign_load
from studies import needs_linux, wait_until

needs_marks = pytest.mark.skipif(not catches_spikes(), reason="no high-water marks to reset here")


@needs_marks
def test_the_peak_has_every_spike_of_every_process_and_no_earlier_one():
    peaks = supervise(workloads.spikes).result
    idle = peaks.pop("idle")
    expected = {"tenth of a second": 300, "instant": 90, "together": 300, "in turn": 150}
    expected["idle again"] = 0
    assert {name: peak - idle for name, peak in peaks.items()} == pytest.approx(expected, abs=35)


@needs_linux
def test_shared_pages_count_once(tmp_path):
    (tmp_path / "pages").write_bytes(b"x" * 200_000_000)
    added = supervise(partial(workloads.shared_pages, path=tmp_path / "pages")).result["added"]
    assert 165 < added < 270  # three processes map the file, and each is a small Python besides


@needs_marks
def test_a_worker_over_its_limit_is_a_result():
    assert supervise(workloads.greedy_worker, worker_limit=100 * 10**6).status == "out_of_memory"
    assert supervise(workloads.greedy_worker, worker_limit=300 * 10**6).status == "ok"


@needs_marks
def test_processes_that_start_during_the_work_count_but_no_page_counts_twice():
    peaks = supervise(workloads.newcomers).result
    idle = peaks.pop("idle")
    expected = {"child": 200, "daemon": 200, "forks": 0, "many programs": 0}
    expected |= {"child after forks": 200, "earlier fork": 200}
    assert {name: peak - idle for name, peak in peaks.items()} == pytest.approx(expected, abs=40)


def test_a_workers_limit_covers_its_children():
    outcome = supervise(workloads.greedy_child_of_worker, worker_limit=100 * 10**6)
    assert outcome.status == "out_of_memory"


@needs_linux
def test_offline_cpus_do_not_shift_the_numbers_of_the_others(tmp_path, monkeypatch):
    idle, busy = "0 0 0 500 0 0 0 0 0 0", "500 0 0 0 0 0 0 0 0 0"
    lines = {"cpu ": busy, "cpu0": busy, "cpu2": idle, "cpu3": busy}
    (tmp_path / "stat").write_text("".join(f"{cpu} {times}\n" for cpu, times in lines.items()))
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path))
    for allowed, load in (({2}, 0), ({3}, 1), ({0, 2}, 0.5)):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, cpus=allowed: cpus)
        assert foreign_load([cpu_seconds([])]) == load


def all_ended(pid_file):
    def ended(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(ended(int(pid)) for pid in pid_file.read_text().split())


def test_a_timeout_is_a_result_and_leaves_no_process(tmp_path, monkeypatch):
    pids = tmp_path / "pids"
    # The time is up once the work has started its helper, however long that takes.
    clock = SimpleNamespace(monotonic=lambda: 6 if pids.exists() else 0)
    monkeypatch.setattr("mkscale.study.measure.supervisor.time", clock)
    assert supervise(partial(workloads.endless, pid_file=pids), timeout=5).status == "timeout"
    wait_until(lambda: all_ended(pids), 60)


def test_killing_the_supervisor_leaves_no_process(tmp_path):
    work = partial(workloads.endless, pid_file=tmp_path / "pids")
    supervisor = multiprocessing.get_context("spawn").Process(target=supervise, args=(work,))
    supervisor.start()
    wait_until((tmp_path / "pids").exists, 60)
    assert not all_ended(tmp_path / "pids")
    supervisor.kill()
    supervisor.join()
    wait_until(lambda: all_ended(tmp_path / "pids"), 60)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (workloads.refusing, "Something to put right"),
        (workloads.crashing, "crashed.*status 3"),
    ],
)
def test_a_crash_is_an_error(work, message):
    with pytest.raises(MkscaleError, match=message):
        supervise(work)


def test_a_killed_worker_is_an_error_without_news_of_its_tasks(monkeypatch):
    monkeypatch.setattr("mkscale.study.measure.supervisor._NEWS_SECONDS", 0.1)
    with pytest.raises(MkscaleError, match=r"A worker was killed by SIGKILL.*out of memory"):
        supervise(workloads.dying_worker)


@needs_linux
@pytest.mark.parametrize("rivals", [0, 2])
def test_the_foreign_load_is_what_a_busy_process_did_not_get_of_its_core(rivals):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    # The shell leaves them behind, so that they are none of this process's children.
    start = "timeout 20 sh -c 'while :; do :; done' > /dev/null 2>&1 & echo $!"
    pids = [int(subprocess.check_output(["sh", "-c", start])) for _ in range(rivals)]
    try:
        found = supervise(workloads.spinning).result
    finally:
        os.sched_setaffinity(0, allowed)
        for pid in pids:
            os.kill(pid, signal.SIGTERM)
    load = foreign_load(reading.cpu for reading in found["readings"].values())
    assert load == pytest.approx(1 - found["own"], abs=0.15)
    assert load > 0.2 * rivals or not rivals
