"""No command overwrites a file, unless that is its own unedited output or `--force` is given."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from commands import run
from mkscale import PropertyModel, effective_conductivity, synthesize
from mkscale.physics.tensor import TensorSolver

pytestmark = pytest.mark.filterwarnings("ignore")

X = synthesize(20, shape=(6, 6))
Y = effective_conductivity(X, conductivity=[1, 9])
LABEL = "label x.npy --shape 6,6 --property conductivity --conductivity 1,9 --axis 0"
SIZES = "label scan.npy --property conductivity --conductivity 1,9 --tile 6,6 --tile 12,12"
FIT = "fit x.npy --shape 6,6 --targets y.csv --column k --components 1 --degree 1"
# Each command, by the output that is in question.
COMMANDS = {
    "look.svg": "info scan.npy --plot look.svg",
    "labels.csv": f"{LABEL} -o labels.csv",
    "sizes.csv": f"{SIZES} -o sizes.csv",
    "other.png": f"{SIZES} -o other.csv",
    "fields/3.vti": f"{LABEL} -o solved.csv --fields fields",
    "new.model": f"{FIT} -o new.model",
    "z-parity.png": f"{FIT} -o z.model",
    "fit.html": f"{FIT} -o page.model --html fit.html",
    "predicted.csv": "predict k.model x.npy -o predicted.csv",
    "map.tif": "predict k.model scan.npy -o map.tif",
    "map.png": "predict k.model scan.npy -o drawn.tif --plot map.png",
    "score.pdf": "score k.model x.npy --targets y.csv --column k --plot score.pdf",
    "trace.html": "trace run/tasks.csv --html trace.html",
    "trace.json": "trace run/tasks.csv --chrome trace.json",
}


def mkscale(command):
    return run(*command.split())


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(command, message):
    before = files()
    with pytest.raises(SystemExit, match=message):
        mkscale(command)
    assert files() == before


@pytest.fixture(autouse=True)
def inputs(folder, blank_figures):
    np.save("x.npy", X)
    np.save("scan.npy", synthesize(1, shape=(12, 24))[0])
    pd.DataFrame({"k": Y}).to_csv("y.csv", index=False)
    PropertyModel(1, 1).fit(X, Y).save("k.model")
    Path("run").mkdir()
    Path("run/tasks.csv").write_text(
        "key,kind,worker,resource,start,end,depends_on\na,read,w,cpu,0,1,\n"
    )


@pytest.mark.parametrize("name", COMMANDS)
def test_the_rule_holds_for_every_output(name):
    output, command = Path(name), COMMANDS[name]
    output.parent.mkdir(exist_ok=True)
    output.write_text("sample,mine\n0,1\n")
    assert_refused(command, f"{name} exists.*--force")
    mkscale(f"{command} --force")
    assert b"mine\n" not in output.read_bytes()
    mkscale(command)
    if output.suffix not in (".model", ".vti"):
        output.write_bytes(output.read_bytes() + b"a note\n")
        assert_refused(command, f"{name} has changed.*--force")
    output.write_text("sample,mine\n0,1\n")  # as from a backup
    assert_refused(command, "--force")


@pytest.mark.parametrize("name", ["predicted.csv", "map.tif", "trace.html", "trace.json"])
def test_an_output_is_known_without_its_checksum(name):
    mkscale(COMMANDS[name])
    Path(f".{name}.checksum").unlink()
    first = Path(name).stat().st_ino
    mkscale(COMMANDS[name])
    assert Path(name).stat().st_ino != first


def test_an_output_of_another_kind_is_kept():
    mkscale(COMMANDS["labels.csv"])
    mkscale(COMMANDS["predicted.csv"])
    shutil.copy("k.model", "copy.model")
    for name in ("labels.csv", "copy.model"):
        assert_refused(f"predict k.model x.npy -o {name}", "no table of predictions")
    assert_refused(f"{LABEL} -o predicted.csv", "no table of labels")
    assert_refused(f"{FIT} -o predicted.csv", "no model")
    pd.read_csv("predicted.csv").assign(measured=Y).to_csv("both.csv", index=False)
    assert_refused("predict k.model x.npy -o both.csv", "no table of predictions")


def test_a_micrograph_is_no_figure():
    Image.fromarray(255 * X[0]).save("z-parity.png")
    assert_refused(f"{FIT} -o z.model", "z-parity.png exists")


def test_an_empty_file_is_nothing_to_lose():
    Path("predicted.csv").touch()
    mkscale(COMMANDS["predicted.csv"])
    assert len(pd.read_csv("predicted.csv")) == len(X)


def test_force_spares_inputs_and_devices():
    assert_refused(f"{FIT} -o y.csv --force", "would overwrite y.csv")
    os.mkfifo("pipe")
    assert_refused("predict k.model x.npy -o pipe --force", "a folder or a device")


def test_force_labels_with_other_constants():
    mkscale(COMMANDS["labels.csv"])
    mkscale(f"{COMMANDS['labels.csv']} --conductivity 2,18 --force")
    np.testing.assert_allclose(pd.read_csv("labels.csv")["k11"], 2 * Y, 1e-6)


def while_solving(monkeypatch, action):
    """Do that once, during the first solve. Returns the structures that are solved."""
    solved, solve = [], TensorSolver.solve

    def watched(self, structure, *more):
        solved.append(structure)
        if solved[0] is structure:
            action()
        return solve(self, structure, *more)

    monkeypatch.setattr(TensorSolver, "solve", watched)
    return solved


def test_a_second_label_command_is_refused_even_from_another_node(monkeypatch):
    elsewhere = (
        "import fcntl, socket; fcntl.flock = fcntl.lockf = lambda *_: None; "
        "socket.gethostname = lambda: 'another-node'; from mkscale.cli.main import main; main()"
    )
    second = [sys.executable, "-c", elsewhere, *COMMANDS["labels.csv"].split(), "--force"]
    ends = []
    while_solving(
        monkeypatch,
        lambda: ends.append(subprocess.run([*second, "--conductivity=5,6"], capture_output=True)),
    )
    mkscale(COMMANDS["labels.csv"])
    assert (ends[0].returncode, b"labels.csv is in use" in ends[0].stderr) == (1, True)
    np.testing.assert_allclose(pd.read_csv("labels.csv")["k11"], Y, 1e-6)


def test_a_label_command_that_lost_its_lock_leaves_the_others_work(monkeypatch):
    other = f"{COMMANDS['labels.csv']} --conductivity=2,18"
    mkscale(other)
    theirs = {path: path.read_bytes() for path in Path().glob("*labels.csv*")}
    for path in theirs:
        path.unlink()
    solved = while_solving(monkeypatch, lambda: [path.write_bytes(theirs[path]) for path in theirs])
    with pytest.raises(SystemExit, match="took over"):
        mkscale(COMMANDS["labels.csv"])
    solved.clear()
    mkscale(other)
    assert not solved
    np.testing.assert_allclose(pd.read_csv("labels.csv")["k11"], 2 * Y, 1e-6)


def test_an_edit_during_a_run_loses_neither_the_edit_nor_the_labels(monkeypatch):
    mkscale(f"{COMMANDS['labels.csv']} --samples 5")
    edited = (table := Path("labels.csv")).read_text() + "a note\n"
    solved = while_solving(monkeypatch, lambda: table.write_text(edited))
    with pytest.raises(SystemExit, match="has changed during the run"):
        mkscale(COMMANDS["labels.csv"])
    assert table.read_text() == edited
    assert_refused(COMMANDS["labels.csv"], "has changed")
    table.rename("edited.csv")
    mkscale(COMMANDS["labels.csv"])
    assert len(solved) == 15
    np.testing.assert_allclose(pd.read_csv(table)["k11"], Y, 1e-6)
