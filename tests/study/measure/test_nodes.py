"""Cells of two nodes, and the ports of any cell. Here both nodes are this machine's loopback."""

import os
import signal
import socket
import ssl
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from in_process import Study
from mkscale.files import last_error, read_json
from mkscale.study.measure.network import Credentials
from mkscale.study.measure.nodes import launched_agents
from studies import ROOT, needs_linux, site_of, small_study, wait_until
from workloads import own_engine

pytestmark = [pytest.mark.usefixtures("labelled"), needs_linux]

TWO_NODES = {"nodes": 2, "workers": 2, "chunks": 4}
RECORD = Path("results/record.json")
OWN = {"engine": "mine"}
# Its fit waits for the file go, and then crashes a worker of the last node.
WAITING = """
import ctypes, distributed, os, time
def crash(): ctypes.string_at(0)
class build:
    def fit(self, x, y):
        print("Fitting", flush=True)
        while not os.path.exists("go"): time.sleep(0.05)
        client = distributed.get_client()
        nodes = client.run(lambda: os.environ["SLURMD_NODENAME"])
        client.submit(crash, key="bad-pointer", workers=max(nodes, key=nodes.get)).result()
    def predict(self, x): pass
"""


def launcher(*nodes, then="wait"):
    starts = "".join(f'SLURMD_NODENAME={node} "$@" & ' for node in nodes)
    return f"sh -c '{starts}{then}' launcher"


def processes():
    """Those of this test's cell, orphans included."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("CELL_FOLDER") == str(Path.cwd()):
                found.append(process)
    return found


def ports():
    sockets = [entry for process in processes() for entry in process.net_connections()]
    return [entry.laddr for entry in sockets if entry.status == psutil.CONN_LISTEN]


def log():
    return Path("log").read_text()


@contextmanager
def cell(sweep, site=None, **config):
    site = site_of("slurm", **{"interface": "lo", "launcher": launcher("a", "b")} | (site or {}))
    study = Study(small_study(sweep, **config), site=site)
    (job,) = study.cells.values()
    job.prepare()
    command = job.command(record=RECORD, holdout="h.csv")
    ours = {"PYTHONPATH": str(ROOT / "workflow"), "CELL_FOLDER": str(Path.cwd())}
    with Path("log").open("w") as output:
        options = {"env": os.environ | ours | {"SLURMD_NODENAME": "a"}, "stdout": output}
        run = subprocess.Popen(command, stderr=output, **options)
    try:
        yield run
    finally:
        run.terminate()
        run.wait(60)
    wait_until(lambda: not processes(), 30)
    assert not list(Path().glob(".snakemake/mkscale/private-*"))


def record_of(*arguments, **config):
    with cell(*arguments, **config) as run:
        assert run.wait(120) == 0, log()
    return read_json(RECORD, "record")


def test_both_nodes_work_and_their_peaks_add_up():
    record = record_of(TWO_NODES, {"launcher": launcher("a", "b", "b")}, trace=False)
    (repeat,) = record["repeats"]
    peaks = repeat["node_peak_memory_bytes"]
    assert (record["hosts"], record["tls"]) == (2, True)
    assert peaks["a"] > peaks["b"] > 5e7
    assert repeat["peak_memory_bytes"] == peaks["a"] + peaks["b"]
    assert repeat["singular_value_error"] < 1e-5


@pytest.mark.parametrize(
    ("limit", "status"),
    [({"timeout": 1}, "timeout"), ({"memory_limit": "20MB"}, "out_of_memory")],
)
def test_limits_hold_across_nodes(limit, status):
    assert record_of(TWO_NODES | OWN | limit, engines=own_engine(WAITING))["status"] == status


@pytest.mark.parametrize(
    ("site", "words"),
    [
        ({"launcher": "true"}, "0 of 2 nodes joined before the launcher ended"),
        ({"launcher": "no-such-launcher"}, "no-such-launcher is not on the job's PATH"),
        ({"interface": "ib9"}, "has no interface ib9"),
    ],
)
def test_nodes_that_do_not_join_are_not_awaited(site, words):
    with cell(TWO_NODES, site) as run:
        assert run.wait(120) == 1
    assert words in log()
    assert "Traceback" not in log()
    assert not RECORD.exists()


@pytest.mark.parametrize(("granted", "seen"), [([], "2,3 $x"), (["CUDA_VISIBLE_DEVICES=1"], "1")])
def test_the_first_nodes_gpus_hold_where_a_launcher_sets_none(monkeypatch, folder, granted, seen):
    """Like pbsdsh, `env -i` passes on nothing of the job's environment."""
    (agent := folder / "python").write_text('#!/bin/sh\nprintf %s "$CUDA_VISIBLE_DEVICES" > seen')
    agent.chmod(0o700)
    monkeypatch.setattr("sys.executable", str(agent))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3 $x")
    with launched_agents(["env", "-i", *granted], {}, folder) as launcher:
        launcher.wait()
    assert Path("seen").read_text() == seen


