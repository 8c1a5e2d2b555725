import json
import re
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

from in_process import Study
from mkscale.cli.main import main
from simulated import grid, simulated_runs, true_memory, true_seconds
from studies import small_study
from tables import build_tables, made_up_record

RUNS = simulated_runs(grid())
SMALL = "samples,chunks,workers,seconds\n1000,4,2,10.5\n2000,4,2,20.25\n4000,4,2,41\n"


@pytest.fixture
def mkscale(folder, monkeypatch, capsys):
    RUNS.to_csv("runs.csv", index=False)

    def run(words, status=0):
        monkeypatch.setattr(sys, "argv", ["mkscale", *words.split()])
        assert main() == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in words else printed.out + printed.err

    return run


def test_a_fixed_setting_gets_a_forecast_and_requests_that_cover_it(mkscale):
    advice = mkscale("advise runs.csv --samples 8,000 --chunks 10 --workers 4 --json")
    seconds, memory = true_seconds(8000, 10, 4), true_memory(8000, 10, 4)
    assert (advice["samples"], advice["chunks"], advice["workers"]) == (8000, 10, 4)
    assert advice["seconds_low"] < seconds < advice["seconds_high"]
    assert advice["peak_memory_bytes"] == pytest.approx(memory, rel=0.01)
    text = mkscale("advise runs.csv --samples 8000 --chunks 10 --workers 4")
    assert "samples 4× beyond the runs" in text
    megabytes, clock = re.search(r"--mem=(\d+)M\n#SBATCH --time=(00:\d\d:00)", text).groups()
    assert memory < int(megabytes) * 2**20 < 1.6 * memory
    assert seconds < 60 * int(clock[3:5]) < seconds + 600
    assert f"#PBS -l select=1:ncpus=4:mem={megabytes}mb\n#PBS -l walltime={clock}" in text


def test_what_a_bare_table_cannot_know_is_null(mkscale):
    Path("bare.csv").write_text(SMALL)
    advice = mkscale("advise bare.csv --samples 8000 --stage fit --json")
    assert advice["seconds"] == pytest.approx(82, rel=0.05)
    assert advice["peak_memory_bytes"] is advice["efficiency"] is None
    assert "mem" not in str(advice["slurm"] + advice["pbs"])
    assert {cell["workers"] for cell in advice["run_next"]} > {2}
    assert mkscale("advise bare.csv --samples 8000 --workers 9 --json", 1)["seconds"] is None
    assert mkscale("compare bare.csv bare.csv --json")["cells"][0]["ratio_low"] is None


def test_a_serial_command_with_a_wide_forecast_is_to_be_timed_larger(mkscale):
    def advise(*times):
        rows = [f"command,{samples},0,1,{seconds}" for samples, seconds in times]
        Path("own.csv").write_text("\n".join(["stage,samples,chunks,workers,seconds", *rows]))
        return mkscale("advise own.csv --samples 120000 --json")

    wide = advise((3000, 0.75), (4500, 1.15), (6000, 1.7))
    assert wide["run_next"] == [{"samples": 24000, "chunks": 0, "workers": 1}]
    assert "half a second" in " ".join(wide["notes"])
    assert advise((3000, 0.75), (6000, 1.5), (12000, 3), (24000, 6))["run_next"] == []


def test_the_cells_that_it_names_can_be_pasted_into_the_study(mkscale):
    def run_study(config):
        study = Study(config)
        for job in study.cells.values():
            made_up_record(job, [true_seconds(job.cell.samples, job.cell.chunks, job.cell.workers)])
        build_tables(study)

    config = small_study({"samples": [30, 60], "threads": 2, "work_stealing": False}, name="=1")
    run_study(config)
    question = "advise results/runs.csv --samples 600 --workers 8"
    said, cells = mkscale(question, 1).split("Run these sweeps next:")
    assert "all had workers 1" in said
    run_study(config | {"sweeps": config["sweeps"] + yaml.safe_load(cells)})
    assert "8 workers of 2 threads" in mkscale(question)


