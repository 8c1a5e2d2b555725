"""GPU cells from config to figures, on a stand-in for CuPy. No time here means anything."""

import os
import subprocess
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from in_process import Study
from mkscale import PropertyModel, synthesize
from mkscale.files import read_json
from mkscale.io.store import Store
from studies import ROOT, needs_two_cores, small_study
from tables import build_tables

GPU = {"device": "gpu", "chunks": 2, "repeats": 2}
CELL = "local_small_fit_spectral_n60_c2_"


def record_of(project, cell):
    return read_json(project.results / f"cells/{cell}/record.json", "record")


@needs_two_cores
def test_a_study_of_cpu_and_gpu_cells(project, stand_in_gpus):
    project.configure(
        small_study(GPU | {"device": "cpu"}, GPU | {"workers": [1, 2], "gpus": [1, 2]}, trace=False)
    )
    project.environment = {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": ""}
    assert "run_gpu" not in project.pending()
    assert "needs 1 GPU, but CuPy" in project.output

    project.environment = stand_in_gpus | {"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b"}
    pending = project.pending()
    assert (len(pending["run_cpu"]), len(pending["run_gpu"])) == (1, 3)
    kinds = {"devices_small", "speedup-gpus_small_fit", "speedup-sharing_small_fit"}
    assert kinds | {"copying_small_fit"} < pending["plot"]
    project.snakemake("results/figures/copying_small_fit.png")
    cells = project.summary().query("status == 'ok'")
    assert cells["gpu_model"].fillna("").tolist() == ["", *["Stand-in"] * 3]
    assert (cells["singular_value_error"] < 1e-5).all()
    assert cells["r2"].max() - cells["r2"].min() < 1e-4
    assert (cells["peak_gpu_memory_bytes"][1:] >= 60 * 9 * 5 * 4).all()
    for name, ids in {"gpus-1": ["GPU-a", "GPU-a"], "gpus-2": ["GPU-a", "GPU-b"]}.items():
        record = record_of(project, f"{CELL}w2_device-gpu_{name}")
        assert sorted(worker["gpu"]["id"] for worker in record["workers"]) == ids
        assert (record["workers"][0]["gpu"]["compute_mode"], record["mps"]) == ("default", False)

    profile = pd.read_csv(project.results / "profile.csv", index_col=["cell", "section"])
    on_cpu, on_gpu = profile.loc[f"{CELL}w1"], profile.loc[f"{CELL}w1_device-gpu_gpus-1"]
    # In each of 2 repeats, each of 2 chunks is read, and then unpacked as one batch.
    assert on_cpu["calls"]["read"] == on_gpu["calls"]["read"] == 2 * 2 * 2
    assert on_cpu.index[on_cpu["calls"] == 0].tolist() == ["host_to_device", "device_to_host"]
    assert on_gpu.eval("0 < least_seconds <= mean_seconds <= greatest_seconds").all()
    assert 0 < on_cpu["share"].sum() < 1


def wrapped_cell(status, environment, sweep, **config):
    """Run a GPU cell under a wrapper that ends with `status`, and return its study and its row."""
    wrapper = f"""sh -c '"$@"; echo ended $? > "$0"; exit {status}' {{report}}.txt"""
    sweep = GPU | {"repeats": 1} | sweep
    study = Study(small_study(sweep, gpu_wrapper=wrapper, trace=False, **config), gpus=1)
    (job,) = study.cells.values()
    job.prepare()
    (log := study.layout.log("run", job.cell.name)).parent.mkdir(parents=True)
    command = job.command(record=job.output, holdout="holdout.csv")
    with log.open("w") as output:
        done = subprocess.run(command, env=os.environ | environment, stderr=output)
    assert done.returncode == bool(status), log.read_text()
    (report,) = job.output.parent.glob("*-0.txt")
    assert report.read_text() == "ended 0\n"
    build_tables(study)
    return study, pd.read_csv(study.layout.summary).iloc[0]


@pytest.mark.filterwarnings("ignore:.*predictions are negative")
def test_a_wrapped_cell_of_response_features_predicts_as_the_cpu_does(folder, stand_in_gpus):
    model = {"features": "response", "degree": 1}
    study, row = wrapped_cell(0, stand_in_gpus, {"samples": 12}, model=model, holdout=0.04)
    assert "timed under sh" in row["flag"]
    assert row["peak_gpu_memory_bytes"] > 0
    x = Store(study.layout.structures("small").parent).read(0, 75)
    y = read_json(study.layout.targets("small"), "targets")["values"]
    expected = PropertyModel(**model).fit(x[:12], y[:12]).predict(x[72:])
    assert pd.read_csv("holdout.csv")["prediction"].tolist() == pytest.approx(expected, rel=1e-3)


def test_a_wrapper_can_fail_the_cell(folder, stand_in_gpus):
    _, row = wrapped_cell(3, stand_in_gpus, {"stage": "pca", "samples": 12, "chunks": 1})
    assert "ended with the statuses [3]" in row["reason"]


def test_a_nodes_check_compiles_a_kernel_and_doctor_reports_the_gpus(folder, stand_in_gpus):
    """Both import every package, so they share one Python."""
    code = """if True:
        import cupy, runpy, sys
        def without_headers(*_):
            raise RuntimeError('cannot open source file "cuda_fp16.h"')
        right, cupy.RawKernel = cupy.RawKernel, without_headers
        try:
            runpy.run_module("mkscale.study.jobs.check_node", run_name="__main__")
        except SystemExit as error:
            print(error, file=sys.stderr)
        cupy.RawKernel, sys.argv = right, ["mkscale", "doctor"]
        runpy.run_module("mkscale", run_name="__main__")
    """
    command = [sys.executable, "-c", code, "site_gpu", "passed"]
    done = subprocess.run(command, env=os.environ | stand_in_gpus, capture_output=True, text=True)
    assert done.stderr.startswith("Error: GPU cells cannot run")
    assert all(word in done.stderr for word in ("cuda_fp16.h", "CUDA_PATH"))
    assert not Path("passed").exists()
    assert done.returncode == 0, done.stdout
    assert "1: Stand-in, 1 GB, driver 0.0, compute mode default, MPS off" in done.stdout


def test_the_gpu_check_needs_only_numpy_scipy_and_cupy(stand_in_gpus, tmp_path):
    """It runs every kernel's own text on the host, against the CPU's answers."""
    needed = {"numpy", "scipy", "array_api_strict", "mkscale"}
    absent = sorted(set(filter(str.isidentifier, packages_distributions())) - needed - {"pynvml"})
    absent = [name for name in absent if name not in {*sys.stdlib_module_names, "array_api_compat"}]
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({absent}))"
    )
    paths = os.pathsep.join([str(tmp_path), stand_in_gpus["PYTHONPATH"]])
    environment = stand_in_gpus | {"PYTHONPATH": paths, "STAND_IN_GPU_BYTES": str(2**23)}
    environment["PYTHONWARNINGS"] = "default:CuPy would compile CUB"
    command = [sys.executable, Path(__file__).with_name("check.py"), "--samples=30", "--size=7"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("ok   ") == 91
    assert "compile CUB" not in done.stderr


def test_the_speed_is_timed_for_every_element_under_every_boundary(stand_in_gpus):
    code = """if True:
        import fits, gpu_speed, mkscale
        from mkscale.compute.arrays import is_cupy
        from mkscale.compute.cuda import backend
        from mkscale.physics.plain import PlainProblem
        backend.Cuda.try_first = lambda *_: None  # It solves with every element itself.
        fits.median_seconds = lambda *works, repeats: [(work(), 1)[1] for work in works]
        take, seen = PlainProblem.take, set()
        def noting(self, mesh):
            own, kind = mesh.element, type(mesh.element).__name__
            if is_cupy(mesh.phases):
                seen.add((kind, own.material.components, own.has_joints, own.is_periodic))
            take(self, mesh)
        PlainProblem.take = noting
        gpu_speed.time_solvers(mkscale.synthesize(3, shape=(6, 5)))
        print(len(seen))
    """
    environment, folder = os.environ | stand_in_gpus, ROOT / "tests/benchmarks"
    said = subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=folder)
    # The stiffness and the conductivity, each solid or porous and under two boundaries; and links.
    assert int(said.split()[-1]) == 2 * 2 * 2 + 1


