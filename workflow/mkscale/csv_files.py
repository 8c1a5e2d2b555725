"""Tables on disk, where a user's text stays text."""

from pathlib import Path

import pandas as pd

from mkscale.files import replacing

PARAM = "param_"  # starts the column of each axis under `params`
_TEXT = [
    *("cell", "engine", "dataset", "site", "sweeps", "memory_limit", "worker_saturation"),
    *("cpu_model", "gpu_model", "node", "reason", "flag", "diagnosis"),
]
_WRITTEN_TEXT = [*_TEXT, "sample", "target", "key", "kind", "depends_on", "unit"]
# A spreadsheet would run a cell that starts like this as a formula. A leading quote stops it.
_FORMULA = r"'*[=+\-@\t\r]"


def write_table(table: pd.DataFrame, path: Path) -> None:
    guarded = {
        name: table[name].astype("string").str.replace(_guarded(name), r"'\1", regex=True)
        for name in _text_columns(table.columns, _WRITTEN_TEXT)
    }
    with replacing(path) as partial:
        table.assign(**guarded).to_csv(partial, index=False, errors="backslashreplace")


def read_table(path: Path) -> pd.DataFrame:
    texts = _text_columns(pd.read_csv(path, nrows=0).columns, _TEXT)
    # Only an empty cell is missing: a dataset may be called NA or 007.
    table = pd.read_csv(
        path, dtype=dict.fromkeys(texts, "string"), keep_default_na=False, na_values=[""]
    )
    return table.assign(**{name: unguarded(table[name]) for name in texts})


def _guarded(column: str) -> str:
    """Return the pattern of the cells to guard. A negative number in a param is no formula."""
    spared = r"(?!-[\d.]+(?:e[-+]?\d+)?$)" if column.startswith(PARAM) else ""
    return f"^{spared}({_FORMULA})"


def _text_columns(columns: pd.Index, known: list[str]) -> list[str]:
    return [name for name in columns if name in known or str(name).startswith(PARAM)]


def unguarded(column: pd.Series) -> pd.Series:
    return column.str.replace(f"^'({_FORMULA})", r"\1", regex=True)