def test_runs_of_other_kinds_are_kept_apart(mkscale):
    kinds = [("fit", "rechunked", 1), ("predict", "rechunked", 0.1), ("fit", "stored", 3)]
    parts = [RUNS.assign(stage=a, layout=b, seconds=RUNS["seconds"] * c) for a, b, c in kinds]
    parts.append(RUNS.assign(stage="fit", layout="rechunked", status="timeout", seconds=999))
    pd.concat(parts).to_csv("mixed.csv", index=False)
    usual = mkscale("advise runs.csv --samples 3000 --chunks 16 --workers 4 --json")["seconds"]
    for option, factor in {"": 1, "--stage Predict": 0.1, "--where layout=stored": 3}.items():
        advice = mkscale(f"advise mixed.csv --samples 3000 --chunks 16 --workers 4 --json {option}")
        assert advice["seconds"] == pytest.approx(factor * usual)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SMALL.replace("\n", "\r\n"),
        SMALL.replace(",", ";").replace(".", ",").replace("000", ".000"),
        "Timings of samples\n\n" + SMALL.replace(",", "\t").upper() + "\n\n",
        SMALL.replace(",", " , ").replace("\n4000", "\nsamples,chunks,workers,seconds\n4000.0"),
        SMALL + "8000,4,2,\n",
    ],
)
def test_a_table_as_people_save_it(mkscale, text):
    Path("clean.csv").write_text(SMALL)
    Path("saved.csv").write_bytes(text.encode())
    clean, saved = (mkscale(f"advise {name}.csv --samples 9000") for name in ("clean", "saved"))
    assert saved == clean


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", "", "It is empty"),
        (SMALL.splitlines()[0], "", "no rows"),
        (SMALL.replace("workers", "cores"), "", "no column workers"),
        (SMALL.replace("41", "fast"), "", "line 4: seconds must be a number above 0, not 'fast'"),
        (SMALL.replace("41", "0"), "", "line 4: seconds"),
        (SMALL.replace("41", "1e200"), "", "line 4: seconds"),
        (SMALL.replace("4000,4", "4000,2.5"), "", "line 4: chunks must be a whole number"),
        (SMALL, "--chunks 20", "10 samples cannot fill 20 --chunks"),
        (SMALL, "--max-memory 1GB", "--max-memory needs peak_memory_bytes"),
        (SMALL, "--workers 4 --max-cores 2", "--max-cores is 2"),
        (SMALL, "--device gpu", "no column device"),
        ("site,samples,chunks,workers,seconds\na,1,1,1,1\nb,1,1,1,1", "", "--where site=VALUE"),
    ],
)
def test_bad_input_is_named(mkscale, text, options, message):
    Path("bad.csv").write_text(text)
    with pytest.raises(SystemExit, match=message):
        mkscale(f"advise bad.csv --samples 10 {options}")


def test_compare_matches_two_machines_and_fails_only_on_a_regression(mkscale):
    RUNS.assign(site="laptop", cpu_model="A").to_csv("old.csv", index=False)
    new = simulated_runs(grid(), seed=1).assign(site="cluster", cpu_model="B")[3:]
    new.sample(frac=1, random_state=0).to_csv("same.csv", index=False)
    assert "47. Changes: none.\nCells left out" in mkscale("compare old.csv same.csv")
    new.loc[3:5, "seconds"] *= 2
    new.to_csv("slow.csv", index=False)
    assert re.search(r"500 +2 +2 .* slower", mkscale("compare old.csv slow.csv", 1))
    assert "Changes: 1 faster." in mkscale("compare slow.csv old.csv")
    assert not mkscale("compare old.csv slow.csv --threshold 150% --json")["regressed"]
    new.loc[3:5, "status"] = "out_of_memory"
    new.to_csv("broken.csv", index=False)
    assert "1 no longer finishes" in mkscale("compare old.csv broken.csv", 1)


