"""The command line, and the glue between a study and Snakemake."""
