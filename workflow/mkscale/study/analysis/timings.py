"""Reading a table of timings: a study's runs.csv, or one that a user made for another pipeline."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from mkscale import csv_files
from mkscale.csv_files import PARAM, unguarded
from mkscale.errors import InputError
from mkscale.io.tables import Table, folded, number_in, read_table
from mkscale.study.analysis.columns import (
    SETTINGS,
    SIZES,
    USUAL_MODEL,
    USUAL_WORK,
    default_of,
    params_in,
    series_settings,
    settings_in,
    with_timing,
)
from mkscale.study.cells import COMMAND

_NEEDED = [*SIZES, "seconds"]
# The least value of each, which is also its default.
_COUNTS = {"samples": 1, "chunks": 1, "workers": 1, "threads": 1, "nodes": 1, "gpus": 0}
_MEASURES = ["seconds", "peak_memory_bytes", "r2", "r2_volume_fraction", "singular_value_error"]
_LARGEST = 1e18


def read_timings(path: Path, where: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Return the rows that have the values in `where`. Only those that are ok have seconds."""
    table = read_table(path, "samples")
    given = _texts(table)
    texts = _rows_where(path, _completed(given), where or {}, list(given.columns))
    if texts.empty:
        raise InputError(f"{path} has no rows under its header. Add the runs.")
    runs = texts[settings_in(texts)].replace("", None).astype(object)
    kept = ["memory_limit", "dataset"] if "cell" in texts else ["memory_limit"]
    runs = runs.drop(columns=[n for n in runs if n not in kept and runs[n].isna().all()])
    runs["flag"], runs["status"] = texts["flag"], texts["status"].str.lower()
    words = ["stage", "device", "layout", *USUAL_MODEL]
    if "cell" in texts:  # A study has written it, and so has spelled each engine in one way.
        runs["usual_params"] = texts["usual_params"].str.lower() == "true"
    else:
        words.append("engine")
    for name in runs.columns.intersection(words):
        runs[name] = runs[name].str.lower()
    is_command = runs.get("stage", pd.Series("", runs.index)) == COMMAND  # which has no chunks
    for name in (*_COUNTS, *_MEASURES):
        fields = zip(texts.index, texts[name], strict=True)
        runs[name] = [
            0 if name == "chunks" and is_command[row] else _number(table, row, name, text)
            for row, text in fields
        ]
    runs.loc[runs["status"] != "ok", "seconds"] = math.nan
    runs.loc[runs["seconds"].isna() & (runs["status"] == "ok"), "status"] = "untimed"
    return runs.astype(dict.fromkeys(_COUNTS, int))


def read_results(path: Path) -> pd.DataFrame:
    """Read a study's own table of cells as it is, which `--touch` may keep from an old release."""
    table = csv_files.read_table(path)
    return table if "usual_params" in table else table.assign(usual_params=_usual_by_name(table))


def read_series(path: Path, where: Mapping[str, str]) -> pd.DataFrame:
    """Return the runs of one scaling model, with the usual value of what `where` leaves open."""
    runs = read_timings(path, where)
    if (timed := with_timing(runs)).empty:
        raise InputError(f"{path} has no such run with seconds and the status 'ok'.")
    shared = series_settings(timed)
    return runs.merge(_with_usual_values(path, timed, shared)[shared].head(1))


