"""Diffusion through one phase, between two end faces that are held at the potentials 0 and 1."""
