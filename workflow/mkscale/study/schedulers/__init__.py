"""What no Snakemake plugin does: PBS and Grid Engine. Nothing here knows of studies."""
