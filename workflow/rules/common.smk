import sys
from pathlib import Path

# A clone runs its own code, whichever mkscale is installed.
SOURCES = Path(workflow.basedir, "workflow")
if SOURCES.joinpath("mkscale").is_dir():
    sys.path.insert(0, str(SOURCES))

from mkscale.snakemake_api.study import Study
from mkscale.study.figures import TASK_GRAPHS, caption_of

STUDY = Study(workflow)
LAYOUT = STUDY.layout

STRUCTURES = LAYOUT.structures("{dataset}")
LABELS = LAYOUT.labels("{dataset}", "{part}")
TARGETS = LAYOUT.targets("{dataset}")
RECHUNKED = LAYOUT.rechunked("{dataset}", "{samples}", "{chunks}")
REFERENCE = LAYOUT.reference("{dataset}", "{samples}")
RECORD = LAYOUT.record("{cell}")
FIGURE = LAYOUT.figure("{figure}")
GRAPHS = LAYOUT.figure(TASK_GRAPHS)

shell.prefix(STUDY.shell_prefix)


wildcard_constraints:
    dataset=r"[\w-]+",
    figure=r"[\w-]+",
    part=r"\d+",
    samples=r"\d+",
    chunks=r"\d+",
