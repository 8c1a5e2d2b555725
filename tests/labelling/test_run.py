"""Stopping, resuming and spreading the work of `mkscale label`."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, KilledWorker, get_task_stream

from commands import run
from mkscale import PropertyModel, effective_conductivity, load_model, synthesize
from mkscale.io.options import ReadOptions
from mkscale.labelling import pools, resolution
from mkscale.labelling.run import Labelling
from mkscale.physics.tensor import TensorSolver
from studies import ROOT, wait_until

X = synthesize(12, shape=(7, 9))
Y = effective_conductivity(X, conductivity=[1, 9])
LABEL = ["label", "x.npy", "--shape=7,9", "--property=conductivity", "--conductivity=1,9"]
LABEL += ["--axis=0", "-o", "k.csv"]
FIT = ["fit", "x.npy", "--shape=7,9", "--targets=k.csv", "--column=k11", "-o", "k.model"]


@pytest.fixture(autouse=True)
def solves(folder, monkeypatch):
    """The structures that this process has solved, other than for the grid's error."""
    np.save("x.npy", X)
    seen, solve = [], TensorSolver.solve

    def counted(self, structure, *more):
        if self.tol != resolution._TOL:
            seen.append(structure)
        return solve(self, structure, *more)

    monkeypatch.setattr(TensorSolver, "solve", counted)
    return seen


def assert_finished(expected=Y):
    table = pd.read_csv("k.csv")
    np.testing.assert_allclose(table["k11"], expected, 1e-6)
    assert table["converged"].tolist() == [True] * len(expected)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_a_table_that_is_plainly_unfinished(stop, solves, monkeypatch):
    def stopping(self):
        if len(solves) >= 6:
            signal.raise_signal(stop)
        return 1

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(pools.Threads, "capacity", stopping)
        with pytest.raises(SystemExit, match=r"Interrupted. k.csv has \d+ of 12 samples"):
            run(*LABEL)
    signal.signal(signal.SIGINT, before)
    left = pd.read_csv("k.csv")["converged"].isna().sum()
    with pytest.raises(SystemExit, match="The table is unfinished"):
        run(*FIT)
    solves.clear()
    run(*LABEL)
    assert 0 < len(solves) == left <= 6
    assert_finished()


_SLOWLY = """
import time
from mkscale.cli import main
from mkscale.compute import machine
from mkscale.labelling import run

run.SAVE_SECONDS, machine.processes_pay, machine.local_cores = 0, lambda *_: True, lambda: 2
save = run.LabelTable.save
run.LabelTable.save = lambda table: (save(table), time.sleep(600))
main.main()
"""


def test_a_kill_ends_the_workers_too_and_loses_nothing_saved(solves):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "workflow")}
    with subprocess.Popen([sys.executable, "-c", _SLOWLY, *LABEL], env=environment) as process:
        try:
            wait_until(lambda: Path("k.csv").exists() or process.poll() is not None)
            workers = psutil.Process(process.pid).children()
        finally:
            process.kill()
    assert len(workers) >= 2
    wait_until(lambda: not any(map(is_alive, workers)), 30)
    saved = pd.read_csv("k.csv")["k11"].count()
    assert f"{saved} of 12 samples are done already" in run(*LABEL)
    assert 0 < len(solves) == 12 - saved
    assert_finished()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_samples_that_do_not_converge_are_marked_and_only_they_are_retried(solves):
    np.save("x.npy", np.concatenate([X[:9], np.ones_like(X[:3])]))
    for _ in range(2):
        with pytest.warns(UserWarning, match="9 of 12 samples did not converge within 1 iter"):
            run(*LABEL, "--max-iter=1", "--fields=fields")
    table = pd.read_csv("k.csv")
    assert table["converged"].tolist() == table["k11"].notna().tolist() == [False] * 9 + [True] * 3
    assert (len(solves), len(list(Path("fields").iterdir()))) == (12, 3)
    with pytest.raises(SystemExit, match=r"did not converge.*higher --max-iter"):
        run(*FIT)
    run(*LABEL)
    assert len(solves) == 12 + 9
    assert_finished([*Y[:9], 9, 9, 9])


def test_fit_leaves_out_the_samples_that_did_not_converge():
    run(*LABEL)
    table = pd.read_csv("k.csv")
    table.loc[[1, 7], ["k11", "converged"]] = np.nan, False
    table.to_csv("k.csv", index=False)
    with pytest.warns(UserWarning, match="2 of the 12 labels in k.csv did not converge"):
        run(*FIT, "--components=1", "--degree=1")
    model, rows = load_model(FIT[FIT.index("-o") + 1]), np.delete(range(12), [1, 7])
    assert model.training_["names"] == list(map(str, rows))
    expected = PropertyModel(1, 1).fit(X[rows], Y[rows]).predict(X)
    np.testing.assert_allclose(model.predict(X), expected, 1e-4)


