"""Engines that are commands: their words, their cells, and what is measured of them."""

import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest

from commands import run
from in_process import Study
from mkscale.errors import InputError
from mkscale.files import read_json
from mkscale.study.commands import checked_command, words_of
from mkscale.study.jobs.page import write_report
from studies import needs_linux, small_study
from tables import build_tables, made_up_record

pytestmark = pytest.mark.usefixtures("folder")


def study_of(command, *sweeps, **engine):
    sweeps = [{"engine": "solver", "repeats": 1} | sweep for sweep in sweeps or [{}]]
    return Study({"engines": {"solver": {"command": command, **engine}}, "sweeps": sweeps})


def timed(script, *values, **sweep):
    """Run a Python script as a cell's command. Return the job's process, and its record."""
    Path("solve.py").write_text(script)
    params = {"value": list(values)} if values else {}
    command = f"{sys.executable} solve.py{' --value={value}' if values else ''}"
    (job,) = study_of(command, sweep | {"params": params}).cells.values()
    words = job.command(record=job.output, holdout=job.output.with_name("holdout.csv"))
    ours = {"PYTHONSAFEPATH": "1", "PYTHONPATH": "ours:theirs"}
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | ours)
    return done, job.output.exists() and read_json(job.output, "record")


def test_any_value_stays_within_its_word():
    rng, signs = random.Random(0), [*" \t\n'\"\\;|&$`*~()#é", "{b}", "{samples}", "$(id)"]
    for _ in range(200):
        a, b = ("".join(rng.choices(signs, k=rng.randint(0, 6))) for _ in range(2))
        command = checked_command("solve -c {a} \\\n  --b={b} 'in put/{n}' {{n}}\n")
        words = words_of(command, {"a": a, "b": b, "n": True})
        assert words == ["solve", "-c", a, f"--b={b}", "in put/true", "{n}"]


@pytest.mark.parametrize(
    ("command", "sweep", "engine", "said"),
    [
        ("solve > log", {}, {}, "without a shell"),
        ("solve $HOME", {}, {}, "without a shell"),
        ("A=1 solve", {}, {}, "env"),
        ("sh -c 'solve {samples}'", {}, {}, "read as code"),
        ("python3 -c 'print({samples})'", {}, {}, "read as code"),
        ("prepare\nsolve", {}, {}, "several lines"),
        ("solve # fast", {}, {}, "without a shell"),
        ('"$HOME/solve"', {}, {}, "without a shell"),
        ("solve", {"engine": "sovler"}, {}, "give engine: solver"),
        ("solve 'open", {}, {}, "quote"),
        ("solve {order}", {}, {}, "under params"),
        ("solve", {"params": {"order": 1}}, {}, "no {order}"),
        ("solve", {"workers": [1, 2]}, {}, "no {workers}"),
        ("solve {samples}", {"params": {"samples": 1}}, {}, "is an axis"),
        ("solve", {"chunks": 2}, {}, r"sweeps\[0\].chunks does not apply"),
        ("solve", {"memory_limit": "1GB"}, {}, "memory_limit does not apply"),
        ("solve", {"engine": ["solver", "spectral"]}, {}, "Give each a sweep"),
        ("solve", {}, {"factory": "spectral"}, "exactly one"),
        ("solve", {}, {"python": "python3"}, "only with factory"),
    ],
)
def test_what_cannot_be_honoured_is_refused(command, sweep, engine, said):
    with pytest.raises(InputError, match=said):
        study_of(command, sweep, **engine)


def test_two_sweeps_cannot_time_the_same_work_as_two_sizes():
    with pytest.raises(InputError, match=r"no {samples}"):
        study_of("solve", {"samples": 10}, {"samples": 20})


def test_advise_and_compare_still_find_their_runs_once_a_dataset_joins():
    command = {"engine": "solver", "params": {"order": 1}, "repeats": 1}
    engines = {"solver": {"command": "solve {order}"}}
    mixed = small_study({"params": {"degree": [1, 2]}}, engines=engines)
    for sweeps, name in (([], "old.csv"), (mixed["sweeps"], "new.csv")):
        study = Study(mixed | {"sweeps": [command, *sweeps]})
        for job in study.cells.values():
            made_up_record(job, [1, 1.01])
        build_tables(study)
        study.layout.runs.rename(name)
    (cell,) = json.loads(run("compare", "old.csv", "new.csv", "--json"))["cells"]
    assert (cell["engine"], cell["ratio"]) == ("solver", 1)
    assert "small, fit, spectral" in run("advise", "new.csv", "--samples", "60")


