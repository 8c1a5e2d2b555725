"""Run by the doctor's job: whether a node has the site's launcher and interface."""

import sys

from mkscale.errors import MkscaleError
from mkscale.measure.network import reachable_address
from mkscale.measure.nodes.launch import find_program

if __name__ == "__main__":
    launcher, interface = sys.argv[1:]
    try:
        if launcher:
            find_program(launcher)
        reachable_address(interface or None)
    except MkscaleError as error:
        sys.exit(f"Error: {error}")
