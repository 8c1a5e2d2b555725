"""The `mkscale` command, run in this process."""

import io
import re
from contextlib import redirect_stdout
from unittest.mock import patch

from mkscale.cli.main import main


def run(*arguments):
    """Return what a command printed. An error is a SystemExit with its message."""
    with patch("sys.argv", ["mkscale", *arguments]), redirect_stdout(io.StringIO()) as output:
        assert main() == 0
    return output.getvalue()


def run_undrawn(*arguments):
    """Run a command, but leave its parity plot empty, since drawing takes most of a small fit."""
    with patch("mkscale.plotting.parity.save_parities", lambda path, *_: path.write_bytes(b"")):
        return run(*arguments)


def numbers(output, label):
    """Return the R² and the MAE on the line with that label."""
    return [float(text) for text in re.search(rf"{label} +R² (\S+), MAE (\S+)", output).groups()]
