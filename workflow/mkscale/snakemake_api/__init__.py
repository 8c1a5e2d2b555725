"""All that knows Snakemake. `SNAKEFILE` is what another workflow includes, or takes as a module."""

from mkscale.snakemake_api.assets import WORKFLOW

SNAKEFILE = str(WORKFLOW / "workflow" / "Snakefile")
