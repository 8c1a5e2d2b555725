"""The arguments of `mkscale label`. Importing this loads nothing heavy."""

import argparse
from typing import Any

from mkscale.cli import arguments
from mkscale.cli.arguments import SOURCE, add_computing, add_force, add_reading
from mkscale.physics.properties import MATERIAL_KEYS

_DESCRIPTION = """\
Solve for a property of each sample, and write the table that `fit` takes.
It saves as it goes, and the same command resumes a run that was stopped."""
_EXAMPLES = """\
examples:
  mkscale label scans/ --property stiffness --young 2.4,120 --poisson 0.35,0.2 -o stiffness.csv
  mkscale label scan.tif --tile 32,32,32 --property conductivity --conductivity 1,0 -o k.csv
  mkscale label scan.tif --tile 32,32,32 --tile 64,64,64 --property tortuosity --phase 0 -o tau.csv
"""


def add_label(commands: Any) -> None:
    parser = commands.add_parser(
        "label",
        help="solve for the stiffness, conductivity or tortuosity of your structures",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("source", type=arguments.path, metavar="SOURCE", help=SOURCE)
    add("--property", choices=list(MATERIAL_KEYS), required=True, help="what to solve for")
    add(
        "-o",
        "--output",
        type=arguments.path,
        required=True,
        metavar="CSV",
        help="the file to write",
    )
    fields = "also save each sample's local stress or flux there, for ParaView"
    add("--fields", type=arguments.path, metavar="DIR", help=fields)
    figure = "with several tile sizes, the figure (default: beside CSV)"
    add("--plot", type=arguments.path, metavar="FILE", help=figure)
    add_force(parser)

    order = "Phases are numbered from 0 in the order of their stored values, or of --phases."
    add = parser.add_argument_group("materials", order).add_argument
    each: dict[str, Any] = {"type": arguments.numbers, "metavar": "A,B,..."}
    add("--young", **each, help="for stiffness: each phase's Young's modulus; 0 for a void")
    add("--poisson", **each, help="each phase's Poisson's ratio, or one for all (default: 0.3)")
    add("--conductivity", **each, help="for conductivity: that of each phase; 0 for an insulator")
    add(
        "--phase",
        type=arguments.number,
        metavar="N",
        help="for tortuosity: the phase that conducts",
    )

    fitting = "Then give `fit` the option --labelled-only."
    add = parser.add_argument_group("labelling only some samples", fitting).add_argument
    region = "only the tiles wholly inside these ranges of voxels along z, y, x, such as 0:128,:,:"
    add("--region", type=arguments.region, metavar="RANGES", help=region)
    some = "only a fixed random choice of N; a larger N includes it, and resumes the table"
    add("--samples", type=arguments.count, metavar="N", help=some)

    add = parser.add_argument_group("solving").add_argument
    axes = "load only these grid axes, counted from 0; axis 0 gives C11, k11 or tau1 (default: all)"
    add("--axis", type=arguments.wholes(0), action="extend", metavar="N[,N...]", help=axes)
    add("--tol", type=arguments.number, metavar="SHARE", help="the relative error (default: 1e-4)")
    limit = "a sample that needs more iterations is marked as not converged (default: 10000)"
    add("--max-iter", type=arguments.count, metavar="N", help=limit)
    add_reading(parser, several_tiles=True)
    add_computing(parser)
