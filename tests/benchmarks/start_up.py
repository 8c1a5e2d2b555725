"""Time `mkscale predict` on one small image, as a whole process, against an earlier version."""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import fits
import numpy as np
from goals import report
from PIL import Image
from solvers import RELEASE, ROOT

MODELS = {"response features": "--features response", "two-point statistics": "--components 3"}


def run(source, folder, words):
    """Each version has a folder of its own, where it keeps its bytecode too."""
    own = {"PYTHONPATH": source, "PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
    (folder / "k.csv").unlink(missing_ok=True)
    command = [sys.executable, "-m", "mkscale", *words.split()]
    subprocess.run(command, cwd=folder, env=os.environ | own, check=True, capture_output=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default=RELEASE, help="default: %(default)s")
    options, rows, x = parser.parse_args(), [], fits.structures(60, (64, 64))
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        archive = subprocess.check_output(["git", "archive", options.commit, "workflow"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=top, check=True)
        np.save(top / "x.npy", x)
        np.savetxt(top / "y.csv", fits.targets(x), header="k", comments="")
        Image.fromarray(x[0]).save(top / "one.png")
        for model, choice in MODELS.items():
            works, fit = [], "fit ../x.npy --shape 64,64 --targets ../y.csv --column k -o k.model"
            for source in (ROOT / "workflow", top / "workflow"):
                version = partial(run, source, Path(tempfile.mkdtemp(dir=top)))
                version(f"{fit} {choice}")
                works.append(partial(version, "predict k.model ../one.png -o k.csv"))
            now, before = fits.median_seconds(*works, repeats=9)
            print(f"With {model}: {now:.2f} s, against {before:.2f} s", flush=True)
            rows.append((f"{model}, over {options.commit}", now / before, "<=", 0.5))
    sys.exit(not report(rows))


if __name__ == "__main__":
    main()
