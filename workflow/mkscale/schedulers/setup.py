"""A site's `setup`, as lines of a job's shell."""

import re


def setup_lines(setup: list[str], on_failure: str = ":") -> list[str]:
    """A line that fails ends the job, and is named. The folder stays as it was."""
    if not setup:
        return []
    lines = ["MKSCALE_FOLDER=$PWD"]
    # Only a login shell is sure to have the function `module`.
    if any(re.search(r"\b(module|ml)\s", line) for line in setup):
        lines.append("type module &> /dev/null || source /etc/profile")
    return [
        *lines,
        "set -e",
        f"trap '{on_failure}; echo \"Error: setup in site.yaml failed at: $BASH_COMMAND\"' EXIT",
        *setup,
        "trap - EXIT",
        'cd "$MKSCALE_FOLDER"',
    ]
