"""Any table of timings: a study's runs.csv, or one that a user made for another pipeline."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from mkscale.csv_files import PARAM, unguarded
from mkscale.errors import InputError
from mkscale.io.tables import Row, Table, folded, read_table
from mkscale.io.text import number_in
from mkscale.study.analysis.columns import (
    SETTINGS,
    USUAL_MODEL,
    default_of,
    has_usual_params,
    params_in,
    settings_in,
)

_NEEDED = ["samples", "chunks", "workers", "seconds"]
_COUNTS = {"samples": 1, "chunks": 1, "workers": 1, "threads": 1, "nodes": 1, "gpus": 0}  # least
_MEASURES = ["seconds", "peak_memory_bytes", "r2", "r2_volume_fraction", "singular_value_error"]
_LARGEST = 1e18
USUAL = {"stage": "fit", "engine": "spectral"}


def read_timings(path: Path, where: Mapping[str, str] | None = None) -> pd.DataFrame:
    """The rows that have the values in `where`. Those whose status is not ok have no seconds."""
    table = read_table(path, "samples")
    names = [
        # A param is an argument's name, where case counts.
        PARAM + title.strip()[len(PARAM) :] if name.startswith(PARAM) else name.replace(" ", "_")
        for name, title in zip(table.header, table.titles, strict=True)
    ]
    if missing := [name for name in _NEEDED if name not in names]:
        hint = " Give runs.csv, not summary.csv." * ("median_seconds" in names)
        raise InputError(f"{path} has no column {missing[0]}. It needs {', '.join(_NEEDED)}.{hint}")
    columns = {}
    for position, name in enumerate(names):
        if name in columns and name in (*SETTINGS, *_MEASURES, *params_in(names)):
            raise InputError(f"{path} has the column {name} twice. Rename one.")
        if name in _COUNTS or name == "peak_memory_bytes":
            column = [re.sub(r"\.0+$", "", text) for text in table.numbers(position, counts=True)]
        elif name in _MEASURES:
            column = table.numbers(position)
        else:
            column = [row[position] for row in table.rows]
        columns[name] = unguarded(pd.Series(column, dtype="string"))
    texts = pd.DataFrame(columns)
    texts = texts[texts["samples"].map(folded) != "samples"]  # files joined with their headers
    for name, usual in USUAL_MODEL.items():
        texts[name] = texts[name].replace("", usual) if name in texts else usual
    texts = _having(path, texts, where or {})
    runs = texts[settings_in(texts)].replace("", None).astype(object)
    runs = runs.drop(columns=[n for n in runs if n != "memory_limit" and runs[n].isna().all()])
    runs["flag"] = texts.get("flag", "")
    words = ["stage", "device", "layout", *USUAL_MODEL]
    if "cell" in texts:  # A study has written it, and so has spelled each engine in one way.
        runs["usual_params"] = has_usual_params(texts["cell"])
    else:
        words.append("engine")
    for name in runs.columns.intersection(words):
        runs[name] = runs[name].str.lower()
    for name in (*_COUNTS, *_MEASURES):
        cells = texts[name].items() if name in texts else []
        numbers = {at: _value(table, table.rows[at], name, text) for at, text in cells}  # type: ignore[call-overload]
        runs[name] = pd.Series(numbers, dtype=float)
    status = texts["status"].str.lower().replace("", "ok") if "status" in texts else "ok"
    runs = runs.assign(status=status).fillna(_COUNTS).astype(dict.fromkeys(_COUNTS, int))
    runs.loc[runs["status"] != "ok", "seconds"] = math.nan
    runs.loc[runs["seconds"].isna() & (runs["status"] == "ok"), "status"] = "untimed"
    if runs.empty:
        raise InputError(f"{path} has no rows under its header. Add the runs.")
    return runs


def _value(table: Table, row: Row, name: str, text: str) -> float:
    if folded(text) in ("", "nan", "na", "n/a") and name not in _NEEDED[:3]:
        return math.nan
    value = number_in(text)
    need = "a number"
    if name in _COUNTS:
        need, fine = (
            f"a whole number of at least {_COUNTS[name]}",
            _COUNTS[name] <= value < _LARGEST,
        )
        fine = fine and value % 1 == 0
    elif name == "seconds":
        need, fine = "a number above 0", 1 / _LARGEST < value < _LARGEST
    else:
        fine = abs(value) < _LARGEST or (name.startswith("r2") and value < 0)
    if not fine:
        raise InputError(f"{table.path}, {row.place}: {name} must be {need}, not {text!r}.")
    return value


def _having(path: Path, texts: pd.DataFrame, where: Mapping[str, str]) -> pd.DataFrame:
    for given, value in where.items():
        name = next((column for column in texts.columns if column.lower() == given), given)
        if name not in texts:
            if name in USUAL or str(default_of(name)) == value:
                continue  # a table without the column has one stage and one engine
            raise InputError(f"{path} has no column {name}. It has {', '.join(texts.columns)}.")
        exact = texts[name] == value
        found = exact if exact.any() else texts[name].map(folded) == folded(value)
        if not found.any():
            raise InputError(
                f"{path} has no run with {name} {value!r}, only {_listed(texts[name])}."
            )
        texts = texts[found]
    return texts


def narrowed(path: Path, runs: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """With one value of each of those settings: where there are several, the usual one."""
    for name in names:
        if runs[name].nunique(dropna=False) > 1:
            usual = USUAL.get(name, default_of(name, "") if name != "site" else "")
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


def as_far_as_shared(path: Path, runs: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """The runs that `other` can match, although it lacks some of their settings' columns."""
    lacking = [name for name in settings_in(runs) if name not in other]
    for name in params_in(lacking) if "usual_params" in runs else []:
        runs = runs[_has_engines_value(runs, name)].drop(columns=name)
    return narrowed(path, runs, [name for name in lacking if name in runs])


def _has_engines_value(runs: pd.DataFrame, param: str) -> pd.Series:
    values = runs[param].fillna("")
    usual = values.where(runs["usual_params"].astype(bool)).groupby(runs["engine"])
    return values == usual.transform("first")


def _listed(values: pd.Series) -> str:
    return ", ".join(repr(str(value)) for value in values.dropna().unique()[:12])
