"""Synthesis, readers and the zarr store."""
