"""What a figure may read."""

from functools import cached_property
from pathlib import Path

import pandas as pd

from mkscale.csv_files import read_table
from mkscale.data.store import Store
from mkscale.study.layout import Layout
from mkscale.study.spec import Spec, input_of


class Results:
    """The results of the dataset and the stage that a figure is about, where it is about one."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    @cached_property
    def cells(self) -> pd.DataFrame:
        return self._own_rows(self._layout.summary)

    @cached_property
    def runs(self) -> pd.DataFrame:
        return self._own_rows(self._layout.runs)

    @cached_property
    def scaling(self) -> pd.DataFrame:
        return self._own_rows(self._layout.scaling)

    @cached_property
    def store(self) -> Store:
        return Store(input_of(self.spec, "structures").parent)

    @cached_property
    def profile(self) -> pd.DataFrame:
        return read_table(self._layout.profile)

    @cached_property
    def traces(self) -> pd.DataFrame:
        return read_table(self._layout.traces)

    def spread(self, cells: pd.DataFrame, column: str) -> pd.DataFrame:
        """The median, least and greatest of each cell's repeats."""
        values = self.runs.groupby("cell")[column].agg(["median", "min", "max"])
        return values.loc[cells["cell"]]

    def holdout(self, cell: str) -> pd.DataFrame:
        return pd.read_csv(self._layout.holdout(cell))

    def title(self, subject: str) -> str:
        stage = f", stage {self.spec['stage']}" if self.spec["stage"] else ""
        if not self.spec["dataset"]:
            return f"{subject}\nall datasets{stage}"
        grid = "×".join(map(str, self.store.grid))
        return f"{subject}\n{self.spec['dataset']} ({grid}){stage}"

    def _own_rows(self, path: Path) -> pd.DataFrame:
        table = read_table(path)
        for name in ("dataset", "stage"):
            table = table[table[name] == self.spec[name]] if self.spec[name] else table
        return table

    @property
    def _layout(self) -> Layout:
        return Layout(Path(self.spec["results"]))
