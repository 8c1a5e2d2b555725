import compileall
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml

import commands
from mkscale.cli.main import main
from studies import ROOT, Project, small_study, two_datasets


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


def test_init_then_run_shows_progress_and_a_short_summary(mkscale, folder, finished):
    """The wheel has the same code as the clone, so it keeps what the clone has made."""
    assert mkscale("init").returncode == 0
    assert (folder / "profiles/default/config.yaml").exists()
    edited = json.dumps(small_study())
    (folder / "config/config.yaml").write_text(edited)
    assert "kept   config/config.yaml" in commands.run("init")
    assert (folder / "config/config.yaml").read_text() == edited
    shutil.copytree(finished.results, "results")
    shutil.copy(finished.folder / "own data.npy", folder)
    (folder / "config/config.yaml").write_text(json.dumps(two_datasets()))
    Path("results/figures/parity_small.png").unlink()
    done = mkscale("run")
    assert done.returncode == 0, done.stdout
    assert "3/3 jobs" in done.stdout
    assert f"results/figures/ ({len(list(folder.glob('results/figures/*.png')))}," in done.stdout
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
    with pytest.raises(SystemExit, match="takes KEY=VALUE"):
        commands.run("run", "--config", "sweeps[0].workers=2")


def test_a_failed_job_shows_its_message(tmp_path):
    project = Project.new(tmp_path)
    np.save(tmp_path / "grey.npy", np.random.default_rng(0).random((75, 5, 5)))
    project.configure(small_study({"stage": "pca"}, dataset={"source": "grey.npy"}))
    said = project.snakemake("--logger=mkscale", succeeds=False)
    assert said.count("Set `threshold`") == 1
    assert "Traceback" not in said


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
def test_a_broken_config_file_is_explained(folder, content, message):
    (folder / "mine.yaml").write_bytes(content)
    with pytest.raises(SystemExit, match=f"^Error: .*{message}"):
        commands.run("run", "--configfile", "mine.yaml")


@pytest.mark.parametrize("target", ["results/report.html", "results/cells/a/record.json", "all"])
def test_a_target_is_not_read_as_a_config_file(folder, target):
    (folder / "mine.yaml").write_text("holdout: 0.1")
    with pytest.raises(SystemExit, match="targets before"):
        commands.run("run", "--configfile", "mine.yaml", target)


@pytest.mark.parametrize(
    ("given", "fix"), [("--device gpu", "no option --device.*--config"), ("--cores two", "integer")]
)
def test_a_wrong_option_for_snakemake_comes_with_its_fix(folder, given, fix):
    with pytest.raises(SystemExit, match=f"^Error: .*{fix}"):
        commands.run("run", *given.split())


@pytest.mark.parametrize(
    ("extra", "fix"), [("--workers 2", "mkscale info --help"), ("--phases 0 255", "by commas")]
)
def test_an_unknown_argument_comes_with_its_fix(extra, fix, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["mkscale", "info", "x.npy", *extra.split()])
    with pytest.raises(SystemExit, match=r"^2$"):
        main()
    assert fix in capsys.readouterr().err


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
def test_help(command, word, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["mkscale", command, "--help"])
    with pytest.raises(SystemExit, match=r"^0$"):
        main()
    assert word in capsys.readouterr().out