def test_a_kernel_takes_more_samples_than_an_axis_of_cudas_grid(stand_in_gpus):
    code = """if True:
        import cupy, numpy as np
        from mkscale.compute.backend import sums
        values = np.arange(70_000 * 2, dtype=np.float32).reshape(-1, 2)
        assert (sums(cupy.asarray(values)) == values.sum(axis=1)).all()
    """
    subprocess.run([sys.executable, "-c", code], env=os.environ | stand_in_gpus, check=True)


def test_labels_and_fields_from_a_gpu_equal_the_cpus(folder, stand_in_gpus):
    np.save("x.npy", synthesize(5, shape=(6, 5, 7)))
    command = [sys.executable, "-m", "mkscale", "label", "x.npy", "--property=conductivity"]
    for device in ("cpu", "gpu"):
        own = [f"--device={device}", f"-o{device}.csv", f"--fields={device}", "--conductivity=1,9"]
        done = subprocess.run(
            command + own, env=os.environ | stand_in_gpus, capture_output=True, text=True
        )
        assert ("Solving on the GPU" in done.stderr) == (device == "gpu"), done.stderr
        assert len(list(Path(device).glob("*.vti"))) == 5
    pd.testing.assert_frame_equal(pd.read_csv("gpu.csv"), pd.read_csv("cpu.csv"), atol=1e-3)


@pytest.mark.parametrize(
    ("fault", "work", "subject"),
    [
        ("weights[column]", "two_point(x)", "two-point statistics"),
        ("other[row * width + place]", "tortuosity(x, phase=1)", "tortuosity in 2-D"),
        ("other[row * width + place]", "ResponseFeatures().fit_transform(x)", "response features"),
    ],
)
def test_a_gpu_that_computes_wrongly_is_refused(stand_in_gpus, fault, work, subject):
    code = f"""if True:
        import cupy, mkscale
        right = cupy.RawKernel
        cupy.RawKernel = lambda text, name: right(text.replace({fault!r}, {fault!r} " + 1"), name)
        x = cupy.asarray(mkscale.synthesize(2, shape=(6, 5)))
        mkscale.{work}
    """
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=os.environ | stand_in_gpus, capture_output=True, text=True)
    assert f"The GPU and the CPU disagree on the {subject}" in done.stderr


def test_stage_label_solves_on_the_gpu(project, stand_in_gpus):
    project.configure(small_study(GPU | {"stage": "label", "samples": 4}, trace=False))
    project.environment = stand_in_gpus
    cell = "local_small_label_spectral_n4_c2_w1_device-gpu_gpus-1"
    project.snakemake(f"results/cells/{cell}/record.json")
    record = record_of(project, cell)
    assert (record["status"], record["gpu_model"]) == ("ok", "Stand-in")
    assert record["repeats"][0]["peak_gpu_memory_bytes"] > 0
