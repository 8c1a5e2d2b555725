import resource
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from mkscale import PropertyModel, read_structures, synthesize
from mkscale.cli.main import main
from mkscale.errors import InputError
from mkscale.files import naming, replacing, unless_in_use
from mkscale.study.measure.network import Credentials

pytestmark = pytest.mark.usefixtures("folder")

OUT = Path("out[1].csv")
SAVER = """
import sys, pathlib, mkscale.files
with mkscale.files.replacing(pathlib.Path(sys.argv[1])) as partial:
    partial.mkdir()
    (partial / "a").write_text("theirs")
    print(flush=True)
    input()
"""


@contextmanager
def another_save():
    """It stays half done until it is sent a line."""
    command, pipe = [sys.executable, "-c", SAVER, OUT], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as process:
        process.stdout.readline()
        yield process


@contextmanager
def room_for(size):
    """Writing more to a file fails without a name, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def save(text="ours"):
    with replacing(OUT) as partial:
        partial.write_text(text)


def names():
    return {path.name for path in Path().iterdir()}


def test_the_next_save_clears_what_a_killed_one_left():
    with another_save() as process:
        process.kill()
    assert names()
    save()
    assert (names(), OUT.read_text()) == ({OUT.name}, "ours")


def test_a_live_save_is_left_alone():
    with another_save() as process:
        save()
        process.communicate(b"\n")
    assert (names(), (OUT / "a").read_text()) == ({OUT.name}, "theirs")


@pytest.mark.parametrize("is_alive", [True, False], ids=["alive", "killed"])
def test_no_host_clears_the_scratch_of_another(is_alive, monkeypatch):
    with another_save() as process:
        if not is_alive:
            process.kill()
            process.wait()
        theirs = names()
        monkeypatch.setattr("socket.gethostname", lambda: "another-node")
        save()
        assert names() == {OUT.name, *theirs}
        assert [path.read_text() for path in Path().glob(".partial-*/*/a")] == ["theirs"]
        process.kill()


def test_the_lock_of_a_dead_node_is_free_after_its_lease(monkeypatch):
    holder = (
        "import os, socket, mkscale.files as files; socket.gethostname = lambda: 'another-node'; "
        "files._LEASE_SECONDS = 2; held = files.lock_at('lock').acquire(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", holder], check=True)
    monkeypatch.setattr("mkscale.files._LEASE_SECONDS", 2)
    assert "another-node" in Path("lock").read_text()
    with unless_in_use(Path("lock")) as is_ours:
        assert is_ours
    assert not names()


@pytest.mark.parametrize("parts", [[""], ["a", "b"]], ids=["file", "folder"])
def test_threads_save_to_one_path(parts):
    together = threading.Barrier(4, timeout=30)

    def work(text):
        for _ in range(50):
            with replacing(OUT) as partial:
                for part in parts:
                    (partial / part).parent.mkdir(exist_ok=True)
                    (partial / part).write_text(text)
                together.wait()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, "wxyz"))
    assert "".join((OUT / part).read_text() for part in parts) in [c * len(parts) for c in "wxyz"]
    assert names() == {OUT.name}


def test_a_link_replaces_a_folder_but_a_file_does_not():
    (OUT / "inner").mkdir(parents=True)
    with pytest.raises(IsADirectoryError) as caught:
        save()
    assert str(caught.value).endswith(f"Is a directory: '{OUT}'")
    with replacing(OUT) as link:
        link.symlink_to(Path(__file__).parent)
    assert (names(), OUT.readlink()) == ({OUT.name}, Path(__file__).parent)


def test_a_failed_save_names_the_path_and_keeps_the_old_file():
    save("old")
    with pytest.raises(OSError, match=r"too large: 'out\[1\].csv'"), room_for(10):
        save("new" * 10)
    assert (names(), OUT.read_text()) == ({OUT.name}, "old")


def test_naming_keeps_a_useful_name_and_a_bare_message():
    with pytest.raises(FileNotFoundError, match="'absent'"), naming("place"):
        Path("absent").read_text()
    with pytest.raises(OSError, match="3 of 9 written: 'place'"), naming("place"):
        raise OSError("3 of 9 written")


@pytest.mark.parametrize(
    "command",
    ["fit x.npy --targets y.csv --column k --shape 8,8 -o made", "predict k.model x.npy -o made"],
)
def test_a_command_names_the_output_that_has_no_room(command, monkeypatch, capsys):
    x = synthesize(60, shape=(8, 8))
    np.save("x.npy", x)
    np.savetxt("y.csv", y := x.mean(axis=(1, 2)), header="k", comments="")
    model = PropertyModel(3, 4).fit(x, y)
    model.save("k.model")
    with pytest.raises(OSError, match="too large: 'made'"), room_for(500):
        model.save("made")
    monkeypatch.setattr(sys, "argv", ["mkscale", *command.split()])
    with pytest.raises(SystemExit, match="made: File too large"), room_for(500):
        main()


def test_a_full_temporary_folder_is_named(folder, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder / "scratch"))
    monkeypatch.setattr("mkscale.io.formats.base.MOST_IN_MEMORY", 0)
    Path("scratch").mkdir()
    np.savez_compressed("x.npz", synthesize(9, shape=(8, 8)))
    credentials = Credentials.new()
    with pytest.raises(InputError, match=r"too large.*scratch.*TMPDIR"), room_for(100):
        read_structures("x.npz", shape=(8, 8))
    with pytest.raises(OSError, match=r"too large: '.*scratch'"), room_for(100):
        credentials.context(server=True)