@pytest.mark.parametrize(
    ("old", "new", "findings"),
    [(1, 1, ["disturbed"]), (0, 1, ["disturbed"]), (1, 0, ["slower", "disturbed"])],
)
def test_compare_does_not_fail_for_what_other_work_explains(mkscale, old, new, findings):
    flags = [None, "stale: code; disturbed by other work"]
    RUNS.assign(flag=flags[old]).to_csv("old.csv", index=False)
    RUNS.assign(flag=flags[new], seconds=2 * RUNS["seconds"]).to_csv("new.csv", index=False)
    status = int("slower" in findings)
    assert "other work disturbed: 48" in mkscale("compare old.csv new.csv", status)
    cells = mkscale("compare old.csv new.csv --json", status)["cells"]
    assert [cell["findings"] for cell in cells] == [findings] * 48


@pytest.mark.parametrize(
    "text",
    [
        "500.000,4.000,2.000,10.500\n8000.000,4.000,2.000,20.250",
        "500.000;4.000;2.000;10.500\n8000.000;4.000;2.000;20.250",
        "500,000;4,000;2,000;10,500\n8000,000;4,000;2,000;20,250",
        '500,4,2,10.5\n"8,000",4,2,20.25',
        '500,4,2,"10,5"\n8.000,4,2,"20,25"',
        "500;4;2;10,500\n8.000;4;2;20,25",
        "500\t4\t2\t10,5\n8.000\t4\t2\t20,250",
        "500;4;2;10,5\n8\N{NARROW NO-BREAK SPACE}000;4;2;20,25",
        "500;4;2.0;10.5\n8'000;4;2;20.25",
    ],
)
def test_numbers_are_read_as_their_table_writes_them(mkscale, text):
    separator = next(mark for mark in ";\t," if mark in text)
    header = separator.join(["samples", "chunks", "workers", "seconds"])
    Path("t.csv").write_text(f"{header}\n{text}\n")
    cells = mkscale("compare t.csv t.csv --where workers=2 --json")["cells"]
    found = [
        [cell[key] for key in ("samples", "chunks", "workers", "seconds_old")] for cell in cells
    ]
    assert found == [[500, 4, 2, 10.5], [8000, 4, 2, 20.25]]


def test_a_million_shows_which_mark_groups_thousands(mkscale):
    rows = "500,4,2,10\n8.000,4,2,20\n1.000.000,4,2,30"
    Path("t.csv").write_text(f"samples,chunks,workers,seconds\n{rows}\n")
    cells = mkscale("compare t.csv t.csv --json")["cells"]
    assert [cell["samples"] for cell in cells] == [500, 8000, 10**6]


def test_a_count_with_two_readings_is_refused(mkscale):
    Path("t.csv").write_text("samples;chunks;workers;seconds\n8.000;4;2;10\n")
    assert "line 2: the '.' in '8.000' could mark" in mkscale("compare t.csv t.csv", 2)


def test_a_setting_that_only_one_study_gives_is_another_cell(mkscale):
    RUNS.assign(memory_limit=None, stage=None).to_csv("old.csv", index=False)
    limited = RUNS.head(3).assign(memory_limit="4GB")
    pd.concat([RUNS, limited]).assign(stage="fit").to_csv("new.csv", index=False)
    assert mkscale("compare old.csv new.csv --json")["unmatched"] == 1


def test_compare_tells_bad_input_from_a_regression(mkscale):
    RUNS.assign(samples=7).to_csv("other.csv", index=False)
    assert "no timed cell in common" in mkscale("compare runs.csv other.csv", 2)
    assert "gone.csv is not a file" in mkscale("compare runs.csv gone.csv", 2)


def test_a_table_of_an_earlier_release_still_tells_an_engines_own_params(mkscale):
    sweeps = {}, {"params": {"degree": [1, 2]}, "samples": [30, 60]}
    study = Study(small_study(*sweeps, model={"degree": 2}))
    for job in study.cells.values():
        made_up_record(job, [9 if job.cell.params else 1])
    build_tables(study)
    runs = pd.read_csv(study.layout.runs)
    assert runs["usual_params"].tolist() == (runs["param_degree"] == 2).tolist()
    runs.drop(columns="usual_params").to_csv("earlier.csv", index=False)
    runs.assign(cell="renamed").to_csv("renamed.csv", index=False)
    for table in ("earlier.csv", "renamed.csv"):
        assert mkscale(f"advise {table} --samples 60 --json")["settings"]["param_degree"] == "2"
