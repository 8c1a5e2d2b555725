import compileall
import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import yaml

from studies import ROOT, small_study


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The folder that installing the project's wheel would make."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(*folder.glob("*.whl")) as archive:
        archive.extractall(folder / "site")
    assert compileall.compile_dir(folder / "site", quiet=1)
    return folder / "site"


@pytest.fixture
def mkscale(wheel, folder):
    def run(*arguments):
        command = [sys.executable, "-m", "mkscale", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(command, env=os.environ | {"PYTHONPATH": str(wheel)}, **pipes)

    return run


def test_run_needs_no_init(mkscale, wheel):
    done = mkscale("run", "-n")
    assert done.returncode == 0, done.stdout
    assert str(wheel) in done.stdout
    assert "local_composites_fit_spectral" in done.stdout


def test_init_then_run_shows_progress_and_a_short_summary(mkscale, folder):
    assert mkscale("init").returncode == 0
    assert (folder / "profiles/default/config.yaml").exists()
    edited = json.dumps(small_study())
    (folder / "config/config.yaml").write_text(edited)
    assert "kept   config/config.yaml" in mkscale("init").stdout
    assert (folder / "config/config.yaml").read_text() == edited
    done = mkscale("run")
    assert done.returncode == 0, done.stdout
    assert "14/14 jobs" in done.stdout
    assert "results/figures/ (5," in done.stdout
    assert len(done.stdout.splitlines()) < 25


def test_config_options_are_taken_as_typed_even_with_no_home(mkscale, folder, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "file/cache"))
    (folder / "mine.py").touch()
    engine = '{factory: mine.py:build, params: {<<: {a: 1e-3}, b: "1e-3", c: "100", d: 100}}'
    config = yaml.safe_dump(small_study({"engine": ["spectral", "mine"]}))
    (folder / "mine.yaml").write_text(f"{config}engines: {{mine: {engine}}}")
    options = ["--config", "results_dir=2024_06_01", "-np", "--config", "model.degree=1"]
    options += ['engines.mine.params.d="100"', "engines.mine.params.e=[7, '7', x]"]
    options += ['engines={mine: {params: {f: 0.5, g: "0.5", h: true}}}']
    done = mkscale("run", "--configfile=mine.yaml", *options, "--config=model.n_components=2")
    assert done.returncode == 0, done.stdout
    assert "output: 2024_06_01/report.html" in done.stdout
    assert '"model": {"n_components": 2, "degree": 1,' in done.stdout
    params = {"a": 0.001, "b": "1e-3", "c": "100", "d": "100", "e": [7, "7", "x"]}
    assert json.dumps(params | {"f": 0.5, "g": "0.5", "h": True}) in done.stdout
    assert done.stdout.count("Set XDG_CACHE_HOME") == 1
    assert "takes KEY=VALUE" in mkscale("run", "--config", "sweeps[0].workers=2").stdout


def test_a_failed_job_shows_its_message(mkscale, folder):
    np.save("grey.npy", np.random.default_rng(0).random((75, 5, 5)))
    config = small_study({"stage": "pca"}, dataset={"source": "grey.npy"})
    (folder / "mine.yaml").write_text(json.dumps(config))
    done = mkscale("run", "--configfile", "mine.yaml")
    assert done.returncode == 1
    assert done.stdout.count("Set `threshold`") == 1
    assert "Traceback" not in done.stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"datasets:\n  a: [1\nsweeps: 2\n", "mine.yaml, line 3"),
        (b"datasets:\n\ta: 1\n", "mine.yaml, line 2"),
        (b"sweeps:\n- chunks: 1\n  chunks: 2\n", "line 3 repeats the key chunks"),
        (b"", "must hold the keys"),
        (b"x: &x {y: *x}", "holds itself"),
        ("a: 1".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_broken_config_file_is_explained(mkscale, folder, content, message):
    (folder / "mine.yaml").write_bytes(content)
    done = mkscale("run", "--configfile", "mine.yaml")
    assert done.returncode == 1
    assert message in done.stdout
    assert "Traceback" not in done.stdout


@pytest.mark.parametrize(
    ("command", "word"),
    [
        ("init", "profiles/"),
        ("run", "--configfile"),
        ("fit", "--tile"),
        ("predict", "extrapolated"),
        ("trace", "--chrome"),
        ("doctor", "--submit"),
    ],
)
def test_help(mkscale, command, word):
    done = mkscale(command, "--help")
    assert done.returncode == 0
    assert word in done.stdout
