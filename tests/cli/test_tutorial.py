import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile

from commands import numbers, run
from studies import ROOT


def test_the_tutorial(folder, data_folder, recwarn):
    Path("electrode.tiff").symlink_to(data_folder / "electrode.tiff")
    page = (ROOT / "docs/tutorial.md").read_text()
    blocks = re.findall(r"```sh\n(.*?)```", page.replace("\\\n", ""), re.DOTALL)
    # Only the tiles that lie side by side have labels to check the map against.
    commands = "".join(blocks).replace("--stride 16", "--stride 32").splitlines()
    printed = "".join(run(*line.split()[1:]) for line in commands)
    assert "```python" not in page
    assert not [one for one in recwarn if one.category is UserWarning]
    # Rounding differs between processors, and can lead the likelihood's search elsewhere.
    for label in ("Held out", "Baseline", "Score"):
        assert numbers(printed, label) == pytest.approx(numbers(page, label), 0.25)
    for label in ("k11", "Split", "Model"):
        assert re.search(rf"^{label} +[^;±\n]*", printed, re.MULTILINE)[0] in page
    unseen = pd.read_csv("unseen.csv")["k11"].to_numpy().reshape(2, 8, 8)
    assert np.mean(abs(tifffile.imread("map.tif")[6:] - unseen)) < 0.01 * unseen.mean()
