"""The command line, the checks and the stamp that all jobs share. `Study.params` calls it."""

import argparse
import gc
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from mkscale.errors import InputError, MkscaleError, describe_os_error
from mkscale.study.layout import (
    RESULTS_VARIABLE,
    Layout,
    Spec,
    keep_spares,
    only_writer,
    restore_spares,
)
from mkscale.study.provenance import Code, Settings, Stamps, digest


def run_job(work: Callable[..., None], inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Read a job's command line, and call `work` with its spec and its outputs.

    The spec is one dict of its recipe's settings and options, with the paths under "inputs".
    """
    parser = argparse.ArgumentParser(
        description=work.__doc__, epilog="The workflow runs this; `mkscale run -np` shows how."
    )
    parser.add_argument("settings", type=json.loads, help="all that shapes the result, as JSON")
    parser.add_argument("code", type=json.loads, help="a hash of each file of its code, as JSON")
    parser.add_argument("options", type=json.loads, nargs="?", help="what else it needs, as JSON")
    for name in inputs:
        parser.add_argument(f"--{name}", type=Path, nargs="*", default=[], help="to read")
    for name in outputs:
        parser.add_argument(f"--{name}", type=Path, required=True, help="to write")
    given = vars(parser.parse_args())
    gc.freeze()  # so that no collection, nor the exit, has to walk through all that was imported
    try:
        run_stamped(
            work,
            Layout(Path(os.environ.get(RESULTS_VARIABLE, "results"))),
            given["settings"],
            given["code"],
            given["options"],
            {name: given[name] for name in inputs},
            [given[name] for name in outputs],
        )
    except MkscaleError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if not (problem := describe_os_error(error)):
            raise
        sys.exit(f"Error: {problem}")
    except KeyboardInterrupt:
        sys.exit("Interrupted.")


def run_stamped(
    work: Callable[..., None],
    layout: Layout,
    settings: Settings,
    code: Code,
    options: Spec | None,
    inputs: dict[str, list[Path]],
    outputs: list[Path],
) -> None:
    """Do the work under the outputs' lock, and then stamp them with what they were made from."""
    paths = [path for group in inputs.values() for path in group]
    with only_writer(layout.lock(outputs[0])) as waited:
        stamps = Stamps(layout)
        stamp = stamps.new(settings, code, paths)
        is_made, may_be_packed = stamps.read(outputs[0]) == stamp, (options or {}).get("packed")
        if is_made and waited and all(map(Path.exists, outputs)):
            return
        if is_made and may_be_packed and restore_spares(layout, outputs):  # in a second attempt
            return
        if may_be_packed:
            layout.spares(outputs[0]).mkdir(parents=True, exist_ok=True)
        _check_inputs(stamps, paths, (options or {}).get("expected", {}))
        # The stamp vouches for the outputs, so it goes first and comes back last.
        stamps.remove(outputs[0])
        spec = settings | (options or {}) | {"fingerprint": stamp.fingerprint}
        spec |= {"code_hash": digest(code), "results": str(layout.root)}
        spec["inputs"] = {name: list(map(str, group)) for name, group in inputs.items() if group}
        work(spec, *outputs)
        if Stamps(layout).new(settings, code, paths) != stamp:
            raise InputError("Another job replaced an input while this one read it. Run again.")
        stamps.write(outputs[0], stamp)
        if may_be_packed:
            keep_spares(layout, outputs)


def _check_inputs(stamps: Stamps, paths: list[Path], expected: dict[str, Settings]) -> None:
    """Refuse inputs that do not belong together, or that lack the settings `expected` of them."""
    for path in paths:
        stamp = stamps.read(path) if path.is_relative_to(stamps.layout.root) else None
        if stamp and (remade := stamps.remade_inputs(stamp)):
            raise InputError(
                f"{remade[0]} after {path}, so they do not belong together. Run again."
            )
    for name, wanted in expected.items():
        stamp = stamps.read(Path(name))
        if stamp and (other := stamp.changes(stamp.settings | wanted, stamp.code)):
            raise InputError(
                f"{name} is of other settings: {other[0]}. Run again, without --rerun-triggers."
            )