def matchable_runs(path: Path, runs: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """Keep only the usual value of each setting that the `other` table has no column for."""
    lacking = [name for name in settings_in(runs) if name not in other]
    for name in params_in(lacking) if "usual_params" in runs else []:
        runs = runs[_has_engines_value(runs, name)].drop(columns=name)
    return _with_usual_values(path, runs, [name for name in lacking if name in runs])


def _texts(table: Table) -> pd.DataFrame:
    """Return the table's fields as text, with its numbers in plain form."""
    names = [
        # A param is an argument's name, where case counts.
        PARAM + title.strip()[len(PARAM) :] if name.startswith(PARAM) else name.replace(" ", "_")
        for name, title in zip(table.header, table.titles, strict=True)
    ]
    if missing := [name for name in _NEEDED if name not in names]:
        hint = " Give runs.csv, not summary.csv." if "median_seconds" in names else ""
        raise InputError(
            f"{table.path} has no column {missing[0]}. It needs {', '.join(_NEEDED)}.{hint}"
        )
    columns = {}
    for position, name in enumerate(names):
        if name in columns and name in (*SETTINGS, *_MEASURES, *params_in(names)):
            raise InputError(f"{table.path} has the column {name} twice. Rename one.")
        if name in _COUNTS or name == "peak_memory_bytes":
            column = [re.sub(r"\.0+$", "", text) for text in table.numbers(position, counts=True)]
        elif name in _MEASURES:
            column = table.numbers(position)
        else:
            column = [row[position] for row in table.rows]
        columns[name] = unguarded(pd.Series(column, dtype="string"))
    texts = pd.DataFrame(columns)
    return texts[texts["samples"].map(folded) != "samples"]  # files joined with their headers


def _completed(texts: pd.DataFrame) -> pd.DataFrame:
    """Fill in the columns and fields that another tool, or an earlier release, leaves out."""
    defaults: dict[str, str | pd.Series] = dict.fromkeys([*_COUNTS, *_MEASURES, "flag"], "")
    defaults |= {**USUAL_MODEL, "status": "ok"}
    if "cell" in texts:
        defaults["usual_params"] = _usual_by_name(texts).astype("string")
    texts = texts.assign(**{name: "" for name in defaults if name not in texts})
    return texts.assign(
        **{n: texts[n].mask(texts[n] == "", usual) for n, usual in defaults.items()}
    )


def _usual_by_name(table: pd.DataFrame) -> pd.Series:
    """Return `usual_params` for a table of an earlier release, where only the names tell it."""
    return ~table["cell"].str.contains(rf"_n\d+_c\d+_w\d+.*_{PARAM}").astype(bool)


def _rows_where(
    path: Path, texts: pd.DataFrame, where: Mapping[str, str], columns: list[str]
) -> pd.DataFrame:
    """Keep the rows with the values in `where`. `columns` are those that the file has."""
    for given, value in where.items():
        name = next((column for column in columns if column.lower() == given), given)
        if name not in columns:
            if name in USUAL_WORK or str(default_of(name)) == value:
                continue  # a table without the column has one stage and one engine
            raise InputError(f"{path} has no column {name}. It has {', '.join(columns)}.")
        exact = texts[name] == value
        found = exact if exact.any() else texts[name].map(folded) == folded(value)
        if not found.any():
            raise InputError(
                f"{path} has no run with {name} {value!r}, only {_listed(texts[name])}."
            )
        texts = texts[found]
    return texts


def _number(table: Table, row: int, name: str, text: str) -> float:
    if name not in SIZES and (not text or folded(text) in ("nan", "na", "n/a")):
        return _COUNTS.get(name, math.nan)
    value = number_in(text)
    if name in _COUNTS:
        need = f"a whole number of at least {_COUNTS[name]}"
        is_valid = _COUNTS[name] <= value < _LARGEST and value % 1 == 0
    elif name == "seconds":
        need, is_valid = "a number above 0", 1 / _LARGEST < value < _LARGEST
    else:
        need, is_valid = "a number", abs(value) < _LARGEST or (name.startswith("r2") and value < 0)
    if not is_valid:
        place = table.rows[row].place
        raise InputError(f"{table.path}, {place}: {name} must be {need}, not {text!r}.")
    return value


def _with_usual_values(path: Path, runs: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Keep one value of each of those settings: where there are several, the usual one."""
    for name in sorted(names, key=lambda name: name != "stage"):  # A command has no dataset.
        if runs[name].nunique(dropna=False) > 1:
            usual = USUAL_WORK.get(name, default_of(name, "") if name != "site" else "")
            found = runs[name].isna() if usual is None else runs[name].astype(str) == str(usual)
            if name.startswith(PARAM) and "usual_params" in runs:
                found = _has_engines_value(runs, name)
            if not found.any():
                raise InputError(
                    f"{path} has several values of {name}: {_listed(runs[name])}. "
                    f"Choose one with `where` {name}=VALUE."
                )
            runs = runs[found]
    return runs


def _has_engines_value(runs: pd.DataFrame, param: str) -> pd.Series:
    """Return whether each run has the value of this param that no sweep has moved."""
    values = runs[param].fillna("")
    usual = values.where(runs["usual_params"].astype(bool)).groupby(runs["engine"])
    return (values == usual.transform("first")) | (values == "")


def _listed(values: pd.Series) -> str:
    return ", ".join(repr(str(value)) for value in values.dropna().unique()[:12])