def test_other_settings_other_data_and_edits_neither_mix_in_nor_are_lost(solves):
    run(*LABEL)
    written = Path("k.csv").read_text()
    for option, message in {
        "--conductivity=1,8": "for --conductivity 1,9, not 1,8",
        "--axis=1": "for --axis 0, not 0,1",
        "--spacing=2,1": "for --spacing 1,1, not 2,1",
        "--tol=1e-3": "for --tol 0.0001, not 0.001",
        "--phases=1,0": "of other data: 12 of its samples",
    }.items():
        with pytest.raises(SystemExit, match=message):
            run(*LABEL, option)
    assert Path("k.csv").read_text() == written
    Path("k.csv").write_text(written + "my note\n")
    with pytest.raises(SystemExit, match="has changed"):
        run(*LABEL)
    Path("k.csv").unlink()
    run(*LABEL)
    assert (Path("k.csv").read_text(), len(solves)) == (written, 12)
    Path("k.csv").unlink()
    run(*LABEL, "--conductivity=2,18")
    assert_finished(2 * Y)


@pytest.mark.filterwarnings("ignore:.*(no better|mispaired)")
def test_labels_of_other_data_are_refused():
    np.save("x.npy", grey := np.random.default_rng(0).integers(0, 100, X.shape))
    fit = [*FIT, "--components=1", "--degree=1"]
    run(*LABEL, "--threshold=50")
    with pytest.raises(SystemExit, match=r"k.csv holds labels of other data.*line 2"):
        run(*fit, "--threshold=60")
    assert not Path("k.model").exists()
    # Neither a spreadsheet's rounding nor the order of the phases makes them other data.
    tidied = pd.read_csv("k.csv").drop(columns="converged")
    tidied.to_csv("k.csv", index=False, float_format="%.3g")
    np.save("x.npy", x := (grey <= 50).astype("u1"))
    run(*fit)
    assert "on 12 samples" in run("score", "k.model", "x.npy", "--targets=k.csv")
    x[4, 0, 0] ^= 1
    np.save("x.npy", x)
    for command in (fit, ["score", "k.model", "x.npy", "--targets=k.csv"]):
        with pytest.raises(SystemExit, match="disagree with 1 of the 12 samples, as in line 6"):
            run(*command)


def test_only_new_samples_and_missing_fields_are_solved(solves):
    np.save("x.npy", X[:4:-1])
    run(*LABEL)
    np.save("x.npy", X)
    run(*LABEL)
    assert len(solves) == 12
    assert_finished()
    run(*LABEL, "--fields=fields")
    Path("fields/3.vti").unlink()
    run(*LABEL, "--fields=fields")
    assert len(solves) == 12 + 12 + 1
    with pytest.warns(UserWarning, match="12 fields of other settings"):
        run(*LABEL, "--fields=fields", "--tol=0.01", "-o", "rough.csv")


def test_the_library_labels_without_the_command():
    given = Path("x.npy"), Path("k.csv"), "conductivity", {"conductivity": [1, 9]}
    with Labelling(*given, ReadOptions(shape=(7, 9)), axes=[0]).runs() as (only,):
        only.solve()
    assert_finished()
    assert "12 of 12 samples are done already" in run(*LABEL)


def test_a_damaged_record_of_progress_costs_no_table():
    run(*LABEL)
    Path(".k.csv.mkscale").write_bytes(Path(".k.csv.mkscale").read_bytes()[:99])
    with pytest.warns(UserWarning, match="damaged"), pytest.raises(SystemExit, match="exists"):
        run(*LABEL)
    assert_finished()


def test_memory_limits_the_samples_at_once_and_refuses_one_that_cannot_fit(solves, monkeypatch):
    counts, threads = [], pools.ThreadPoolExecutor
    monkeypatch.setattr(pools, "ThreadPoolExecutor", lambda n: counts.append(n) or threads(n))
    monkeypatch.setattr("mkscale.compute.machine.local_cores", lambda: 64)
    for module in ("compute.machine", "physics.solver"):
        monkeypatch.setattr(f"mkscale.{module}.free_memory", lambda: 7e9)
    monkeypatch.setattr(TensorSolver, "bytes_needed", lambda *_, **__: 2 * 10**9)
    run(*LABEL, "-o", "other.csv")
    assert counts == [3]
    solves.clear()
    monkeypatch.setattr(TensorSolver, "bytes_needed", lambda *_, **__: 10**15)
    with pytest.raises(SystemExit, match=r"needs about 1000000.00 GB.*--tile"):
        run(*LABEL)
    assert not solves


def test_a_cluster_shares_out_one_small_file(monkeypatch):
    settings = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "memory_limit": "9GB"}
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None, **settings) as client:
        scheduler = f"--scheduler={client.scheduler.address}"
        with get_task_stream(client) as stream:
            run(*LABEL, scheduler, "--fields=fields")
        assert len({task["worker"] for task in stream.data}) == 2
        assert_finished()
        assert len(list(Path("fields").iterdir())) == 12
        killed = KilledWorker("task", SimpleNamespace(address="there"), 0)
        monkeypatch.setattr(TensorSolver, "solve", Mock(side_effect=killed))
        with pytest.raises(SystemExit, match="A worker was lost"):
            run(*LABEL, scheduler, "-o", "other.csv")
        monkeypatch.setattr(TensorSolver, "bytes_needed", lambda *_, **__: 10**15)
        with pytest.raises(SystemExit, match="a worker of the cluster may use only"):
            run(*LABEL, scheduler, "-o", "other.csv")


def test_a_worker_loads_neither_the_readers_nor_pandas_nor_llvm():
    code = "import sys, mkscale.labelling.pools, mkscale.physics.stiffness; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"dask", "llvmlite", "mkscale.io.source", "pandas"} & set(loaded)