def test_only_the_user_can_read_the_key_and_a_late_node_is_not_awaited():
    with cell(TWO_NODES, {"launcher": launcher("a"), "startup_timeout": 2}) as run:
        found = wait_until(lambda: list(Path().glob(".snakemake/mkscale/private-*/*.sh")))
        for path in (found[0].parent, *found[0].parent.iterdir()):
            assert path.stat().st_mode & 0o077 == 0
        assert run.wait(120) == 1
    assert "of 2 nodes joined within 2 s" in log()
    assert "Traceback" not in log()
    assert not RECORD.exists()


def answer_of(address, context=None):
    """What a port says to an HTTP request, or to a TLS caller that waits."""
    with (
        suppress(ssl.SSLError, ConnectionError),
        socket.create_connection(address, 30) as plain,
        context.wrap_socket(plain) if context else plain as connection,
    ):
        connection.sendall(b"GET /health HTTP/1.0\r\n\r\n" * (context is None))
        return connection.recv(100)
    return b""


@pytest.mark.parametrize(
    ("sweep", "victim"), [({}, "leader"), (TWO_NODES, "leader"), (TWO_NODES, "agent")]
)
def test_every_port_wants_the_credentials_and_a_kill_leaves_no_process_or_record(sweep, victim):
    stranger, anonymous = Credentials.new().context(server=False), ssl.create_default_context()
    for context in (stranger, anonymous):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with cell(sweep | OWN, engines=own_engine(WAITING)) as run:
        wait_until(lambda: "Fitting" in log())
        assert [address.ip for address in ports()] == ["127.0.0.1"] * (1 + sweep.get("workers", 1))
        for address in ports():
            assert not answer_of(address).startswith(b"HTTP")
            # Dask greets any caller that it lets in.
            assert answer_of(address, stranger) == answer_of(address, anonymous) == b""
        agents = [p for p in processes() if "mkscale.study.measure.nodes" in p.cmdline()]
        os.kill(run.pid if victim == "leader" else agents[0].pid, signal.SIGKILL)
        assert run.wait(120) != 0
    assert not RECORD.exists()


def test_a_users_factory_runs_on_both_nodes_and_tls_can_be_turned_off():
    record = record_of(TWO_NODES | OWN, engines=own_engine(), tls=False)
    assert record["tls"] is False
    assert all(worker["address"].startswith("tcp://") for worker in record["workers"])
    (repeat,) = record["repeats"]
    assert (record["hosts"], set(repeat["node_peak_memory_bytes"])) == (2, {"a", "b"})
    assert record["usage"]["node_bytes"] >= max(repeat["node_peak_memory_bytes"].values())


@pytest.mark.parametrize(("sweep", "node"), [({}, "a"), (TWO_NODES, "b")])
def test_a_dashboard_opens_on_request_and_a_crash_is_named_with_its_node_and_task(sweep, node):
    with cell(sweep | OWN, engines=own_engine(WAITING), dashboard=not sweep) as run:
        wait_until(lambda: "Fitting" in log())
        if not sweep:
            address = log().partition("Dashboard: ")[2].partition("/status")[0]
            assert address.startswith("http://127.0.0.1:")
            assert build_opener(ProxyHandler({})).open(f"{address}/health").status == 200
        Path("go").touch()
        assert run.wait(120) == 1
    error = last_error(Path("log"))
    assert f"(Segmentation fault) on {node}" in error
    assert "bad-pointer" in error
    assert "memory" not in error
    assert 'mine.py", line 3 in crash' in log()
