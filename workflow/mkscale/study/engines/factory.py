"""Loading a user's factory, and telling its faults in the user's own terms."""

import contextlib
import importlib
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from mkscale.errors import InputError, MkscaleError
from mkscale.files import TRACEBACK_END, TRACEBACK_START
from mkscale.study.axes import FactoryName, split_factory

_PLUMBING = (f"{Path(__file__).parent}/", "<frozen ", contextlib.__file__, importlib.__file__)


def new_model(factory: str, params: Mapping[str, Any]) -> Any:
    build = _load(factory)
    try:
        inspect.signature(build).bind(**params)
    except TypeError as error:
        given = ", ".join(params) or "none"
        taken = ", ".join(inspect.signature(build).parameters) or "none"
        raise InputError(
            f"{factory} does not take its params ({given}): {error}. It takes {taken}."
        ) from None
    with blaming(factory, "as it was called"):
        model = build(**params)
    if lacking := [name for name in ("fit", "predict") if not callable(getattr(model, name, None))]:
        found = "None" if model is None else f"a {type(model).__name__}"
        raise InputError(
            f"{factory} returned {found}, which has no {' or '.join(lacking)}. "
            "Return an object with fit(x, y) and predict(x)."
        )
    return model


@contextlib.contextmanager
def blaming(factory: str, when: str) -> Iterator[None]:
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
    module = _module(factory, named)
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


def _module(factory: str, named: FactoryName) -> ModuleType:
    name = _module_name(Path(named.place)) if named.is_file else named.place
    with blaming(factory, "as it was imported"):
        return importlib.import_module(name)


def _module_name(file: Path) -> str:
    """Workers import the file by its name, so that must lead to this very file."""
    spec = find_spec(file.stem) if "." not in file.stem else None
    if not (spec and spec.origin and Path(spec.origin).exists() and file.samefile(spec.origin)):
        problem = f"is the name of another module, {spec.origin}" if spec else "cannot be imported"
        raise InputError(f"{file}: {file.stem} {problem}. Rename the file.")
    return file.stem
