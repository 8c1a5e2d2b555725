"""Times one cell on a Dask cluster of its own."""
