"""The engine around whatever a user's factory returns. Faults are told in the user's terms."""

import contextlib
import importlib
import inspect
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dask
import numpy as np
from distributed import Future, get_client

from mkscale.compute.arrays import Array
from mkscale.compute.dask_internals import has_pending_work
from mkscale.errors import InputError, MkscaleError
from mkscale.files import TRACEBACK_END, TRACEBACK_START
from mkscale.study.cells import split_factory
from mkscale.study.engines.base import Engine

_PLUMBING = (f"{Path(__file__).parent}/", "<frozen ", contextlib.__file__, importlib.__file__)


class OwnEngine(Engine):
    def __post_init__(self) -> None:
        self._factory = self.settings["factory"]
        self._model = new_model(self._factory, deepcopy(self.settings["params"]))

    def fit(self, x: Array, y: np.ndarray) -> None:
        with _blaming(self._factory, "in fit"):
            self._model.fit(x, y.copy())  # The next repeat needs the targets unchanged.
        # What it has persisted is part of the fit, though it did not wait for that.
        while has_pending_work(get_client()):
            time.sleep(0.001)

    def predict(self, x: Array) -> np.ndarray:
        with _blaming(self._factory, "in predict"):
            result = self._model.predict(x)
            (result,) = [result.result()] if isinstance(result, Future) else dask.compute(result)
        try:
            values = np.asarray(result)
        except ValueError:  # Its rows differ in length.
            values = np.asarray(None)
        if values.dtype.kind not in "biuf" or values.shape not in ((len(x),), (len(x), 1)):
            found = f"{values.dtype} of the shape {values.shape}" if values.ndim else repr(result)
            raise InputError(
                f"The predict of {self._factory} gave {found[:80]} for {len(x)} samples. "
                "Return one number for each."
            )
        return values.astype(float).ravel()


ENGINE = OwnEngine


def new_model(factory: str, params: Mapping[str, Any]) -> Any:
    """Call a user's factory, and refuse a result without `fit` and `predict`."""
    build = _load(factory)
    try:
        inspect.signature(build).bind(**params)
    except TypeError as error:
        given = ", ".join(params) or "none"
        taken = ", ".join(inspect.signature(build).parameters) or "none"
        raise InputError(
            f"{factory} does not take its params ({given}): {error}. It takes {taken}."
        ) from None
    with _blaming(factory, "as it was called"):
        model = build(**params)
    if lacking := [name for name in ("fit", "predict") if not callable(getattr(model, name, None))]:
        found = "None" if model is None else f"a {type(model).__name__}"
        raise InputError(
            f"{factory} returned {found}, which has no {' or '.join(lacking)}. "
            "Return an object with fit(x, y) and predict(x)."
        )
    return model


@contextlib.contextmanager
def _blaming(factory: str, when: str) -> Iterator[None]:
    """Print the traceback from the user's first frame on, and end with a one-line error."""
    try:
        yield
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        while report.stack and report.stack[0].filename.startswith(_PLUMBING):
            del report.stack[0]
        print(TRACEBACK_START, "".join(report.format()) + TRACEBACK_END, sep="\n", flush=True)
        said = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".")[:300]
        raise MkscaleError(f"{factory} failed {when}, with {said}.") from None


def _load(factory: str) -> Callable[..., Any]:
    named = split_factory(factory)
    assert named  # The config has checked it.
    module_name = _module_name(Path(named.place)) if named.is_file else named.place
    with _blaming(factory, "as it was imported"):
        module = importlib.import_module(module_name)
    if not callable(build := getattr(module, named.name, None)):
        own = [
            name
            for name, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        raise InputError(
            f"{named.place} has no function or class {named.name}. "
            f"It defines {', '.join(own[:12]) or 'none'}."
        )
    return build


def _module_name(file: Path) -> str:
    """Return the name by which workers import the file, which must lead to this very file."""
    spec = find_spec(file.stem) if "." not in file.stem else None
    if not (spec and spec.origin and Path(spec.origin).exists() and file.samefile(spec.origin)):
        problem = f"is the name of another module, {spec.origin}" if spec else "cannot be imported"
        raise InputError(f"{file}: {file.stem} {problem}. Rename the file.")
    return file.stem
