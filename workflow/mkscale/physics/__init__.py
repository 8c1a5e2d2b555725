"""Effective properties of periodic structures."""
