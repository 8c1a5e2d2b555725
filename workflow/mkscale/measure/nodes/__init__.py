"""Cells of several nodes."""
