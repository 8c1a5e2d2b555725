"""Descriptors of a structure: fractions, interfaces, sizes, and what is connected."""
