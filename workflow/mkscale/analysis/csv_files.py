"""Tables on disk, where a user's text stays text."""

from pathlib import Path

import pandas as pd

from mkscale.files import replacing

_TEXT = ["cell", "dataset", "site", "cpu_model", "memory_limit", "reason", "flag", "sweeps"]
# A spreadsheet would run a cell that starts like this as a formula. A leading quote stops it.
_FORMULA = r"'*[=+\-@\t\r]"


def write_table(table: pd.DataFrame, path: Path) -> None:
    guarded = {
        name: table[name].astype("string").str.replace(f"^({_FORMULA})", r"'\1", regex=True)
        for name in _TEXT
    }
    with replacing(path) as partial:
        table.assign(**guarded).to_csv(partial, index=False)


def read_table(path: Path) -> pd.DataFrame:
    # Only an empty cell is missing: a dataset may be called NA or 007.
    table = pd.read_csv(
        path, dtype=dict.fromkeys(_TEXT, "string"), keep_default_na=False, na_values=[""]
    )
    return table.assign(
        **{name: table[name].str.replace(f"^'({_FORMULA})", r"\1", regex=True) for name in _TEXT}
    )
