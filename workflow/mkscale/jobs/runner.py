"""The command line that every rule's job shares: a JSON spec, then the files to write."""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from mkscale.errors import MkscaleError
from mkscale.files import replacing

Spec: TypeAlias = dict[str, Any]


def run_job(work: Callable[..., None], *outputs: str) -> None:
    parser = argparse.ArgumentParser(
        description=work.__doc__, epilog="The workflow runs this; `mkscale run -np` shows how."
    )
    parser.add_argument("spec", type=json.loads, help="the job's settings and inputs, as JSON")
    for name in outputs:
        parser.add_argument(name, type=Path, help=f"the {name} file to write")
    arguments = parser.parse_args()
    try:
        # The stamp says what the outputs were made from, so it goes first and comes back last.
        stamp = Path(arguments.spec["stamp"])
        stamp.unlink(missing_ok=True)
        work(arguments.spec, *(getattr(arguments, name) for name in outputs))
        with replacing(stamp) as partial:
            partial.write_text(arguments.spec["fingerprint"])
    except MkscaleError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if error.filename is None:
            raise
        sys.exit(f"Error: {error.filename}: {error.strerror}.")
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
