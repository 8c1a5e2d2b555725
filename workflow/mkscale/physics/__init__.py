"""The properties of a structure and their solvers. `properties.py` lists them."""
