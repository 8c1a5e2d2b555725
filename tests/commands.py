"""The `mkscale` command, run in this process."""

import io
from contextlib import redirect_stdout
from unittest.mock import patch

from mkscale.cli.main import main


def run(*arguments):
    """What it printed. An error is a SystemExit with its message."""
    with patch("sys.argv", ["mkscale", *arguments]), redirect_stdout(io.StringIO()) as output:
        assert main() == 0
    return output.getvalue()
