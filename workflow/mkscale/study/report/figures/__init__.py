"""The drawers of a study's figures, each of which has an entry in study/figures.py."""
