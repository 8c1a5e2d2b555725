import importlib
import subprocess
import sys

import psutil
import pytest

from mkscale.compute.machine import Gpus, usable_cores
from studies import ROOT

SCRIPT = ROOT / "tests/benchmarks/hardware.py"


@pytest.fixture
def hardware(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return importlib.import_module("hardware")


def test_each_parts_result_survives_the_failure_of_others(hardware, monkeypatch, tmp_path):
    stuck = "import os, time; print(os.getpid()); time.sleep(60)"
    codes = {"A": "print('first')", "B": "print('half'); 1 / 0", "C": "", "D": stuck}
    parts = [
        (title, ["-c", code], ["no_such_module"] if title == "C" else [], str)
        for title, code in codes.items()
    ]
    monkeypatch.setattr(hardware, "parts_for", lambda *_: parts)
    monkeypatch.setattr(hardware.gpus, "granted", lambda: Gpus(problem="of this test"))
    run = hardware.run  # Only the part that is stuck gets little time.
    monkeypatch.setattr(hardware, "run", lambda own, time: run(own, 2 if stuck in own else time))
    monkeypatch.setattr(sys, "argv", ["", "-o", str(file := tmp_path / "found.md")])
    with pytest.raises(SystemExit, match="Not finished: B; C; D"):
        hardware.main()
    _, a, b, c, d = (part.split("\n", 2)[2] for part in file.read_text().split("\n## "))
    assert a == "first\n"
    assert b == "half\n\n**It failed with status 1: `ZeroDivisionError: division by zero`.**\n"
    assert "make install" in c
    assert "stopped at its limit" in d
    assert not psutil.pid_exists(int(d.split()[0]))


@pytest.mark.parametrize("package", ["array_api_compat", "platformdirs", "cryptography.x509"])
def test_a_missing_package_is_named_before_a_part_starts(hardware, monkeypatch, tmp_path, package):
    gpu = {"model": "Stand-in", "memory_bytes": 1, "driver": None}
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.setattr(hardware.gpus, "granted", lambda: Gpus([gpu]))
    monkeypatch.setattr(hardware, "run", lambda *_: ("", None))
    monkeypatch.setattr(sys, "argv", ["", "-o", str(file := tmp_path / "found.md")])
    with pytest.raises(SystemExit, match="Speed on the GPU"):
        hardware.main()
    assert file.read_text().count(f"cannot import {package}") == 2  # of the three parts


def test_it_times_every_count_of_workers(tmp_path):
    file = tmp_path / "found.md"
    command = [sys.executable, SCRIPT, "--size=8", "--samples=50", "-o", file]
    if usable_cores() > 2:
        pytest.skip("It would start a cluster for each power of two.")
    subprocess.run(command, check=True, capture_output=True)
    rows = [line.split("|") for line in file.read_text().splitlines() if line.endswith("× |")]
    assert [int(row[1]) for row in rows] == list(range(1, usable_cores() + 1))