def test_an_edit_of_its_program_is_a_change_but_its_output_is_none():
    def settings():
        (job,) = study_of("./solve --out out.txt").cells.values()
        return job.recipe.settings

    Path("solve").write_text("one")
    Path("solve").chmod(0o755)
    before = settings()
    Path("out.txt").write_text("results")
    assert settings() == before
    Path("solve").write_text("other")
    assert settings() != before


@needs_linux
def test_the_time_and_the_memory_are_those_of_all_its_processes_and_none_of_ours():
    done, record = timed(
        "import json, os, subprocess, sys\n"
        "child = 'import time; held = bytearray(b\"x\") * 10**8; time.sleep(1)'\n"
        "for one in [subprocess.Popen([sys.executable, '-c', child]) for _ in 'ab']: one.wait()\n"
        "names = 'OMP_NUM_THREADS', 'PYTHONPATH', 'PYTHONSAFEPATH'\n"
        "print(json.dumps([sys.argv[1], *map(os.environ.get, names)]))\n",
        "; touch 'injected' $(id)",
        repeats=2,
    )
    assert (done.returncode, len(record["repeats"])) == (0, 2), done.stderr
    assert all(2e8 < repeat["peak_memory_bytes"] < 2.5e8 for repeat in record["repeats"])
    assert all(repeat["seconds"] > 1 for repeat in record["repeats"])
    seen = json.loads(next(Path().glob("results/cells/*/output.txt")).read_text())
    assert seen == ["--value=; touch 'injected' $(id)", "1", "theirs", None]


@needs_linux
def test_a_peak_just_before_the_end_counts():
    _, record = timed(
        "import os, time; time.sleep(0.6); held = bytearray(b'x') * 2 * 10**8; os._exit(0)"
    )
    assert 2e8 < record["repeats"][0]["peak_memory_bytes"] < 2.3e8


def test_a_failure_gives_the_status_and_the_programs_own_last_lines():
    notice = "\\n".join(["-" * 74, "mpirun has aborted", "-" * 74])
    done, record = timed(f"print('step 1\\nError: diverged\\n{notice}'); raise SystemExit(3)")
    assert not record
    assert "status 3. Its last lines: “step 1 / Error: diverged”" in done.stderr
    assert "> mpirun has aborted" in done.stdout


@needs_linux
def test_a_timeout_is_a_result_and_ends_even_a_daemon():
    _, record = timed(
        "import subprocess, time\n"
        "subprocess.run('setsid sleep 99 & echo $! > pid', shell=True)\n"
        "time.sleep(99)\n",
        timeout=2,
    )
    assert (record["status"], record["repeats"]) == ("timeout", [])
    assert not psutil.pid_exists(int(Path("pid").read_text()))


@pytest.mark.parametrize("power", [1, 1.5])
def test_its_tables_forecast_and_page_have_no_chunks_and_no_accuracy(power):
    def seconds(samples, workers):
        return 2 + 1e-3 * samples**power / workers

    sweep = {"samples": [1000, 4000, 16000], "workers": [1, 2, 8], "repeats": 3}
    study = study_of("solve -n {workers} {samples}", sweep)
    unscored = dict.fromkeys(["r2", "mae", "r2_volume_fraction", "singular_value_error"])
    for job in study.cells.values():
        time = seconds(job.cell.samples, job.cell.workers)
        made_up_record(job, [0.99 * time, time, 1.01 * time], converged=None, **unscored)
    build_tables(study)
    speedups = pd.read_csv(study.layout.summary, index_col="cell")["speedup"]
    expected = seconds(16000, 1) / seconds(16000, 8)
    assert speedups["local_command_solver_n16000_w8"] == pytest.approx(expected)

    advice = json.loads(run("advise", str(study.layout.runs), "--samples", "100000", "--json"))
    assert (advice["workers"], advice["seconds"]) == (8, pytest.approx(seconds(1e5, 8), rel=0.05))
    assert "#SBATCH --ntasks-per-node=8" in advice["slurm"]
    kinds = ["model", "speedup-workers", "strong-scaling", "weak-scaling"]
    assert sorted(study.figures) == [f"{kind}_command" for kind in kinds]
    write_report(study.report.spec, study.layout.report)
    text = study.layout.report.read_text().partition("<body>")[2].partition("The config, with")[0]
    assert "use 8 workers." in text
    assert not re.findall(r"R²|ccura|MAE|PCA|chunk|\bnan\b|<NA>", re.sub(r'base64,[^"]*', "", text))
